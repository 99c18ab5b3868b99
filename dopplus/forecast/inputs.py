"""What a campaign reads from the archive, and what it writes."""

from dataclasses import dataclass

import numpy as np

from dopplus.config import Config
from dopplus.config.schema import Forecast
from dopplus.core.channels import Floats, band_name
from dopplus.core.errors import InputError, some_of
from dopplus.core.times import Clock, Leads, Span, Time, Times, leads, minutes, show
from dopplus.data.archive import open_part
from dopplus.data.store import Store
from dopplus.forecast.model import Ensemble
from dopplus.model.stepper import GuidanceFeed


@dataclass(frozen=True)
class Outputs:
    channels: tuple[str, ...]
    leads: Leads
    ensemble: Ensemble

    @classmethod
    def of(cls, settings: Forecast, observed: tuple[str, ...], timestep: Span) -> "Outputs":
        channels = tuple(map(band_name, settings.bands)) if settings.bands else observed
        if lacking := [name for name in channels if name not in observed]:
            raise InputError(
                f"forecast.bands: the model has {some_of(observed, 16)}, not {lacking[0]}"
            )
        chosen = every = leads(settings.length, timestep)
        if isinstance(settings.leads, tuple):
            chosen = np.unique(np.array(settings.leads))
        elif settings.leads is not None:
            chosen = leads(settings.length // settings.leads * settings.leads, settings.leads)
        if not chosen.size or not np.isin(chosen, every).all():
            raise InputError(
                f"forecast.leads must be multiples of the {minutes(timestep)} min time step, "
                "within forecast.length"
            )
        return cls(channels, chosen, Ensemble(settings.members, settings.seed))


class Inputs:
    def __init__(self, config: Config, guided: bool, clock: Clock) -> None:
        self.length, self.clock = config.for_forecasting().length, clock
        self.shift = config.for_forecasting().guidance_shift
        self.observations = open_part(config, "observations")
        self.guidance: Store | None = open_part(config, "guidance") if guided else None

    def hours(self, start: Time) -> Times:
        return self.clock.guidance_hours(start, self.length) + self.shift

    def frames(self, start: Time, channels: tuple[str, ...]) -> Floats:
        """(history, channel, lat, lon). An earlier frame that the archive lacks is NaN."""
        return self.observations.read_all(self.clock.past(start), channels)

    def feed(self, channels: tuple[str, ...]) -> GuidanceFeed | None:
        if (store := self.guidance) is None:
            return None
        return GuidanceFeed(
            store.lat, store.lon, lambda hour: store.read(hour + self.shift, channels)
        )

    def problem(self, start: Time) -> str | None:
        if not self.observations.has(start):
            return f"the frame of {self.observations.why_absent(start)}"
        hours = self.hours(start)
        if self.guidance and (lacking := hours[~self.guidance.has(hours)]).size:
            more = f" (as are {lacking.size - 1} more hours)" if lacking.size > 1 else ""
            return f"from {show(start)}, guidance for {self.guidance.why_absent(lacking[0])}{more}"
        return None

    def digest(self, start: Time) -> list[object]:
        guidance = self.guidance.digest(self.hours(start)) if self.guidance else None
        return [self.observations.digest(self.clock.past(start)), guidance]
