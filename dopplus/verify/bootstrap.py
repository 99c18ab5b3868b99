"""Intervals from resampling blocks of start times, with the same draws for every model."""

import numpy as np
from scipy import special

from dopplus.core.times import Span, Times

LEVEL = 0.95
RESAMPLES = 2000
# Fewer blocks say too little about their spread. More would only take memory, so they are merged.
FEWEST_BLOCKS, MOST_BLOCKS = 5, 256


def blocks_of(starts: Times, length: Span) -> np.ndarray:
    """The block of each of the ascending `starts`, counted from 0."""
    block = np.unique((starts - starts[0]) // length, return_inverse=True)[1]
    return block // -(-(block[-1] + 1) // MOST_BLOCKS)


class Bootstrap:
    """BCa intervals, or percentile ones that are widened as Student's t widens the normal's.

    Plain percentiles cover only about 87% with seven blocks.
    """

    def __init__(self, blocks: int, bca: bool) -> None:
        self.blocks, self.bca = blocks, bca
        draws = np.random.default_rng(0).multinomial(blocks, [1 / blocks] * blocks, RESAMPLES)
        without_one = 1 - np.eye(blocks) if bca else np.empty((0, blocks))
        # (block, sample): how often each block is in the whole, each resample, and each jackknife.
        self.counts = np.concatenate([np.ones((1, blocks)), draws, without_one]).T

    def interval(self, values: np.ndarray) -> np.ndarray:
        """(2, ...) from a statistic of each of the samples in `counts`, on (..., sample)."""
        whole, resampled, jackknife = np.split(values, [1, 1 + RESAMPLES], axis=-1)
        ordered = np.sort(resampled, axis=-1)  # A resample with nothing to score is NaN, and last.
        usable = np.count_nonzero(ordered == ordered, axis=-1, keepdims=True)
        tails = np.array([1 - LEVEL, 1 + LEVEL]) / 2
        if self.bca:
            below = ((ordered < whole).sum(-1) + (ordered <= whole).sum(-1))[..., None] / 2
            bias = special.ndtri(np.clip(below / np.maximum(usable, 1), 1e-6, 1 - 1e-6))
            influence = jackknife.mean(-1, keepdims=True) - jackknife
            cubes, squares = ((influence**n).sum(-1, keepdims=True) for n in (3, 2))
            acceleration = np.nan_to_num(cubes / np.maximum(6 * squares**1.5, 1e-300))
            shifted = bias + special.ndtri(tails)
            tails = special.ndtr(bias + shifted / (1 - acceleration * shifted))
        places = np.rint(tails * np.maximum(usable - 1, 0)).astype(np.intp)
        ends = np.take_along_axis(ordered, places, axis=-1)
        if not self.bca:
            freedom = self.blocks - 1
            widening = special.stdtrit(freedom, tails) / special.ndtri(tails)
            ends = whole + (ends - whole) * widening * np.sqrt(self.blocks / freedom)
        return np.moveaxis(ends, -1, 0)
