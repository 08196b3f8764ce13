"""Computes the exact expectation of each metric for a uniformly random ranking.

For each query, n is the number of candidates and r the number of relevant candidates. `k` is the
cut-off rank, or None for the whole ranking.
"""

import numpy as np

from cbench import Detections, Ranks
from cbench.runtime import Float64Array
from cbench_metrics.values import compute_ideal_dcg, sum_discounts


def _compute_hit_count(ranks: Ranks, k: int) -> Float64Array:
    n = ranks.candidates
    return ranks.total() * np.minimum(k, n) / np.maximum(n, 1)


def compute_hit(ranks: Ranks, k: int) -> Float64Array:
    """Return the expected hit@`k` of each query in `ranks`: 1 − C(n − r, k) / C(n, k)."""
    n = ranks.candidates[ranks.query]
    previous_hits = ranks.cumulative_hits - 1
    # The probability that a relevant item is outside the top k, if all the previous ones are.
    miss_probabilities = np.maximum(n - k - previous_hits, 0) / (n - previous_hits)
    with np.errstate(divide="ignore"):
        return 1 - np.exp(ranks.total(np.log(miss_probabilities)))


def compute_recall(ranks: Ranks, k: int) -> Float64Array:
    """Return the expected recall@`k` of each query in `ranks`."""
    return _compute_hit_count(ranks, k) / ranks.relevant


def compute_precision(ranks: Ranks, k: int) -> Float64Array:
    """Return the expected precision@`k` of each query in `ranks`."""
    return _compute_hit_count(ranks, k) / k


def compute_average_precision(ranks: Ranks, k: int | None) -> Float64Array:
    """Return the expected average precision up to `k` of each query in `ranks`."""
    n = ranks.candidates
    r = ranks.total()
    depths = n if k is None else np.minimum(k, n)
    harmonic_numbers = np.append(0, np.cumsum(1 / np.arange(1, depths.max() + 1)))[depths]
    # Rank i is relevant with probability r / n. If it is, the expected number of hits in the top i
    # is 1 + (i − 1)(r − 1) / (n − 1).
    conditional_probability = (r - 1) / np.maximum(n - 1, 1)
    conditional_sum = harmonic_numbers + conditional_probability * (depths - harmonic_numbers)
    return np.asarray(r / np.maximum(n, 1) * conditional_sum / ranks.relevant)


def compute_reciprocal_rank(ranks: Ranks, k: int | None) -> Float64Array:
    """Return the expected reciprocal rank up to `k` of each query in `ranks`."""
    n = ranks.candidates
    r = ranks.total()
    expectation = np.zeros(len(n))
    no_hit_probability = (r > 0).astype(np.float64)
    for i in range(1, min(k or n.max(), n.max()) + 1):
        # If no earlier rank is relevant, rank i is relevant with probability r / (n − i + 1).
        first_hit_probability = no_hit_probability * np.minimum(r / np.maximum(n - i + 1, 1), 1)
        expectation += first_hit_probability / i
        no_hit_probability -= first_hit_probability
        if no_hit_probability.max() < 1e-17:
            break
    return expectation


def compute_ndcg(ranks: Ranks, k: int | None) -> Float64Array:
    """Return the expected nDCG up to `k` of each query in `ranks`."""
    n = ranks.candidates
    # The expected gain at every rank is the mean gain of the candidates.
    expected_dcg = ranks.total(ranks.gain) / np.maximum(n, 1) * sum_discounts(n, k)
    return np.asarray(expected_dcg / compute_ideal_dcg(ranks, k))


def compute_concept_precision(detections: Detections, k: int | None) -> Float64Array:
    """Return the expected average precision up to `k` of each concept in `detections`."""
    return compute_average_precision(detections.ranks, k)
