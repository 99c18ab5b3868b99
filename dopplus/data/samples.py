"""Training samples: which frames pair up, in what order they come, and reading them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dopplus.core.grid import Grid
from dopplus.core.times import Span, Time, Times, nearest_hour
from dopplus.data.shard import MISSING
from dopplus.data.store import Store


def within(times: Times, period: tuple[Time, Time]) -> Times:
    return times[(times >= period[0]) & (times <= period[1])]


def sequence_starts(frames: Times, hours: Times | None, timestep: Span, steps: int = 1) -> Times:
    """Frames that `steps` more follow at `timestep`, with guidance (unless None) for each step."""
    usable = np.ones(frames.size, bool)
    for step in range(steps):
        usable &= np.isin(frames + (step + 1) * timestep, frames)
        if hours is not None:
            usable &= np.isin(nearest_hour(frames + step * timestep), hours)
    return frames[usable]


def window_shape(grid: Grid, crop: int | None) -> tuple[int, int]:
    """The part of the padded grid that one sample covers."""
    rows, columns = grid.padded().shape
    return (min(crop, rows), min(crop, columns)) if crop else (rows, columns)


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(size)


@dataclass(frozen=True)
class Samples:
    """An endless stream in which each epoch has every pair once.

    A sample depends on the seed and its position alone, so a run does not depend on the number
    of ranks or workers, and resumes from a step count.
    """

    observations: Store
    guidance: Store | None
    grid: Grid
    starts: Times
    timestep: Span
    crop: int | None
    seed: int

    def __getitem__(self, position: int) -> tuple[np.ndarray, ...]:
        """A header, the two frames as `Packed`, then any guidance as `Packed`.

        The header holds the input time in seconds, and the window's first row and column on the
        padded grid. Frames are (2, channel, lat, lon); guidance is whole, on its own grid.
        """
        epoch, place = divmod(position, self.starts.size)
        time = self.starts[_shuffled(self.seed, epoch, self.starts.size)[place]]
        pair = [self.observations.read_packed(t) for t in (time, time + self.timestep)]
        codes, scale, offset = (np.stack(part) for part in zip(*pair, strict=True))
        top = left = 0
        if self.crop:
            rows, columns = window_shape(self.grid, self.crop)
            codes = np.pad(codes, ((0, 0), (0, 0), *self.grid.halo), constant_values=MISSING)
            room = np.subtract(codes.shape[2:], (rows, columns)) + 1
            top, left = np.random.default_rng([self.seed, 1, position]).integers(room)
            codes = codes[..., top : top + rows, left : left + columns].copy()
        header = np.array([time.astype(np.int64), top, left])
        guidance = self.guidance.read_packed(nearest_hour(time)) if self.guidance else ()
        return header, codes, scale, offset, *guidance


@dataclass(frozen=True)
class RankShare:
    """One rank's samples, numbered from 0, starting at optimizer step `first_step`."""

    samples: Samples
    batch_size: int
    rank: int
    ranks: int
    first_step: int

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        share = self.batch_size // self.ranks
        step, place = divmod(index, share)
        return self.samples[(self.first_step + step) * self.batch_size + self.rank * share + place]
