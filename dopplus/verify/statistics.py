"""Additive error statistics by region, and the scores that are ratios of them."""

import numpy as np
import xarray as xr
from numba import njit
from numpy.typing import NDArray

from dopplus.core.channels import Floats
from dopplus.core.grid import Axis, Grid, east_of

SUMS = ("weight", "cells", "error", "absolute_error", "squared_error", "climatology_absolute_error")


class Regions:
    """The regions that the grid reaches, each a set of rows by a set of columns."""

    def __init__(self, grid: Grid, weighting: str) -> None:
        lat, lon = grid.lat, east_of(grid.lon, -180)
        every_row, every_column = np.ones(lat.size, bool), np.ones(lon.size, bool)
        boxes = {
            "all": (every_row, every_column),
            "east_of_100w": (every_row, (lon >= -100) & (lon <= 80)),
            "tropics": (np.abs(lat) <= 24, every_column),
            "north": (lat >= 0, every_column),
            "south": (lat < 0, every_column),
        }
        boxes = {name: box for name, box in boxes.items() if box[0].any() and box[1].any()}
        self.names = list(boxes)
        rows, columns = (np.array(masks) for masks in zip(*boxes.values(), strict=True))
        self.size = rows.sum(1) * columns.sum(1)
        # Cut the columns into strips that no region's edge crosses, so one pass serves all.
        cuts = np.flatnonzero(np.diff(columns, axis=1).any(0)) + 1
        self._edges = np.concatenate([[0], cuts, [lon.size]])
        inside = rows[:, :, None] & columns[:, None, self._edges[:-1]]
        area = grid.area_weights if weighting == "area" else np.ones(lat.size)
        per_sum = np.where(np.array(SUMS) == "cells", 1.0, area[:, None, None])
        self._weights = inside[..., None] * per_sum

    def sums(
        self, forecast: Floats, truth: Floats, climatology: Floats, usable: NDArray[np.bool_]
    ) -> Axis:
        """(region, sum) over the usable cells of (lat, lon) fields."""
        by_strip = _strip_sums(forecast, truth, climatology, usable, self._edges)
        return np.einsum("rlst,lst->rt", self._weights, by_strip)


@njit(cache=True)
def _strip_sums(
    forecast: Floats,
    truth: Floats,
    climatology: Floats,
    usable: NDArray[np.bool_],
    edges: NDArray[np.intp],
) -> Axis:
    sums = np.empty((truth.shape[0], edges.size - 1, 6))
    for row in range(truth.shape[0]):
        for strip in range(edges.size - 1):
            count = total = absolute = squared = reference = 0.0
            for column in range(edges[strip], edges[strip + 1]):
                if usable[row, column]:
                    observed = np.float64(truth[row, column])
                    error = forecast[row, column] - observed
                    count += 1
                    total += error
                    absolute += abs(error)
                    squared += error * error
                    reference += abs(climatology[row, column] - observed)
            sums[row, strip] = count, count, total, absolute, squared, reference
    return sums


def scores_from_sums(sums: xr.Dataset, pooling: str) -> xr.Dataset:
    """Pool the sums over starts and then divide, or score each start and then average."""

    def ratio(above: xr.DataArray, below: xr.DataArray) -> xr.DataArray:
        return above / below.where(below > 0)

    if pooling == "sums":
        sums = sums.sum("start")
    scores = xr.Dataset(
        {
            "mae": ratio(sums.absolute_error, sums.weight),
            "rmse": ratio(sums.squared_error, sums.weight) ** 0.5,
            "bias": ratio(sums.error, sums.weight),
            "maess": 1 - ratio(sums.absolute_error, sums.climatology_absolute_error),
        }
    )
    return scores if pooling == "sums" else scores.mean("start")
