"""NCEP/CPC merged infrared (GPM_MERGIR): one window channel every half hour."""

import re

import numpy as np
import xarray as xr

from dopplus.config.inputs import Observations
from dopplus.core.channels import Floats, channel
from dopplus.core.files import cached_until_changed
from dopplus.core.grid import Grid
from dopplus.core.regrid import CellMeans
from dopplus.core.times import Time, Times
from dopplus.sources.base import Listing, Source, Unusable, find_files, reading
from dopplus.sources.netcdf import SUFFIXES, open_gridded, row_of

_HOURLY_NAME = re.compile(r"merg_(\d{4})(\d\d)(\d\d)(\d\d)_4km-pixel[^/]*$")


def _open(path: str) -> xr.Dataset:
    dataset = open_gridded(path)
    if "Tb" not in dataset or "time" not in dataset.Tb.dims:
        raise ValueError("it has no variable Tb(time, lat, lon)")
    if (units := dataset.Tb.attrs.get("units", "K")).lower() not in ("k", "kelvin"):
        raise ValueError(f"Tb is in {units}, not K")
    return dataset


@cached_until_changed(4096)
def _times(path: str) -> Times:
    """Kept, since a live service lists the same files every few seconds."""
    return _open(path).time.values.astype("M8[s]")


class MergedIr(Source):
    channels: tuple[str, ...] = ("Tb",)

    def __init__(self, settings: Observations, grid: Grid) -> None:
        self.grid, self.lat, self.lon = grid, grid.lat, grid.lon
        self.listing = Listing()
        for path in find_files(settings.folder, SUFFIXES, "observations.path"):
            with self.listing.noting_failure(path):
                self._list(path)

    def _list(self, path: str) -> None:
        # The provider's names give the times, which saves opening years of files.
        if name := _HOURLY_NAME.search(path):
            hour = "{}-{}-{}T{}".format(*name.groups())
            times = np.array([f"{hour}:00", f"{hour}:30"], "M8[s]")
        else:
            times = _times(path)
        for time in times:
            self.listing.files[time] = (*self.listing.files.get(time, ()), path)

    def read(self, time: Time) -> Floats:
        """Of several files with this time, the one that covers most of the grid is used."""
        frames, errors = [], []
        for path in self.listing.files[time]:
            try:
                with reading(path):
                    frames.append(self._read(path, time))
            except Unusable as error:
                errors.append(error)
        if not frames:
            raise errors[0]
        return min(frames, key=lambda frame: np.isnan(frame).sum())[None]

    def _read(self, path: str, time: Time) -> Floats:
        dataset = _open(path)
        means = CellMeans(dataset.lat.values, dataset.lon.values, self.grid)
        row = row_of(dataset, time)
        cut = dataset.Tb.variable.isel(time=row, lat=means.rows.span, lon=means.columns.span)
        pixels = cut.transpose("lat", "lon").values
        # Subsetting services sometimes drop the attribute that marks -9999 as missing.
        low, high = channel("Tb").bounds
        return means(np.where((pixels > low) & (pixels < high), pixels, np.nan))
