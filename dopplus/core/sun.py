"""Where the sun is, and how much of its energy reaches the top of the atmosphere."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dopplus.core.grid import Axis
from dopplus.core.times import MINUTE, Span, Time, Times

SOLAR_CONSTANT = 1361.0  # W m-2 at one astronomical unit
_J2000 = Time("2000-01-01T12:00:00")


def position(times: Times) -> tuple[Axis, Axis, Axis]:
    """Declination and Greenwich hour angle in radians, and distance in astronomical units.

    These are the low-precision formulas of the Astronomical Almanac, good to 0.01 degrees.
    """
    days = (times - _J2000) / Span(1, "D")
    anomaly = np.radians(357.528 + 0.9856003 * days)
    longitude = np.radians(
        280.460 + 0.9856474 * days + 1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly)
    )
    obliquity = np.radians(23.439 - 4e-7 * days)
    right_ascension = np.arctan2(np.cos(obliquity) * np.sin(longitude), np.cos(longitude))
    sidereal = np.radians(280.46061837 + 360.98564736629 * days)
    distance = 1.00014 - 0.01671 * np.cos(anomaly) - 0.00014 * np.cos(2 * anomaly)
    return np.arcsin(np.sin(obliquity) * np.sin(longitude)), sidereal - right_ascension, distance


def irradiance(
    hour: Time, lat: Axis, lon: Axis, convert: Callable[[Any], Any] = np.asarray, minutes: int = 60
) -> Any:
    """J m-2 on (lat, lon) over the `minutes` that end at `hour`; over 60 it is ERA5's `tisr`.

    `convert` receives the small per-axis factors, so that torch can form the field on its device.
    """
    declination, hour_angle, distance = position(hour - MINUTE * np.arange(0, minutes + 1, 10))
    trapezoid_seconds = np.array([300, *[600] * (distance.size - 2), 300])
    energy = SOLAR_CONSTANT / distance**2 * trapezoid_seconds
    lat, lon = np.radians(lat), np.radians(lon)
    constant, amplitude, daily = (
        convert(factor.astype(np.float32))
        for factor in (
            np.outer(energy * np.sin(declination), np.sin(lat))[:, :, None],
            np.outer(energy * np.cos(declination), np.cos(lat))[:, :, None],
            np.cos(hour_angle[:, None] + lon)[:, None, :],
        )
    )
    return (constant + amplitude * daily).clip(min=0).sum(0)


def angles(times: Times, lat: Axis, lon: Axis) -> Axis:
    """(time, 3, lat, lon) from (time, lat) and (time, lon), each of order 1.

    The first is the sun's height by day. The others, the sine and cosine of its hour angle, tell
    morning from evening and go on through the night.
    """
    declination, hour_angle = (angle[:, None, None] for angle in position(times)[:2])
    lat, hour_angle = np.radians(lat)[:, :, None], hour_angle + np.radians(lon)[:, None]
    height = np.sin(declination) * np.sin(lat) + np.cos(declination) * np.cos(lat) * np.cos(
        hour_angle
    )
    fields = 3 * height.clip(min=0) - 1, np.sin(hour_angle), np.cos(hour_angle)
    return np.stack(np.broadcast_arrays(*fields), 1)
