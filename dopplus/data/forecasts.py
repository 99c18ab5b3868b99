"""Forecast files: CF netCDF on ([member,] forecast_period, lat, lon), written a step at a time."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dopplus import __version__
from dopplus.core import chunks
from dopplus.core.channels import channel
from dopplus.core.errors import InputError
from dopplus.core.files import atomic, check_format
from dopplus.core.grid import Grid
from dopplus.core.hdf5 import writing_hdf5
from dopplus.core.times import Leads, Time, stamp
from dopplus.data.dataset import channel_attributes, map_coordinates
from dopplus.data.shard import MISSING

FORMAT_VERSION = 1
DIMENSIONS = ("forecast_period", "lat", "lon")
STEPS_IN_FLIGHT = 3


def forecast_path(folder: Path, start: Time) -> Path:
    return folder / f"{stamp(start)}.nc"


def packing(name: str) -> tuple[float, float]:
    """The scale and offset that fit a channel's whole range into int16."""
    about = channel(name)
    return about.resolution, sum(about.bounds) / 2


def pack(fields: Any, channels: Sequence[str], convert: Callable[[Any], Any] = np.asarray) -> Any:
    """Whole numbers from (..., channel, lat, lon), in place. `convert` can make torch do it."""
    scale, offset = (convert(part) for part in np.array([*map(packing, channels)], np.float32).T)
    fields -= offset[:, None, None]
    fields /= scale[:, None, None]
    return fields.round()


def empty_forecast(
    grid: Grid, start: Time, leads: Leads, attributes: Mapping[str, object], members: int = 1
) -> xr.Dataset:
    """A forecast's coordinates and attributes, without its fields."""
    coordinates = {
        "forecast_period": ("forecast_period", leads.astype("m8[ns]")),
        "time": ("forecast_period", (start + leads).astype("M8[ns]")),
        "forecast_reference_time": ((), start.astype("M8[ns]")),
    }
    common = {
        "Conventions": "CF-1.8",
        "title": "Cloud forecast",
        "source": f"dopplus {__version__}",
        "history": "made by dopplus",
        "format_version": np.int32(FORMAT_VERSION),
    }
    dataset = xr.Dataset(
        coords=coordinates | map_coordinates(grid.lat, grid.lon), attrs={**common, **attributes}
    )
    for name in coordinates:
        units = "minutes" if name == "forecast_period" else "minutes since 1970-01-01"
        dataset[name].attrs["standard_name"] = name
        dataset[name].encoding.update(units=units, dtype="int32")
    for name in ("lat", "lon"):
        dataset[name].encoding["_FillValue"] = None
    if members > 1:
        about = {"standard_name": "realization", "units": "1"}
        dataset.coords["member"] = "member", np.arange(members, dtype=np.int32), about
    return dataset


def field_dimensions(forecast: xr.Dataset) -> tuple[str, ...]:
    return ("member", *DIMENSIONS) if "member" in forecast.dims else DIMENSIONS


@contextmanager
def write_forecast(
    path: Path, empty: xr.Dataset, channels: Sequence[str]
) -> Iterator[Callable[[NDArray[np.int16]], None]]:
    """Yield a function that takes each step's (member, channel, lat, lon) under `packing`.

    Threads compress and write while the next step is computed.
    """
    with atomic(path) as partial:
        empty.to_netcdf(partial, engine="netcdf4")
        _declare_fields(partial, channels, field_dimensions(empty))
        members = empty.sizes.get("member")
        threads = min(STEPS_IN_FLIGHT * len(channels), os.cpu_count() or 1)
        with writing_hdf5(partial, "r+") as (file, check), ThreadPoolExecutor(threads) as pool:
            pending: deque[Future[None]] = deque()
            steps = itertools.count()

            def store(name: str, step: int, fields: NDArray[np.int16]) -> None:
                for member, codes in enumerate(fields):
                    corner = (member, step, 0, 0) if members else (step, 0, 0)
                    file[name].id.write_direct_chunk(corner, chunks.encode(codes))

            def append(fields: NDArray[np.int16]) -> None:
                check()
                step = next(steps)
                for name, codes in zip(channels, fields.swapaxes(0, 1), strict=True):
                    pending.append(pool.submit(store, name, step, codes))
                while len(pending) > STEPS_IN_FLIGHT * len(channels):
                    pending.popleft().result()

            yield append
            for write in pending:
                write.result()


def _declare_fields(path: Path, channels: Sequence[str], dimensions: tuple[str, ...]) -> None:
    with netCDF4.Dataset(path, "a") as file:
        coordinates = file.getncattr("coordinates")
        file.delncattr("coordinates")
        chunk = [file.dimensions[name].size if name in ("lat", "lon") else 1 for name in dimensions]
        for name in channels:
            variable = file.createVariable(
                name, "i2", dimensions, "zlib", complevel=1, chunksizes=chunk, fill_value=MISSING
            )
            scale, offset = map(np.float32, packing(name))
            packed = {"scale_factor": scale, "add_offset": offset, "coordinates": coordinates}
            variable.setncatts(channel_attributes(name) | packed)


def open_forecast(path: Path) -> xr.Dataset:
    """Lazy; the caller closes it."""
    try:
        dataset = xr.open_dataset(path, engine="netcdf4", cache=False, decode_timedelta=True)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the forecast {path}: {error}") from None
    check_format(path, dataset.attrs.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    if lacking := {*DIMENSIONS, "forecast_reference_time"} - dataset.variables.keys():
        raise InputError(f"{path} is not a forecast: it lacks {', '.join(sorted(lacking))}")
    return dataset


def is_made_from(path: Path, made_from: str) -> bool:
    try:
        with open_forecast(path) as forecast:
            return forecast.attrs.get("made_from") == made_from
    except InputError:
        return False
