"""A trained model, ready to forecast."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from torch import Tensor

from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.times import Span, Time, leads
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

    def rollout(
        self, frame: Floats, start: Time, length: Span, feed: GuidanceFeed | None
    ) -> tuple[xr.Dataset, Iterator[Tensor]]:
        """A forecast without its fields, and each step's physical (channel, lat, lon)."""
        lead_times = leads(length, self.card.timestep)
        attributes = {
            "model_id": self.identity,
            "precision": self.precision,
            "missing_share_at_start": float(np.isnan(frame).mean((1, 2)).max()),
        }
        states = self.stepper.rollout(frame, start, lead_times.size, feed)
        return (
            empty_forecast(self.card.grid, start, lead_times, attributes),
            map(self.stepper.scale.inverse, states),
        )
