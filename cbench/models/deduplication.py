"""Finds duplicate inputs, so that a model scores each unique input once."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from cbench.runtime.arrays import Float32Array


def find_unique_keys(keys: Iterable[Hashable]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Find the unique keys, in order of first occurrence.

    Args:
        keys: n hashable values.

    Returns:
        The index of the first occurrence of each unique key, with shape (unique keys,), and the
        inverse indices (n,), which map each key to its index among the unique keys.
    """
    index_by_key: dict[Hashable, int] = {}
    inverse_indices = np.array(
        [index_by_key.setdefault(key, len(index_by_key)) for key in keys], np.intp
    )
    _, first_indices = np.unique(inverse_indices, return_index=True)
    return first_indices, inverse_indices


def find_unique_rows(vectors: Float32Array) -> tuple[Float32Array, NDArray[np.intp]]:
    """Find the unique rows of a matrix, in order of first occurrence.

    A matrix product may round equal rows differently. Scoring each unique row once makes duplicate
    videos tie exactly, so that the runner's tie-breaking decides their order.

    Args:
        vectors: (n, d) the matrix.

    Returns:
        The unique rows, which are `vectors` itself if it has no duplicates, and the inverse
        indices (n,), such that `unique_rows[inverse_indices]` equals `vectors`.
    """
    _, group_indices, group_sizes = np.unique(
        vectors.max(axis=1, initial=0), return_inverse=True, return_counts=True
    )
    # Only rows with an equal maximum are compared. Adding 0 converts −0.0 to 0.0.
    collision_mask = group_sizes[group_indices] > 1
    first_indices, inverse_indices = find_unique_keys(
        (vectors[row] + 0).tobytes() if has_collision else row
        for row, has_collision in enumerate(collision_mask.tolist())
    )
    if len(first_indices) == len(vectors):
        return vectors, inverse_indices
    return vectors[first_indices], inverse_indices
