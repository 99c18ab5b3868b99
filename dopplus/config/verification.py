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
    """CF netCDF, or JEDI's HofX files."""
    path: Location
    """A file or folder."""
    time_shift: Shift = 0 * MINUTE
    """Added to their times, such as `-10min`."""
    variables: dict[str, str] = {}
    """Which variable holds each channel, where their names differ."""


class Score(Section):
    conventions: Literal["default", "paper"] = "default"
    """Sets whichever of the next four are unset."""
    weighting: Literal["area", "none"] | None = None
    """Of cells: `area`, and in the paper `none`."""
    pooling: Literal["sums", "starts"] | None = None
    """Add up over starts and then divide (`sums`), or as in the paper average each start's
    score."""
    taper: bool | None = None
    """A Hann taper for spectra: true, and in the paper false."""
    block: Duration | None = None
    """The span of starts that the bootstrap draws together: a day, and in the paper each start."""
    regions: Annotated[tuple[Region, ...], Distinct, Field(min_length=1)] | None = None
    """By default, all that meet the grid."""
    thresholds: Annotated[tuple[Kelvins, ...], Distinct, Field(min_length=1, max_length=32)] = (
        235.0,
        255.0,
    )
    """In kelvins."""
    windows: Annotated[tuple[PositiveInt, ...], Distinct, Field(min_length=1, max_length=256)] = (
        PAPER_WINDOWS
    )
    """Of the FSS, in cells."""
    event_bands: tuple[Annotated[Band, Field(ge=7)], ...] | None = None
    """The ABI bands, from 7 up, that get FSS, confusion and Brier scores. By default the window
    channel."""
    baselines: Annotated[tuple[Baseline, ...], Distinct] | None = None
    """By default `persistence`, `optical_flow`, and for ensembles `jittered_flow`."""
    outside: dict[Name, Outside] = {}
    """Other forecasts, by name."""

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
    """By default, cases are spread over the starts."""
    area: Area | None = None
    """The part to show, with `south`, `north`, `west` and `east`."""


class Report(Section):
    model: str | None = Field(default=None, coerce_numbers_to_str=True)
    """The one that the others are compared with. By default `model.name`."""
    models: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] | None = None
    """The others in the main figures. By default all; of more than three, those in no ablation."""
    band: Band | None = None
    """Of the scorecard and the figures. By default the window channel."""
    region: Region = "all"
    """Likewise."""
    cases: Annotated[tuple[Case, ...], Field(max_length=20)] = (Case(), Case())
    """A list, for the maps; by default two. The first is also the loop's."""
    ablation_case: Case = Case()
    """The same, for the ablations' maps."""
    case_leads: Annotated[tuple[Duration, ...], Field(min_length=1, max_length=8)] = tuple(
        hours * HOUR for hours in (1, 2, 3, 5)
    )
    """The maps take the nearest leads that the models share."""
