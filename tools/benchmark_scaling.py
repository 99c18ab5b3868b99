"""Time each stage as one thing grows tenfold: starts, cells or members. The input is generated."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from timing import peak_gigabytes

import dopplus
from dopplus import infer, prepare, report, score, train
from dopplus.config import Config, load_config
from dopplus.core.times import MINUTE, Time, show
from dopplus.parallel import World

FIRST, STEP, TRAINING_FRAMES = Time("2021-03-01", "s"), 30 * MINUTE, 8
# Starts, rows, columns and members.
CASES = {
    "small": (10, 41, 57, 2),
    "starts x 10": (100, 41, 57, 2),
    "starts x 100": (1000, 41, 57, 2),
    "cells x 10": (10, 130, 180, 2),
    "cells x 100": (10, 410, 570, 2),
    "members x 10": (10, 41, 57, 20),
}


def generate(folder: Path, starts: int, rows: int, columns: int, members: int) -> Config:
    times = FIRST + STEP * np.arange(TRAINING_FRAMES + starts + 2)
    lat, lon = 0.05 + 0.1 * np.arange(rows), 100.05 + 0.1 * np.arange(columns)
    for day in np.unique(times.astype("M8[D]")):
        own = times[times.astype("M8[D]") == day]
        phase = lon - 0.2 * ((own - FIRST) / STEP)[:, None, None]
        kelvins = np.float32(255 + 40 * np.sin(3 * phase) * np.cos(2 * lat[:, None] + phase))
        frames = xr.DataArray(kelvins, {"time": own, "lat": lat, "lon": lon}, name="Tb")
        frames.to_netcdf(folder / f"{day}.nc")
    at = [show(times[index]) for index in (0, 4, 5, 7, 8, -3)]
    settings = [f"workdir={folder}/run", f"observations.path={folder}", "terrain=null"]
    settings += [
        f"grid={{south: 0.05, north: {lat[-1]:.2f}, west: 100.05, east: {lon[-1]:.2f}}}",
        "periods={{train: [{}, {}], validation: [{}, {}]}}".format(*at),
        "training={max_steps: 10, horizons: [1], crop: 32, validations: 1, rollout_samples: 0}",
        f"forecast={{start: {at[4]}, end: {at[5]}, every: 30min, length: 1h, members: {members}}}",
    ]
    return load_config("yaml/caribbean_ensemble.yaml", settings)


def from_python(config: Config, _: World) -> None:
    frames = dopplus.open_archive(config.archive_dir)
    dopplus.load(config.model_dir).forecast(frames, members=config.forecast.members)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    stages = [stage.execute for stage in (prepare, train, infer, score, report)] + [from_python]
    print("| CPU s | prepare | train | infer | score | report | Python | peak so far (GB) |")
    for case in ["", *parser.parse_args().cases]:  # The first round loads and compiles.
        with tempfile.TemporaryDirectory() as folder:
            config, cells = generate(Path(folder), *CASES[case or "small"]), [case]
            for stage in stages:
                began = time.process_time()
                stage(config, World())
                cells.append(f"{time.process_time() - began:.2f}")
        if case:
            print("|", " | ".join(cells), f"| {peak_gigabytes():.1f} |", flush=True)


if __name__ == "__main__":
    main()
