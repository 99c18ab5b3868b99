"""Surface geopotential and a land mask, as cell means on the padded grid."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr

from dopplus.config.schema import Terrain
from dopplus.core.channels import GRAVITY, STATIC_CHANNELS, Floats
from dopplus.core.errors import InputError
from dopplus.core.grid import Grid
from dopplus.core.regrid import CellMeans
from dopplus.core.times import EPOCH, Time
from dopplus.sources.base import Listing, reading
from dopplus.sources.netcdf import open_gridded

_ELEVATION_NAMES = ("elevation", "z", "altitude", "orog", "topo", "height", "band1")
_METRES_PER_UNIT = {
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("m**2 s**-2", "m2 s-2"), 1 / GRAVITY),
}


class Statics:
    """A source with one time, the epoch."""

    channels: tuple[str, ...] = STATIC_CHANNELS

    def __init__(self, settings: Terrain, grid: Grid) -> None:
        self.settings, self.grid = settings, grid
        self.lat, self.lon = grid.padded().axes
        paths = {"terrain.path": settings.path, "terrain.land_mask": settings.land_mask}
        for setting, path in paths.items():
            if path is not None and not path.is_file():
                raise InputError(f"{setting}: {path} does not exist, or is not a file")
        self.listing = Listing({EPOCH: tuple(str(path) for path in paths.values() if path)})

    def read(self, time: Time) -> Floats:
        path, mask_path = self.settings.path, self.settings.land_mask
        with reading(str(path)):
            elevation = _field(path, _ELEVATION_NAMES)
            units = elevation.attrs.get("units", "m")
            if units not in _METRES_PER_UNIT:
                raise ValueError(f"its units are {units}, not metres or geopotential")
            # Sea in ERA5's orography ripples around zero, so its sign does not mark land.
            if mask_path is None and _METRES_PER_UNIT[units] != 1:
                raise ValueError(
                    "a geopotential does not show the coast: set terrain.land_mask too"
                )
            # The air sits on the sea's surface, not on its floor.
            metres = self._means(elevation, lambda z: z.clip(min=0)) * _METRES_PER_UNIT[units]
            if mask_path is None:
                return np.stack([GRAVITY * metres, self._means(elevation, lambda z: z > 0)])
        with reading(str(mask_path)):
            land = self._means(_field(mask_path, ("lsm", "land_mask")), lambda share: share)
            if land.min() < -0.01 or land.max() > 1.01:
                raise ValueError("a land mask must lie between 0 and 1")
        return np.stack([GRAVITY * metres, land])

    def _means(self, field: xr.DataArray, convert: Callable[[Floats], np.ndarray]) -> Floats:
        """Cell means on the padded grid. Where the file stops short, the halo repeats its edge."""
        means = CellMeans(field.lat.values, field.lon.values, self.grid.padded())
        if not means.covered[self.grid.interior].all():
            raise ValueError(f"it does not cover the grid, {self.grid}")
        means.covered[:] = True
        pixels = field[means.rows.span, means.columns.span].values
        # Elevation models of the land leave the sea without values.
        return means(convert(np.nan_to_num(pixels)).astype(np.float32))


def _field(path: Path, names: tuple[str, ...]) -> xr.DataArray:
    dataset = open_gridded(str(path))
    maps = [field for field in dataset.values() if {"lat", "lon"} <= set(field.dims)]
    named = [field for field in maps if str(field.name).lower() in names] or maps
    if len(named) != 1:
        raise ValueError(f"it must hold one map, or one named {' or '.join(names)}")
    field = named[0]
    if "time" in field.dims:
        field = field.isel(time=0)
    return field.squeeze().transpose("lat", "lon")
