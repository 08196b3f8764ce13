"""Computes metrics from rankings that are added incrementally."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbench.data.ground_truth import GroundTruth
from cbench.evaluation.metrics import Metric, MetricValues
from cbench.evaluation.ranks import RankBatch, Top, join_rank_batches
from cbench.runtime.arrays import Int16Array, Int64Array

# On concept data most pairs are relevant, so ranks are evaluated and discarded at this count.
MAX_PENDING_RANKS = 1 << 19


class _RankEvaluator:
    """Evaluates metrics whose input is `Ranks`, one batch of queries at a time."""

    def __init__(self, metrics: Sequence[Metric], include_chance: bool) -> None:
        self._metrics = metrics
        self._include_chance = include_chance
        self._needs_all_queries = any(metric.evaluator.unit == "run" for metric in metrics)
        self._pending_batches: list[RankBatch] = []
        self._pending_element_count = 0
        self._value_batches: dict[str, list[MetricValues]] = defaultdict(list)

    def add_batch(self, batch: RankBatch) -> None:
        """Queue `batch`, and evaluate the queue if it has reached `MAX_PENDING_RANKS`."""
        self._pending_batches.append(batch)
        self._pending_element_count += max(len(batch.rank), batch.grade_counts.size)
        if self._pending_element_count >= MAX_PENDING_RANKS and not self._needs_all_queries:
            self._evaluate_pending_batches()

    def collect_values(self, metric: Metric) -> MetricValues:
        """Return the values of `metric` for all the batches."""
        self._evaluate_pending_batches()
        return MetricValues.from_batches(self._value_batches[str(metric)])

    def _evaluate_pending_batches(self) -> None:
        if any(batch.grade_counts.any() for batch in self._pending_batches):
            queries, ranks = join_rank_batches(self._pending_batches)
            for metric in self._metrics:
                values = metric.compute_values(ranks, queries, self._include_chance)
                self._value_batches[str(metric)].append(values)
        self._pending_batches = []
        self._pending_element_count = 0


@dataclass(frozen=True)
class _LazyRelevantSets(Sequence[frozenset[str]]):
    """The relevant set of each query. On concept data they do not all fit in memory."""

    queries: Sequence[str]
    get_relevant_ids: Callable[[str], frozenset[str]]

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.get_relevant_ids(query) for query in self.queries[index]]
        return self.get_relevant_ids(self.queries[index])


class MetricAccumulator:
    """Stores only the part of each query's ranking that the metrics need.

    Args:
        truth: The ground truth of the evaluated split.
        metrics: The metrics to compute. Concept metrics are ignored.
        depth: The minimum number of top items to store per query, for `get_top_ids`.
        include_chance: Whether to compute each metric's expectation for a random ranking.
    """

    def __init__(
        self,
        truth: GroundTruth,
        metrics: Sequence[Metric],
        depth: int = 0,
        include_chance: bool = True,
    ) -> None:
        self._truth = truth
        self._include_chance = include_chance
        self._candidate_ids = np.array(truth.candidates, object)
        # Each bool key is `new_only`: whether the training items are excluded.
        self._depths = {False: depth, True: 0}
        self._top_columns: dict[tuple[str, bool], NDArray[np.int32]] = {}
        rank_metrics = defaultdict(list)
        for metric in metrics:
            if metric.evaluator.input == "top":
                metric_depth = metric.k or len(truth.candidates)
                self._depths[metric.new_only] = max(metric_depth, self._depths[metric.new_only])
            elif metric.evaluator.input == "ranks":
                rank_metrics[metric.new_only].append(metric)
        self._rank_evaluators = {
            new_only: _RankEvaluator(group, include_chance)
            for new_only, group in rank_metrics.items()
        }

    def add_ranking(self, query: str, columns: Int64Array) -> None:
        """Add the ranking of one query.

        Candidates that the ground truth excludes are removed. The ranking is not padded, so a
        relevant item that it omits counts as not retrieved.

        Args:
            query: The query id.
            columns: Candidate indices, best first.
        """
        for new_only, depth in self._depths.items():
            if not depth and new_only not in self._rank_evaluators:
                continue
            gains = self._truth.compute_gains([query], new_only)[0]
            ranked_columns = columns[gains[columns] >= 0]
            self._top_columns[query, new_only] = ranked_columns[:depth].astype(np.int32)
            if evaluator := self._rank_evaluators.get(new_only):
                evaluator.add_batch(self._build_rank_batch(query, ranked_columns, gains, new_only))

    def get_top_ids(
        self, query: str, k: int | None = None, new_only: bool = False
    ) -> tuple[str, ...]:
        """Get the highest-ranked ids of a query.

        Args:
            query: The query id.
            k: The maximum number of ids, or None for all the stored ids.
            new_only: Whether to use the ranking that excludes the training items.

        Returns:
            The candidate ids, best first.
        """
        columns = self._top_columns[query, new_only][:k]
        return tuple(self._candidate_ids[columns[columns >= 0]].tolist())

    def compute_metric(self, metric: Metric) -> MetricValues:
        """Compute a metric, after all queries have been added.

        Args:
            metric: One of the metrics passed to the constructor.

        Returns:
            Its values for the queries that have a relevant item.

        Raises:
            CbenchError: The evaluator returns invalid values.
        """
        if metric.evaluator.input == "ranks":
            return self._rank_evaluators[metric.new_only].collect_values(metric)
        truth = self._truth
        queries = tuple(truth.get_judged_queries(metric.new_only))
        top = Top(
            queries=queries,
            rankings=tuple(self.get_top_ids(query, metric.k, metric.new_only) for query in queries),
            relevant=_LazyRelevantSets(
                queries, lambda query: truth.get_relevant_ids(query, metric.new_only)
            ),
            candidates=int(truth.new_mask.sum()) if metric.new_only else len(truth.candidates),
        )
        return metric.compute_values(top, queries, self._include_chance)

    def _build_rank_batch(
        self, query: str, ranked_columns: Int64Array, gains: Int16Array, new_only: bool
    ) -> RankBatch:
        unranked_gains = self._truth.get_unranked_gains(query, new_only)
        return RankBatch.from_gains(query, gains.take(ranked_columns), gains, unranked_gains)
