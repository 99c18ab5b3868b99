"""GRIB files on regular or full Gaussian grids, through ecCodes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from dopplus.core.channels import Floats
from dopplus.core.errors import require
from dopplus.core.grid import Axis
from dopplus.core.times import Time
from dopplus.sources.netcdf import NativeCut

# ECMWF's parameter numbers, which are the same in both editions.
_ON_LEVELS = {129: "Z", 130: "T", 131: "U", 132: "V", 133: "Q"}
_AT_SURFACE = {134: "SP", 152: "SP", 167: "t2m"}
_LOG_PRESSURE = 152
_LEVEL_KINDS = {"hybrid": "_ml", "isobaricInhPa": ""}


@contextmanager
def _next_message(file: BinaryIO, headers_only: bool = False) -> Iterator[Any]:
    """Yield a function from key to value, or None at the end of the file."""
    codes = require("eccodes", "reading GRIB")
    handle = None

    def get(key: str, array: bool = False) -> Any:
        if key == "values":
            codes.codes_set(handle, "missingValue", np.nan)
        return (codes.codes_get_array if array else codes.codes_get)(handle, key)

    try:
        handle = codes.codes_grib_new_from_file(file, headers_only)
        yield None if handle is None else get
    except codes.CodesInternalError as error:
        raise ValueError(f"its GRIB is damaged ({error})") from None
    finally:
        if handle is not None:
            codes.codes_release(handle)


def headers(path: str) -> Iterator[tuple[int, Any]]:
    """Each message's offset, and a function from key to value that lasts until the next."""
    with open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            with _next_message(file, headers_only=True) as get:
                if get is None:
                    break
                end = file.tell()
                yield int(get("offset")), get
        if end > os.path.getsize(path):
            raise ValueError("the file is cut short")


def time_of(get: Any, kind: str) -> Time:
    """`kind` is `data`, for when a forecast began, or `validity`."""
    day, clock = str(get(f"{kind}Date")), f"{get(f'{kind}Time'):04}"
    return Time(f"{day[:4]}-{day[4:6]}-{day[6:]}T{clock[:2]}:{clock[2:]}", "s")


def _channel(get: Any) -> str | None:
    parameter, kind = get("paramId"), _LEVEL_KINDS.get(get("typeOfLevel"))
    if parameter in _ON_LEVELS and kind is not None:
        return f"{_ON_LEVELS[parameter]}{kind}{get('level')}"
    return _AT_SURFACE.get(parameter)


def axes(get: Any) -> tuple[Axis, Axis]:
    if get("gridType") not in ("regular_ll", "regular_gg") or get("jPointsAreConsecutive"):
        raise ValueError(f"its grid is {get('gridType')}: request it with grid=0.25/0.25")
    shape = get("Nj"), get("Ni")
    return get("latitudes", True).reshape(shape)[:, 0].copy(), get("longitudes", True)[
        : shape[1]
    ].copy()


class GribVolume:
    """The messages of one file that share a grid and a set of times."""

    def __init__(
        self, path: str, offsets: dict[str, dict[Time, int]], points: tuple[Axis, Axis]
    ) -> None:
        self._path, self._offsets, (self.lat, self.lon) = path, offsets, points
        self.channels = frozenset(offsets)
        self.times = np.array(sorted(next(iter(offsets.values()))), "M8[s]")

    @classmethod
    def all_in(cls, path: str) -> list["GribVolume"]:
        offsets: dict[tuple[str, str], dict[Time, int]] = defaultdict(dict)
        for offset, get in headers(path):
            if name := _channel(get):
                offsets[get("md5GridSection"), name][time_of(get, "validity")] = offset

        alike: dict[tuple[str, frozenset[Time]], dict[str, dict[Time, int]]] = defaultdict(dict)
        for (grid, name), by_time in offsets.items():
            alike[grid, frozenset(by_time)][name] = by_time
        volumes = []
        for channels in alike.values():
            with message_at(path, min(next(iter(channels.values())).values())) as get:
                volumes.append(cls(path, channels, axes(get)))
        return volumes

    def read(
        self, time: Time, channels: Sequence[str], cut: NativeCut
    ) -> Iterator[tuple[str, Floats]]:
        for name in channels:
            with message_at(self._path, self._offsets[name][time]) as get:
                values = get("values", True).reshape(self.lat.size, self.lon.size)
                if get("paramId") == _LOG_PRESSURE:
                    values = np.exp(values)
            yield name, cut.read(xr.Variable(("lat", "lon"), values))


@contextmanager
def message_at(path: str, offset: int) -> Iterator[Any]:
    # ecCodes keeps its own buffer for an open file, so each seek needs a new one.
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        with _next_message(file) as get:
            if get is None:
                raise ValueError("the file is cut short")
            yield get
