import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from dopplus.sources.netcdf import open_gridded

SHAPE = {"time": 5, "level": 4, "lat": 9, "lon": 7}
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -32767}
ENCODINGS = {
    "shuffled": {"dtype": "float32"},
    "double": {"dtype": "float64"},
    "plain": {"dtype": "float32", "shuffle": False},
    "packed": PACKED,
    "checksummed": PACKED | {"fletcher32": True},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    values = np.random.default_rng(0).normal(size=list(SHAPE.values()))
    values[values > 1.5] = np.nan
    axes = {"lat": np.arange(9.0), "lon": np.arange(7.0)}
    path = tmp_path_factory.mktemp("direct") / "fields.nc"
    encoding = {
        name: own | {"zlib": True, "chunksizes": (2, 3, 4, 5)} for name, own in ENCODINGS.items()
    }
    xr.Dataset(dict.fromkeys(ENCODINGS, (list(SHAPE), values)), axes).to_netcdf(
        path, encoding=encoding
    )
    return path


def indexers(size):
    index = st.integers(0, size - 1)
    ranges = st.builds(slice, index, st.none(), st.sampled_from([1, 2, -1]))
    return index | ranges | st.lists(index, min_size=1, max_size=4)


@given(
    st.sampled_from(list(ENCODINGS)),
    st.fixed_dictionaries({d: indexers(n) for d, n in SHAPE.items()}),
)
def test_any_selection_equals_the_netcdf_librarys(path, name, where):
    found = open_gridded(str(path))[name].variable.isel(where).values
    np.testing.assert_array_equal(
        found, xr.load_dataset(path)[name].variable.isel(where).values, strict=True
    )
