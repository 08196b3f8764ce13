"""Holdouts: subsets of the training items on which a learner evaluates itself while fitting."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbench.data.ground_truth import ConceptGroundTruth, GroundTruth, ListGroundTruth
from cbench.data.items import Items
from cbench.data.training import Training
from cbench.errors import CbenchError
from cbench.evaluation.accumulator import RankingAccumulator, get_query_blocks
from cbench.evaluation.metrics import Metric
from cbench.models.model import MemberModel, Model

# Additional queries would increase the run time, and barely reduce the variance of the metric.
MAX_HELD_OUT_QUERIES = 2000
# On a large catalogue the query count is reduced until the score matrix has MAX_SCORE_COUNT
# entries, but not below MIN_QUERY_COUNT.
MAX_SCORE_COUNT = 20_000_000
MIN_QUERY_COUNT = 600


@dataclass(frozen=True)
class Holdout:
    """A validation split within the training items.

    The held-out items act as new items, and are ranked against all training items.

    Attributes:
        training: The remaining items, without any link to or from a held-out item.
        queries: The held-out items that are evaluated.
        candidates: All training items, including the held-out items.
        ground_truth: The ground truth of `queries`.
        seed: The seed for breaking ties between scores.
    """

    training: Training
    queries: Items
    candidates: Items
    ground_truth: GroundTruth
    seed: int

    @staticmethod
    def get_max_query_count(item_count: int) -> int:
        """Return an upper bound on the number of queries in one fold.

        Args:
            item_count: The number of training items.

        Returns:
            The maximum length of `queries`.
        """
        query_limit = max(MIN_QUERY_COUNT, MAX_SCORE_COUNT // item_count)
        return min(item_count, MAX_HELD_OUT_QUERIES, query_limit)

    @classmethod
    def iter_folds(
        cls, training: Training, fold_count: int, seed: int, require_new_links: bool = False
    ) -> Iterator[Holdout]:
        """Partition the training items at random, and hold out each fold in turn.

        A fold is skipped if its queries have no link, or if the remaining items have none.

        Args:
            training: The training data to partition.
            fold_count: The number of folds.
            seed: The seed of the partition and of tie-breaking.
            require_new_links: Whether to also skip a fold without a link between two held-out
                items, which a `:new` metric requires.

        Yields:
            One holdout for each fold that is not skipped.

        Raises:
            CbenchError: Every fold is skipped.
        """
        items = training.items
        sources, targets = training.links.T
        all_rows = np.arange(len(items))
        order = np.random.default_rng([seed, fold_count]).permutation(len(items))
        # Items that have a list come first, so that they are distributed evenly over the folds.
        order = order[np.argsort(~np.isin(order, sources), kind="stable")]
        max_query_count = cls.get_max_query_count(len(items))
        has_valid_fold = False
        for fold_index in range(fold_count):
            held_out_rows = order[fold_index::fold_count][:MAX_HELD_OUT_QUERIES]
            held_out_mask = np.isin(all_rows, held_out_rows)
            query_mask = np.isin(all_rows, held_out_rows[:max_query_count])
            fold_training = training.select_items(~held_out_mask)
            link_mask = query_mask[sources]
            evaluated_mask = link_mask & held_out_mask[targets] if require_new_links else link_mask
            if not evaluated_mask.any() or not fold_training.has_links:
                continue
            has_valid_fold = True
            queries = items[np.flatnonzero(query_mask)]
            fitted_ids = frozenset(fold_training.items.ids)
            ground_truth = _build_ground_truth(training, queries.ids, fitted_ids, link_mask)
            yield cls(fold_training, queries, items, ground_truth, seed)
        if not has_valid_fold:
            hint = "Add lists or training items"
            if require_new_links:
                hint += ", or set objective to a metric without :new"
            raise CbenchError(
                f"The training lists are too short for a holdout: they have {len(sources):,} "
                f"link(s) between training items. {hint}."
            )

    def iter_scores(self, model: Model | MemberModel) -> Iterator[tuple[slice, Any]]:
        """Score the queries against the candidates, one block of queries at a time.

        Args:
            model: A model that was fitted on `training`.

        Yields:
            A slice of `queries`, and its scores with shape (block, candidates).
        """
        candidate_index = model.index(self.candidates)
        for block in get_query_blocks(len(self.queries), len(self.candidates)):
            yield block, model.score(self.queries[block], candidate_index)

    def compute_metric(self, score_blocks: Iterable[tuple[slice, Any]], metric: Metric) -> float:
        """Evaluate scores in the same way as a run.

        Args:
            score_blocks: Slices of `queries` with their scores, as `iter_scores` yields them.
            metric: The ranking metric to compute.

        Returns:
            The mean value of `metric`.

        Raises:
            CbenchError: A block of scores is invalid.
        """
        accumulator = RankingAccumulator(self.ground_truth, [metric], self.seed, "in training")
        for block, scores in score_blocks:
            accumulator.add_scores(self.queries.ids[block], scores)
        return float(accumulator.compute_metric(metric).values.mean())


def _build_ground_truth(
    training: Training,
    query_ids: tuple[str, ...],
    fitted_ids: frozenset[str],
    link_mask: NDArray[np.bool_],
) -> GroundTruth:
    """Build the ground truth of `query_ids`. `link_mask` selects the links that start at them."""
    ids = training.items.ids
    if training.labels is not None:
        return ConceptGroundTruth.from_labels(query_ids, ids, fitted_ids, training.labels)
    links = training.links[link_mask].tolist()
    grades = [1] * len(links) if training.grades is None else training.grades[link_mask].tolist()
    relevance: dict[str, dict[str, int]] = defaultdict(dict)
    for (query_row, item_row), grade in zip(links, grades, strict=True):
        relevance[ids[query_row]][ids[item_row]] = grade
    return ListGroundTruth.from_relevance(query_ids, ids, fitted_ids, relevance)
