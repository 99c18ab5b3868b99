"""Time ingest, loading and scoring at full size beside the tools that users would otherwise use.

The input is generated. Times are CPU seconds, so that a peer's threads count too.
"""

import argparse
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import scores.continuous
import torch
import xarray as xr
from full_size import configure
from pyresample import create_area_def
from pyresample.bucket import BucketResampler
from satpy import Scene

import dopplus
from dopplus import prepare, score
from dopplus.config import Config
from dopplus.core.times import MINUTE, leads
from dopplus.data.archive import open_part
from dopplus.data.forecasts import empty_forecast, forecast_path, packing, write_forecast
from dopplus.data.loader import batches
from dopplus.data.samples import RankShare, Samples
from dopplus.generated import abi, write_world
from dopplus.ingest.plan import plan
from dopplus.ingest.shards import ingest
from dopplus.parallel import World
from dopplus.sources.abi import parse_name

SCANS = 7


def cpu_seconds(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    """The better of two runs, so that caches and compiled code are warm."""
    seconds = []
    for _ in range(2):
        before()
        began = time.process_time()
        work()
        seconds.append(time.process_time() - began)
    return min(seconds)


def show(work: str, ours: float, peer_name: str, peer: float) -> None:
    print(f"| {work} | {ours:.3f} | {peer_name} | {peer:.3f} | {peer / ours:.1f} |", flush=True)


def write_full_disks(config: Config, times: np.ndarray, conus: Path | None) -> None:
    """Tile real CONUS counts, which compress as real files do; or, without them, noisy waves."""
    real = {parse_name(p.name).band: p for p in conus.glob("*RadC*.nc")} if conus else {}
    space = np.isnan(abi.FULL_DISK.locate(abi.FULL_DISK.x, abi.FULL_DISK.y)[0])
    for band in config.observations.bands:
        if real:
            with h5py.File(real.get(band, real[10])) as file:
                tile = file["Rad"][200:, 500:].view(np.uint16)
        else:
            waves = np.outer(np.sin(np.arange(1300) / 40), np.sin(np.arange(2000) / 55))
            tile = np.random.default_rng(band).normal(800 + 500 * waves, 8).astype(np.uint16)
        for shift, start in enumerate(times):
            counts = np.tile(np.roll(tile, 9 * shift, 1), (5, 3))[:5424, :5424]
            counts[space] = abi.BANDS[band][0]
            abi.write_band(config.observations.path, band, start, abi.FULL_DISK, counts, scene="F")


def time_part(config: Config, part: str) -> float:
    """Seconds for one time, from listing the files to the written shard."""

    def work() -> None:
        ingest(config, {part: plan(config, config.model.timestep)[part]}, World())

    seconds = cpu_seconds(
        work, lambda: shutil.rmtree(config.archive_dir / part, ignore_errors=True)
    )
    return seconds / open_part(config, part).times.size


def observations(config: Config) -> None:
    grid, half = config.grid, config.grid.step / 2
    alone = config.model_copy(update={"guidance": None, "terrain": None})
    ours = time_part(alone, "observations") / len(config.observations.bands)
    extent = (grid.west - half, grid.south - half, grid.east + half, grid.north + half)
    area = create_area_def("grid", "EPSG:4326", area_extent=extent, shape=grid.shape)
    files = [str(next(config.observations.path.glob("*C13*")))]

    def loaded() -> Scene:
        scene = Scene(files, reader="abi_l1b")
        scene.load(["C13"])
        return scene

    def resampled(resampler: str, **options: object) -> float:
        return cpu_seconds(
            lambda: loaded().resample(area, resampler=resampler, **options)["C13"].values
        )

    show("ABI, a full-disk band", ours, "satpy bucket average", resampled("bucket_avg"))
    buckets = BucketResampler(area, *loaded()["C13"].area.get_lonlats(chunks=4068))
    buckets.idxs = da.from_array(buckets.idxs.compute(), buckets.idxs.chunks)
    kept = cpu_seconds(lambda: buckets.get_average(loaded()["C13"].data).compute())
    show("", ours, "the same with its indices kept", kept)
    cache = str(config.workdir)
    show("", ours, "satpy nearest neighbour, cached", resampled("nearest", cache_dir=cache))


def guidance(config: Config) -> None:
    alone = config.model_copy(update={"terrain": None})
    padded, ours = config.grid.padded(), time_part(alone, "guidance")

    def interpolated() -> None:
        for path in config.guidance.path.glob("*.nc"):
            with xr.open_dataset(path) as fields:
                fine = fields.isel(valid_time=0).interp(latitude=padded.lat, longitude=padded.lon)
                fine.astype("float32").to_netcdf(config.workdir / "interpolated.nc")

    show(
        "ERA5, an hour of 51 channels",
        ours,
        "xarray interp and to_netcdf",
        cpu_seconds(interpolated),
    )


def loading(config: Config) -> None:
    frames, hours = open_part(config, "observations"), open_part(config, "guidance")
    samples = Samples(frames, hours, config.grid, frames.times[:-1], 10 * MINUTE, None, 0)
    stream = batches(RankShare(samples, 1, 0, 1, 0), 1, "dali", 0, torch.device("cpu"))
    ours = cpu_seconds(lambda: [batch.times for batch in islice(stream, 10)]) / 10

    # As the authors store them: a zarr chunk for each time, and guidance on the fine grid.
    padded, paths = config.grid.padded(), [config.workdir / f"{name}.zarr" for name in "ab"]
    stored = (
        dopplus.open_archive(config.archive_dir).isel(time=[0, 1]),
        dopplus.open_archive(config.archive_dir, "guidance")
        .isel(time=[0])
        .interp(lat=padded.lat, lon=padded.lon),
    )
    for dataset, path in zip(stored, paths, strict=True):
        dataset.drop_vars("origin").astype("float32").chunk(time=1).to_zarr(path, mode="w")
    opened = [xr.open_zarr(path, chunks=None) for path in paths]
    peer = cpu_seconds(
        lambda: [dataset.isel(time=slice(None)).to_dataarray().values for dataset in opened]
    )
    show("A training sample", ours, "xarray from zarr", peer)


def scoring(config: Config) -> None:
    truth = open_part(config, "observations")
    start, lead_times = truth.times[0], leads((SCANS - 1) * 10 * MINUTE, 10 * MINUTE)
    scale, offset = np.array([packing(name) for name in truth.channels]).T[..., None, None]
    codes = np.nan_to_num((truth.read(truth.times[1]) - offset) / scale).astype(np.int16)
    path = forecast_path(config.forecasts_dir / "lagged", start)
    write_forecast(
        path,
        empty_forecast(config.grid, start, lead_times, {}),
        truth.channels,
        [codes] * lead_times.size,
    )
    ours = cpu_seconds(
        lambda: score.execute(config, World()),
        lambda: shutil.rmtree(config.scores_dir, ignore_errors=True),
    )

    def with_scores() -> None:
        archive, forecast = dopplus.open_archive(config.archive_dir), xr.load_dataset(path)
        observed = archive.sel(time=forecast.time).load()
        climatology = observed.mean("forecast_period")
        lat, lon = observed.lat, observed.lon
        for region in (
            {},
            {"lon": lon >= -100},
            {"lat": abs(lat) <= 24},
            {"lat": lat >= 0},
            {"lat": lat < 0},
        ):
            there = observed.sel(region)
            scores.continuous.mae(climatology.sel(region), there, reduce_dims=["lat", "lon"])
            for model in (forecast, archive.isel(time=0, drop=True)):
                for metric in ("mae", "rmse", "additive_bias"):
                    getattr(scores.continuous, metric)(
                        model.sel(region), there, reduce_dims=["lat", "lon"]
                    )

    steps = lead_times.size
    show("Scores of a frame", ours / steps, "scores and xarray", cpu_seconds(with_scores) / steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--conus", type=Path, help="a folder with real CONUS scans of bands 4, 7-10"
    )
    conus = parser.parse_args().conus
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        config = configure(Path(folder), [])
        times = config.periods.train[0] + 10 * MINUTE * np.arange(SCANS)
        write_world(config, World(), times[:0])
        write_full_disks(config, times, conus)
        config = config.model_copy(update={"periods": None, "training": None, "forecast": None})
        prepare.execute(config, World())
        print("| work | dopplus (CPU s) | peer | peer (CPU s) | speed-up |")
        for stage in (observations, guidance, loading, scoring):
            stage(config)


if __name__ == "__main__":
    main()
