"""What GFS and ECMWF's open data publish, when, and under which names."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from dopplus.core.times import EPOCH, HOUR, Span, Time, Times

CYCLE = 6 * HOUR
# Guidance that is older is worse than none.
MOST_CYCLES_BACK = 4
# ERA5's level k lies at a + b * surface pressure, in Pa.
MODEL_LEVELS = {
    70: (15241.936, 0.0105335),
    80: (19481.777, 0.064088),
    90: (20168.299, 0.19459),
    95: (18703.584, 0.296976),
    100: (15929.371, 0.424758),
    105: (12284.799, 0.5629965),
    110: (8521.914, 0.692656),
    120: (2858.203, 0.8806685),
    130: (363.445, 0.9722955),
    136: (1.879, 0.9963165),
    137: (0.0, 0.998815),
}
# A message's first byte and the one after its last; None runs to the end of the file.
Index = dict[str, tuple[int, int | None]]


@dataclass(frozen=True)
class Provider(ABC):
    """Fields are named as channels are: `T500`, `Z500`, `SP`, `t2m`; and `u10`, `v10`, `q2m`."""

    hectopascals: tuple[int, ...]  # Those at and below the highest model level in use.
    delay: Span  # From a cycle's time until all its early steps are out.

    def steps(self, cycle: Time, hour: Time) -> list[int]:
        """The one or two steps, in hours, that a valid hour is made from."""
        lead = int((hour - cycle) // HOUR)
        every = self._spacing(lead)
        return sorted({lead // every * every, -(-lead // every) * every})

    @abstractmethod
    def _spacing(self, lead: int) -> int: ...

    @abstractmethod
    def keys(self, cycle: Time, step: int) -> tuple[str, str]:
        """Of a GRIB file and its index."""

    @abstractmethod
    def parse_index(self, text: str) -> Index:
        """Raises `ValueError` for what is no index."""


class _Gfs(Provider):
    _ALOFT = {"UGRD": "U", "VGRD": "V", "TMP": "T", "SPFH": "Q", "HGT": "Z"}
    _SURFACE = {
        ("PRES", "surface"): "SP",
        ("TMP", "2 m above ground"): "t2m",
        ("SPFH", "2 m above ground"): "q2m",
        ("UGRD", "10 m above ground"): "u10",
        ("VGRD", "10 m above ground"): "v10",
    }

    def _spacing(self, lead: int) -> int:
        return 1 if lead <= 120 else 3

    def keys(self, cycle: Time, step: int) -> tuple[str, str]:
        moment, inner = cycle.item(), "atmos/" if cycle >= Time("2021-03-23") else ""
        key = f"gfs.{moment:%Y%m%d/%H}/{inner}gfs.t{moment:%H}z.pgrb2.0p25.f{step:03}"
        return key, f"{key}.idx"

    def parse_index(self, text: str) -> Index:
        rows = [line.split(":") for line in text.splitlines() if line.strip()]
        if not rows or min(map(len, rows)) < 6:
            raise ValueError("it is not a GRIB inventory")
        offsets = sorted({int(row[1]) for row in rows})
        ends = dict(zip(offsets, [*offsets[1:], None], strict=True))
        index: Index = {}
        for _, offset, _, variable, level, *_ in rows:
            name = self._SURFACE.get((variable, level))
            if variable in self._ALOFT and level.removesuffix(" mb").isdigit():
                name = self._ALOFT[variable] + level.removesuffix(" mb")
            if name:
                index.setdefault(name, (int(offset), ends[int(offset)]))
        return index


class _Ifs(Provider):
    _ALOFT = {"u": "U", "v": "V", "t": "T", "q": "Q", "gh": "Z"}
    _SURFACE = {"sp": "SP", "2t": "t2m", "10u": "u10", "10v": "v10"}

    def _spacing(self, lead: int) -> int:
        return 3 if lead <= 144 else 6

    def keys(self, cycle: Time, step: int) -> tuple[str, str]:
        moment, short = cycle.item(), (cycle - EPOCH) % (2 * CYCLE)
        stream = "scda" if short and cycle < Time("2026-05-12") else "oper"
        stem = f"{moment:%Y%m%d/%H}z/ifs/0p25/{stream}/{moment:%Y%m%d%H}0000-{step}h-{stream}-fc"
        return f"{stem}.grib2", f"{stem}.index"

    def parse_index(self, text: str) -> Index:
        index: Index = {}
        try:
            for row in (json.loads(line) for line in text.splitlines() if line.strip()):
                name = self._SURFACE.get(row["param"]) if row["levtype"] == "sfc" else None
                if row["levtype"] == "pl" and row["param"] in self._ALOFT:
                    name = f"{self._ALOFT[row['param']]}{row['levelist']}"
                if name:
                    first = int(row["_offset"])
                    index.setdefault(name, (first, first + int(row["_length"])))
        except (KeyError, TypeError):
            raise ValueError("it is not an index of GRIB messages") from None
        return index


PROVIDERS: dict[str, Provider] = {
    "gfs": _Gfs((*range(150, 901, 50), 925, 950, 975, 1000), 4 * HOUR),
    "ifs": _Ifs((150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000), 9 * HOUR),
}


def published_by(time: Time, delay: Span) -> Times:
    """The cycles that are out at `time`, newest first."""
    newest = EPOCH + (time - delay - EPOCH) // CYCLE * CYCLE
    return newest - CYCLE * np.arange(MOST_CYCLES_BACK)
