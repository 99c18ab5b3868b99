"""Settings of `score` and `report`."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dopplus.config.values import (
    Band,
    Distinct,
    Duration,
    Instant,
    Location,
    Name,
    Section,
    Shift,
)
from dopplus.core.times import HOUR, MINUTE

PAPER_WINDOWS = (*range(1, 15), 16, 18, 20, 22, 24, 27, *range(30, 101, 10), 120, 150, 200, 250)

Region = Literal["all", "east_of_100w", "tropics", "north", "south"]
Baseline = Literal["persistence", "climatology", "optical_flow", "jittered_flow"]
Kelvins = Annotated[float, Field(ge=100, le=500)]


class Outside(Section):
    """Forecasts that something else made."""

    source: Literal["netcdf", "mpas"] = "netcdf"
    path: Location
    time_shift: Shift = 0 * MINUTE
    variables: dict[str, str] = {}


class Score(Section):
    conventions: Literal["default", "paper"] = "default"
    weighting: Literal["area", "none"] | None = None
    pooling: Literal["sums", "starts"] | None = None
    taper: bool | None = None
    block: Duration | None = None
    regions: Annotated[tuple[Region, ...], Distinct, Field(min_length=1)] | None = None
    thresholds: Annotated[tuple[Kelvins, ...], Distinct, Field(min_length=1, max_length=32)] = (
        235.0,
        255.0,
    )
    windows: Annotated[tuple[PositiveInt, ...], Distinct, Field(min_length=1, max_length=256)] = (
        PAPER_WINDOWS
    )
    event_bands: tuple[Annotated[Band, Field(ge=7)], ...] | None = None
    baselines: Annotated[tuple[Baseline, ...], Distinct] | None = None
    outside: dict[Name, Outside] = {}

    def resolved(self) -> "Score":
        """The same, with `conventions` filling in whatever is not set."""
        paper = self.conventions == "paper"
        conventional = {
            "weighting": "none" if paper else "area",
            "pooling": "starts" if paper else "sums",
            "taper": not paper,
            "block": MINUTE if paper else 24 * HOUR,
        }
        unset = {key: value for key, value in conventional.items() if getattr(self, key) is None}
        return self.model_copy(update=unset | {"windows": tuple(sorted(self.windows))})


class Area(Section):
    south: float = Field(ge=-90, le=90)
    north: float = Field(ge=-90, le=90)
    west: float = Field(ge=-360, le=360)
    east: float = Field(ge=-360, le=540)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.north <= self.south:
            raise ValueError("north must be greater than south")
        return self


class Case(Section):
    start: Instant | None = None
    area: Area | None = None


class Report(Section):
    model: str | None = Field(default=None, coerce_numbers_to_str=True)
    models: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] | None = None
    band: Band | None = None
    region: Region = "all"
    cases: Annotated[tuple[Case, ...], Field(max_length=20)] = (Case(), Case())
    ablation_case: Case = Case()
    case_leads: Annotated[tuple[Duration, ...], Field(min_length=1, max_length=8)] = tuple(
        hours * HOUR for hours in (1, 2, 3, 5)
    )
