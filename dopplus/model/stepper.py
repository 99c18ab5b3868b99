"""The one path from physical fields through the network and back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dopplus.core import sun
from dopplus.core.channels import SUN_CHANNEL, Floats, channel
from dopplus.core.errors import RunError
from dopplus.core.grid import Axis
from dopplus.core.times import HOUR, SECOND, Time, Times, nearest_hour, show
from dopplus.model.card import ModelCard
from dopplus.model.layers import Weighted
from dopplus.model.network import WXFormer
from dopplus.model.tuned import TunedWXFormer


@dataclass(frozen=True)
class GuidanceFeed:
    """`read(hour)` gives the model's guidance channels, physical, on ascending `lat` and `lon`."""

    lat: Axis
    lon: Axis
    read: Callable[[Time], Floats]


class Scaler(nn.Module):
    """Standardises (..., channel, lat, lon), after a logarithm where a channel is log-normal."""

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, names: Sequence[str], card: ModelCard) -> None:
        super().__init__()
        self.floor = card.conventions.log_floor
        self.logarithmic = [i for i, n in enumerate(names) if self.floor and channel(n).log_normal]
        table = [(*card.statistics[name], *channel(name).bounds) for name in names]
        columns = torch.tensor(table).view(-1, 4, 1, 1).unbind(1)
        for name, column in zip(("mean", "std", "low", "high"), columns, strict=True):
            self.register_buffer(name, column.clone(), persistent=False)

    def forward(self, physical: Tensor) -> Tensor:
        if self.logarithmic:
            physical = physical.clone()
        for i in self.logarithmic:
            physical[..., i, :, :].clamp_(min=self.floor).log_()
        return (physical - self.mean).div_(self.std)

    def inverse(self, scaled: Tensor) -> Tensor:
        physical = torch.addcmul(self.mean, scaled, self.std)
        for i in self.logarithmic:
            physical[..., i, :, :].exp_()
        return physical.clamp_(self.low, self.high)


class Stepper(nn.Module):
    """Scales inputs, gathers each time's guidance, terrain and sun, and calls the network."""

    statics: Tensor

    def __init__(self, card: ModelCard, network: WXFormer | TunedWXFormer, statics: Tensor) -> None:
        """`statics` is (channel, lat, lon) on the padded grid, in physical units."""
        super().__init__()
        self.card, self.network = card, network
        self.register_buffer("statics", statics)
        self.scale = Scaler(card.observed, card)
        self.scale_guidance = Scaler(card.guidance, card)
        self.scale_computed = Scaler((*card.statics, SUN_CHANNEL), card)

    def for_inference(self, precision: str) -> "Stepper":
        assert isinstance(self.network, WXFormer)
        tuned = self.network.for_inference(precision)
        return Stepper(self.card, tuned, self.statics).to(self.statics.device)

    def power_iteration(self) -> None:
        """Refine every spectral norm: once an optimizer step, whatever the accumulation."""
        for layer in self.modules():
            if isinstance(layer, Weighted):
                layer.power_iteration()

    def on_device(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32).to(self.statics.device, non_blocking=True)

    def forcing(
        self,
        hours: Times,
        guidance: Tensor | None,
        feed: GuidanceFeed | None,
        corners: np.ndarray,
        shape: tuple[int, int],
    ) -> Tensor:
        """The network's scaled guidance input, (sample, channel, *shape).

        Sample i covers the padded grid from row and column `corners[i]`. `guidance` is physical,
        (sample, channel, lat, lon) on the axes of `feed`.
        """
        padded = self.card.grid.padded()
        lat = padded.lat[corners[:, :1] + np.arange(shape[0])]
        lon = padded.lon[corners[:, 1:] + np.arange(shape[1])]
        minutes = self.card.conventions.sun_minutes
        computed = self.statics.new_empty(len(hours), len(self.statics) + 1, *shape)
        for i, (top, left) in enumerate(corners):
            computed[i, :-1] = self.statics[:, top : top + shape[0], left : left + shape[1]]
            computed[i, -1] = sun.irradiance(hours[i], lat[i], lon[i], self.on_device, minutes)
        computed = self.scale_computed(computed)
        if guidance is None or feed is None:
            return computed
        y, x = (
            self.on_device(np.interp(targets, axis, np.linspace(-1, 1, axis.size)))
            for targets, axis in ((lat[:, :, None], feed.lat), (lon[:, None, :], feed.lon))
        )
        points = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
        guidance = self.scale_guidance(guidance)
        fine = F.grid_sample(guidance, points, padding_mode="border", align_corners=True)
        return torch.cat([fine, computed], dim=1)

    def _offsets(self, times: Times) -> Tensor:
        return self.on_device((nearest_hour(times) - times) / SECOND)

    def forward(self, frames: Tensor, forcing: Tensor, times: Times) -> Tensor:
        """The scaled state one step after physical `frames` (sample, channel, lat, lon)."""
        return self.network(self._state(frames), forcing, self._offsets(times))

    def _state(self, frames: Tensor) -> Tensor:
        return self.scale(frames).nan_to_num(0.0, 0.0, 0.0)  # Missing cells take the mean.

    @torch.no_grad()
    def rollout(
        self, frames: Floats, starts: Times, steps: int, feed: GuidanceFeed | None
    ) -> Iterator[Tensor]:
        """Scaled fp32 states after each step from physical `frames` (sample, channel, lat, lon).

        The starts must be at the same minute of the hour. `scale.inverse` makes states physical.
        """
        assert isinstance(self.network, TunedWXFormer), "rollouts take a stepper's for_inference()"
        assert not np.any((starts - starts[0]) % HOUR)
        state = self._state(self.on_device(frames))
        grid, shown = self.card.grid, (slice(None), slice(None))
        if self.card.conventions.carries_halo:
            state, shown = F.pad(state, grid.halo[1] + grid.halo[0]), grid.interior
        whole = np.zeros((starts.size, 2), int), grid.padded().shape
        inputs = self.card.clock.input_times(starts, steps * self.card.timestep).T
        for _, group in groupby(inputs, lambda times: nearest_hour(times[0])):
            times = np.array(list(group))
            hours = nearest_hour(times[0])
            guidance = torch.stack([self.on_device(feed.read(h)) for h in hours]) if feed else None
            step = self.network.under(self.forcing(hours, guidance, feed, *whole), len(times))
            for offsets in self._offsets(times):
                state = step(state, offsets)
                yield state[:, :, *shown]
            # Whatever is not finite spreads, so one check an hour is enough.
            if not state.sum().isfinite():
                raise RunError(
                    f"the forecast from {show(starts[0])} is not finite by {show(times[-1, 0])}"
                )
