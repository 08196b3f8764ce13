"""Joins a ranking file with its ground truth."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from operator import call

import numpy as np
from numpy.typing import NDArray

from cbench.evaluation.ranks import Pool, Ranks, Top
from cbench.formats.byte_columns import find_duplicate_pairs
from cbench.formats.pairs import Pairs, decode_id, sort_ranking
from cbench.runtime.arrays import Int64Array
from cbench.runtime.parallel import IO_THREAD_COUNT, map_in_threads

# The minimum grade of a pooled, a judged and a relevant item, in the order of `Pool`'s first axis.
MIN_POOL_GRADES = (-(2**62), 0, 1)


@dataclass(frozen=True)
class JudgedRun:
    """A run and its ground truth, joined on (query, item).

    Attributes:
        encoded_queries: The sorted ids of the evaluated queries: those that have a relevant item.
        run: The ranked pairs.
        truth: The judged pairs.
        sorted_rows: The row indices of `run`, grouped by query, with the best item first.
        query_starts: The index in `sorted_rows` at which each query starts.
        truth_rows: For each row of `run`, the row of the same pair in `truth`, or −1.
    """

    encoded_queries: list[bytes]
    run: Pairs
    truth: Pairs
    sorted_rows: Int64Array
    query_starts: Int64Array
    truth_rows: NDArray[np.int32]

    @classmethod
    def from_pairs(cls, run: Pairs, truth: Pairs) -> JudgedRun:
        """Join a run with its ground truth.

        Args:
            run: The ranked pairs.
            truth: The judged pairs.

        Returns:
            The joined tables.

        Raises:
            CbenchError: A file repeats an item for a query that both files contain.
        """
        judged_mask = run.match_queries(truth.queries)
        code_by_query = dict(zip(run.queries, count()))
        truth_codes = np.array(
            [code_by_query.setdefault(query, len(code_by_query)) for query in truth.queries]
        )

        def find_equal_rows() -> tuple[Int64Array, Int64Array]:
            query_codes = np.append(run.query, truth_codes[truth.query])
            return find_duplicate_pairs(query_codes, np.append(run.item, truth.item))

        jobs = [find_equal_rows, lambda: sort_ranking(run, judged_mask)]
        equal_rows, sort_result = map_in_threads(call, jobs, IO_THREAD_COUNT)
        # These index the concatenation of the run's rows and the ground truth's rows.
        first_rows, second_rows = equal_rows
        sorted_rows, query_starts = sort_result
        run_row_count = len(sorted_rows)
        run.reject_duplicates(second_rows[second_rows < run_row_count], judged_mask)
        truth.reject_duplicates(
            second_rows[first_rows >= run_row_count] - run_row_count, truth_codes < len(run.queries)
        )
        is_match = (first_rows < run_row_count) & (second_rows >= run_row_count)
        truth_rows = np.full(run_row_count, -1, np.int32)
        truth_rows[first_rows[is_match]] = second_rows[is_match] - run_row_count
        evaluated_codes = np.flatnonzero(np.bincount(truth.query[truth.value > 0]))
        encoded_queries = sorted(truth.queries[code] for code in evaluated_codes)
        return cls(encoded_queries, run, truth, sorted_rows, query_starts, truth_rows)

    @cached_property
    def queries(self) -> list[str]:
        """The decoded ids of the evaluated queries."""
        return [decode_id(query) for query in self.encoded_queries]

    @cached_property
    def ranks(self) -> Ranks:
        """The input of evaluators that take ranks."""
        truth = self.truth
        query_count = len(self.encoded_queries)
        query_indices = self._find_query_indices(truth)[truth.query]
        # A position is an index into `sorted_rows`.
        positions = np.flatnonzero((self.truth_rows >= 0).take(self.sorted_rows))
        retrieved_rows = self.truth_rows[self.sorted_rows[positions]]
        retrieved_queries = query_indices[retrieved_rows]
        order = retrieved_queries.argsort(kind="stable")[np.count_nonzero(retrieved_queries < 0) :]
        retrieved_rows = retrieved_rows[order]
        is_relevant = truth.value[retrieved_rows] > 0
        hit_rows = retrieved_rows[is_relevant]
        hit_positions = positions[order][is_relevant]
        hit_groups = np.searchsorted(self.query_starts, hit_positions, "right") - 1
        grade_counts = {
            grade: np.bincount(query_indices[truth.value == grade], minlength=query_count)
            for grade in set(truth.value[truth.value > 0].tolist())
        }
        return Ranks(
            query=query_indices[hit_rows],
            rank=hit_positions + 1 - self.query_starts[hit_groups],
            gain=truth.value[hit_rows],
            grades=grade_counts,
            candidates=self._compute_ranking_lengths(),
            # Qrels are a pool, whereas an item that a relevance list omits is irrelevant.
            sample=self._build_pool(query_indices, retrieved_rows) if truth.is_pool else None,
        )

    def build_top(self, k: int | None) -> Top:
        """Return the top `k` of each ranking. The candidates are all the ids in either file."""
        truth = self.truth
        rankings = self._group_items(self.run, self.sorted_rows)
        relevant_lists = self._group_items(truth, np.flatnonzero(truth.value > 0))
        judged_lists = self._group_items(truth, np.arange(len(truth.value)))
        return Top(
            queries=self.queries,
            rankings=[list(map(decode_id, items[:k])) for items in rankings],
            relevant=[frozenset(map(decode_id, items)) for items in relevant_lists],
            candidates=len(set().union(*rankings, *judged_lists)),
        )

    def _find_query_indices(self, table: Pairs) -> Int64Array:
        """Return the index in `encoded_queries` of each query of `table`, or −1."""
        index_by_query = {query: index for index, query in enumerate(self.encoded_queries)}
        return np.array([index_by_query.get(query, -1) for query in table.queries], np.int64)

    def _compute_ranking_lengths(self) -> Int64Array:
        run_codes = self.run.query[self.sorted_rows[self.query_starts]]
        query_indices = self._find_query_indices(self.run)[run_codes]
        # The extra element receives the index −1 of the queries that are not evaluated.
        lengths = np.zeros(len(self.encoded_queries) + 1, np.int64)
        lengths[query_indices] = np.diff(self.query_starts, append=len(self.sorted_rows))
        return lengths[:-1]

    def _build_pool(self, query_indices: Int64Array, retrieved_rows: NDArray[np.int32]) -> Pool:
        """Count the pooled, judged and relevant items of each stratum.

        Args:
            query_indices: The index in `encoded_queries` of each row of `truth`, or −1.
            retrieved_rows: The rows of `truth` that the run contains, by query and then by rank.
        """
        grades = self.truth.value
        query_count = len(self.encoded_queries)
        strata = np.zeros_like(query_indices) if self.truth.stratum is None else self.truth.stratum
        stratum_count = int(strata.max(initial=0)) + 1
        hit_indices = np.flatnonzero(grades[retrieved_rows] > 0)
        hit_rows = retrieved_rows[hit_indices]
        start_indices = np.searchsorted(query_indices[retrieved_rows], query_indices[hit_rows])
        counts_above = np.zeros((3, len(hit_indices), stratum_count), np.int64)
        total_counts = np.zeros((3, query_count, stratum_count), np.int64)
        for level, min_grade in enumerate(MIN_POOL_GRADES):
            for stratum in range(stratum_count):
                mask = (grades >= min_grade) & (strata == stratum) & (query_indices >= 0)
                total_counts[level, :, stratum] = np.bincount(
                    query_indices[mask], minlength=query_count
                )
                prefix_counts = np.append(0, np.cumsum(mask[retrieved_rows]))
                counts_above[level, :, stratum] = (
                    prefix_counts[hit_indices] - prefix_counts[start_indices]
                )
        return Pool(strata[hit_rows], counts_above, total_counts)

    def _group_items(self, table: Pairs, rows: Int64Array) -> list[list[bytes]]:
        """Return the items in `rows` of `table`, as one list for each evaluated query."""
        items_by_query = dict(zip(table.queries, table.group_items(rows), strict=True))
        return [items_by_query.get(query, []) for query in self.encoded_queries]
