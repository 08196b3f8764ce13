"""Computes the value of each metric for each query, concept or run.

`k` is the cut-off rank, or None for the whole ranking.
"""

import numpy as np
from numpy.typing import NDArray

from cbench import Detections, Ranks, Top
from cbench.runtime import Float64Array


def compute_hit(ranks: Ranks, k: int) -> Float64Array:
    """Return 1 for each query in `ranks` with a relevant item in its top `k`, or else 0."""
    return np.minimum(ranks.total(ranks.rank <= k), 1)


def compute_recall(ranks: Ranks, k: int) -> Float64Array:
    """Return the fraction of each query's relevant items in `ranks` that are in its top `k`."""
    return ranks.total(ranks.rank <= k) / ranks.relevant


def compute_precision(ranks: Ranks, k: int) -> Float64Array:
    """Return the number of relevant items in each top `k` of `ranks`, divided by `k`."""
    return ranks.total(ranks.rank <= k) / k


def compute_average_precision(ranks: Ranks, k: int | None) -> Float64Array:
    """Return the sum of the precisions at the hits of `ranks` up to `k`, per relevant item."""
    precisions = ranks.cumulative_hits / ranks.rank
    return ranks.total(precisions if k is None else precisions * (ranks.rank <= k)) / ranks.relevant


def compute_reciprocal_rank(ranks: Ranks, k: int | None) -> Float64Array:
    """Return 1 / rank for each query's first hit in `ranks`, or 0 if its top `k` has no hit."""
    return ranks.total(((ranks.cumulative_hits == 1) & (ranks.rank <= (k or np.inf))) / ranks.rank)


def sum_discounts(depths: NDArray[np.int64], k: int | None) -> Float64Array:
    """Return the sum of 1 / log₂(1 + i) for i from 1 to each of `depths`, capped at `k`."""
    depths = np.minimum(depths, k) if k else depths
    return np.append(0, np.cumsum(1 / np.log2(np.arange(depths.max()) + 2)))[depths]


def compute_ideal_dcg(ranks: Ranks, k: int | None) -> Float64Array:
    """Return the DCG up to `k` of each query's relevant items in `ranks`, sorted by gain."""
    gains = sorted(ranks.grades, reverse=True)
    last_ranks = np.cumsum([ranks.grades[gain] for gain in gains], axis=0)
    return np.asarray(np.array(gains) @ np.diff(sum_discounts(last_ranks, k), axis=0, prepend=0))


def compute_ndcg(ranks: Ranks, k: int | None) -> Float64Array:
    """Return the DCG up to `k` of each query in `ranks`, divided by its ideal DCG."""
    hit_indices = np.flatnonzero(ranks.rank <= k) if k else slice(None)
    discounted_gains = ranks.gain[hit_indices] / np.log2(ranks.rank[hit_indices] + 1)
    dcg = np.bincount(ranks.query[hit_indices], discounted_gains, len(ranks.relevant))
    return dcg / compute_ideal_dcg(ranks, k)


def compute_coverage(top: Top, k: int) -> float:
    """Return the fraction of the candidates that are in the first `k` of any ranking in `top`."""
    return len(set().union(*top.rankings)) / top.candidates


def compute_concept_precision(detections: Detections, k: int | None) -> Float64Array:
    """Return the average precision up to `k` of each concept in `detections`."""
    return compute_average_precision(detections.ranks, k)
