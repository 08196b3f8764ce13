"""The input types of evaluators. A hit is a relevant item that the ranking contains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbench.runtime.arrays import Float64Array, Int64Array


@dataclass(frozen=True)
class Pool:
    """Item counts of a sampled judgement pool, by stratum.

    The first axis of `counts_above` and `totals` counts the pooled, judged and relevant items.

    Attributes:
        stratum: (hits,) the stratum of each relevant item that the ranking contains.
        counts_above: (3, hits, strata) the number of items that rank above each hit.
        totals: (3, queries, strata) the number of items, ranked or not.
    """

    stratum: Int64Array
    counts_above: Int64Array
    totals: Int64Array


@dataclass(frozen=True)
class Ranks:
    """The ranks of the relevant items, for the queries that have at least one.

    A hit is a relevant item that the ranking contains. All arrays are read-only.

    Attributes:
        query: (hits,) the query index of each hit, ascending.
        rank: (hits,) the rank of each hit, from 1, ascending within a query.
        gain: (hits,) the gain of each hit: 1 in a list, its grade, or its shared-concept count.
        grades: For each gain, (queries,) the number of relevant items with it, ranked or not.
        candidates: (queries,) the length of each ranking.
        sample: The judgement pool, if only a sample of the items was judged.
    """

    query: Int64Array
    rank: Int64Array
    gain: NDArray[np.integer[Any]]
    grades: Mapping[int, Int64Array]
    candidates: Int64Array
    sample: Pool | None = None

    def __post_init__(self) -> None:
        for array in (self.query, self.rank, self.gain, self.candidates, *self.grades.values()):
            _set_read_only(array)

    @cached_property
    def relevant(self) -> Int64Array:
        """(queries,) the number of relevant items, including those that were not ranked."""
        return _set_read_only(np.sum(list(self.grades.values()), axis=0))

    @cached_property
    def _query_offsets(self) -> Int64Array:
        return np.searchsorted(self.query, np.arange(len(self.candidates) + 1))

    def total(self, values: ArrayLike = 1) -> Float64Array:
        """Sum a value over the hits of each query.

        Args:
            values: (hits,) the value of each hit, or one scalar for all hits.

        Returns:
            (queries,) the sums. A query without hits has the sum 0.
        """
        hit_counts = np.diff(self._query_offsets)
        terms = np.asarray(values, np.float64)
        if terms.ndim == 0:
            return hit_counts * terms
        terms = np.broadcast_to(terms, self.query.shape)
        has_hits = hit_counts > 0
        sums = np.zeros(len(hit_counts))
        sums[has_hits] = np.add.reduceat(terms, self._query_offsets[:-1][has_hits])
        return sums

    @cached_property
    def cumulative_hits(self) -> Int64Array:
        """(hits,) the number of the query's hits up to and including each hit."""
        offsets = np.repeat(self._query_offsets[:-1], np.diff(self._query_offsets))
        return _set_read_only(np.arange(1, len(self.query) + 1) - offsets)

    @property
    def pool(self) -> Pool:
        """`sample` if it is set, or else a pool with one stratum in which every item is judged."""
        if self.sample is not None:
            return self.sample
        pool_sizes = self.candidates + self.relevant - np.diff(self._query_offsets)
        counts_above = np.stack([self.rank, self.rank, self.cumulative_hits]) - 1
        totals = np.stack([pool_sizes, pool_sizes, self.relevant])
        return Pool(np.zeros_like(self.rank), counts_above[..., None], totals[..., None])


class RankBatch(NamedTuple):
    """The hits of a batch of queries, from which `join_rank_batches` builds `Ranks`.

    Attributes:
        queries: The query ids.
        hit_counts: (queries,) the number of each query's elements in `rank` and `gain`.
        rank: (hits,) the rank of each hit, from 1.
        gain: (hits,) the gain of each hit.
        grade_counts: (queries, gains from 1) the number of relevant items, ranked or not.
        ranking_lengths: (queries,) the length of each ranking.
    """

    queries: Sequence[str]
    hit_counts: Int64Array
    rank: Int64Array
    gain: NDArray[np.integer[Any]]
    grade_counts: Int64Array
    ranking_lengths: Int64Array

    @classmethod
    def from_gains(
        cls,
        query: str,
        ranked_gains: NDArray[Any],
        candidate_gains: NDArray[Any],
        unranked_gains: Sequence[int] = (),
    ) -> RankBatch:
        """Build the batch of a single query.

        Args:
            query: The query id.
            ranked_gains: The gains of the ranked items, in rank order.
            candidate_gains: The gains of all candidates. Negative values are ignored.
            unranked_gains: The gains of the relevant items that are not candidates.

        Returns:
            A batch with one query.
        """
        hit_indices = np.flatnonzero(ranked_gains > 0)
        gains = np.append(candidate_gains, unranked_gains) if unranked_gains else candidate_gains
        return cls(
            queries=[query],
            hit_counts=np.array([len(hit_indices)]),
            rank=hit_indices + 1,
            gain=ranked_gains.take(hit_indices),
            grade_counts=np.bincount(gains.clip(0), minlength=2)[None, 1:],
            ranking_lengths=np.array([len(ranked_gains)]),
        )


def join_rank_batches(batches: Sequence[RankBatch]) -> tuple[list[str], Ranks]:
    """Concatenate batches, omitting the queries that have no relevant item.

    Args:
        batches: At least one batch.

    Returns:
        The ids of the remaining queries, and their ranks.
    """
    queries = [query for batch in batches for query in batch.queries]
    max_grade = max(batch.grade_counts.shape[1] for batch in batches)
    grade_counts = np.zeros((len(queries), max_grade), np.int64)
    start = 0
    for batch in batches:
        row_count, column_count = batch.grade_counts.shape
        grade_counts[start : start + row_count, :column_count] = batch.grade_counts
        start += row_count
    judged_rows = np.flatnonzero(grade_counts.any(axis=1))
    hit_counts = np.concatenate([batch.hit_counts for batch in batches])
    ranks = Ranks(
        query=np.repeat(np.arange(len(judged_rows)), hit_counts[judged_rows]),
        rank=np.concatenate([batch.rank for batch in batches]),
        gain=np.concatenate([batch.gain for batch in batches]),
        grades={grade: counts[judged_rows] for grade, counts in enumerate(grade_counts.T, 1)},
        candidates=np.concatenate([batch.ranking_lengths for batch in batches])[judged_rows],
    )
    return [queries[row] for row in judged_rows.tolist()], ranks


def _set_read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


@dataclass(frozen=True)
class Top:
    """The first k ids of each ranking, for the queries that have a relevant item.

    Attributes:
        queries: The query ids.
        rankings: The top ids of each query, best first.
        relevant: The relevant ids of each query.
        candidates: The total number of candidates.
    """

    queries: Sequence[str]
    rankings: Sequence[Sequence[str]]
    relevant: Sequence[frozenset[str]]
    candidates: int


@dataclass(frozen=True)
class Detections:
    """A detector's scores on the evaluated shots, for each concept that is present in any of them.

    Attributes:
        concepts: The concept names.
        scores: (concepts, shots) the detector's scores.
        labels: (concepts, shots) 1 if the concept is present, 0 if absent and −1 if unknown.
        ranks: The ranks with each concept as a query, over the shots whose label is known.
    """

    concepts: Sequence[str]
    scores: NDArray[np.floating[Any]]
    labels: NDArray[np.int8]
    ranks: Ranks
