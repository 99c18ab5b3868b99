"""The one path from physical fields through the network and back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dopplus.core import regrid, sun
from dopplus.core.channels import SUN_CHANNEL, Floats, window_channel
from dopplus.core.errors import RunError
from dopplus.core.grid import Axis, Grid, margins, round_up
from dopplus.core.times import HOUR, SECOND, Time, Times, nearest_hour, show
from dopplus.model.card import ModelCard
from dopplus.model.dynamics import NOISE_FIELDS, Canvas, Extras
from dopplus.model.layers import Weighted
from dopplus.model.motion import FLOW_CELLS
from dopplus.model.network import WXFormer
from dopplus.model.scaling import Limiter, Scaler
from dopplus.model.tuned import TunedWXFormer
from dopplus.model.unet import UNet, UNetSizes

Network = WXFormer | TunedWXFormer | UNet
# The most cells that measuring the flow and moving along it reach, beyond the network's own.
MOTION_REACH = 96
# Of the gradient, for each step back. Clouds are chaotic: from far ahead it is mostly noise.
GRADIENT_KEPT = 0.9
MEMBERS_AT_ONCE_ON_A_GPU = 8


@dataclass(frozen=True)
class GuidanceFeed:
    """`read(hour)` gives the model's guidance channels, physical, on ascending `lat` and `lon`."""

    lat: Axis
    lon: Axis
    read: Callable[[Time], Floats]


@dataclass(frozen=True)
class Moment:
    """Where and when the samples of one step are, and whose noise each takes."""

    times: Times  # (sample), of the last input frame
    corners: np.ndarray  # (sample, 2), first row and column on the padded grid
    keys: np.ndarray  # (sample, ...), whole numbers from 0 up


def new_network(card: ModelCard) -> WXFormer | UNet:
    sizes = card.architecture
    return UNet(sizes) if isinstance(sizes, UNetSizes) else WXFormer(sizes)


class Stepper(nn.Module):
    """Scales inputs, gathers each step's guidance, sun and noise, and calls the network."""

    statics: Tensor
    # Keep only each step's input, and compute the rest again for the gradient.
    recomputes = False

    def __init__(self, card: ModelCard, network: Network, statics: Tensor) -> None:
        """`statics` is (channel, lat, lon) on the padded grid, in physical units."""
        super().__init__()
        self.card, self.network = card, network
        self.register_buffer("statics", statics)
        self.scale = Scaler(card.observed, card)
        self.limit = Limiter(card, self.scale) if card.ranges else nn.Identity()
        self.scale_guidance = Scaler(card.guidance, card)
        self.scale_computed = Scaler((*card.statics, SUN_CHANNEL), card)

    def for_inference(self, precision: str) -> "Stepper":
        assert not isinstance(self.network, TunedWXFormer)
        tuned = self.network.for_inference(precision)
        return Stepper(self.card, tuned, self.statics).to(self.statics.device)

    def moved_to(self, grid: Grid, statics: Floats) -> "Stepper":
        """The same U-Net, on another grid with that grid's statics."""
        card = self.card.model_copy(update={"grid": grid})
        return Stepper(card, self.network, self.on_device(statics)).to(self.statics.device)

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
        if degrees := self.card.conventions.guidance_blur:
            rows, columns = (self.on_device(_blur(axis, degrees)) for axis in (feed.lat, feed.lon))
            guidance = rows @ guidance @ columns.T
        fine = F.grid_sample(guidance, points, padding_mode="border", align_corners=True)
        return torch.cat([fine, computed], dim=1)

    def _canvas(self, shape: Sequence[int]) -> Canvas:
        sizes, grid = self.card.architecture, self.card.grid
        if not isinstance(sizes, UNetSizes):
            return Canvas((shape[0], shape[1]), 1 if self.card.dynamics.is_plain else 8)
        wraps = grid.wraps and shape[1] == grid.shape[1]
        margin = round_up(sizes.reach + MOTION_REACH, sizes.tile) * wraps
        return Canvas((shape[0], shape[1]), sizes.tile, margin)

    def under(self, forcing: Tensor, shape: Sequence[int], steps: int) -> Callable[..., Tensor]:
        """The network for about `steps` calls on states of `shape`, amid this forcing."""
        if isinstance(self.network, UNet):
            top, left = (margins(a, b)[0] for a, b in zip(shape, forcing.shape[2:], strict=True))
            inside = forcing[..., top : top + shape[0], left : left + shape[1]]
            forcing = self._canvas(shape).extend(inside)
        return self.network.under(forcing, steps)

    def advance(self, network: Callable[..., Tensor], frames: Tensor, moment: Moment) -> Tensor:
        """The state after scaled `frames` (sample, history, channel, lat, lon), with NaN gaps."""
        dynamics, canvas = self.card.dynamics, self._canvas(frames.shape[-2:])
        offsets = self.on_device((nearest_hour(moment.times) - moment.times) / SECOND)
        if dynamics.is_plain:  # Missing cells take the mean.
            state = network(canvas.extend(frames[:, -1].nan_to_num(0.0)), offsets)
            return self.limit(canvas.cut(state))

        def call(state: Tensor, extras: Extras) -> Tensor:
            if isinstance(self.network, UNet):
                return network(state, offsets, extras)
            # WXFormer pads for itself, around the grid's own cells.
            return canvas.extend(network(canvas.cut(state), offsets, extras))

        noise = self._noise(moment.keys, canvas) if dynamics.noise else None
        angles = self._sun_angles(moment, canvas) if dynamics.sun_angles else None
        tracer = self.card.observed.index(window_channel(self.card.observed))
        state = dynamics.advance(call, canvas.extend(frames), angles, noise, tracer)
        return self.limit(canvas.cut(state))

    def _noise(self, keys: np.ndarray, canvas: Canvas) -> Tensor:
        """Drawn on the CPU for each sample alone: the same on any batch, rank or device."""
        size = (canvas.size[0], canvas.shape[1]) if canvas.margin else canvas.size
        noise = torch.empty(len(keys), NOISE_FIELDS, *size)
        for fields, key in zip(noise, keys, strict=True):
            seed = np.random.SeedSequence(key.tolist()).generate_state(1)[0]
            fields.normal_(generator=torch.Generator().manual_seed(int(seed)))
        return canvas._replace(shape=size).extend(noise.to(self.statics.device))

    def _sun_angles(self, moment: Moment, canvas: Canvas) -> Tensor:
        padded = self.card.grid.padded()
        rows, columns = (
            np.arange(0, size, FLOW_CELLS) + (FLOW_CELLS - 1) / 2 for size in canvas.size
        )
        lat = padded.south + padded.step * (moment.corners[:, :1] + rows)
        lon = padded.west + padded.step * (moment.corners[:, 1:] + columns - canvas.margin)
        return self.on_device(sun.angles(moment.times, lat, lon))

    def forward(
        self, frames: Tensor, forcings: Sequence[Tensor], moments: Sequence[Moment]
    ) -> Tensor:
        """Scaled states (sample, step, channel, lat, lon): a step for each forcing and moment.

        `frames` are physical, (sample, history, channel, lat, lon).
        """

        def step(frames: Tensor, forcing: Tensor, moment: Moment) -> Tensor:
            return self.advance(self.under(forcing, frames.shape[-2:], 1), frames, moment)

        frames, states = self.scale(frames), []
        for inputs in zip(forcings, moments, strict=True):
            if self.recomputes and len(moments) > 1:
                state = checkpoint(
                    step, frames, *inputs, use_reentrant=False, preserve_rng_state=False
                )
            else:
                state = step(frames, *inputs)
            frames = _followed_by(frames, state)
            if frames.requires_grad:
                frames.register_hook(lambda gradient: GRADIENT_KEPT * gradient)
            states.append(state)
        return torch.stack(states, 1)

    @torch.no_grad()
    def rollout(
        self,
        frames: Floats,
        starts: Times,
        steps: int,
        feed: GuidanceFeed | None,
        members: int = 1,
        seed: int = 0,
    ) -> Iterator[Tensor]:
        """Scaled fp32 states (start, member, channel, lat, lon) after each step.

        `frames` are physical, (start, history, channel, lat, lon). The starts must be at the same
        minute of the hour. `scale.inverse` makes states physical.
        """
        assert not np.any((starts - starts[0]) % HOUR)
        scaled, grid = self.scale(self.on_device(frames)), self.card.grid
        shown, corner = (slice(None), slice(None)), [side.start for side in grid.interior]
        if self.card.conventions.carries_halo:
            scaled = F.pad(scaled, grid.halo[1] + grid.halo[0])
            shown, corner = grid.interior, [0, 0]
        lanes = self._lanes(starts.size, members)
        pasts = [scaled[own] for own, _ in lanes]
        whole = np.zeros((starts.size, 2), int), grid.padded().shape
        inputs = self.card.clock.input_times(starts, steps * self.card.timestep).T
        for _, group in groupby(enumerate(inputs), lambda step: nearest_hour(step[1][0])):
            hour = list(group)
            hours = nearest_hour(hour[0][1])
            guidance = torch.stack([self.on_device(feed.read(h)) for h in hours]) if feed else None
            forcing = self.forcing(hours, guidance, feed, *whole)
            # Members of one start share its forcing, and what the network makes of it.
            parts = forcing.split(1) if self.card.dynamics.noise else [forcing]
            networks = [self.under(part, scaled.shape[-2:], len(hour) * members) for part in parts]
            total = scaled.new_zeros(())
            for step, times in hour:
                for index, (own, numbers) in enumerate(lanes):
                    seconds = starts[own].astype(np.int64) % 2**32
                    keys = np.stack(np.broadcast_arrays(seed, seconds, numbers, step), 1)
                    moment = Moment(times[own], np.tile(corner, (own.size, 1)), keys)
                    state = self.advance(networks[own[0]], pasts[index], moment)
                    pasts[index] = _followed_by(pasts[index], state)
                latest = [past[:, -1, :, *shown] for past in pasts]
                states = torch.cat(latest) if len(latest) > 1 else latest[0]
                total += states.sum()  # The next step would take a NaN for a gap, and fill it.
                # Once an hour, since a GPU has to stop for it.
                if step == hour[-1][0] and not total.isfinite():
                    raise RunError(
                        f"the forecast from {show(starts[0])} is not finite by {show(times[0])}"
                    )
                yield states.unflatten(0, (starts.size, members))

    def _lanes(self, starts: int, members: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The start and the member of each sample, for each batch that is computed together.

        A CPU takes an ensemble's members singly. That is as fast, and since rounding errors grow,
        it is what makes a member the same in an ensemble of any size.
        """
        if not self.card.dynamics.noise:
            return [(np.arange(starts), np.zeros(starts, int))]
        size = 1 if self.statics.is_cpu else MEMBERS_AT_ONCE_ON_A_GPU
        chunks = np.split(np.arange(members), range(size, members, size))
        return [(np.full(c.size, start), c) for start, c in product(range(starts), chunks)]


def _followed_by(frames: Tensor, state: Tensor) -> Tensor:
    return torch.cat([frames[:, 1:], state[:, None]], 1) if frames.shape[1] > 1 else state[:, None]


def _blur(axis: Axis, degrees: float) -> np.ndarray:
    """The matrix of a Gaussian smoothing along an axis."""
    return ndimage.gaussian_filter1d(np.eye(axis.size), degrees / regrid.spacing(axis), 0)
