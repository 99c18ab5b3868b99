import re
import shutil

import pandas as pd

from dopplus import prepare
from dopplus.config import load_config
from dopplus.figures.report import write_report
from dopplus.parallel import World


def test_the_report_is_self_contained_and_shows_the_summarys_numbers(finished):
    page = (finished.workdir / "report/index.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]{0,22})', page)
    assert sources == ["data:image/png;base64,"] * 5
    table = pd.read_csv(finished.scores_dir / "summary.csv")
    rows = table.query("channel == 'C13' and region == 'all' and metric == 'mae'")
    for model, errors in rows[rows.lead_minutes.isin([20, 60, 120])].groupby("model"):
        cells = re.search(f">{model}</th>(.*)</tr>", page)[1]
        assert re.findall(r">([\d.]+)<", cells) == [f"{error:.2f}" for error in errors.value]


def test_users_text_stays_text_and_forecast_files_may_be_gone(finished, on_archive):
    config = on_archive("description=<script>alert(1)</script>")
    shutil.copytree(finished.scores_dir, config.scores_dir)
    page = write_report(config).read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page


def test_the_report_names_what_was_left_out(tiny_yaml, own_raw, finished, tmp_path):
    broken = next(tmp_path.rglob("*C13*_s20221830000*"))
    broken.write_bytes(b"")
    (tmp_path / "raw/era5/<login>.nc").write_text("<html>")
    config = load_config(tiny_yaml, own_raw)
    prepare.execute(config, World())
    shutil.copytree(finished.scores_dir, config.scores_dir)
    page = write_report(config).read_text()
    assert broken.name in page
    assert "&lt;login&gt;.nc" in page
