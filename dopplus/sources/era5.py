"""ERA5 in the Climate Data Store's old and new netCDF layouts, kept on its own grid."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dopplus.config.schema import Guidance
from dopplus.core import regrid
from dopplus.core.channels import Floats
from dopplus.core.errors import InputError, some_of
from dopplus.core.grid import Grid
from dopplus.core.times import Time, show
from dopplus.sources.base import Listing, Unusable, find_files, reading
from dopplus.sources.netcdf import SUFFIXES, NativeCut, open_gridded

_SURFACE = {"sp": "SP", "lnsp": "SP", "t2m": "t2m"}
_PRESSURE_UNITS = ("millibars", "millibar", "mbar", "hPa")


@dataclass(frozen=True)
class _Place:
    """Where a channel is: a file, a variable, and an index along its levels if it has any."""

    path: str
    variable: str
    level: int | None


class Era5:
    """Variables, levels and times may be spread over the files in any way."""

    def __init__(self, settings: Guidance, grid: Grid) -> None:
        self.channels, self.grid = settings.channels, grid
        self.listing = Listing()
        # For each hour, the channels of every file that has it; files share these dictionaries.
        self._places: dict[Time, list[dict[str, _Place]]] = defaultdict(list)
        cuts: dict[str, NativeCut] = {}
        for path in find_files(settings.path, SUFFIXES, "guidance.path"):
            try:
                with reading(path):
                    self._list(path, cuts)
            except Unusable as error:
                self.listing.unreadable.append(str(error))
        if absent := [name for name in self.channels if name not in cuts]:
            notes = "".join(f"; {note}" for note in self.listing.unreadable[:5])
            raise InputError(f"guidance.path: {settings.path} lacks {', '.join(absent)}{notes}")
        self.lat, self.lon = cuts[self.channels[0]].lat, cuts[self.channels[0]].lon

        for time, files in self._places.items():
            places = self._best(files)
            if lacking := [name for name in self.channels if name not in places]:
                self.listing.incomplete[time] = f"lacks {some_of(lacking)}"
            else:
                self.listing.files[time] = tuple(sorted({place.path for place in places.values()}))

    def _list(self, path: str, cuts: dict[str, NativeCut]) -> None:
        dataset = open_gridded(path)
        places = {name: at for name, at in _contents(path, dataset) if name in self.channels}
        if places:
            cut = NativeCut.between(dataset, self.grid, self.grid.padded().axes, "the file")
            for name in places:
                cuts.setdefault(name, cut)
            for time in dataset.time.values.astype("M8[s]"):
                self._places[time].append(places)

    @staticmethod
    def _best(files: list[dict[str, _Place]]) -> dict[str, _Place]:
        return {name: place for places in files for name, place in places.items()}

    def read(self, time: Time) -> Floats:
        places = self._best(self._places[time])
        by_variable = defaultdict(list)
        for index, name in enumerate(self.channels):
            by_variable[places[name].path, places[name].variable].append(index)
        values = np.empty((len(self.channels), self.lat.size, self.lon.size), np.float32)
        for (path, variable), indices in by_variable.items():
            levels = [places[self.channels[index]].level for index in indices]
            with reading(path):
                values[indices] = self._read(open_gridded(path), variable, levels, time)
        if holed := [n for n, field in zip(self.channels, values, strict=True) if _holed(field)]:
            raise Unusable(
                f"{some_of(holed)} has missing values at {show(time)} in {places[holed[0]].path}"
            )
        return values

    def _read(self, dataset: xr.Dataset, name: str, levels: list[int | None], time: Time) -> Floats:
        variable = dataset[name].variable
        selection: dict[str, object] = {"time": np.flatnonzero(dataset.time.values == time)[0]}
        if dimension := _level_dimension(variable):
            selection[dimension] = levels
        variable = variable.isel(selection)
        cut = NativeCut.between(dataset, self.grid, (self.lat, self.lon), "the file")
        if "expver" in variable.dims:  # Each hour is either final (1) or preliminary (5).
            values = np.fmax.reduce(cut.read(variable.transpose("expver", ...)))
        else:
            values = cut.read(variable)
        values = values.reshape(len(levels), cut.lat.size, cut.lon.size)
        if name == "lnsp":
            values = np.exp(values)
        if np.array_equal(cut.lat, self.lat) and np.array_equal(cut.lon, self.lon):
            return values
        return regrid.bilinear(values, cut.lat, cut.lon, self.lat, self.lon)


def _holed(field: Floats) -> bool:
    return not np.isfinite(field).all()


def _level_dimension(variable: xr.Variable) -> str | None:
    return next((d for d in ("level", "model_level", "pressure_level") if d in variable.dims), None)


def _contents(path: str, dataset: xr.Dataset) -> Iterator[tuple[str, _Place]]:
    """The channels that a file holds."""
    for key, field in dataset.items():
        name, dimension = str(key), _level_dimension(field.variable)
        if "time" not in field.dims:
            continue
        if dimension is None:
            if name in _SURFACE:
                yield _SURFACE[name], _Place(path, name, None)
            continue
        axis = dataset[dimension]
        is_pressure = dimension == "pressure_level" or axis.attrs.get("units") in _PRESSURE_UNITS
        for index, level in enumerate(axis.values):
            if name == "lnsp" and level == 1:
                yield "SP", _Place(path, name, index)
            elif name in ("u", "v", "t", "q", "z"):
                label = f"{name.upper()}{'' if is_pressure else '_ml'}{level:g}"
                yield label, _Place(path, name, index)
