"""What scoring needs of a forecast, whatever made it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from dopplus.core.channels import Floats
from dopplus.core.times import Leads, Time, Times


class Forecaster(Protocol):
    name: str
    channels: Sequence[str]
    starts: Times
    leads: Leads
    members: int

    def fields(self, start: Time, channels: Sequence[str], leads: Leads) -> Iterator[Floats]:
        """(channel, member, lat, lon) at each of the ascending `leads`, NaN where missing."""
        ...

    def version(self, start: Time) -> object:
        """Changes when the forecast from `start` does."""
        ...
