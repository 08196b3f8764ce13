"""Selects the metrics that are defined for a run's learner and data."""

import logging

from cbench.data.ground_truth import ConceptGroundTruth
from cbench.errors import CbenchError
from cbench.evaluation.metrics import Metric
from cbench.evaluation.unjudged_pairs import check_unjudged_pairs
from cbench.runner.plan import RunPlan
from cbench.runner.run_data import RunData

logger = logging.getLogger("cbench")


def select_metrics(plan: RunPlan, run_data: RunData) -> list[Metric]:
    """Select the metrics of `plan` that have at least one value to average.

    Args:
        plan: The plan of the run.
        run_data: The data of the run.

    Returns:
        The metrics to compute. The list is empty if the split has no ground truth.

    Raises:
        CbenchError: The split cannot be evaluated, or a requested metric is undefined on it.
    """
    truth = run_data.truth
    split_label = f"The {run_data.split} split of {run_data.task.title}"
    if truth.is_withheld:
        if plan.config.metrics:
            raise CbenchError(
                f"{split_label} has no ground truth. Remove --metric to write a submission."
            )
        return []
    if isinstance(truth, ConceptGroundTruth):
        check_unjudged_pairs(truth, split_label)
    if not truth.get_judged_queries():
        raise CbenchError(
            f"{split_label} has no query with a relevant item. Check its lists or labels."
        )
    metrics = _select_supported_metrics(plan)
    if plan.config.fit_on != "train":
        reason = "The val items are not new to a learner fitted on them, so :new has no value."
    elif not truth.get_judged_queries(new_only=True):
        reason = f"{split_label} lists only training items, so :new has no value."
    else:
        return metrics
    if any(metric.new_only for metric in metrics):
        if plan.config.metrics:
            raise CbenchError(f"{reason} Remove the suffix.")
        logger.info("%s", reason)
    return [metric for metric in metrics if not metric.new_only]


def _select_supported_metrics(plan: RunPlan) -> list[Metric]:
    """Return the metrics of `plan`, without concept metrics if the learner detects no concepts."""
    learner = plan.learner_spec.learner
    metrics = [
        metric for metric in plan.metrics if learner.detects or metric.evaluator.input != "concepts"
    ]
    skipped_names = " and ".join(str(metric) for metric in plan.metrics if metric not in metrics)
    reason = f"The learner {learner.name!r} detects no concepts, so it has no {skipped_names}."
    if not metrics:
        raise CbenchError(f"{reason} Choose another metric.")
    if skipped_names and plan.config.metrics:
        logger.info("%s", reason)
    return metrics
