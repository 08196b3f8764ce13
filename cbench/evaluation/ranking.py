"""Ranks candidates by score. Ties are broken by a hash of the seed, the query and the candidate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch

from cbench.data.tie_breaking import count_preceding_candidates, sort_columns
from cbench.runtime.arrays import BoolArray, FloatArray, Int64Array, UInt64Array
from cbench.runtime.compilation import jit_compile
from cbench.runtime.parallel import map_in_threads

# The number of scores in one thread's unit of work.
CHUNK_SIZE = 1 << 19


def map_row_chunks[T](function: Callable[[slice], T], scores: NDArray[Any]) -> list[T]:
    """Call a function on chunks of a matrix's rows, with torch's thread count.

    Args:
        function: A thread-safe function of a slice of row indices.
        scores: The (rows, columns) matrix, whose shape determines the chunks.

    Returns:
        The result for each chunk, in row order.
    """
    rows_per_chunk = max(1, CHUNK_SIZE // max(scores.shape[1], 1))
    chunks = [
        slice(start, start + rows_per_chunk) for start in range(0, len(scores), rows_per_chunk)
    ]
    return map_in_threads(function, chunks, torch.get_num_threads() if len(chunks) > 1 else 1)


@dataclass(frozen=True)
class ScoreBlock:
    """The scores of a block of queries, with the masks and hashes that determine their rankings.

    Attributes:
        scores: (queries, candidates) scores without NaN.
        query_hashes: (queries,) the tie-breaking hashes of the queries.
        candidate_hashes: (candidates,) the tie-breaking hashes of the candidates.
        candidate_mask: (queries, candidates) True for the pairs to rank, or (1, candidates) if the
            mask is the same for all queries.
        query_columns: (queries,) the column of each query itself, which is never ranked, or −1.
    """

    scores: FloatArray
    query_hashes: UInt64Array
    candidate_hashes: UInt64Array
    candidate_mask: BoolArray
    query_columns: Int64Array

    def select_top(self, k: int) -> Int64Array:
        """Select the highest-ranked candidates of each query.

        The columns are partitioned into groups. If k + 1 groups each contain a score of at least t,
        then k columns other than the query's do too, so only the scores of at least t are sorted.

        Args:
            k: The number of candidates per query.

        Returns:
            (queries, min(k, candidates)) column indices, best first, padded with −1.
        """
        candidate_count = len(self.candidate_hashes)
        top_columns = np.full((len(self.scores), min(k, candidate_count)), -1)
        required_count = min(k + 1, candidate_count)
        group_count = math.isqrt(required_count * candidate_count)

        def fill_rows(rows: slice) -> None:
            chunk = self._select_rows(rows)
            maxima = _compute_group_maxima(chunk.scores, chunk.candidate_mask, group_count)
            thresholds = np.partition(maxima, -required_count)[:, -required_count].copy()
            scores, columns = _filter_scores(
                chunk.scores, chunk.candidate_mask, chunk.query_columns, maxima, thresholds
            )
            columns = sort_columns(scores, columns, chunk.query_hashes, self.candidate_hashes, k)
            top_columns[rows, : columns.shape[1]] = columns

        map_row_chunks(fill_rows, self.scores)
        return top_columns

    def compute_ranks(self, pair_counts: Int64Array, columns: Int64Array) -> Int64Array:
        """Compute the ranks of selected candidates without sorting.

        Args:
            pair_counts: (queries,) the number of elements of `columns` that belong to each query.
            columns: (pairs,) the indices of ranked candidates, grouped by query.

        Returns:
            (pairs,) the rank of each element of `columns`, from 1.
        """
        offsets = np.append(0, np.cumsum(pair_counts))
        ranks = np.ones(len(columns), np.int64)

        def fill_rows(rows: slice) -> None:
            chunk = self._select_rows(rows)
            count_preceding_candidates(
                chunk.scores,
                chunk.candidate_mask,
                chunk.query_columns,
                chunk.query_hashes,
                self.candidate_hashes,
                offsets[rows.start :],
                columns,
                ranks,
            )

        map_row_chunks(fill_rows, self.scores)
        return ranks

    def _select_rows(self, rows: slice) -> ScoreBlock:
        mask = self.candidate_mask
        return ScoreBlock(
            self.scores[rows],
            self.query_hashes[rows],
            self.candidate_hashes,
            mask if len(mask) == 1 else mask[rows],
            self.query_columns[rows],
        )


@jit_compile(nogil=True)
def _compute_group_maxima(
    scores: FloatArray, candidate_mask: BoolArray, group_count: int
) -> FloatArray:
    """Return the (queries, groups) maxima of the `scores` that `candidate_mask` selects.

    Column c belongs to the group c % `group_count`.
    """
    maxima = np.full((len(scores), group_count), -np.inf, scores.dtype)
    for row in range(len(scores)):
        row_maxima = maxima[row]
        for start in range(0, scores.shape[1], group_count):
            segment = scores[row, start : start + group_count]
            mask = candidate_mask[row % len(candidate_mask), start:]
            for group in range(len(segment)):
                is_higher = mask[group] & (segment[group] > row_maxima[group])
                row_maxima[group] = segment[group] if is_higher else row_maxima[group]
    return maxima


@jit_compile(nogil=True)
def _filter_scores(
    scores: FloatArray,
    candidate_mask: BoolArray,
    query_columns: Int64Array,
    group_maxima: FloatArray,
    thresholds: FloatArray,
) -> tuple[FloatArray, Int64Array]:
    """Return the ranked `scores` that reach `thresholds`, and their columns, padded with −1."""
    row_count, column_count = scores.shape
    group_count = group_maxima.shape[1]
    # The loops are branchless: each always stores a value, and advances only if it is selected.
    column_buffer = np.empty((row_count, column_count + 1), np.uint32)
    group_buffer = np.empty(group_count + 1, np.uint32)
    selected_counts = np.zeros(row_count, np.int64)
    for row in range(row_count):
        row_scores = scores[row]
        row_columns = column_buffer[row]
        mask = candidate_mask[row % len(candidate_mask)]
        threshold = thresholds[row]
        selected_group_count = np.uint64(0)
        for group in range(group_count):
            group_buffer[selected_group_count] = group
            selected_group_count += np.uint64(group_maxima[row, group] >= threshold)
        selected_count = np.uint64(0)
        for start in range(0, column_count, group_count):
            for index in range(selected_group_count):
                column = np.uint32(start + group_buffer[np.uint64(index)])
                if column >= column_count:
                    break
                row_columns[selected_count] = column
                is_ranked = mask[column] & (column != query_columns[row])
                selected_count += np.uint64((row_scores[column] >= threshold) & is_ranked)
        selected_counts[row] = selected_count
    selected_columns = np.full((row_count, selected_counts.max()), -1)
    selected_scores = np.zeros(selected_columns.shape, scores.dtype)
    for row in range(row_count):
        for index in range(selected_counts[row]):
            column = column_buffer[row, index]
            selected_scores[row, index] = scores[row, column]
            selected_columns[row, index] = column
    return selected_scores, selected_columns
