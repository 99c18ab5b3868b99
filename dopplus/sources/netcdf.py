"""Gridded netCDF files and zarr stores, under one set of coordinate names."""

import os
from dataclasses import dataclass
from shutil import copyfileobj
from tempfile import NamedTemporaryFile
from typing import Any
from weakref import WeakValueDictionary
from zipfile import ZipFile

import netCDF4
import numpy as np
import xarray as xr
from scipy.io import netcdf_file

from dopplus.core import regrid
from dopplus.core.channels import Floats
from dopplus.core.errors import InputError, require
from dopplus.core.files import cached_until_changed
from dopplus.core.grid import Axis, Grid
from dopplus.core.times import Time, show, to_seconds
from dopplus.sources.base import is_zarr
from dopplus.sources.direct import as_slice, read_directly

SUFFIXES = (".nc", ".nc4")
MAX_UNPACKED_BYTES = 32_000_000_000
_NAMES = {"latitude": "lat", "longitude": "lon", "valid_time": "time"}
_HANDLES: WeakValueDictionary[tuple[int, ...], netCDF4.Dataset] = WeakValueDictionary()


def standardise(dataset: xr.Dataset) -> xr.Dataset:
    """Name the dimensions `time`, `lat` and `lon`, with whole seconds and float64 degrees."""
    if "valid_time" in dataset.coords and dataset.valid_time.dims == ("time",):
        # As cfgrib converts GRIB: `time` is when a forecast began.
        dataset = dataset.swap_dims(time="valid_time")
    if "t" in dataset.dims:  # The authors' image stores.
        dataset = dataset.rename(t="time")
    renames = {old: new for old, new in _NAMES.items() if old in dataset.dims}
    dataset = dataset.drop_vars(renames.values(), errors="ignore").rename(renames)
    if not {"lat", "lon"} <= dataset.indexes.keys():
        raise ValueError("it has no latitude and longitude axes")
    if "time" in dataset.coords:
        if dataset.time.dtype.kind != "M":
            raise ValueError("its times have no units of the form 'hours since ...'")
        if dataset.time.ndim == 0:
            dataset = dataset.expand_dims("time")
        dataset = dataset.assign_coords(time=to_seconds(dataset.time.values))
    return dataset.assign_coords(lat=dataset.lat.astype(float), lon=dataset.lon.astype(float))


def row_of(dataset: xr.Dataset, time: Time) -> int:
    rows = np.flatnonzero(dataset.time.values == time)
    if not rows.size:
        raise ValueError(f"it lacks {show(time)}")
    return int(rows[0])


@cached_until_changed(16)
def open_gridded(path: str, member: str | None = None) -> xr.Dataset:
    """A lazy, standardised netCDF file, zarr store, or netCDF `member` of a zip file.

    The last few stay open, as each holds many times.
    """
    if is_zarr(path):
        return open_zarr(path)
    if member is None:
        return standardise(open_netcdf(path))
    with ZipFile(path) as archive, NamedTemporaryFile(suffix=".nc") as unpacked:
        if archive.getinfo(member).file_size > MAX_UNPACKED_BYTES:
            raise ValueError(f"{member} is over {MAX_UNPACKED_BYTES:,} bytes: unzip it first")
        copyfileobj(archive.open(member), unpacked)
        unpacked.flush()
        return standardise(open_netcdf(unpacked.name))  # The open file outlives its name.


def open_zarr(store: Any, consolidated: bool = False) -> xr.Dataset:
    require("zarr", "reading zarr stores")
    options: dict[str, Any] = {"consolidated": consolidated, "chunks": None, "cache": False}
    return standardise(xr.open_dataset(store, engine="zarr", decode_timedelta=False, **options))


def _handle(path: str) -> netCDF4.Dataset:
    """One for each file, however often it is opened.

    HDF5 crashes if a file with a string variable, such as ERA5's `expver`, is open twice and one
    handle is closed.
    """
    status = os.stat(path)
    key = os.getpid(), status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size
    if (opened := _HANDLES.get(key)) is None or not opened.isopen():
        # Each variable of each open file would otherwise keep up to 64 MB.
        netCDF4.set_chunk_cache(4_000_000)
        opened = _HANDLES[key] = netCDF4.Dataset(path)
    return opened


def open_netcdf(path: str) -> xr.Dataset:
    """Lazy, and decoded but for its durations."""
    with open(path, "rb") as file:
        if file.read(4) in (b"CDF\x01", b"CDF\x02"):
            # netCDF-C reads zeros past the end of a classic file; scipy notices that it is short.
            file.seek(0)
            try:
                netcdf_file(file, mmap=True).close()
            except (ValueError, TypeError, IndexError):
                raise ValueError("the file is cut short") from None
    opened = _handle(path)
    raw = xr.open_dataset(xr.backends.NetCDF4DataStore(opened), cache=False, decode_cf=False)
    if opened.disk_format == "HDF5":
        raw = read_directly(raw, path)
    return xr.decode_cf(raw, decode_timedelta=False)


@dataclass(frozen=True)
class NativeCut:
    """The points of a dataset that interpolation to a grid reads, in ascending order."""

    lat: Axis
    lon: Axis
    rows: regrid.Indices
    columns: regrid.Indices

    @classmethod
    def between(
        cls, lat: Axis, lon: Axis, grid: Grid, reach: tuple[Axis, Axis], name: str
    ) -> "NativeCut":
        """The data must cover `grid`; as much is taken of `reach`, (lat, lon), as there is."""
        lat, rows = regrid.ascending(lat)
        lon, columns = regrid.around(grid, lon)
        if not (regrid.covers(lat, grid.lat) and regrid.covers(lon, grid.lon)):
            raise InputError(f"{name} does not cover the grid, {grid}")
        along = regrid.bracket(lat, reach[0][0], reach[0][-1])
        across = regrid.bracket(lon, reach[1][0], reach[1][-1])
        return cls(lat[along], lon[across], rows[along], columns[across])

    @property
    def key(self) -> bytes:
        return self.rows.tobytes() + self.columns.tobytes()

    def read(self, variable: xr.Variable) -> Floats:
        """(..., lat, lon), from one contiguous read."""
        top, left = self.rows.min(), self.columns.min()
        box = variable.isel(
            lat=slice(top, self.rows.max() + 1), lon=slice(left, self.columns.max() + 1)
        )
        values = box.transpose(..., "lat", "lon").values.astype(np.float32, copy=False)
        return values[..., as_slice(self.rows - top), :][..., as_slice(self.columns - left)]
