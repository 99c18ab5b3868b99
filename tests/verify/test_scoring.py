import shutil

import netCDF4
import numpy as np
import pytest
import scores.continuous as oracle
import xarray as xr

import dopplus
from dopplus import infer, prepare
from dopplus import score as score_command
from dopplus.config import load_config
from dopplus.core.errors import InputError, RunError
from dopplus.data.forecasts import forecast_path
from dopplus.forecast import unwritten_forecasters
from dopplus.parallel import World
from dopplus.verify.examples import Examples
from dopplus.verify.scoring import score
from tests.forecasts import passes_cf, rewrite, summary


@pytest.mark.parametrize("conventions", ["default", "paper"])
def test_scores_equal_the_scores_package_on_the_cells_that_all_share(
    two_models, on_archive, conventions
):
    config, paths = on_archive(f"score.conventions={conventions}"), two_models[1]
    rewrite(paths[0], lambda forecast: forecast.where(forecast.lat > 11))
    score(config, World())

    opened = [xr.load_dataset(path).C13.astype(float) for path in paths]
    forecast = xr.concat(opened, "start", coords="different", compat="equals")
    archive = dopplus.open_archive(config.archive_dir).C13.astype(float)
    truth = archive.sel(time=forecast.time).where(forecast.notnull())
    climatology = archive.sel(time=np.unique(forecast.time)).mean("time")
    options = {"reduce_dims": ["lat", "lon", "start"], "weights": np.cos(np.radians(truth.lat))}
    if conventions == "paper":
        options = {"reduce_dims": ["lat", "lon"]}
    expected = {
        "mae": oracle.mae(forecast, truth, **options),
        "rmse": oracle.rmse(forecast, truth, **options),
        "bias": oracle.additive_bias(forecast, truth, **options),
    }
    expected["maess"] = 1 - expected["mae"] / oracle.mae(climatology, truth, **options)
    for metric, values in expected.items():
        values = values.mean("start") if conventions == "paper" else values
        found = summary(config, model="tiny", channel="C13", metric=metric)
        np.testing.assert_allclose(found, values, rtol=1e-6, atol=1e-6)
    left_out = xr.load_dataset(config.scores_dir / "scores.nc").cells_left_out
    assert (left_out.sel(region="all") == 10 * 50).all()


def test_models_meet_on_shared_starts_and_keep_their_own_leads(two_models):
    config, paths = two_models
    paths[0].unlink()
    for path in paths[1:]:
        rewrite(path, lambda forecast: forecast.isel(forecast_period=[2, 5]))
    score(config, World())
    tiny, other = (
        summary(config, model=name, channel="C13", metric="mae") for name in ("tiny", "other")
    )
    np.testing.assert_allclose(other, tiny[[2, 5]])
    assert xr.load_dataset(config.scores_dir / "scores.nc").start.size == 2


def test_scores_are_reused_only_while_their_forecasts_stand(two_models):
    config, paths = two_models
    score(config, World())
    before = (config.scores_dir / "scores.nc").stat().st_mtime_ns
    bias = summary(config, model="other", channel="C13", metric="bias")
    score(config, World())
    assert (config.scores_dir / "scores.nc").stat().st_mtime_ns == before
    rewrite(paths[0], lambda forecast: forecast.assign(C13=forecast.C13 + 3))
    score(config, World())
    np.testing.assert_allclose(
        summary(config, model="other", channel="C13", metric="bias"), bias + 1, atol=1e-4
    )


def test_forecasts_from_different_weights_are_not_pooled(two_models):
    config, paths = two_models
    rewrite(paths[0], lambda forecast: forecast.assign_attrs(model_id="older"))
    with pytest.raises(InputError, match="different weights"):
        score(config, World())


def test_a_folder_name_never_becomes_a_spreadsheet_formula(two_models):
    config, paths = two_models
    paths[0].parent.rename(config.forecasts_dir / "=1+1")
    with pytest.raises(InputError, match="cannot name a model"):
        score(config, World())


def test_two_ranks_give_the_same_scores(launch, tiny_yaml, finished, two_models):
    """One of the two models is run by the ranks themselves."""
    config, _ = two_models
    result = launch(
        "-m",
        "dopplus.score",
        tiny_yaml,
        f"workdir={config.workdir}",
        f"archive={config.archive}",
        f"forecast={{write: false, checkpoint: '{finished.model_dir}'}}",
        ranks=2,
    )
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(
        summary(config, model="other"), summary(finished, model="tiny"), rtol=1e-6
    )
    errors = (summary(config, model=name, metric="mae") for name in ("tiny", "other"))
    np.testing.assert_allclose(*errors, atol=1e-3)


def test_only_the_starts_whose_inputs_changed_are_scored_again(two_models):
    config, paths = two_models

    def stored():
        score(config, World())
        return {p.name: p.stat().st_mtime_ns for p in (config.scores_dir / "starts").iterdir()}

    first = stored()
    expected = xr.load_dataset(config.scores_dir / "scores.nc")
    # As a killed job leaves it.
    (config.scores_dir / "scores.nc").unlink()
    (config.scores_dir / "starts" / max(first)).unlink()
    second = stored()
    assert len(first.items() & second.items()) == 2
    xr.testing.assert_identical(xr.load_dataset(config.scores_dir / "scores.nc"), expected)

    rewrite(paths[1], lambda forecast: forecast.assign(C13=forecast.C13 + 1))
    third = stored()
    assert (len(third), len(second.keys() & third.keys())) == (3, 2)
    # Without the last start there are fewer valid times, and so another climatology.
    paths[2].unlink()
    assert not stored().keys() & third.keys()


def test_changed_truth_is_never_scored_from_old_sums(tiny_yaml, own_raw, finished, tmp_path):
    config = load_config(tiny_yaml, own_raw)
    shutil.copytree(finished.forecasts_dir, config.forecasts_dir)
    prepare.execute(config, World())
    score(config, World())
    before = summary(config, model="tiny", channel="C13", metric="mae")
    (scan,) = tmp_path.rglob("*C13*_s20221830320*")
    with netCDF4.Dataset(scan, "a") as file:
        file["Rad"][:] = 0.9 * file["Rad"][:]
    prepare.execute(config, World())
    score(config, World())
    after = summary(config, model="tiny", channel="C13", metric="mae")
    assert abs(after[0] - before[0]) > 0.1
    np.testing.assert_allclose(after[1:], before[1:])


def test_damaged_sums_cost_only_a_rerun(two_models):
    config, _ = two_models
    score(config, World())
    expected = summary(config)
    next((config.scores_dir / "starts").iterdir()).write_bytes(b"PK")
    (config.scores_dir / "summary.csv").unlink()
    with pytest.raises(RunError, match="damaged"):
        score(config, World())
    score(config, World())
    np.testing.assert_array_equal(summary(config), expected)


def test_a_campaign_is_scored_and_reported_without_files(finished, on_archive):
    config = on_archive(f"forecast={{write: false, checkpoint: '{finished.model_dir}'}}")
    infer.execute(config, World())
    score_command.execute(config, World())
    assert not config.forecasts_dir.exists()
    found, expected = (summary(c, channel="C13", metric="mae") for c in (config, finished))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    fields = Examples(config, unwritten_forecasters(config, World()))
    start = config.forecast.starts[1]
    stored = xr.load_dataset(forecast_path(finished.forecasts_dir / "tiny", start)).C13
    leads = stored.forecast_period.values[2:4].astype("m8[s]")
    np.testing.assert_allclose(fields("tiny", start, "C13", leads)[:, 0], stored[2:4], atol=0.006)


def test_forecast_files_pass_the_cf_checker(finished, tmp_path):
    assert passes_cf(next(finished.forecasts_dir.rglob("*.nc")), tmp_path)
