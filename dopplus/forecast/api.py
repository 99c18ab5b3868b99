"""`dopplus.load`: forecasts with xarray in and xarray out."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from dopplus.core.channels import Floats, channel
from dopplus.core.errors import InputError, some_of
from dopplus.core.files import model_file
from dopplus.core.times import Time, Times, leads, parse_span, parse_time, show
from dopplus.data.dataset import channel_attributes
from dopplus.data.forecasts import DIMENSIONS
from dopplus.forecast.model import LoadedModel, check_members
from dopplus.model.stepper import GuidanceFeed
from dopplus.parallel import World
from dopplus.sources.netcdf import NativeCut, row_of, standardise


def load(path: str | PathLike[str], device: str = "auto", precision: str = "auto") -> "Model":
    """Load a trained model from its folder or its `model.safetensors`."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {device!r}")
    return Model(model_file(Path(path).expanduser()), device, precision, World())


class Model(LoadedModel):
    def forecast(
        self,
        observations: xr.Dataset,
        guidance: xr.Dataset | None = None,
        length: object = "6h",
        members: int = 1,
        *,
        start: object = None,
        max_missing: float = 0.25,
    ) -> xr.Dataset:
        """Forecast from `start`, by default the latest time in `observations`.

        observations: the model's channels on (time, lat, lon), on its grid, in physical units.
        guidance: its guidance channels, hourly, on any grid that covers the model's.
        Returns the same channels on (forecast_period, lat, lon).
        """
        check_members(members)
        span = parse_span(length)
        observations = _select(observations, self.card.observed, "observations")
        times = observations.time.values.astype("M8[s]")
        first = times.max() if start is None else parse_time(start)
        if first not in times:
            raise InputError(f"observations have no frame at {show(first)}")
        frame = self._frame(observations, first, max_missing)
        feed = self._feed(guidance, self.card.clock.guidance_hours(first, span))

        lead_times = leads(span, self.card.timestep)
        forecast = self.empty(frame, first, lead_times)
        steps = self.rollout(frame[None], np.array([first]), lead_times, feed)
        values = np.empty((len(frame), forecast.time.size, *frame.shape[1:]), np.float32)
        for index, fields in enumerate(steps):
            values[:, index] = fields[0].cpu().numpy()
        for name, field in zip(self.card.observed, values, strict=True):
            forecast[name] = (DIMENSIONS, field, channel_attributes(name))
        return forecast

    def _frame(self, observations: xr.Dataset, time: Time, max_missing: float) -> Floats:
        grid = self.card.grid
        cut = NativeCut.between(
            observations.lat.values,
            observations.lon.values,
            grid,
            grid.axes,
            "the observations' area",
        )
        if not grid.matches(cut.lat, cut.lon):
            raise InputError(f"observations are not on the model's grid: {grid} by {grid.step:g}")
        frame = _read(observations, cut, time)
        for name, field in zip(self.card.observed, frame, strict=True):
            about = channel(name)
            if np.any((field < about.bounds[0]) | (field > about.bounds[1])):
                raise InputError(
                    f"{name} lies outside {about.bounds}: give it as {about.long_name} "
                    f"({about.units}), with NaN where missing"
                )
            if (missing := np.isnan(field).mean()) > max_missing:
                raise InputError(
                    f"{missing:.1%} of {name} is missing at {show(time)}, over max_missing"
                )
        return frame

    def _feed(self, guidance: xr.Dataset | None, hours: Times) -> GuidanceFeed | None:
        if not self.card.guidance:
            return None
        if guidance is None:
            raise InputError(f"this model needs guidance: {some_of(self.card.guidance)}")
        fields = _select(guidance, self.card.guidance, "guidance")
        if (lacking := np.setdiff1d(hours, fields.time.values.astype("M8[s]"))).size:
            raise InputError(f"guidance lacks {some_of(map(show, lacking))}")
        cut = NativeCut.between(
            fields.lat.values,
            fields.lon.values,
            self.card.grid,
            self.card.grid.padded().axes,
            "the guidance",
        )
        by_hour = {hour: _read(fields, cut, hour) for hour in hours}
        for hour, values in by_hour.items():
            if holed := np.compress(~np.isfinite(values).all((1, 2)), self.card.guidance).tolist():
                raise InputError(f"guidance has missing values in {some_of(holed)} at {show(hour)}")
        return GuidanceFeed(cut.lat, cut.lon, by_hour.__getitem__)


def _select(dataset: xr.Dataset, names: Sequence[str], role: str) -> xr.Dataset:
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset()
    if lacking := [name for name in names if name not in dataset]:
        raise InputError(f"{role}: the model needs {some_of(lacking)}")
    try:
        dataset = standardise(dataset[list(names)])
    except ValueError as error:
        raise InputError(f"{role}: {error}") from None
    if set(dataset.dims) != {"time", "lat", "lon"} or not dataset.time.size:
        raise InputError(f"{role} must be on (time, lat, lon), with at least one time")
    return dataset


def _read(dataset: xr.Dataset, cut: NativeCut, time: Time) -> Floats:
    row = row_of(dataset, time)
    return np.stack([cut.read(field.variable.isel(time=row)) for field in dataset.values()])
