import numpy as np
import pytest
import xarray as xr

import dopplus
from dopplus import infer, prepare, run
from dopplus.config import load_config
from dopplus.core.errors import InputError
from dopplus.core.times import HOUR, MINUTE, Time
from dopplus.parallel import World
from tests.conftest import ENSEMBLE
from tests.forecasts import passes_cf

START = Time("2022-07-02T04:00")


def stored(config):
    return xr.load_dataset(config.forecasts_dir / config.model.name / "20220702T0400.nc")


@pytest.fixture
def inputs(ensemble):
    return [dopplus.open_archive(ensemble.archive_dir, p) for p in ("observations", "guidance")]


@pytest.fixture
def model(ensemble):
    return dopplus.load(ensemble.model_dir, "cpu", "fp32")


def test_an_ensemble_file_leads_with_members_and_passes_the_cf_checker(ensemble, tmp_path):
    forecast = stored(ensemble)
    assert dict(forecast.C13.sizes) == {"member": 3, "forecast_period": 6, "lat": 40, "lon": 50}
    assert (forecast.C13.std("member").mean(["lat", "lon"]) > 0.01).all()
    assert passes_cf(next(ensemble.forecasts_dir.rglob("*.nc")), tmp_path)


def test_a_member_is_fixed_by_seed_start_and_number(launch, tiny_yaml, ensemble, on_archive):
    changes = [
        *ENSEMBLE,
        f"forecast={{members: 2, batch_size: 1, checkpoint: {ensemble.model_dir}}}",
    ]
    config = on_archive(*changes)
    places = [f"workdir={config.workdir}", f"archive={config.archive}"]
    result = launch("-m", "dopplus.infer", tiny_yaml, *places, *changes, ranks=2)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(stored(config).C13, stored(ensemble).C13[:2])
    infer.execute(on_archive(*changes, "forecast.seed=1"), World())
    assert abs(stored(config).C13 - stored(ensemble).C13).mean() > 0.01


def test_python_gives_the_files_members(ensemble, model, inputs):
    forecast = model.forecast(*inputs, length="2h", members=3, start=START)
    np.testing.assert_allclose(forecast.C13, stored(ensemble).C13, atol=0.0051)
    single = model.forecast(*inputs, length="1h", start=START)
    np.testing.assert_array_equal(single.C13, forecast.C13[0, :3])


def test_earlier_frames_are_used_and_may_be_missing(model, inputs):
    frames, guidance = inputs
    whole, short = (
        model.forecast(frames.sel(time=slice(first, START)), guidance, "20min")
        for first in (None, START - 20 * MINUTE)
    )
    assert list(short.missing_share_before_start) == [1, 0]
    assert 0.01 < abs(whole.C13 - short.C13).mean(skipna=False) < 10


def test_guidance_from_another_time(ensemble, on_archive, model, inputs):
    shifted = f"forecast={{guidance_shift: -3h, checkpoint: {ensemble.model_dir}}}"
    config = on_archive(*ENSEMBLE, shifted)
    infer.execute(config, World())
    guidance = inputs[1].assign_coords(time=inputs[1].time + 3 * HOUR)
    expected = model.forecast(inputs[0], guidance, "2h", members=3, start=START)
    np.testing.assert_allclose(stored(config).C13, expected.C13, atol=0.0051)
    assert abs(stored(config).C13 - stored(ensemble).C13).mean() > 0.01


def test_a_unet_forecasts_on_another_domain(tiny_yaml, ensemble, model, inputs, tmp_path):
    grid = "grid={south: 10.55, north: 13.45, west: -72.45, east: -69.05}"
    places = [f"workdir={tmp_path}", f"forecast.checkpoint={ensemble.model_dir}", "periods=null"]
    config = load_config(tiny_yaml, [*ENSEMBLE, grid, *places, "training=null"])
    prepare.execute(config, World())
    infer.execute(config, World())
    part = inputs[0].sel(lat=slice(10.5, 13.5), lon=slice(-72.5, -69))
    for terrain in (None, dopplus.open_archive(config.archive_dir, "statics")):
        expected = model.forecast(part, inputs[1], "2h", 3, start=START, terrain=terrain)
        np.testing.assert_allclose(stored(config).C13, expected.C13, atol=0.02)
    with pytest.raises(InputError, match=r"without terrain=.*does not cover"):
        model.forecast(part.assign_coords(lat=part.lat + 20), inputs[1], start=START)
    with pytest.raises(InputError, match=r"model's 0\.1 degrees"):
        model.forecast(part.isel(lat=slice(None, None, 2)), inputs[1], start=START)


def test_merged_ir_around_the_globe_has_no_seam(tiny_yaml, tmp_path):
    """Generated waves travel east; what leaves at the date line comes in on its other side."""
    times = Time("2022-07-02T00:00", "ns") + 30 * MINUTE * np.arange(14)
    lat, lon = np.arange(-58.75, 60, 2.5), np.arange(-178.75, 180, 2.5)
    phase = np.radians(7 * (lon - 5 * np.arange(14)[:, None, None]) + 5 * lat[:, None])
    waves = 260 + 30 * np.sin(phase) * np.cos(np.radians(9 * lat[:, None]))
    tb = xr.DataArray(waves, {"time": times, "lat": lat, "lon": lon}, attrs={"units": "K"})
    tb.to_dataset(name="Tb").to_netcdf(tmp_path / "merg_20220702.nc")
    settings = [
        *(f"workdir={tmp_path}/run", "guidance=null", "terrain=null", "model.timestep=30min"),
        f"observations={{source: mergir, path: {tmp_path}}}",
        "grid={south: -58.75, north: 58.75, west: -178.75, east: 178.75, step: 2.5}",
        "periods.train=[2022-07-02T00:00, 2022-07-02T03:00]",
        "periods.validation=[2022-07-02T03:30, 2022-07-02T04:00]",
        *(
            "training={max_steps: 2, learning_rate: 1e-5}",
            "forecast={start: 2022-07-02T04:00, end: null}",
        ),
    ]
    config = load_config(tiny_yaml, [*ENSEMBLE, *settings])
    run.make_forecasts(config, World())
    errors = abs(stored(config).Tb[:, -1] - waves[12]).mean(["member", "lat"])
    assert errors[:6].mean() < 1.5 * errors[6:].mean() < abs(waves[12] - waves[8]).mean() / 2
