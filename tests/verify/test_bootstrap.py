import numpy as np
import pytest
from scipy import stats

from dopplus.core.times import HOUR, Time
from dopplus.verify.bootstrap import MOST_BLOCKS, Bootstrap, blocks_of


@pytest.mark.parametrize("blocks", [5, 7, 26])
def test_intervals_cover_the_truth_about_95_times_in_100(blocks):
    samples = np.random.default_rng(0).normal(size=(2000, blocks))
    bootstrap = Bootstrap(blocks, bca=False)
    low, high = bootstrap.interval(samples @ bootstrap.counts / bootstrap.counts.sum(0))
    assert 0.935 < np.mean((low < 0) & (high > 0)) < 0.965


def test_bca_equals_scipys_on_skewed_data():
    sample, bootstrap = np.random.default_rng(0).lognormal(size=40), Bootstrap(40, bca=True)
    found = bootstrap.interval(sample @ bootstrap.counts / bootstrap.counts.sum(0))
    bca, plain = (
        np.array(stats.bootstrap([sample], np.mean, method=method, rng=0).confidence_interval)
        for method in ("BCa", "percentile")
    )
    assert np.abs(found - bca).sum() < np.abs(plain - bca).sum() / 2


def test_blocks_are_days_and_never_too_many():
    starts = Time("2025-06-12T23:50") + 6 * HOUR * np.array([0, 1, 2, 3, 4, 13])
    assert list(blocks_of(starts, 24 * HOUR)) == [0, 0, 0, 0, 1, 2]
    many = blocks_of(starts[0] + HOUR * np.arange(30_000), 24 * HOUR)
    assert MOST_BLOCKS / 2 < many[-1] < MOST_BLOCKS
