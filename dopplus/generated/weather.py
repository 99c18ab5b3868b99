"""Clouds that a changing wind moves, and that form and clear with a humidity.

The images show neither wind nor humidity, so only a model with guidance can know them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from dopplus.core.channels import Floats
from dopplus.core.grid import Axis, Grid
from dopplus.core.times import HOUR, MINUTE, Time

STEP = 10 * MINUTE
METRES_PER_DEGREE = 111_200
MARGIN_CELLS = 24


@dataclass(frozen=True)
class Weather:
    """Fields on (lat, lon) at one time."""

    time: Time
    cloud: Floats  # 0 is clear, 1 is the highest cloud
    humidity: Floats  # an anomaly of unit variance
    u: Floats  # m s-1
    v: Floats


class Atmosphere:
    """A periodic box somewhat larger than the padded grid, so that cloud flows in from outside."""

    def __init__(self, grid: Grid, seed: int = 0) -> None:
        padded = grid.padded()
        self.step = grid.step
        self.lat, self.lon = (
            first + grid.step * np.arange(-MARGIN_CELLS, size + MARGIN_CELLS)
            for first, size in zip((padded.south, padded.west), padded.shape, strict=True)
        )
        self._random = np.random.default_rng(seed)
        self._shape = (self.lat.size, self.lon.size)
        rows = fft.fftfreq(self.lat.size, grid.step)
        columns = fft.rfftfreq(self.lon.size, grid.step)
        self._wavenumber = 2 * np.pi * np.hypot(rows[:, None], columns)
        self.elevation = 900 * self._noise(0.6) - 400  # metres

    def _noise(self, degrees: float, slope: float = 0.0) -> Floats:
        """Unit-variance noise, smooth below `degrees`; `slope` favours the large scales."""
        gain = np.exp(-((self._wavenumber * degrees) ** 2) / 2) * (self._wavenumber + 2) ** -slope
        white = self._random.standard_normal(self._shape, np.float32)
        spread = np.sqrt(np.square(fft.irfft2(gain, self._shape)).sum())
        return (fft.irfft2(fft.rfft2(white) * gain, self._shape) / spread).astype(np.float32)

    def _drift(self, field: Floats, hours: float, degrees: float, slope: float = 0.0) -> Floats:
        """One step of a random process that forgets its past over `hours`."""
        kept = np.float32(np.exp(-(STEP / HOUR) / hours))
        return kept * field + np.sqrt(1 - kept**2) * self._noise(degrees, slope)

    def indices(self, lat: Axis, lon: Axis) -> Floats:
        """Fractional (row, column) of points, for `sample`."""
        east = (lon - self.lon[0]) % 360
        return np.array(np.broadcast_arrays(lat - self.lat[0], east), np.float32) / self.step

    @staticmethod
    def sample(field: Floats, indices: Floats) -> Floats:
        return ndimage.map_coordinates(field, indices, order=1, mode="nearest")

    def evolve(self, first: Time, last: Time) -> Iterator[Weather]:
        texture, humidity = self._noise(0.12, 1), self._noise(0.7)
        wind, moisture = [self._noise(3), self._noise(3)], humidity
        cells_per_speed = np.float32(STEP / np.timedelta64(1, "s") / METRES_PER_DEGREE / self.step)
        here = np.indices(self._shape, np.float32)
        for time in np.arange(first, last + STEP, STEP):
            u, v = 6 + 9 * wind[0], 9 * wind[1]
            cloud = 1 / (1 + np.exp(-1.5 * (texture + 1.3 * moisture - 0.4)))
            yield Weather(time, cloud, humidity, u, v)
            upstream = here - cells_per_speed * np.stack([v, u])
            texture, moisture = (
                ndimage.map_coordinates(field, upstream, order=3, mode="grid-wrap")
                for field in (texture, moisture)
            )
            texture = self._drift(texture, 8, 0.12, 1)
            moisture += np.float32(STEP / HOUR / 1.5) * (humidity - moisture)
            humidity = self._drift(humidity, 4, 0.7)
            wind = [self._drift(component, 4, 3) for component in wind]
