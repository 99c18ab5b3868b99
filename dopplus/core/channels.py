"""What each stored variable means: units, precision, range and transform."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

GRAVITY = 9.80665
# Under two counts of band 4: lower floors turn night-time noise into huge logarithms.
LOG_FLOOR = 1e-3
STATIC_CHANNELS = ("surface_geopotential", "land_mask")
SUN_CHANNEL = "TSI"

_GUIDANCE_UNITS = {
    "U": "m s-1",
    "V": "m s-1",
    "T": "K",
    "Q": "kg kg-1",
    "Z": "m2 s-2",
    "SP": "Pa",
    "t2m": "K",
    "surface_geopotential": "m2 s-2",
    "land_mask": "1",
    "TSI": "J m-2",
}


@dataclass(frozen=True)
class Channel:
    """`resolution` is the finest step worth storing, and `bounds` what a forecast may hold."""

    name: str
    units: str
    long_name: str
    standard_name: str = ""
    resolution: float = 0.0
    bounds: tuple[float, float] = (-np.inf, np.inf)
    log_normal: bool = False


def band_name(band: int) -> str:
    return f"C{band:02}"


def window_channel(names: Sequence[str]) -> str:
    """The one among `names` that best shows cloud tops."""
    by_merit = ("C13", "Tb", "C14", "C15", "C11", "C16", "C07")
    return next((name for name in by_merit if name in names), names[-1])


def channel(name: str) -> Channel:
    """Describe `Tb`, an ABI band such as `C13`, or guidance such as `U_ml120` and `Z500`."""
    band = int(name[1:]) if re.fullmatch(r"C\d\d", name) else None
    if band is not None and band <= 6:
        long_name = f"ABI band {band} reflectance factor"
        return Channel(name, "1", long_name, "", 2.5e-5, (-0.1, 1.5), log_normal=band == 4)
    if band is not None or name == "Tb":
        long_name = f"{f'ABI band {band}' if band else 'window-channel'} brightness temperature"
        return Channel(name, "K", long_name, "toa_brightness_temperature", 0.01, (100.0, 500.0))
    return Channel(name, _GUIDANCE_UNITS[re.sub(r"(_ml)?\d+$", "", name)], name)
