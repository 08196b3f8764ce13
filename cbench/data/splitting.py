"""Assigns each item a split index: 0 for train, 1 for val, 2 for test, or −1 for no split."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from cbench.data.tie_breaking import hash_ids
from cbench.runtime.arrays import Float64Array, Int64Array

PeriodEnds = tuple[float, float, float]


def split_at_random(
    ids: Sequence[str], eligibility_times: Float64Array, weights: Sequence[float], seed: int
) -> Int64Array:
    """Split the eligible items in the order of their seeded hashes.

    Args:
        ids: The item ids.
        eligibility_times: (items,) when each item reached the minimum user count, or infinity.
        weights: The relative sizes of the three splits.
        seed: The seed of the hashes.

    Returns:
        (items,) the split indices.
    """
    order = hash_ids(ids, seed, "split").argsort()
    order = order[np.isfinite(eligibility_times[order])]
    boundaries = np.round(np.cumsum(weights) / sum(weights) * len(order))
    split_indices = np.full(len(ids), -1)
    split_indices[order] = np.searchsorted(boundaries, np.arange(len(order)), "right")
    return split_indices


def split_by_time(
    first_times: Float64Array, eligibility_times: Float64Array, ends: PeriodEnds
) -> Int64Array:
    """Assign each item to the period of its first event, if it is eligible before that period ends.

    Counting later users would leak which of the training items are watched in the future.

    Args:
        first_times: (items,) the time of each item's first event.
        eligibility_times: (items,) when each item reached the minimum user count, or infinity.
        ends: The exclusive end of each period.

    Returns:
        (items,) the split indices.
    """
    split_indices = np.searchsorted(ends, first_times, "right")
    return np.where(eligibility_times < np.array(ends)[split_indices], split_indices, -1)


def compute_period_ends(
    first_times: Float64Array, eligibility_times: Float64Array, weights: Sequence[float]
) -> PeriodEnds:
    """Find the period ends for which the split sizes of `split_by_time` approximate `weights`.

    Only the items that become eligible within their period count towards its size.

    Args:
        first_times: (items,) the time of each item's first event.
        eligibility_times: (items,) when each item reached the minimum user count, or infinity.
        weights: The relative sizes of the three splits.

    Returns:
        The end of each period. The last is infinity.
    """
    is_eligible = np.isfinite(eligibility_times)
    first_times = first_times[is_eligible]
    eligibility_times = eligibility_times[is_eligible]
    candidate_times = np.unique([first_times, eligibility_times]).tolist()
    target_fractions = np.array(weights) / sum(weights)

    def compute_fractions(ends: PeriodEnds) -> Float64Array:
        split_indices = split_by_time(first_times, eligibility_times, ends)
        split_sizes = np.bincount(split_indices + 1, minlength=4)[1:]
        return np.asarray(split_sizes / max(int(split_sizes.sum()), 1))

    def compute_cost(ends: PeriodEnds) -> tuple[bool, float]:
        fractions = compute_fractions(ends)
        has_empty_split = not fractions.all()
        return has_empty_split, np.abs(fractions - target_fractions).sum()

    def bisect_ends(
        build_ends: Callable[[float], PeriodEnds], reaches_target: Callable[[Float64Array], bool]
    ) -> PeriodEnds:
        index = bisect_left(
            candidate_times,
            True,
            key=lambda time: reaches_target(compute_fractions(build_ends(time))),
        )
        adjacent_times = candidate_times[max(index - 1, 0) : index + 1]
        return min(map(build_ends, adjacent_times), key=compute_cost)

    def reaches_val_target(fractions: Float64Array) -> bool:
        return bool(fractions[1] * target_fractions[2] >= fractions[2] * target_fractions[1])

    def find_val_end(train_end: float) -> PeriodEnds:
        return bisect_ends(
            lambda val_end: (train_end, max(train_end, val_end), np.inf), reaches_val_target
        )

    return bisect_ends(find_val_end, lambda fractions: fractions[0] >= target_fractions[0])
