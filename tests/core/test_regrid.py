import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import binned_statistic_2d

from dopplus.core.grid import Grid
from dopplus.core.regrid import CellMeans, bilinear


@given(
    west=st.sampled_from([-60.5, -2.5, 177.5]),
    pixel=st.floats(0.11, 0.9),
    offset=st.floats(0.01, 0.1),
    descends=st.booleans(),
    first_longitude=st.sampled_from([-180, 0]),
)
def test_cell_means_are_those_of_binning_in_any_layout(
    west, pixel, offset, descends, first_longitude
):
    grid = Grid(south=0.5, north=3.5, west=west, east=west + 5, step=1)
    lat, lon = (np.arange(a - 2, a + 8, pixel) + offset * np.pi for a in (0, west))
    random = np.random.default_rng(0)
    values = np.where(
        random.random((lat.size, lon.size)) < 0.2, np.nan, random.random((lat.size, lon.size))
    )
    known, edges = np.isfinite(values), [np.arange(5), west - 0.5 + np.arange(7)]
    points = (axis[known] for axis in np.meshgrid(lat, lon, indexing="ij"))
    expected = binned_statistic_2d(*points, values[known], bins=edges).statistic

    lon = (lon - first_longitude) % 360 + first_longitude
    rows, columns = np.s_[:: -1 if descends else 1], lon.argsort()
    means = CellMeans(lat[rows], lon[columns], grid)
    found = means(values[rows][:, columns][means.rows.span, means.columns.span])
    np.testing.assert_allclose(found, expected, atol=1e-6)


@given(
    st.lists(st.floats(0.1, 3), min_size=2, max_size=6),
    st.lists(st.floats(-1, 20), min_size=1, max_size=5),
)
def test_bilinear_equals_scipys_on_uneven_axes_and_holds_its_edges(gaps, targets):
    lat, lon, targets = np.cumsum(gaps), np.cumsum(gaps[::-1]), np.array(targets)
    values = np.random.default_rng(0).random((lat.size, lon.size), np.float32)
    inside = np.meshgrid(*(targets.clip(axis[0], axis[-1]) for axis in (lat, lon)), indexing="ij")
    expected = RegularGridInterpolator((lat, lon), values)(tuple(inside))
    np.testing.assert_allclose(bilinear(values, lat, lon, targets, targets), expected, atol=1e-5)
