"""The ground truth of the evaluated split, which is never passed to a learner."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from cbench.data.grades import Relevance, select_grades, select_relevant_ids
from cbench.data.labels import PRESENT, UNKNOWN, Labels
from cbench.data.task import Split, Task
from cbench.runtime.arrays import BoolArray, Int16Array, Int64Array
from cbench.runtime.digests import hash_json

EXCLUDED_GAIN = -1
QUERY_BLOCK_SIZE = 256


@dataclass(frozen=True)
class RelevantPairs:
    """The (query, relevant candidate) pairs that a ranking contains, grouped by query.

    Attributes:
        rows: (pairs,) the index of the query, ascending.
        columns: (pairs,) the index of the candidate.
        gains: (pairs,) the gain of the pair.
        grade_counts: (queries, gains from 1) the number of relevant items, ranked or not.
    """

    rows: Int64Array
    columns: Int64Array
    gains: Int16Array
    grade_counts: Int64Array


@dataclass(frozen=True)
class GroundTruth(ABC):
    """The queries, candidates and relevant items of one split.

    Ids are sorted, so that the order of files and rows cannot affect a learner or a metric. In all
    methods, `new_only` excludes the training items from the candidates and the relevant items.

    Attributes:
        queries: The query ids.
        candidates: The candidate ids, in column order.
        train_ids: The ids of the training items.
    """

    queries: tuple[str, ...]
    candidates: tuple[str, ...]
    train_ids: frozenset[str]

    @staticmethod
    def from_split(task: Task, split: Split) -> GroundTruth:
        """Build the ground truth of `split` from the labels of `task`, or else from its lists."""
        queries = tuple(sorted(split.queries))
        candidates = tuple(sorted(split.candidates))
        train_ids = frozenset(task.train)
        if task.labels is not None:
            return ConceptGroundTruth.from_labels(queries, candidates, train_ids, task.labels)
        if split.relevance is None:
            return ListGroundTruth(queries, candidates, train_ids, None)
        return ListGroundTruth.from_relevance(queries, candidates, train_ids, split.relevance)

    @property
    def is_withheld(self) -> bool:
        """Whether the split has no relevance data, so that a run can only write a submission."""
        return False

    @cached_property
    def column_by_id(self) -> dict[str, int]:
        """The column index of each candidate."""
        return {item: column for column, item in enumerate(self.candidates)}

    @cached_property
    def new_mask(self) -> BoolArray:
        """The (candidates,) mask of the candidates that are not training items."""
        return np.array([item not in self.train_ids for item in self.candidates])

    def get_columns(self, ids: Iterable[str]) -> Int64Array:
        """Return the column index of each of `ids`, or −1 for an id that is not a candidate."""
        return np.fromiter(map(self.column_by_id.get, ids, repeat(-1)), np.int64)

    def get_candidate_mask(self, queries: Sequence[str], new_only: bool = False) -> BoolArray:
        """Find the candidates that may be ranked.

        Args:
            queries: The query ids.
            new_only: Whether to exclude the training items.

        Returns:
            A (queries, candidates) mask, or a (1, candidates) mask that applies to all queries.
            The caller must also exclude each query's own column.
        """
        return self.compute_gains(queries, new_only) >= 0

    def compute_gains(self, queries: Sequence[str], new_only: bool = False) -> Int16Array:
        """Compute the dense gain matrix.

        Args:
            queries: The query ids.
            new_only: Whether to exclude the training items.

        Returns:
            (queries, candidates) gains: positive for a relevant pair, 0 for an irrelevant pair, and
            `EXCLUDED_GAIN` for a pair that must not be ranked.
        """
        gains = self._compute_raw_gains(queries)
        query_columns = self.get_columns(queries)
        is_candidate = query_columns >= 0
        gains[is_candidate, query_columns[is_candidate]] = EXCLUDED_GAIN
        return np.where(self.new_mask, gains, np.int16(EXCLUDED_GAIN)) if new_only else gains

    @abstractmethod
    def _compute_raw_gains(self, queries: Sequence[str]) -> Int16Array:
        """Return the (queries, candidates) gains before any column is excluded."""

    @abstractmethod
    def get_judged_queries(self, new_only: bool = False) -> list[str]:
        """Return the ids of the queries that have at least one relevant item."""

    @abstractmethod
    def get_relevant_ids(self, query: str, new_only: bool = False) -> frozenset[str]:
        """Return the ids of the items that are relevant to `query`."""

    @abstractmethod
    def get_grades(self, query: str, new_only: bool = False) -> dict[str, int]:
        """Return the gain of each item that is relevant to `query`, by id."""

    def get_unranked_gains(self, query: str, new_only: bool = False) -> list[int]:
        """Return the gains of the items that are relevant to `query` but cannot be ranked."""
        return []

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that is equal for comparable results. It covers `train_ids`, which `:new` uses."""


@dataclass(frozen=True)
class ListGroundTruth(GroundTruth):
    """Ground truth that lists the relevant items of each query.

    Attributes:
        relevance: The relevant ids of each query, or None if they are withheld.
        grades: The gains above 1, by query and item. Every other relevant item has the gain 1.
    """

    relevance: Mapping[str, frozenset[str]] | None
    grades: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @classmethod
    def from_relevance(
        cls,
        queries: tuple[str, ...],
        candidates: tuple[str, ...],
        train_ids: frozenset[str],
        relevance: Relevance,
    ) -> ListGroundTruth:
        """Build the ground truth from lists or grades.

        Args:
            queries: The sorted query ids.
            candidates: The sorted candidate ids.
            train_ids: The ids of the training items.
            relevance: The relevant items of each query. A missing query has an empty list.

        Returns:
            The ground truth of `queries`.
        """
        items_by_query = {query: relevance.get(query, ()) for query in queries}
        relevant_ids = {
            query: frozenset(select_relevant_ids(items_by_query[query])) for query in queries
        }
        return cls(queries, candidates, train_ids, relevant_ids, select_grades(items_by_query))

    @property
    def is_withheld(self) -> bool:
        return self.relevance is None

    def get_candidate_mask(self, queries: Sequence[str], new_only: bool = False) -> BoolArray:
        return self.new_mask[None] if new_only else np.ones((1, len(self.candidates)), bool)

    def get_relevant_pairs(self, queries: Sequence[str], new_only: bool = False) -> RelevantPairs:
        """Return the relevant items of `queries` in sparse form."""
        grades = [self.get_grades(query, new_only) for query in queries]
        rows = np.repeat(np.arange(len(queries)), [*map(len, grades)])
        columns = self.get_columns(chain.from_iterable(grades))
        gains = np.fromiter(chain.from_iterable(map(dict.values, grades)), np.int16)
        grade_counts = np.zeros((len(queries), gains.max(initial=1)), np.int64)
        np.add.at(grade_counts, (rows, gains - 1), 1)
        is_ranked = (columns >= 0) & (columns != self.get_columns(queries)[rows])
        return RelevantPairs(rows[is_ranked], columns[is_ranked], gains[is_ranked], grade_counts)

    def _compute_raw_gains(self, queries: Sequence[str]) -> Int16Array:
        pairs = self.get_relevant_pairs(queries)
        gains = np.zeros((len(queries), len(self.candidates)), np.int16)
        gains[pairs.rows, pairs.columns] = pairs.gains
        return gains

    def get_judged_queries(self, new_only: bool = False) -> list[str]:
        return [query for query in self.queries if self.get_relevant_ids(query, new_only)]

    def get_relevant_ids(self, query: str, new_only: bool = False) -> frozenset[str]:
        relevant_ids = self.relevance[query] if self.relevance else frozenset()
        return relevant_ids - self.train_ids if new_only else relevant_ids

    def get_grades(self, query: str, new_only: bool = False) -> dict[str, int]:
        relevant_ids = self.get_relevant_ids(query, new_only)
        if grades := self.grades.get(query):
            return {item: grades.get(item, 1) for item in relevant_ids}
        return dict.fromkeys(relevant_ids, 1)

    def get_unranked_gains(self, query: str, new_only: bool = False) -> list[int]:
        grades = self.get_grades(query, new_only)
        return [
            gain for item, gain in grades.items() if item == query or item not in self.column_by_id
        ]

    @cached_property
    def fingerprint(self) -> str:
        lists = {query: sorted(self.get_relevant_ids(query)) for query in self.get_judged_queries()}
        content: list[object] = [self.queries, self.candidates, sorted(self.train_ids), lists]
        # Binary relevance has the same fingerprint as lists and as grades.
        if self.grades:
            content.append(self.grades)
        return hash_json(content)


@dataclass(frozen=True)
class ConceptGroundTruth(GroundTruth):
    """Ground truth in which the gain of a pair is the number of concepts that it shares.

    A pair is excluded if that number is unknown. Including such a pair when it shares a known
    concept would exclude only irrelevant pairs, and inflate the metrics.

    Attributes:
        query_labels: The labels of the queries.
        candidate_labels: The labels of the candidates.
    """

    query_labels: Labels
    candidate_labels: Labels

    @classmethod
    def from_labels(
        cls,
        queries: tuple[str, ...],
        candidates: tuple[str, ...],
        train_ids: frozenset[str],
        labels: Labels,
    ) -> ConceptGroundTruth:
        """Build the ground truth from concept labels.

        Args:
            queries: The sorted query ids.
            candidates: The sorted candidate ids.
            train_ids: The ids of the training items.
            labels: Labels that cover the queries and the candidates.

        Returns:
            The ground truth of `queries`.
        """
        query_labels = labels.select_shots(queries)
        candidate_labels = labels.select_shots(candidates)
        return cls(queries, candidates, train_ids, query_labels, candidate_labels)

    @cached_property
    def row_by_id(self) -> dict[str, int]:
        """The row index of each query."""
        return {query: row for row, query in enumerate(self.queries)}

    def _compute_raw_gains(self, queries: Sequence[str]) -> Int16Array:
        label_matrix = self.query_labels.shots[[self.row_by_id[query] for query in queries]]
        return self.candidate_labels.count_shared_concepts(label_matrix, exact=True)

    def get_judged_queries(self, new_only: bool = False) -> list[str]:
        query_matrix = self.query_labels.shots
        candidate_matrix = self.candidate_labels.shots[self.new_mask if new_only else slice(None)]
        complete_rows = candidate_matrix[(candidate_matrix != UNKNOWN).all(axis=1)]
        candidate_counts = (complete_rows == PRESENT).sum(axis=0)
        # Fast path: if two fully labelled candidates have a concept of a fully labelled query, at
        # least one of them is not the query, and is therefore relevant.
        has_common_concept = ((query_matrix == PRESENT) & (candidate_counts > 1)).any(axis=1)
        is_decided = has_common_concept & (query_matrix != UNKNOWN).all(axis=1)
        is_judged = np.any(query_matrix == PRESENT, axis=1)
        undecided_rows = np.flatnonzero(is_judged & ~is_decided)
        for start in range(0, len(undecided_rows), QUERY_BLOCK_SIZE):
            rows = undecided_rows[start : start + QUERY_BLOCK_SIZE]
            gains = self.compute_gains([self.queries[row] for row in rows], new_only)
            is_judged[rows] = (gains > 0).any(axis=1)
        return [self.queries[row] for row in np.flatnonzero(is_judged)]

    def get_relevant_ids(self, query: str, new_only: bool = False) -> frozenset[str]:
        columns = np.flatnonzero(self.compute_gains([query], new_only)[0] > 0)
        return frozenset(self.candidates[column] for column in columns.tolist())

    def get_grades(self, query: str, new_only: bool = False) -> dict[str, int]:
        gains = self.compute_gains([query], new_only)[0]
        columns = np.flatnonzero(gains > 0)
        items = [self.candidates[column] for column in columns.tolist()]
        return dict(zip(items, gains[columns].tolist(), strict=True))

    @cached_property
    def fingerprint(self) -> str:
        hex_matrices = [
            labels.shots.tobytes().hex() for labels in (self.query_labels, self.candidate_labels)
        ]
        id_lists = [self.queries, self.candidates, sorted(self.train_ids)]
        return hash_json([*id_lists, self.query_labels.concepts, hex_matrices])
