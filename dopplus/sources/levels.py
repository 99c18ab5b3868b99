"""ERA5's model levels, rebuilt from pressure levels."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from dopplus.core.channels import Floats
from dopplus.core.providers import MODEL_LEVELS


def to_model_levels(
    aloft: Floats,
    hectopascals: Sequence[int],
    surface_pressure: Floats,
    near_ground: Floats | None,
    levels: Sequence[int],
) -> Floats:
    """(level, lat, lon) from `aloft` on ascending pressures, linearly in their logarithm.

    Pressure levels under the ground are skipped. The lowest model level, 10 m up, takes
    `near_ground`; without that, the lowest pressure level's value holds below it.
    """
    a, b = np.array([MODEL_LEVELS[level] for level in (*levels, 137)]).T[..., None]
    targets = np.log(a + b * surface_pressure.ravel())
    columns = np.ascontiguousarray(aloft).reshape(len(aloft), -1)
    ground = np.full(columns.shape[1], np.nan) if near_ground is None else near_ground.ravel()
    sources = np.log(100.0 * np.array(hectopascals))
    values = _interpolate(columns, sources, ground.astype(np.float32), targets)
    return values.reshape(len(levels), *surface_pressure.shape)


@njit(cache=True)
def _interpolate(
    columns: Floats, sources: np.ndarray, ground: Floats, targets: np.ndarray
) -> Floats:
    values = np.empty((len(targets) - 1, ground.size), np.float32)
    for level in range(len(values)):
        for cell in range(ground.size):
            target, bottom = targets[level, cell], targets[-1, cell]
            below = np.searchsorted(sources, target)
            above = max(below - 1, 0)
            upper, lower, at = columns[above, cell], ground[cell], bottom
            if below < sources.size and sources[below] <= bottom:
                lower, at = columns[below, cell], sources[below]
            if below == 0 or np.isnan(lower):
                values[level, cell] = upper
            else:
                share = (target - sources[above]) / (at - sources[above])
                values[level, cell] = upper + share * (lower - upper)
    return values
