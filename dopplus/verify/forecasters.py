"""Whatever yields fields by lead time: forecast files, and baselines."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from dopplus.config.values import check_name
from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.grid import Grid
from dopplus.core.progress import log
from dopplus.core.times import Leads, Time, show, to_seconds
from dopplus.data.forecasts import DIMENSIONS, open_forecast
from dopplus.data.store import Store


class Forecaster(Protocol):
    name: str
    leads: Leads

    def fields(self, start: Time, channels: Sequence[str]) -> Iterator[Floats]:
        """(channel, lat, lon) for each of `leads` in turn."""
        ...


class Persistence:
    name = "persistence"

    def __init__(self, observations: Store, leads: Leads) -> None:
        self.observations, self.leads = observations, leads

    def fields(self, start: Time, channels: Sequence[str]) -> Iterator[Floats]:
        frame = self.observations.read(start, channels)
        for _ in self.leads:
            yield frame


class ForecastFiles:
    """A folder of one model's forecasts. Its leads and channels are those that all files have."""

    def __init__(self, folder: Path, paths: Sequence[Path], grid: Grid) -> None:
        try:
            self.name = check_name(folder.name)
        except ValueError as error:
            raise InputError(f"{folder}: {error}") from None
        self.paths: dict[Time, Path] = {}
        leads, channels, makers = [], [], {}
        for path in paths:
            with open_forecast(path) as forecast:
                if not grid.matches(forecast.lat.values, forecast.lon.values):
                    raise InputError(f"{path} is not on the archive's grid, {grid}")
                start = to_seconds(forecast.forecast_reference_time.values)[()]
                if (twin := self.paths.setdefault(start, path)) != path:
                    raise InputError(f"{twin} and {path} both start at {show(start)}")
                leads.append(set(forecast.forecast_period.values.astype("m8[s]")))
                channels.append({n for n, v in forecast.items() if set(v.dims) == set(DIMENSIONS)})
                makers[forecast.attrs.get("model_id")] = path
        if len(makers) > 1:
            first, second, *_ = makers.values()
            raise InputError(
                f"{first} and {second} come from different weights, so they cannot be scored as "
                "one model: delete the outdated files, or make them again"
            )
        self.leads: Leads = np.array(sorted(set.intersection(*leads)), "m8[s]")
        self.channels = set.intersection(*channels)
        if self.leads.size < max(map(len, leads)) or len(self.channels) < max(map(len, channels)):
            log.warning(
                "%s: only the leads and channels that all its files have are scored", folder
            )

    def fields(self, start: Time, channels: Sequence[str]) -> Iterator[Floats]:
        with open_forecast(self.paths[start]) as forecast:
            for step in forecast.get_index("forecast_period").get_indexer(self.leads):
                try:
                    at_lead = (
                        forecast[name].variable.isel(forecast_period=step) for name in channels
                    )
                    yield np.stack([field.transpose("lat", "lon").values for field in at_lead])
                except (OSError, RuntimeError) as error:
                    raise InputError(
                        f"cannot read the forecast {self.paths[start]}: {error}"
                    ) from None


def find_forecasts(root: Path, grid: Grid) -> list[ForecastFiles]:
    folders = {folder: sorted(folder.glob("[!.]*.nc")) for folder in sorted(root.glob("[!.]*"))}
    found = [ForecastFiles(folder, paths, grid) for folder, paths in folders.items() if paths]
    if not found:
        raise InputError(f"there are no forecasts under {root}: run 'dopplus infer' first")
    return found
