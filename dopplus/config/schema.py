"""Every setting, with its default. `docs/configuration.md` explains them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dopplus.config.cluster import Jobs
from dopplus.config.inputs import Credit, Fetch, Guidance, Observations, Terrain
from dopplus.config.values import (
    Band,
    Distinct,
    Duration,
    Instant,
    Location,
    Name,
    PerStage,
    Section,
    Shift,
)
from dopplus.config.verification import Kelvins, Report, Score
from dopplus.core.errors import InputError
from dopplus.core.files import MODEL_FILE, model_file
from dopplus.core.grid import Grid
from dopplus.core.times import HOUR, MINUTE, Time, Times

MAX_STARTS = 1_000_000
MAX_FORECAST_HOURS = 24 * 60
MAX_MEMBERS = 1000

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Horizon = Annotated[int, Field(ge=1, le=288)]
Device = Literal["auto", "cpu", "cuda"]


def _ordered(period: tuple[Time, Time]) -> tuple[Time, Time]:
    if period[1] < period[0]:
        raise ValueError("the period ends before it starts")
    return period


Period = Annotated[tuple[Instant, Instant], AfterValidator(_ordered)]


class Periods(Section):
    train: Period
    validation: Period

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.train[0] <= self.validation[1] and self.validation[0] <= self.train[1]:
            raise ValueError("train and validation overlap (both ends of a period are included)")
        return self


class Model(Section):
    name: Name = "model"
    timestep: Duration = 10 * MINUTE
    backbone: Literal["wxformer", "unet"] = "wxformer"
    predict: Literal["state", "change", "flow"] = "state"
    history: int = Field(default=1, ge=1, le=16)
    noise: bool = False
    sun_angles: bool = False
    bounded: bool = False
    guidance_blur: PositiveFloat | None = None
    widths: PerStage = (128, 256, 512, 1024)
    depths: PerStage = (2, 2, 2, 2)
    head_size: PositiveInt = 32
    short_window: int = Field(default=16, ge=1, le=32)
    long_windows: PerStage = (8, 4, 2, 1)
    first_kernels: Annotated[tuple[PositiveInt, ...], Distinct] = (4, 8, 16, 32)
    spectral_norm: bool = True


class Training(Section):
    epochs: PositiveFloat | None = None
    max_steps: PositiveInt | None = None
    max_minutes: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    batch_size: PositiveInt = 128
    micro_batch_size: PositiveInt = 1
    crop: int | None = Field(default=None, ge=32, multiple_of=32)
    from_checkpoint: Location | None = None
    horizons: Annotated[tuple[Horizon, ...], Field(min_length=1)] = (1,)
    lead_decay: NonNegativeFloat = 0.0
    loss: Literal["mse", "crps"] = "mse"
    members: int = Field(default=1, ge=1, le=64)
    crps_alpha: float = Field(default=0.95, ge=0, le=1)
    gradient_weight: NonNegativeFloat = 0.0
    gaps: float = Field(default=0.0, ge=0, le=1)
    average_steps: PositiveInt = 1
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    final_learning_rate: NonNegativeFloat = 1e-6
    cycles: PositiveInt = 1
    warmup: float = Field(default=0.02, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.0
    gradient_clip: PositiveFloat = 1.0
    validations: PositiveInt = 10
    validation_samples: PositiveInt = 512
    rollout_samples: NonNegativeInt = 32
    rollout_steps: PositiveInt = 6
    activation_checkpointing: bool = False
    checkpoint_minutes: PositiveFloat = 30.0
    precision: Precision = "auto"
    device: Device = "auto"
    loader: Literal["auto", "dali", "torch"] = "auto"
    workers: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.epochs or self.max_steps or self.max_minutes):
            raise ValueError("set epochs, max_steps or max_minutes, so that training ends")
        if self.members > 1 and self.loss != "crps":
            raise ValueError("several members need loss: crps, or they would all learn the mean")
        return self

    def share_of(self, ranks: int) -> int:
        """Each rank's samples in a batch."""
        if self.batch_size % ranks:
            raise InputError(
                f"training.batch_size ({self.batch_size}) must be a multiple of the number of "
                f"ranks ({ranks})"
            )
        return self.batch_size // ranks


class Forecast(Section):
    start: Instant | None = None
    end: Instant | None = None
    every: Duration = 6 * HOUR
    skip: tuple[Instant, ...] = ()
    length: Duration = 6 * HOUR
    members: int = Field(default=1, ge=1, le=MAX_MEMBERS)
    seed: int = Field(default=0, ge=0, lt=2**32)
    guidance_shift: Shift = 0 * MINUTE
    checkpoint: Location | None = None
    bands: Annotated[tuple[Band, ...], Distinct, Field(min_length=1)] | None = None
    # One duration stands for all its multiples.
    leads: Annotated[tuple[Duration, ...], Field(min_length=1)] | Duration | None = None
    write: bool = True
    batch_size: PositiveInt | None = None
    precision: Precision = "auto"
    device: Device = "auto"

    @property
    def starts(self) -> Times:
        if self.start is None:
            return np.empty(0, "M8[s]")
        last = self.start if self.end is None else self.end
        return np.setdiff1d(
            np.arange(self.start, last + MINUTE, self.every), np.array(self.skip, "M8[s]")
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.length > MAX_FORECAST_HOURS * HOUR:
            raise ValueError(f"length is over the limit of {MAX_FORECAST_HOURS} hours")
        if self.guidance_shift % HOUR:
            raise ValueError("guidance_shift must be whole hours")
        if self.start is None:
            if self.end is not None:
                raise ValueError("end is set, but start is not")
            return self
        if self.end is not None and (self.end - self.start) / self.every > MAX_STARTS:
            raise ValueError(f"there are over {MAX_STARTS:,} start times")
        if not self.starts.size:
            raise ValueError("there is no start time: end is before start, or all are skipped")
        return self


class Live(Section):
    poll_seconds: PositiveFloat = 10.0
    fetch: bool = True
    fallback: Location | None = None
    thresholds: Annotated[tuple[Kelvins, ...], Distinct, Field(max_length=8)] = (235.0, 255.0)
    sites: Location | None = None
    keep: Duration = 48 * HOUR
    stale_after: Duration = 45 * MINUTE


class Config(Section):
    description: str = ""
    workdir: Location
    archive: Location | None = None
    grid: Grid
    observations: Observations
    guidance: Guidance | None = None
    terrain: Terrain | None = None
    periods: Periods | None = None
    model: Model = Model()
    training: Training | None = None
    forecast: Forecast | None = None
    score: Score = Score()
    report: Report = Report()
    live: Live = Live()
    fetch: Fetch = Fetch()
    credit: Credit | None = None
    jobs: Jobs = Jobs()
    sweep: dict[Name, dict[str, Any] | None] = {}

    @property
    def archive_dir(self) -> Path:
        return self.archive or self.workdir / "archive"

    @property
    def model_dir(self) -> Path:
        return self.workdir / "models" / self.model.name

    @property
    def forecast_model(self) -> Path:
        chosen = self.forecast and self.forecast.checkpoint
        return model_file(chosen) if chosen else self.model_dir / MODEL_FILE

    @property
    def forecasts_dir(self) -> Path:
        return self.workdir / "forecasts"

    @property
    def scores_dir(self) -> Path:
        return self.workdir / "scores"

    def for_training(self) -> tuple[Training, Periods]:
        if self.training is None or self.periods is None:
            raise InputError("training needs the settings 'training' and 'periods'")
        return self.training, self.periods

    def for_forecasting(self) -> Forecast:
        if self.forecast is None:
            raise InputError("forecasting needs the settings 'forecast'")
        return self.forecast
