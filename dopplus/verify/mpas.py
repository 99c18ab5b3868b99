"""MPAS forecasts as JEDI's HofX writes them: `{start}/{lead}hr/dbOut/obsout_hofx_abi_*.h5`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from dopplus.config.verification import Outside
from dopplus.core.channels import Floats, band_name
from dopplus.core.errors import InputError
from dopplus.core.files import file_version
from dopplus.core.grid import Grid
from dopplus.core.times import HOUR, MINUTE, Leads, Span, Time, show
from dopplus.sources.base import find_files, reading

_PATH = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)/(\d+(?:\.\d*)?)hr/dbOut/obsout_hofx_abi[^/]*\.h5$")
# Beside its fill value, the observation operator leaves absurd ones where it fails.
PLAUSIBLE_KELVINS = (50, 450)
TIME_TOLERANCE = 15 * MINUTE


class Mpas:
    members = 1

    def __init__(self, name: str, settings: Outside, grid: Grid) -> None:
        self.name, self.grid, self.shift = name, grid, settings.time_shift
        self.paths: dict[Time, dict[Span, str]] = {}
        for path in find_files(settings.path, [".h5"], f"score.outside.{name}.path"):
            if (match := _PATH.search(os.path.abspath(path))) and float(match[5]) > 0:
                with reading(path):
                    start = Time("{}-{}-{}T{}".format(*match.groups()), "s") + self.shift
                lead = round(float(match[5]) * (HOUR / MINUTE)) * MINUTE
                if (twin := self.paths.setdefault(start, {}).setdefault(lead, path)) != path:
                    raise InputError(f"{twin} and {path} are for the same start and lead")
                example = path
        if not self.paths:
            raise InputError(
                f"{settings.path} holds no YYYYMMDDHH/<lead>hr/dbOut/obsout_hofx_abi_*.h5"
            )
        self.starts = np.array(sorted(self.paths))
        self.leads: Leads = np.array(sorted(set().union(*self.paths.values())))
        with reading(example), h5py.File(example, "r", locking=False) as file:
            self.channels: Sequence[str] = [band_name(int(n)) for n in file["Channel"][:] if n >= 7]

    def version(self, start: Time) -> object:
        return [file_version(Path(path)) for path in self.paths[start].values()], self.shift

    def fields(self, start: Time, channels: Sequence[str], leads: Leads) -> Iterator[Floats]:
        for lead in leads:
            fields = np.full((len(channels), 1, *self.grid.shape), np.nan, np.float32)
            if path := self.paths[start].get(lead):
                with reading(path), h5py.File(path, "r", locking=False) as file:
                    self._fill(fields[:, 0], file, channels, start + lead - self.shift)
            yield fields

    def _fill(self, fields: Floats, file: h5py.File, channels: Sequence[str], valid: Time) -> None:
        """Points and bands are placed by their values, in whatever order they come."""
        stamped = Time(int(file["MetaData/dateTime"][0]), "s")
        if abs(stamped - valid) > TIME_TOLERANCE:
            raise ValueError(f"it is for {show(stamped)}, but its folders say {show(valid)}")
        grid, bands = self.grid, [band_name(int(band)) for band in file["Channel"][:]]
        lat, lon = (file[f"MetaData/{name}"][:].astype(float) for name in ("latitude", "longitude"))
        places = np.array([lat - grid.south, grid.near(lon) - grid.west]) / grid.step
        cells = np.rint(places)
        inside = ((cells >= 0) & (cells < np.array(grid.shape)[:, None])).all(0)
        if not inside.any() or np.abs(places - cells)[:, inside].max() > 0.1:
            raise ValueError(f"its points are not the cell centres of the grid, {grid}")
        values = file["hofx/brightnessTemperature"][:][inside]
        rows, columns = cells[:, inside].astype(np.intp)
        low, high = PLAUSIBLE_KELVINS
        for field, name in zip(fields, channels, strict=True):
            if name not in bands:
                raise ValueError(f"it lacks {name}")
            kelvins = values[:, bands.index(name)]
            field[rows, columns] = np.where((kelvins >= low) & (kelvins <= high), kelvins, np.nan)
