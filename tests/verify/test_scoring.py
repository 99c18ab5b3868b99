import shutil

import numpy as np
import pandas as pd
import pytest
import scores.continuous as oracle
import xarray as xr

import dopplus
from dopplus import prepare
from dopplus.config import load_config
from dopplus.core.errors import InputError
from dopplus.core.files import shipped
from dopplus.core.grid import Grid
from dopplus.core.times import leads
from dopplus.data.forecasts import DIMENSIONS, empty_forecast, forecast_path
from dopplus.parallel import World
from dopplus.verify.scoring import score
from dopplus.verify.statistics import SUMS, Regions


def summary(config, **where):
    table = pd.read_csv(config.scores_dir / "summary.csv")
    for column, value in ({"region": "all"} | where).items():
        table = table[table[column] == value]
    return table.value.to_numpy()


def rewrite(path, change):
    change(xr.load_dataset(path).drop_encoding()).to_netcdf(path)


@pytest.fixture
def two_models(finished, on_archive):
    """`tiny` as it was made, and `other`, a copy to change."""
    config = on_archive()
    for name in ("tiny", "other"):
        shutil.copytree(finished.forecasts_dir / "tiny", config.forecasts_dir / name)
    return config, sorted((config.forecasts_dir / "other").iterdir())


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


def test_regions_sum_their_own_cells():
    grid = Grid(south=-30, north=30, west=-120, east=-80, step=10)
    error = np.random.default_rng(0).normal(size=grid.shape).astype(np.float32)
    regions, zero = Regions(grid, "none"), np.zeros_like(error)
    sums = regions.sums(error, zero, zero, np.ones(grid.shape, bool))[:, SUMS.index("error")]
    parts = {
        "all": error,
        "east_of_100w": error[:, 2:],
        "tropics": error[1:6],
        "north": error[3:],
        "south": error[:3],
    }
    assert dict(zip(regions.names, sums, strict=True)) == pytest.approx(
        {k: v.sum(dtype=float) for k, v in parts.items()}
    )


def test_persistence_on_the_real_week_matches_the_published_row(real_data, tmp_path):
    overrides = [f"workdir={tmp_path}", f"observations.path={real_data}/clouds", "terrain=null"]
    config = load_config(shipped("yaml/caribbean.yaml"), [*overrides, "score={weighting: none}"])
    prepare.execute(config, World())
    lead_times = leads(config.forecast.length, config.model.timestep)
    (config.forecasts_dir / "constant").mkdir(parents=True)
    for start in config.forecast.starts:
        forecast = empty_forecast(config.grid, start, lead_times, {})
        forecast["Tb"] = DIMENSIONS, np.full((12, 300, 300), 280, np.float32)
        forecast.to_netcdf(forecast_path(config.forecasts_dir / "constant", start))
    score(config, World())
    found = summary(config, model="persistence", metric="mae")[[0, 1, 3, 5, 11]]
    np.testing.assert_allclose(found, [4.02, 5.90, 8.06, 9.52, 12.21], atol=0.0051)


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
    before, bias = (
        (config.scores_dir / "scores.nc").stat().st_mtime_ns,
        summary(config, model="other", channel="C13", metric="bias"),
    )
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
    config, _ = two_models
    result = launch(
        "-m",
        "dopplus.score",
        tiny_yaml,
        f"workdir={config.workdir}",
        f"archive={config.archive}",
        ranks=2,
    )
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(
        summary(config, model="tiny"), summary(finished, model="tiny"), rtol=1e-6
    )
