"""Every setting, with its default. `docs/configuration.md` is made from these docstrings."""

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
    at_most,
)
from dopplus.config.verification import Kelvins, Report, Score
from dopplus.core.errors import InputError
from dopplus.core.files import MODEL_FILE, model_file
from dopplus.core.grid import Grid
from dopplus.core.times import HOUR, MINUTE, Time, Times

MAX_STARTS = 1_000_000
MAX_FORECAST_HOURS = 24 * 60
MAX_MEMBERS = 1000
MAX_PERIOD_YEARS = 100
MAX_SWEEP = 1000

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Horizon = Annotated[int, Field(ge=1, le=288)]
Device = Literal["auto", "cpu", "cuda"]


def _ordered(period: tuple[Time, Time]) -> tuple[Time, Time]:
    if period[1] < period[0]:
        raise ValueError("the period ends before it starts")
    if period[1] - period[0] > MAX_PERIOD_YEARS * 366 * 24 * HOUR:
        raise ValueError(f"the period is over the limit of {MAX_PERIOD_YEARS} years")
    return period


Period = Annotated[tuple[Instant, Instant], AfterValidator(_ordered)]


class Periods(Section):
    """They must not overlap. Without them, `prepare` takes every file; with them, the periods and
    the frames from just before each forecast to its end.
    """

    train: Period
    """`[first, last]`, with both ends included."""
    validation: Period
    """Likewise."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.train[0] <= self.validation[1] and self.validation[0] <= self.train[1]:
            raise ValueError("train and validation overlap (both ends of a period are included)")
        return self


class Model(Section):
    """The defaults are the paper's network. Its windows shrink where they would need more than
    10% of padding on the grid or the crop.
    """

    name: Name = "model"
    """Names its folders and its scores."""
    timestep: Duration = 10 * MINUTE
    """From one frame to the next."""
    backbone: Literal["wxformer", "unet"] = "wxformer"
    """The U-Net takes `widths` and `depths`, and none of the keys after them."""
    predict: Literal["state", "change", "flow"] = "state"
    """A `change` is added to the input, so training starts near persistence. `flow` also moves the
    input."""
    history: int = Field(default=1, ge=1, le=16)
    """Frames of input."""
    noise: bool = False
    """Makes the model an ensemble."""
    sun_angles: bool = False
    """Gives it the sun's height and hour angle at each step."""
    contrast: bool = False
    """Gives it each cell's difference from its neighbours, and magnifies faint changes."""
    bounded: bool = False
    """Holds its state near the range of the training frames."""
    guidance_blur: PositiveFloat | None = None
    """Degrees (one standard deviation) by which its guidance is smoothed, for ablations."""
    widths: Annotated[PerStage, at_most(8192)] = (128, 256, 512, 1024)
    """Of the four stages."""
    depths: Annotated[PerStage, at_most(64)] = (2, 2, 2, 2)
    """Blocks in each stage."""
    head_size: PositiveInt = 32
    """Of attention."""
    short_window: int = Field(default=16, ge=1, le=32)
    """Tokens on a side of a short-distance window."""
    long_windows: Annotated[PerStage, at_most(32)] = (8, 4, 2, 1)
    """The same for long-distance windows. Their spacing grows with the image, so use 1 with
    `training.crop`."""
    first_kernels: Annotated[tuple[PositiveInt, ...], Distinct, at_most(64)] = (4, 8, 16, 32)
    """Of the first embedding; multiples of 4."""
    spectral_norm: bool = True
    """On its convolutions and linear layers."""


class Training(Section):
    """It ends at the first of its three limits, and needs at least one."""

    epochs: PositiveFloat | None = None
    """Passes over the pairs."""
    max_steps: PositiveInt | None = None
    """Of the optimizer."""
    max_minutes: PositiveFloat | None = None
    """Over all jobs, validation included."""
    seed: NonNegativeInt = 0
    """Of the weights, the order, the crops and the noise."""
    batch_size: PositiveInt = 128
    """Samples in an optimizer step, over all ranks."""
    micro_batch_size: PositiveInt = 1
    """The most that a rank takes at once. Gradients accumulate over the rest."""
    crop: int | None = Field(default=None, ge=32, multiple_of=32)
    """Train on random squares of this many cells, a multiple of 32."""
    from_checkpoint: Location | None = None
    """A model to fine-tune."""
    horizons: Annotated[tuple[Horizon, ...], Field(min_length=1)] = (1,)
    """Time steps in a sample. Each in the list has an equal share of the run."""
    lead_decay: NonNegativeFloat = 0.0
    """Step k weighs k to the power of minus this."""
    loss: Literal["mse", "crps"] = "mse"
    """For one member, `crps` is the absolute error."""
    members: int = Field(default=1, ge=1, le=64)
    """For each sample; 2 or more with `model.noise`."""
    crps_alpha: float = Field(default=0.95, ge=0, le=1)
    """1 is the fair CRPS, and 0 the ordinary one."""
    gradient_weight: NonNegativeFloat = 0.0
    """Of the same loss on differences between neighbouring cells."""
    block_weight: NonNegativeFloat = 0.0
    """Of the same loss on the means of blocks of 16 by 16 cells."""
    tail_weight: NonNegativeFloat = 0.0
    """Of the squared bias in how many cells lie beyond two standard deviations, as cold cloud
    does."""
    gaps: float = Field(default=0.0, ge=0, le=1)
    """The share of samples that lose an earlier frame, or a part of any input frame."""
    average_steps: PositiveInt = 1
    """Keep a moving average of the weights, over about so many optimizer steps."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon takes the U-Net's weights and WXFormer's linear layers."""
    learning_rate: PositiveFloat = 1e-3
    """At the top of each cosine."""
    final_learning_rate: NonNegativeFloat = 1e-6
    """At its bottom."""
    cycles: PositiveInt = 1
    """Cosines in the run."""
    warmup: float = Field(default=0.02, ge=0, lt=1)
    """The share of the run over which the rate rises from 0."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled, as in AdamW."""
    gradient_clip: PositiveFloat = 1.0
    """The greatest gradient norm."""
    validations: PositiveInt = 10
    """How many, evenly through the run."""
    validation_samples: PositiveInt = 512
    """The most one-step samples in each."""
    rollout_samples: NonNegativeInt = 32
    """The most rollouts in each."""
    rollout_steps: PositiveInt = 6
    """Their length."""
    activation_checkpointing: bool = False
    """Compute blocks and steps again for the gradient: more work, and far less memory."""
    checkpoint_minutes: PositiveFloat = 30.0
    """The longest time between checkpoints. Each validation takes one too."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it, else fp32."""
    device: Device = "auto"
    """`auto` takes a GPU if there is one."""
    loader: Literal["auto", "dali", "torch"] = "auto"
    """`auto` is DALI where it is installed."""
    workers: NonNegativeInt | None = None
    """Reading processes for each rank. By default 0 on a CPU, and up to 6 for a GPU."""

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
    """The first start time. Only `live` does without."""
    end: Instant | None = None
    """The last that may be one. By default there is only `start`."""
    every: Duration = 6 * HOUR
    """Between starts."""
    skip: tuple[Instant, ...] = ()
    """Start times to go without."""
    length: Duration = 6 * HOUR
    """A whole number of time steps."""
    members: int = Field(default=1, ge=1, le=MAX_MEMBERS)
    """More than one needs a model with noise."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Of that noise."""
    guidance_shift: Shift = 0 * MINUTE
    """Whole hours, such as `-1d`: take the guidance of another time, for ablations."""
    checkpoint: Location | None = None
    """A model's folder or file. By default, the one trained in this workdir."""
    bands: Annotated[tuple[Band, ...], Distinct, Field(min_length=1)] | None = None
    """The ABI bands to write. By default all."""
    leads: Annotated[tuple[Duration, ...], Field(min_length=1)] | Duration | None = None
    """The leads to write: a list, or one duration for all its multiples. By default all."""
    write: bool = True
    """If false, no file is written, and `score` runs the model."""
    batch_size: PositiveInt | None = None
    """Starts computed together. By default up to 8 on small grids; always 1 with GFS or IFS."""
    precision: Precision = "auto"
    """As for training."""
    device: Device = "auto"
    """As for training."""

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
        if self.end is not None and self.end >= self.start:
            _ordered((self.start, self.end))
        if self.end is not None and (self.end - self.start) / self.every > MAX_STARTS:
            raise ValueError(f"there are over {MAX_STARTS:,} start times")
        if not self.starts.size:
            raise ValueError("there is no start time: end is before start, or all are skipped")
        return self


class Live(Section):
    poll_seconds: PositiveFloat = 10.0
    """Between looks at `observations.path`."""
    fetch: bool = True
    """Download the cycles of GFS or IFS that `guidance.path` lacks."""
    fallback: Location | None = None
    """A model without guidance."""
    thresholds: Annotated[tuple[Kelvins, ...], Distinct, Field(max_length=8)] = (235.0, 255.0)
    """Of the probabilities, in kelvins."""
    sites: Location | None = None
    """A CSV file of places."""
    keep: Duration = 48 * HOUR
    """How long forecasts and products stay."""
    stale_after: Duration = 45 * MINUTE
    """The age of a scan past which its forecast is called out of date."""


class Config(Section):
    description: str = ""
    """A line for the top of the report and the live page."""
    workdir: Location
    """Where results go."""
    archive: Location | None = None
    """The archive, which many runs may share. By default `workdir/archive`."""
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
    sweep: Annotated[dict[Name, dict[str, Any] | None], Field(max_length=MAX_SWEEP)] = {}
    """Model names, each with its changes to `model`, `training`, `guidance`, `terrain` or
    `forecast`, as in `yaml/ablations`."""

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
