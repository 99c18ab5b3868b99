"""GOES-R ABI L1b radiances: one file for each band of each scan."""

import calendar
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dopplus.config.schema import Observations
from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.grid import Grid
from dopplus.core.times import Time, show
from dopplus.sources.abi_band import read_band
from dopplus.sources.base import Listing, find_files, reading

# Bands of one scan start within a second of each other, and scans are 30 s or more apart.
SAME_SCAN_SECONDS = 10

_NAME = re.compile(
    r"(OR|RP)_ABI-L1b-Rad(F|C|M1|M2)-M\dC(\d\d)_(G\d\d)_s(20\d{12})_e(\d{14})_c(\d{14})"
)


class BandFile(NamedTuple):
    """Of two files for one band, the greater is better: reprocessed, then made later."""

    reprocessed: bool
    created: str
    path: str
    satellite: str
    scene: str
    band: int
    start: int  # seconds since 1970


def parse_name(path: str) -> BandFile | None:
    """None for other files, and for aborted scans."""
    match = _NAME.search(os.path.basename(path))
    if match is None or match[5] == match[6]:
        return None
    system, scene, band, satellite, start, _, created = match.groups()
    day, clock = int(start[4:7]), (int(start[i : i + 2]) for i in (7, 9, 11))
    seconds = calendar.timegm((int(start[:4]), 1, day, *clock))
    return BandFile(system == "RP", created, path, satellite, scene, int(band), seconds)


def _scans(files: Iterable[BandFile]) -> Iterator[list[BandFile]]:
    by_view = defaultdict(list)
    for file in files:
        by_view[file.satellite, file.scene].append(file)
    for view in by_view.values():
        scan: list[BandFile] = []
        for file in sorted(view, key=lambda file: file.start):
            if scan and file.start - scan[0].start > SAME_SCAN_SECONDS:
                yield scan
                scan = []
            scan.append(file)
        yield scan


class Abi:
    def __init__(self, settings: Observations, grid: Grid) -> None:
        self.settings, self.channels = settings, settings.channels
        self.grid, self.lat, self.lon = grid, grid.lat, grid.lon
        self.listing = Listing()
        files = [
            file
            for file in map(parse_name, find_files(settings.path, (".nc",), "observations.path"))
            if file is not None
            and file.band in settings.bands
            and settings.satellite in (None, file.satellite)
            and settings.scene in (None, file.scene)
        ]
        if not files:
            raise InputError(
                f"observations.path: {settings.path} holds no file named like "
                "OR_ABI-L1b-RadF-M6C13_G16_s*_e*_c*.nc for the chosen bands, satellite and scene"
            )
        first_at: dict[Time, BandFile] = {}
        for scan in _scans(files):
            time = Time(scan[0].start // 60 * 60, "s")
            other = first_at.setdefault(time, scan[0])
            if (other.satellite, other.scene) != (scan[0].satellite, scan[0].scene):
                raise InputError(
                    f"two scans start at {show(time)}, {other.path} and {scan[0].path}: choose "
                    "with observations.satellite and observations.scene"
                )
            self._add(time, {file.band: file.path for file in sorted(scan)})

    def _add(self, time: Time, paths: dict[int, str]) -> None:
        if time in self.listing.files:
            return
        if lacking := [str(band) for band in self.settings.bands if band not in paths]:
            self.listing.incomplete[time] = f"lacks band {', '.join(lacking)}"
        else:
            self.listing.files[time] = tuple(paths[band] for band in self.settings.bands)
            self.listing.incomplete.pop(time, None)

    def read(self, time: Time) -> Floats:
        values = np.empty((len(self.channels), *self.grid.shape), np.float32)
        for index, path in enumerate(self.listing.files[time]):
            with reading(path):
                band = self.settings.bands[index]
                values[index] = read_band(path, band, self.grid, self.settings.max_zenith)
        return values
