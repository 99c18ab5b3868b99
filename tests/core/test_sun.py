import numpy as np
import pytest
from pyorbital import astronomy

from dopplus.core import sun
from dopplus.core.times import HOUR, MINUTE, Time


def test_irradiance_is_six_fifths_of_the_authors_50_minute_sum():
    energy = sun.irradiance(Time("2021-12-31T00:00:00"), np.array([-89.78]), np.array([0.0]))
    assert energy.item() == pytest.approx(1.642e6 * 6 / 5, rel=2e-3)


@pytest.mark.parametrize("hour", ["2019-03-20T12", "2022-07-01T23", "2025-12-25T17"])
def test_irradiance_agrees_with_pyorbital_integrated_by_the_minute(hour):
    hour, lat, lon = Time(hour, "s"), np.linspace(-60, 60, 13), np.linspace(-170, 170, 18)
    moments = hour - HOUR + MINUTE * np.arange(60) + MINUTE // 2
    cosines = [astronomy.cos_zen(moment, lon, lat[:, None]).clip(0) for moment in moments]
    distance = astronomy.sun_earth_distance_correction(hour)
    expected = 1361 / distance**2 * 60 * np.sum(cosines, axis=0)
    np.testing.assert_allclose(sun.irradiance(hour, lat, lon), expected, atol=2e-3 * expected.max())
