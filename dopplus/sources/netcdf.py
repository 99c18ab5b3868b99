"""Gridded netCDF files, under one set of coordinate names."""

from dataclasses import dataclass
from functools import lru_cache
from os import stat

import numpy as np
import xarray as xr
from scipy.io import netcdf_file

from dopplus.core import regrid
from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.grid import Axis, Grid
from dopplus.core.times import to_seconds

SUFFIXES = (".nc", ".nc4")
_NAMES = {"latitude": "lat", "longitude": "lon", "valid_time": "time"}


def standardise(dataset: xr.Dataset) -> xr.Dataset:
    """Name the dimensions `time`, `lat` and `lon`, with whole seconds and float64 degrees."""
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


def open_gridded(path: str) -> xr.Dataset:
    """A lazy, standardised dataset. The last few stay open, as a file holds many times."""
    status = stat(path)
    return _open(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=16)
def _open(path: str, *version: int) -> xr.Dataset:
    with open(path, "rb") as file:
        classic = file.read(4) in (b"CDF\x01", b"CDF\x02")
    if classic:
        # netCDF-C reads zeros past the end of a classic file; scipy notices that it is short.
        try:
            with open(path, "rb") as file:
                netcdf_file(file, mmap=True).close()
        except (ValueError, TypeError, IndexError):
            raise ValueError("the file is cut short") from None
    return standardise(xr.open_dataset(path, engine="netcdf4", cache=False, decode_timedelta=False))


@dataclass(frozen=True)
class NativeCut:
    """The points of a dataset that interpolation to a grid reads, in ascending order."""

    lat: Axis
    lon: Axis
    rows: regrid.Indices
    columns: regrid.Indices

    @classmethod
    def between(
        cls, dataset: xr.Dataset, grid: Grid, reach: tuple[Axis, Axis], name: str
    ) -> "NativeCut":
        """The data must cover `grid`; as much is taken of `reach`, (lat, lon), as there is."""
        lat, rows = regrid.ascending(dataset.lat.values)
        lon, columns = regrid.around(grid, dataset.lon.values)
        if not (regrid.covers(lat, grid.lat) and regrid.covers(lon, grid.lon)):
            raise InputError(f"{name} does not cover the grid, {grid}")
        along = regrid.bracket(lat, reach[0][0], reach[0][-1])
        across = regrid.bracket(lon, reach[1][0], reach[1][-1])
        return cls(lat[along], lon[across], rows[along], columns[across])

    def read(self, variable: xr.Variable) -> Floats:
        """(..., lat, lon), from one contiguous read."""
        top, left = self.rows.min(), self.columns.min()
        box = variable.isel(
            lat=slice(top, self.rows.max() + 1), lon=slice(left, self.columns.max() + 1)
        )
        values = box.transpose(..., "lat", "lon").values.astype(np.float32, copy=False)
        return values.take(self.rows - top, axis=-2).take(self.columns - left, axis=-1)
