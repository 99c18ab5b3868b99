"""Files and stores of weather fields, whatever their layout, seen as channels by hour."""

import math
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import xarray as xr

from dopplus.core.channels import Floats
from dopplus.core.files import cached_until_changed
from dopplus.core.grid import Axis
from dopplus.core.times import Span, Time, Times
from dopplus.sources.base import is_zarr
from dopplus.sources.grib import GribVolume
from dopplus.sources.netcdf import NativeCut, open_gridded, row_of

SUFFIXES = (".nc", ".nc4", ".zip", ".zarr", ".grib", ".grib1", ".grib2", ".grb", ".grb2")

# Lower case, as the CDS, NCAR, ARCO and the paper's authors name them.
_ON_LEVELS = {
    **{name.lower(): name for name in "UVTQZ"},
    "u_component_of_wind": "U",
    "v_component_of_wind": "V",
    "temperature": "T",
    "specific_humidity": "Q",
    "geopotential": "Z",
}
_AT_SURFACE = {
    **dict.fromkeys(("sp", "lnsp", "surface_pressure"), "SP"),
    **dict.fromkeys(("t2m", "2t", "var_2t", "2m_temperature"), "t2m"),
}
_LEVEL_AXES = ("level", "model_level", "hybrid", "pressure_level", "isobaricInhPa")
_BLOCK_BYTES = 100_000_000


class Volume(Protocol):
    """Every one of `channels` is there at every one of `times`, on `lat` and `lon` as stored."""

    channels: frozenset[str]
    times: Times
    lat: Axis
    lon: Axis

    def read(
        self, time: Time, channels: Sequence[str], cut: NativeCut
    ) -> Iterator[tuple[str, Floats]]:
        """Each channel's (lat, lon), in any order."""
        ...


@cached_until_changed(16)
def open_volumes(path: str) -> Sequence[Volume]:
    """By content: the CDS sends zip files and GRIB under whatever name was asked for."""
    magic = b""
    if not is_zarr(path):
        with open(path, "rb") as file:
            magic = file.read(4)
    if magic == b"GRIB":
        return GribVolume.all_in(path)
    if magic == b"PK\x03\x04":
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(".nc")]
        if not 0 < len(members) <= 16:
            raise ValueError("a zip file must hold from 1 to 16 netCDF files: unzip it first")
        return [DatasetVolume(open_gridded(path, member)) for member in members]
    return [DatasetVolume(open_gridded(path))]


# Hours read ahead, by variable. Shared by all files, so that only the latest are held.
_blocks: dict[tuple[str, ...], tuple[object, int, Floats]] = {}


class DatasetVolume:
    def __init__(self, dataset: xr.Dataset) -> None:
        for axis in _LEVEL_AXES:
            if axis in dataset.coords and dataset[axis].ndim == 0:
                dataset = dataset.expand_dims(axis)
        self._dataset, self.lat, self.lon = dataset, dataset.lat.values, dataset.lon.values
        self._places = dict(_contents(dataset))
        self.channels = frozenset(self._places)
        self.times = dataset.time.values.astype("M8[s]") if self._places else np.empty(0, "M8[s]")
        if "valid_time_stop" in dataset.attrs:  # ARCO's time axis runs far beyond its data.
            first, last = (
                np.datetime64(dataset.attrs[f"valid_time_{end}"], "D") for end in ("start", "stop")
            )
            self.times = self.times[(self.times >= first) & (self.times < last + Span(1, "D"))]

    def read(
        self, time: Time, channels: Sequence[str], cut: NativeCut
    ) -> Iterator[tuple[str, Floats]]:
        by_variable = defaultdict(list)
        for name in channels:
            by_variable[self._places[name][0]].append(name)
        row = row_of(self._dataset, time)
        for variable, names in by_variable.items():
            owner, first, block = _blocks.pop(
                key := tuple(names), (None, 0, np.empty(0, np.float32))
            )
            if owner != (self, cut.key) or not first <= row < first + len(block):
                del block
                first, block = row, self._read_block(variable, names, row, cut)
            _blocks[key] = (self, cut.key), first, block
            yield from zip(names, block[row - first], strict=True)

    def _read_block(self, name: str, channels: list[str], row: int, cut: NativeCut) -> Floats:
        """(time, channel, lat, lon) from `row` on. Hours in one chunk are decompressed once."""
        variable = self._dataset[name].variable
        chunk = variable.encoding.get("preferred_chunks", {})
        together = chunk.get("time") or chunk.get("valid_time") or 1
        hour_bytes = 4 * len(channels) * (np.ptp(cut.rows) + 1) * (np.ptp(cut.columns) + 1)
        left = together - row % together
        count = math.ceil(left / math.ceil(left * hour_bytes / _BLOCK_BYTES))
        selection: dict[str, object] = {"time": slice(row, row + count)}
        if axis := _level_axis(variable):
            selection[axis] = [self._places[channel][1] for channel in channels]
        variable = variable.isel(selection)
        if "expver" in variable.dims:  # Each hour is either final (1) or preliminary (5).
            values = np.fmax.reduce(cut.read(variable.transpose("expver", "time", ...)))
        else:
            values = cut.read(variable.transpose("time", ...))
        values = values.reshape(len(values), len(channels), cut.lat.size, cut.lon.size)
        return np.exp(values) if name.lower() == "lnsp" else values


def _level_axis(variable: xr.Variable) -> str | None:
    return next((axis for axis in _LEVEL_AXES if axis in variable.dims), None)


def _is_pressure(axis: xr.DataArray, variable: str) -> bool:
    if axis.name != "level":
        return axis.name in ("pressure_level", "isobaricInhPa")
    units = str(axis.attrs.get("units", "")).lower()
    is_arco = len(variable) > 1  # Its model levels are called `hybrid`.
    return is_arco or "hpa" in units or "bar" in units or bool(axis.max() > 137)


def _contents(dataset: xr.Dataset) -> Iterator[tuple[str, tuple[str, int | None]]]:
    """Each channel that a dataset holds, with its variable and its index among the levels."""
    for key, field in dataset.items():
        name, axis = str(key), _level_axis(field.variable)
        if not {"time", "lat", "lon"} <= set(field.dims):
            continue
        if axis is None:  # The authors' stores, and ours, have variables such as U500.
            yield _AT_SURFACE.get(name.lower(), name), (name, None)
            continue
        kind = "" if _is_pressure(dataset[axis], name) else "_ml"
        for index, level in enumerate(dataset[axis].values):
            if name.lower() == "lnsp" and level == 1:
                yield "SP", (name, index)
            elif name.lower() in _ON_LEVELS:
                yield f"{_ON_LEVELS[name.lower()]}{kind}{level:g}", (name, index)
