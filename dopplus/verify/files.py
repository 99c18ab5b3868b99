"""One model's forecasts as netCDF files, split among them in any way."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.files import file_version
from dopplus.core.grid import Grid
from dopplus.core.progress import log
from dopplus.core.times import MINUTE, Leads, Span, Time, minutes, show
from dopplus.sources.base import reading
from dopplus.verify.cf import CfForecast


class ForecastFiles:
    """Its channels are those that all files have. A lead that one start lacks is missing there."""

    def __init__(
        self,
        name: str,
        paths: Sequence[str],
        grid: Grid,
        channels: Sequence[str],
        variables: Mapping[str, str] = {},
        shift: Span = 0 * MINUTE,
    ) -> None:
        self.name, self.grid, self.variables, self.shift = name, grid, dict(variables), shift
        self._open = partial(CfForecast, grid=grid, channels=channels, variables=self.variables)
        self._held: dict[Time, dict[str, Leads]] = defaultdict(dict)
        offered, makers, self.members, regridded = set(), {}, 1, False
        for path in paths:
            with reading(path), (file := self._open(path)).dataset:
                self._note(path, list(file.frames))
            offered.add(frozenset(file.variables))
            makers[file.attrs.get("model_id")] = path
            self.members, regridded = max(self.members, file.members), regridded or not file.on_grid
        if len(makers) > 1:
            first, second, *_ = makers.values()
            raise InputError(
                f"{first} and {second} come from different weights, so they cannot be scored as "
                "one model: delete the outdated files, or make them again"
            )
        if not self._held:
            raise InputError(f"{paths[0]} holds no forecast beyond its start")
        self.starts = np.array(sorted(self._held))
        self.leads: Leads = np.array(
            sorted(
                {lead for files in self._held.values() for own in files.values() for lead in own}
            )
        )
        self.channels: Sequence[str] = [n for n in channels if all(n in names for names in offered)]
        if len(offered) > 1:
            log.warning("%s: only the channels that all its files have are scored", name)
        if regridded:
            log.info("%s is brought to the archive's grid", name)

    def _note(self, path: str, frames: list[tuple[Time, Span]]) -> None:
        by_start = defaultdict(list)
        for start, lead in frames:
            by_start[start + self.shift].append(lead)
        for start, leads in by_start.items():
            for twin, held in self._held[start].items():
                if (both := np.intersect1d(held, np.array(leads))).size:
                    raise InputError(
                        f"{twin} and {path} both hold the forecast from {show(start)} at "
                        f"{minutes(both[0])} min"
                    )
            self._held[start][path] = np.array(leads)

    def version(self, start: Time) -> object:
        return [file_version(Path(path)) for path in self._held[start]], self.shift, self.variables

    def fields(self, start: Time, channels: Sequence[str], leads: Leads) -> Iterator[Floats]:
        opened = lru_cache(1)(self._open)
        paths = {lead: path for path, own in self._held[start].items() for lead in own}
        for lead in leads:
            fields = np.empty((len(channels), self.members, *self.grid.shape), np.float32)
            if lead not in paths:
                fields[:] = np.nan
            else:
                with reading(paths[lead]):
                    for members, name in zip(fields, channels, strict=True):
                        values = opened(paths[lead]).read(name, start - self.shift, lead)
                        members[: len(values)], members[len(values) :] = values, np.nan
            yield fields
