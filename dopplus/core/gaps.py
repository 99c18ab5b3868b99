"""Filling the gaps in a field, for methods that cannot skip them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def nearest_known(known: NDArray[np.bool_]) -> Any:
    """An index that gives each unknown cell of a 2-D field the value of the nearest known one."""
    if known.all() or not known.any():
        return ...
    return tuple(
        ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    )
