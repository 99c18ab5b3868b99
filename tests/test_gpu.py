"""On a GPU, each stage gives what it gives on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from dopplus.forecast.campaign import run_campaign
from dopplus.parallel import World
from tests.conftest import ENSEMBLE

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize(
    ("precision", "tolerance", "launcher"),
    [
        ("fp32", 1e-3, []),
        ("bf16", 0.03, []),
        ("fp16", 0.01, ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]),
    ],
)
def test_training_follows_the_cpu(
    launch, tiny_yaml, finished, tmp_path, precision, tolerance, launcher
):
    settings = [f"workdir={tmp_path}", f"archive={finished.archive_dir}"]
    settings.append(f"training={{device: cuda, precision: {precision}, workers: 1}}")
    result = launch(*launcher, "-m", "dopplus.train", tiny_yaml, *settings)
    assert result.returncode == 0, result.stderr
    assert f"{precision} on 1 x cuda" in result.stderr
    for table in ("steps.csv", "validation.csv"):
        found, expected = (
            pd.read_csv(run / table).loss for run in (tmp_path / "models/tiny", finished.model_dir)
        )
        np.testing.assert_allclose(found, expected, rtol=tolerance)


def test_a_run_resumes_on_the_gpu(finished, launch, tiny_yaml, tmp_path):
    settings = [f"workdir={tmp_path}", f"archive={finished.archive_dir}", "training.device=cuda"]
    stopped = launch("-m", "dopplus.train", tiny_yaml, *settings, env={"DOPPLUS_DEADLINE": "0"})
    assert "after step 1, which is saved" in stopped.stderr
    assert launch("-m", "dopplus.train", tiny_yaml, *settings).returncode == 0
    found, expected = (
        pd.read_csv(run / "steps.csv") for run in (tmp_path / "models/tiny", finished.model_dir)
    )
    assert list(found.job) == [1, 2, 2, 2, 2, 2]
    np.testing.assert_allclose(found.loss, expected.loss, rtol=1e-3)


@pytest.mark.parametrize(("precision", "kelvins"), [("fp32", 0.011), ("bf16", 1.5)])
def test_forecasts_follow_the_cpu(finished, on_archive, precision, kelvins):
    config = on_archive(
        f"forecast={{device: cuda, precision: {precision}}}",
        f"forecast.checkpoint={finished.model_dir}",
    )
    run_campaign(config, World())
    found, expected = (
        xr.load_dataset(run.forecasts_dir / "tiny/20220702T0400.nc").C13
        for run in (config, finished)
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=kelvins)


def test_an_ensemble_trains_and_forecasts_as_on_the_cpu(launch, tiny_yaml, ensemble, on_archive):
    config = on_archive(*ENSEMBLE, f"forecast={{device: cuda, checkpoint: {ensemble.model_dir}}}")
    places = [f"workdir={config.workdir}", f"archive={config.archive}", "training.device=cuda"]
    result = launch("-m", "dopplus.train", tiny_yaml, *ENSEMBLE, *places)
    assert result.returncode == 0, result.stderr
    found, expected = (pd.read_csv(run.model_dir / "steps.csv").loss for run in (config, ensemble))
    np.testing.assert_allclose(found, expected, rtol=0.02)
    run_campaign(config, World())
    found, expected = (
        xr.load_dataset(run.forecasts_dir / "ensemble/20220702T0400.nc").C13
        for run in (config, ensemble)
    )
    assert abs(found - expected).mean() < 0.02
