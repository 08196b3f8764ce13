"""Standardises scores per query, so that different members' scores are comparable."""

import numpy as np
import torch
from numpy.typing import NDArray

from cbench.evaluation import map_row_chunks
from cbench.runtime import Float64Array, jit_compile

# Only a row's maximum, which the statistics exclude, can reach this z-score.
MAX_Z_SCORE = 1e6


def standardise_scores(scores: NDArray[np.floating]) -> Float64Array:
    """Compute the asinh of each query's z-scores, which preserves the order of its candidates.

    The mean and standard deviation exclude the maximum, which is often the query's score for
    itself and an outlier.

    Args:
        scores: (queries, candidates) one member's scores, without NaN.

    Returns:
        Finite values of the same shape.
    """
    values = np.empty(scores.shape)

    def transform_rows(rows: slice) -> None:
        values[rows] = scores[rows]
        _apply_exp_asinh(values[rows])

    map_row_chunks(transform_rows, scores)
    # Unlike NumPy and numba, torch vectorises the logarithm on every CPU.
    return torch.from_numpy(values).log_().numpy()


@jit_compile(nogil=True, error_model="numpy")
def _apply_exp_asinh(rows: Float64Array) -> None:
    """Replace each score in `rows` with exp(asinh(z)), where z is its z-score within its row."""
    for row_index in range(len(rows)):
        row = rows[row_index]
        minimum, maximum = _find_extremes(row)
        if np.isinf(minimum) or np.isinf(maximum):
            _clip_infinities(row)
            minimum, maximum = _find_extremes(row)
        scale, mean, deviation = _compute_trimmed_statistics(row, minimum, maximum)
        for i in range(len(row)):
            z = min(((row[i] - minimum) / scale - mean) / deviation, MAX_Z_SCORE)
            magnitude = abs(z) + np.sqrt(1 + z * z)
            row[i] = magnitude if z > 0 else 1 / magnitude


@jit_compile(fastmath={"nnan", "nsz"})
def _find_extremes(row: Float64Array) -> tuple[float, float]:
    minimum = row[0]
    maximum = row[0]
    for i in range(len(row)):
        minimum = min(minimum, row[i])
        maximum = max(maximum, row[i])
    return minimum, maximum


@jit_compile()
def _clip_infinities(row: Float64Array) -> None:
    """Replace each infinity in `row` with a finite value outside the range of the finite scores."""
    magnitude_limit = 0.0
    for score in row:
        if not np.isinf(score):
            magnitude_limit = max(magnitude_limit, 2 * abs(score))
    magnitude_limit = min(magnitude_limit, np.finfo(np.float64).max) if magnitude_limit else 1.0
    for i in range(len(row)):
        row[i] = min(max(row[i], -magnitude_limit), magnitude_limit)


@jit_compile(fastmath={"nnan", "nsz", "reassoc"}, error_model="numpy")
def _compute_trimmed_statistics(
    row: Float64Array, minimum: float, maximum: float
) -> tuple[float, float, float]:
    """Compute the statistics of `row` without one occurrence of its `maximum`.

    Returns:
        The range of the remaining scores, and the mean and standard deviation of
        (score − minimum) / range. A range or deviation of 0 is replaced with a positive value.
    """
    second_largest = minimum
    maximum_count = 0
    for i in range(len(row)):
        second_largest = max(second_largest, row[i] if row[i] < maximum else minimum)
        maximum_count += row[i] == maximum
    scale = (maximum if maximum_count > 1 else second_largest) - minimum
    if not scale:
        return maximum - minimum if maximum > minimum else 1.0, 0.0, len(row) ** -0.5
    # Scaling first prevents overflow and underflow in the squares. The excluded maximum is clipped
    # to 1, which the initial −1 cancels.
    sum_of_scores = -1.0
    sum_of_squares = -1.0
    for i in range(len(row)):
        scaled_score = min((row[i] - minimum) / scale, 1.0)
        sum_of_scores += scaled_score
        sum_of_squares += scaled_score * scaled_score
    mean = sum_of_scores / (len(row) - 1)
    variance = sum_of_squares / (len(row) - 1) - mean * mean
    return scale, mean, np.sqrt(variance if variance > 0 else 1 / len(row))
