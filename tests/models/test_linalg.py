"""Tests of matrix products, distances and column gathering against NumPy and SciPy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import cbench
from cbench.models import gather_columns


def sample_vectors(row_count, dimension_count):
    """Return vectors far from the origin, where distances are prone to cancellation."""
    rng = np.random.default_rng(row_count)
    return rng.normal(100, 1, (row_count, dimension_count)).astype(np.float32)


@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 1), (3, 40, 7), (40, 17, 1), (17, 300, 33)])
def test_inner_products_and_distances_match_float64(n, m, d):
    x = sample_vectors(n, d)
    y = sample_vectors(m, d)
    y[0] = x[0]
    tensors = [torch.from_numpy(x), torch.from_numpy(y)]
    np.testing.assert_allclose(cbench.inner(*tensors), x.astype(float) @ y.T, rtol=1e-5)
    np.testing.assert_allclose(cbench.distances(*tensors), cdist(x, y), rtol=1e-5)


@pytest.mark.parametrize("column_count", [100, 25_000])
@pytest.mark.parametrize("index_order", ["identity", "random"])
def test_gather_columns_matches_numpy_indexing(column_count, index_order):
    rng = np.random.default_rng(0)
    x = rng.random((20, 8), np.float32)
    y = rng.random((column_count, 8), np.float32)
    if index_order == "identity":
        indices = np.arange(column_count)
    else:
        indices = rng.integers(column_count, size=column_count)
    scores = gather_columns(cbench.inner(torch.from_numpy(x), torch.from_numpy(y)), indices)
    np.testing.assert_allclose(scores, x @ y[indices].T, rtol=1e-5)
