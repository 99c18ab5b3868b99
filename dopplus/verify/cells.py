"""Sums over single cells, in the form that `Regions.total` takes."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dopplus.core.channels import Floats, channel
from dopplus.core.grid import Axis

ERROR_SUMS = (
    *("weight", "cells", "error", "absolute_error", "squared_error"),
    "climatology_absolute_error",
)
HISTOGRAM_BINS = 201


@njit(cache=True, fastmath={"reassoc", "contract", "nsz"})
def error_sums(
    weights: Axis,
    first: int,
    last: int,
    usable: NDArray[np.bool_],
    forecast: Floats,
    truth: Floats,
    climatology: Floats,
) -> Axis:
    """In the order of `ERROR_SUMS`."""
    sums = np.zeros(6)
    for row, weight in enumerate(weights):
        known, predicted = usable[row, first:last], forecast[row, first:last]
        observed, usual = truth[row, first:last], climatology[row, first:last]
        count = total = absolute = squared = reference = 0.0
        for column in range(known.size):
            value = np.float64(observed[column])
            error, anomaly = predicted[column] - value, usual[column] - value
            error, anomaly = (error, anomaly) if known[column] else (0.0, 0.0)
            count += known[column]
            total += error
            absolute += abs(error)
            squared += error * error
            reference += abs(anomaly)
        for index, part in enumerate((count, 0.0, total, absolute, squared, reference)):
            sums[index] += weight * part
        sums[1] += count
    return sums


def bin_centres(name: str) -> Axis:
    """Whole kelvins lie at the centres, since some products hold nothing else."""
    about = channel(name)
    low, high = (150, 350) if about.units == "K" else about.bounds
    return np.linspace(low, high, HISTOGRAM_BINS)


@njit(cache=True)
def histogram(
    centres: Axis, weights: Axis, first: int, last: int, usable: NDArray[np.bool_], field: Floats
) -> Axis:
    """The end bins also take whatever lies beyond them."""
    per_unit, top = np.float32(1 / (centres[1] - centres[0])), np.float32(centres.size - 1)
    lowest, outside = np.float32(centres[0] - 0.5 / per_unit), np.float32(centres.size)
    # Neighbours are mostly alike, and one counter would wait for its own last increment.
    totals, bins = np.zeros((4, centres.size + 1)), np.empty(last - first, np.uint32)
    for row, weight in enumerate(weights):
        known, values = usable[row, first:last], field[row, first:last]
        for column in range(bins.size):
            place = min(max((values[column] - lowest) * per_unit, np.float32(0)), top)
            bins[column] = np.int32(place if known[column] else outside)
        for column in range(bins.size):
            totals[column & 3, bins[column]] += weight
    return totals.sum(0)[:-1]
