import numpy as np
import pytest

from stream_linreg.maths.blend.scatter import scatter_about_mean, scatter_about_trail

DENSE = 3


def block(sparse):
    random = np.random.default_rng(0)
    entries = random.normal(size=(50, sparse)) * (random.random((50, sparse)) < 0.2)
    return np.hstack((random.normal(1000, 1, (50, DENSE)), entries)), random.uniform(0, 15, 50)


@pytest.mark.parametrize("sparse", [0, 9])
def test_the_scatter_about_the_mean_is_the_weighted_covariance(sparse):
    rows, weights = block(sparse)
    mean = np.empty(DENSE + sparse)
    scatter = scatter_about_mean(rows, weights, DENSE, True, mean)
    np.testing.assert_allclose(mean, np.average(rows, 0, weights))
    expected = np.cov(rows.T, aweights=weights, bias=True) * weights.sum()
    np.testing.assert_allclose(scatter, expected, atol=1e-9)


@pytest.mark.parametrize("sparse", [0, 9])
def test_the_scatter_about_the_trail_is_that_of_the_gaps_row_by_row(sparse):
    rows, rate = block(sparse)[0], 0.1
    start = rows.mean(axis=0)
    trail, expected = start.copy(), 0
    for row in np.repeat(rows, 2, axis=0):
        expected += np.outer(row - trail, row - trail)
        trail += rate * (row - trail)
    # Two steps of the trail go as far as one of this weight.
    weights, moved = np.full(len(rows), 2 - rate), start.copy()
    scatter = scatter_about_trail(rows, weights, DENSE, rate, moved)
    np.testing.assert_allclose(scatter, expected, atol=1e-9)
    np.testing.assert_allclose(moved, trail)
