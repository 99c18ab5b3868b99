"""A trained model, ready to forecast."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from torch import Tensor

from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.times import Leads, Time, Times
from dopplus.data.forecasts import empty_forecast
from dopplus.model import checkpoint
from dopplus.model.stepper import GuidanceFeed
from dopplus.parallel import World
from dopplus.parallel.device import choose_device, choose_precision


def check_members(members: int) -> None:
    if members != 1:
        raise InputError(f"members is {members}, but this model is deterministic: it has one")


class LoadedModel:
    def __init__(self, path: Path, device: str, precision: str, world: World) -> None:
        self.card, self.identity, _ = checkpoint.read_header(path)
        self.device = choose_device(device, world)
        self.precision = choose_precision(precision, self.device)
        self.stepper = checkpoint.load(path)[0].to(self.device).for_inference(self.precision)

    def empty(self, frame: Floats, start: Time, lead_times: Leads) -> xr.Dataset:
        """The forecast from `frame`, without its fields."""
        attributes = {
            "model_id": self.identity,
            "precision": self.precision,
            "missing_share_at_start": float(np.isnan(frame).mean((1, 2)).max()),
        }
        return empty_forecast(self.card.grid, start, lead_times, attributes)

    def rollout(
        self, frames: Floats, starts: Times, lead_times: Leads, feed: GuidanceFeed | None
    ) -> Iterator[Tensor]:
        """Physical (sample, channel, lat, lon) at each of the ascending `lead_times`."""
        wanted = lead_times // self.card.timestep
        for step, state in enumerate(self.stepper.rollout(frames, starts, wanted[-1], feed), 1):
            if step in wanted:
                yield self.stepper.scale.inverse(state)
