"""Tests the deduplication of matrix rows."""

import numpy as np

from cbench.models import find_unique_rows


def test_rows_with_equal_maxima_remain_distinct():
    vectors = np.array([[1, 0.0], [0, 1], [2, 1], [1, -0.0], [-1, -2], [-2, -1], [-1, -2]], "f4")
    unique_rows, inverse_indices = find_unique_rows(vectors)
    assert inverse_indices.tolist() == [0, 1, 2, 0, 3, 4, 3]
    assert np.array_equal(unique_rows[inverse_indices], vectors)
