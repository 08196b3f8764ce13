"""Measures how much of a split's ground truth is explained by popularity in the training data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cbench.data.ground_truth import ConceptGroundTruth, GroundTruth
from cbench.data.items import Items
from cbench.data.task import Task
from cbench.data.training import LabelledTraining, Training, build_training_links
from cbench.errors import CbenchError
from cbench.evaluation.accumulator import RankingAccumulator, get_query_blocks
from cbench.evaluation.metrics import Metric
from cbench.evaluation.unjudged_pairs import check_unjudged_pairs


def evaluate_popularity(task: Task, split_name: str, metrics: Sequence[Metric]) -> dict[str, Any]:
    """Rank the candidates by their number of related training items, and evaluate that ranking.

    Args:
        task: The task.
        split_name: The split to evaluate, which must have passed `Task.validate_split`.
        metrics: The metrics. A metric that is undefined for a ranking on this split is skipped.

    Returns:
        `split`, the split name; `metrics`, the mean of each metric; and `chance`, its expectation
        for a random ranking. The last two are empty if no query has a relevant item.

    Raises:
        CbenchError: No two training items are related, or no pair is known to be irrelevant.
    """
    count_by_id = _count_related_items(task)
    truth = GroundTruth.from_split(task, task.splits[split_name])
    if isinstance(truth, ConceptGroundTruth):
        check_unjudged_pairs(truth, f"The {split_name} split of {task.title}")
    if not truth.get_judged_queries():
        return {"split": split_name, "metrics": {}, "chance": {}}
    metrics = [metric for metric in metrics if metric.supports_ranking(truth)]
    scores = np.array([count_by_id.get(item, 0) for item in truth.candidates], np.float32)
    accumulator = RankingAccumulator(truth, metrics, 0, "data check")
    for block in get_query_blocks(len(truth.queries), len(truth.candidates)):
        queries = truth.queries[block]
        accumulator.add_scores(queries, np.tile(scores, (len(queries), 1)))
    means = {}
    chance_means = {}
    for metric in metrics:
        result = accumulator.compute_metric(metric)
        means[str(metric)] = float(result.values.mean())
        if result.chance is not None:
            chance_means[str(metric)] = float(result.chance.mean())
    return {"split": split_name, "metrics": means, "chance": chance_means}


def _count_related_items(task: Task) -> dict[str, int]:
    """Return, for each training item, the number of training items to which it is relevant."""
    items = Items(task.train, {})
    training: Training
    if task.labels is not None:
        training = LabelledTraining(items, task.labels, {})
    else:
        links, _ = build_training_links(task.train, task.relevance or {})
        training = Training(items, links)
    related_counts = training.count_incoming_links()
    if not related_counts.any():
        raise CbenchError(
            f"No training item of {task.title} is relevant to another training item. "
            "Check the training lists or labels."
        )
    return dict(zip(task.train, related_counts.tolist(), strict=True))
