"""The fractions skill score, for all windows from one summed-area table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from dopplus.core.errors import InputError
from dopplus.verify.events import Classes, classify, matching_cuts


def fss(
    forecast: ArrayLike,
    observed: ArrayLike,
    thresholds: Sequence[float],
    windows: Sequence[int],
    percentile: bool = False,
) -> NDArray[np.float64]:
    """The fractions skill score of two 2-D fields, on (threshold, window).

    The event is "at or below the threshold". With `percentile`, the forecast is cut at its own
    value of the percentile that the threshold has in the observation. Windows are squares of so
    many cells, and only those wholly inside the field count. A cell that is missing in either
    field is left out of both. The score is NaN if neither field has the event, or no window fits.
    """
    fields = _same_cells(forecast, observed)
    levels, sides = np.ravel(thresholds).astype(fields[1].dtype), np.ravel(windows)
    if np.isnan(levels).any() or not np.all((sides >= 1) & (sides % 1 == 0)):
        raise InputError("thresholds must be numbers, and windows whole numbers of cells from 1 up")
    usable = np.isfinite(fields[0]) & np.isfinite(fields[1])
    weights, sums = np.ones(len(usable)), np.empty((2, levels.size, sides.size))
    for index in range(levels.size):
        cut = levels[index : index + 1]
        truth = classify(fields[1], usable, cut)
        own_cut = matching_cuts(fields[0], usable, truth, 1) if percentile else cut
        predicted = classify(fields[0], usable, own_cut)
        sums[:, index] = fraction_sums(predicted, truth, (0, 0), sides.astype(np.intp), weights)
    return 1 - sums[0] / np.where(sums[1] > 0, sums[1], np.nan)


def _same_cells(forecast: Any, observed: Any) -> list[np.ndarray]:
    if hasattr(forecast, "dims") and set(forecast.dims) == set(getattr(observed, "dims", ())):
        # Labelled arrays may order their axes, and run along them, in different ways.
        forecast = forecast.transpose(*observed.dims)
        for name in forecast.indexes.keys() & observed.indexes.keys():
            if len({a.indexes[name].is_monotonic_increasing for a in (forecast, observed)}) > 1:
                forecast = forecast.isel({name: slice(None, None, -1)})
    fields: list[Any] = [np.ma.asarray(field) for field in (forecast, observed)]
    if fields[0].ndim != 2 or fields[0].shape != fields[1].shape:
        raise InputError(
            f"fss takes two 2-D fields of one shape, not {fields[0].shape} and {fields[1].shape}"
        )
    dtype = np.result_type(*fields, np.float32)
    return [np.ascontiguousarray(f.astype(dtype, copy=False).filled(np.nan)) for f in fields]


def fraction_sums(
    forecast: Classes,
    observed: Classes,
    event: Sequence[int],
    windows: NDArray[np.intp],
    weights: NDArray[np.float64],
) -> NDArray[np.float64]:
    """(2, window): the sums over windows of (f - o)^2 and of f^2 + o^2, for fractions f and o.

    `event` is a range of classes, both ends included. A window weighs the mean of its rows.
    """
    largest = windows[windows <= min(observed.shape)].max(initial=0)
    # One word counts both fields. It may wrap, as long as a window's count fits in half of it.
    word = np.uint32 if largest**2 < 2**16 else np.uint64
    table = np.zeros((largest + 1, observed.shape[1] + 1), word)
    low, high = (np.uint8(end) for end in event)
    return _sums(forecast, observed, low, high, windows, np.append(0, weights.cumsum()), table)


@njit(cache=True, fastmath={"reassoc", "contract", "nsz"})
def _sums(
    forecast: Classes,
    observed: Classes,
    low: np.uint8,
    high: np.uint8,
    windows: NDArray[np.intp],
    weight_before: NDArray[np.float64],
    table: np.ndarray,
) -> NDArray[np.float64]:
    """`table` holds only the last rows of the summed-area table, so that it stays in the cache."""
    word, depth = table.dtype.type, len(table)
    half = word(np.iinfo(table.dtype).bits // 2)
    lower_half = word((word(1) << half) - word(1))
    rows, columns = observed.shape
    sums, marks = np.zeros((2, windows.size)), np.empty(columns, table.dtype)
    empty_rows = rows
    for row in range(1, rows + 1):
        first, second = forecast[row - 1], observed[row - 1]
        for column in range(columns):
            in_first = word((first[column] >= low) & (first[column] <= high))
            in_second = word((second[column] >= low) & (second[column] <= high))
            marks[column] = in_first | in_second << half
        above, line, running = table[(row - 1) % depth][1:], table[row % depth], word(0)
        after = line[1:]
        for column in range(columns):
            running = word(running + marks[column])
            after[column] = above[column] + running
        empty_rows = 0 if marks.any() else empty_rows + 1
        for index, side in enumerate(windows):
            if side > min(row, columns) or side <= empty_rows:
                continue
            top = table[(row - side) % depth]
            top_right, line_right = top[side:], line[side:]
            apart = together = np.float32(0)
            for column in range(line_right.size):
                both = word(line_right[column] - line[column] - top_right[column] + top[column])
                f, o = np.float32(np.int32(both & lower_half)), np.float32(np.int32(both >> half))
                apart += (f - o) * (f - o)
                together += f * f + o * o
            weight = (weight_before[row] - weight_before[row - side]) / float(side) ** 5
            sums[0, index] += weight * apart
            sums[1, index] += weight * together
    return sums
