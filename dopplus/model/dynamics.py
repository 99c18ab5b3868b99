"""What a model has beyond the paper's: earlier frames, noise, each step's sun, and a flow head."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, PositiveInt
from torch import Tensor

from dopplus.core.grid import round_up
from dopplus.model.motion import FLOW_CELLS, enlarge, measure_flow, smoothed, warp

SUN_ANGLES = 3
NOISE_FIELDS = 2
COARSE_NOISES = 4
# Changes over a step are small beside the scaled frames.
_CHANGE_GAIN = 3.0
# So is texture. Past the knee, a difference grows only as its square root.
_TEXTURE_GAIN, _KNEE = 6.0, 0.1


class Extras(NamedTuple):
    """A network's further inputs, on (sample, channel, lat, lon)."""

    fine: Tensor  # On the grid.
    smooth: Tensor  # One value for FLOW_CELLS by FLOW_CELLS cells.
    noise: Tensor | None  # White, on the grid: the source of `coarse_noise`.


def coarse_noise(white: Tensor, cells: int) -> Tensor:
    """Channels-last noise with a value for each square of 4, 8, 16 or 32 cells, all independent."""
    row = cells.bit_length() - 3
    return white[:, 0, row::cells].unflatten(-1, (-1, cells))[..., :COARSE_NOISES]


class Dynamics(BaseModel):
    """The defaults are the paper's."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    history: PositiveInt = 1
    noise: bool = False
    sun_angles: bool = False
    contrast: bool = False
    flow: bool = False

    @property
    def is_plain(self) -> bool:
        return self == Dynamics()

    def extra_channels(self, observed: int) -> tuple[int, int]:
        """Of `Extras.fine` and `Extras.smooth`."""
        if self.is_plain:
            return 0, 0
        earlier = self.history - 1
        fine = observed * (2 * earlier + self.contrast) + self.history + self.noise
        return fine, SUN_ANGLES * self.sun_angles + 2 * bool(earlier)

    def advance(
        self,
        network: Callable[[Tensor, Extras], Tensor],
        frames: Tensor,
        sun: Tensor | None,
        noise: Tensor | None,
        tracer: int,
    ) -> Tensor:
        """The state after scaled `frames` (sample, history, channel, lat, lon), NaN where missing.

        The sides are multiples of 8. `sun` is as `Extras.smooth`, and `noise` has two white fields.
        Motion is measured in the channel `tracer`. For each channel, the network gives a change
        and then, with a flow head, all their corrections to the measured flow.
        """
        known = ~frames[:, :, tracer].isnan()
        if has_gaps := bool(frames.detach().sum().isnan()):
            frames = _without_specks(frames)
        state, differences, smooth = frames[:, -1], list[Tensor](), [] if sun is None else [sun]
        flow: Tensor | float = 0.0
        if self.history > 1:
            measured = measure_flow(frames[:, :, tracer])
            smooth.append(measured / 2)
            flow = enlarge(measured, FLOW_CELLS)
            state, differences = _changes(frames, flow, has_gaps)
        if self.contrast:  # Low cloud differs from the sea by a fiftieth of what a storm does.
            texture = _TEXTURE_GAIN * (state - smoothed(state)).nan_to_num(0.0)
            differences = [x * (x.abs() + _KNEE).rsqrt() for x in (*differences, texture)]
        state, fine = state.nan_to_num(0.0), [known.float(), *differences]
        if noise is not None:
            fine.append(noise[:, :1])
        coarse = state[:, :0, ::FLOW_CELLS, ::FLOW_CELLS]
        extras = Extras(
            torch.cat(fine, 1),
            torch.cat([coarse, *smooth], 1),
            None if noise is None else noise[:, 1:],
        )
        output = network(state, extras)
        if not self.flow:
            return output
        channels = state.shape[1]
        flows = output[:, channels:].unflatten(1, (channels, 2))
        flows = flows + flow[:, None] if isinstance(flow, Tensor) else flows
        moved = warp(state.flatten(0, 1)[:, None], flows.flatten(0, 1), "bicubic")
        return moved.view_as(state) + output[:, :channels]


def _without_specks(frames: Tensor) -> Tensor:
    """A missing cell takes its neighbours' mean, or moving it would spread it into a hole."""
    gaps, flat = frames.isnan(), frames.detach().flatten(1, 2)
    total, count = (
        F.avg_pool2d(x, 3, 1, 1) for x in (flat.nan_to_num(0.0), flat.isfinite().float())
    )
    # A cell on the rim of a hole has three neighbours, all on one side.
    return frames.where(~gaps, (total / count).where(count > 3.5 / 9, torch.nan).view_as(frames))


def _changes(frames: Tensor, flow: Tensor, has_gaps: bool) -> tuple[Tensor, list[Tensor]]:
    """The last frame, and its change a step since each earlier one: in place, and along the flow.

    Where a frame is missing, the others stand in for it.
    """
    state, lags = frames[:, -1], range(1, frames.shape[1])
    with torch.no_grad():
        moved = [warp(frames[:, -1 - lag], lag * flow) for lag in lags]
    for frame in moved if has_gaps else ():
        state = state.where(~state.isnan(), frame)
    changes = []
    # The moved frames pass no gradient, so neither may the one that they are taken from: half a
    # difference's gradient explodes over a rollout.
    for last, earlier in ((state, [frames[:, -1 - lag] for lag in lags]), (state.detach(), moved)):
        since = [(last - e) * (_CHANGE_GAIN / lag) for lag, e in zip(lags, earlier, strict=True)]
        if has_gaps:
            typical = torch.stack(since).detach().nanmean(0).nan_to_num(0.0)
            since = [change.where(~change.isnan(), typical) for change in since]
        changes += since
    return state, changes


class Canvas(NamedTuple):
    """The grid, extended to whole tiles. A wrapping one also repeats itself past both its edges."""

    shape: tuple[int, int]
    tile: int
    margin: int = 0

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = self.shape
        return round_up(rows, self.tile), round_up(columns + 2 * self.margin, self.tile)

    def extend(self, field: Tensor) -> Tensor:
        """(..., lat, lon)"""
        if self.size == self.shape:
            return field
        (rows, columns), (height, width) = self.shape, self.size
        if self.margin:
            around = torch.arange(-self.margin, width - self.margin, device=field.device)
            field, columns = field.index_select(-1, around % columns), width
        flat = F.pad(field.flatten(0, -3), (0, width - columns, 0, height - rows), "replicate")
        return flat.unflatten(0, field.shape[:-2])

    def cut(self, field: Tensor) -> Tensor:
        return field[..., : self.shape[0], self.margin : self.margin + self.shape[1]]
