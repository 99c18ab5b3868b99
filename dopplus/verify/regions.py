"""The rectangles that scores are given for."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike

from dopplus.core.errors import InputError
from dopplus.core.grid import Grid, east_of

Box = tuple[slice, slice]


class Regions:
    """Those of the `wanted` regions that meet the grid in one piece; by default, all."""

    def __init__(self, grid: Grid, weighting: str, wanted: Sequence[str] | None = None) -> None:
        lat, lon = grid.lat, east_of(grid.lon, -180)
        every_row, every_column = np.ones(lat.size, bool), np.ones(lon.size, bool)
        masks = {
            "all": (every_row, every_column),
            "east_of_100w": (every_row, (lon >= -100) & (lon <= 80)),
            "tropics": (np.abs(lat) <= 24, every_column),
            "north": (lat >= 0, every_column),
            "south": (lat < 0, every_column),
        }
        runs = {name: _run(masks[name][0]) + _run(masks[name][1]) for name in wanted or masks}
        runs = {name: ends for name, ends in runs.items() if len(ends) == 4}
        if not runs:
            raise InputError(f"score.regions: none lies on the grid, {grid}")
        self.names = list(runs)
        self.row_weights = grid.area_weights if weighting == "area" else np.ones(lat.size)
        # On a small grid, several regions are the same box.
        ends, self._box_of = np.unique(list(runs.values()), axis=0, return_inverse=True)
        self.boxes = [(slice(*box[:2]), slice(*box[2:])) for box in ends.tolist()]
        self.size = ((ends[:, 1] - ends[:, 0]) * (ends[:, 3] - ends[:, 2]))[self._box_of]
        # Tiles that no region's edge crosses, so that one pass over the cells serves all regions.
        spans = (pairwise(np.unique(ends[:, axis : axis + 2]).tolist()) for axis in (0, 2))
        tiles = np.array([(*rows, *columns) for rows, columns in product(*spans)])
        starts_in = ends[:, None, ::2] <= tiles[:, ::2]
        ends_in = tiles[:, 1::2] <= ends[:, None, 1::2]
        self._tiles = [(slice(*tile[:2]), slice(*tile[2:])) for tile in tiles.tolist()]
        self._has_tile = (starts_in & ends_in).prod(-1, float)[self._box_of]

    def by_name(self, by_box: Sequence[ArrayLike]) -> np.ndarray:
        """(region, ...) from a value for each of `boxes`."""
        return np.array(by_box)[self._box_of]

    def total(self, add_up: Callable[..., np.ndarray], *fields: np.ndarray) -> np.ndarray:
        """(region, ...) from `add_up(row_weights, first_column, last_column, *rows_of_fields)`.

        Whole rows stay contiguous, which compiled loops need in order to be vectorised.
        """
        by_tile = [
            add_up(self.row_weights[rows], columns.start, columns.stop, *(f[rows] for f in fields))
            for rows, columns in self._tiles
        ]
        return np.tensordot(self._has_tile, by_tile, 1)


def _run(mask: np.ndarray) -> list[int]:
    """Where each run of true values starts and stops."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
