"""Time loading and scoring at full size, beside the tools that users would otherwise use.

The input is generated. Times are CPU seconds, so that a peer's threads count too.
"""

import shutil
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import scores.continuous
import torch
import xarray as xr
from full_size import configure
from timing import HEADER, cpu_seconds, show

import dopplus
from dopplus import prepare, score
from dopplus.config import Config
from dopplus.core.times import MINUTE, leads
from dopplus.data.archive import open_part
from dopplus.data.dali import dali_batches
from dopplus.data.forecasts import empty_forecast, forecast_path, packing, write_forecast
from dopplus.data.loader import batches
from dopplus.data.samples import RankShare, Samples
from dopplus.generated import write_world
from dopplus.parallel import World

SCANS = 7


def loading(config: Config) -> None:
    frames, hours = open_part(config, "observations"), open_part(config, "guidance")
    samples = Samples(frames, hours, config.grid, frames.times[:-1], 10 * MINUTE, None, 0)
    stream = batches(RankShare(samples, 1, 0, 1, 0), 1, "dali", 0, torch.device("cpu"))
    ours = cpu_seconds(lambda: [batch.times for batch in islice(stream, 10)]) / 10
    pipeline = dali_batches(RankShare(samples, 1, 0, 1, 0), 1, 0)
    packed = cpu_seconds(lambda: [len(batch) for batch in islice(pipeline, 10)]) / 10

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
    show("A sample from DALI, as a GPU takes it", packed, "xarray from zarr", peer)
    show("The same, unpacked on the CPU", ours, "xarray from zarr", peer)


def scoring(config: Config) -> None:
    truth = open_part(config, "observations")
    start, lead_times = truth.times[0], leads((SCANS - 1) * 10 * MINUTE, 10 * MINUTE)
    scale, offset = np.array([packing(name) for name in truth.channels]).T[..., None, None]
    codes = np.nan_to_num((truth.read(truth.times[1]) - offset) / scale).astype(np.int16)
    path = forecast_path(config.forecasts_dir / "lagged", start)
    with write_forecast(
        path, empty_forecast(config.grid, start, lead_times, {}), truth.channels
    ) as append:
        for _ in lead_times:
            append(codes)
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
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        config = configure(Path(folder), [])
        write_world(config, World(), config.periods.train[0] + 10 * MINUTE * np.arange(SCANS))
        config = config.model_copy(update={"periods": None, "training": None, "forecast": None})
        prepare.execute(config, World())
        print(HEADER)
        loading(config)
        scoring(config)


if __name__ == "__main__":
    main()
