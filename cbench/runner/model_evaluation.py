"""Scores the queries of a split in blocks, and computes the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from cbench.data.ground_truth import ConceptGroundTruth
from cbench.evaluation.accumulator import RankingAccumulator, build_detections, get_query_blocks
from cbench.evaluation.metrics import Metric, MetricValues
from cbench.evaluation.ranks import Detections
from cbench.models.concept_scores import compute_concept_scores
from cbench.models.model import Model
from cbench.runner.output_options import SUBMISSION_LENGTH
from cbench.runner.run_data import RunData
from cbench.runtime.resource_monitor import ResourceMonitor


@dataclass(frozen=True)
class Evaluation:
    """The output of `evaluate_model`.

    Attributes:
        metric_values: The values of each metric.
        rankings: The accumulated rankings of all queries.
    """

    metric_values: list[MetricValues]
    rankings: RankingAccumulator


def evaluate_model(
    model: Model,
    learner_name: str,
    run_data: RunData,
    metrics: Sequence[Metric],
    monitor: ResourceMonitor,
    depth: int = 0,
) -> Evaluation:
    """Rank the candidates for each query, and compute the metrics.

    The model receives the query and candidate items, and never the ground truth.

    Args:
        model: The fitted model.
        learner_name: The name of its learner, for error messages.
        run_data: The data of the run.
        metrics: The metrics to compute.
        monitor: Records the time of the phases "score" and "evaluate".
        depth: The minimum number of top-ranked ids to retain per query.

    Returns:
        The metric values and the rankings.

    Raises:
        CbenchError: The model returns invalid scores, or a metric returns invalid values.
    """
    if run_data.truth.is_withheld:
        depth = max(depth, SUBMISSION_LENGTH)
    rankings = RankingAccumulator(run_data.truth, metrics, model.context.seed, learner_name, depth)
    _score_queries(model, run_data, rankings, monitor)
    detections = None
    if any(metric.evaluator.input == "concepts" for metric in metrics):
        with monitor.time_phase("score"):
            detections = _detect_concepts(model, learner_name, run_data)
    metric_values = []
    with monitor.time_phase("evaluate"):
        for metric in metrics:
            if detections and metric.evaluator.input == "concepts":
                metric_values.append(metric.compute_values(detections, detections.concepts))
            else:
                metric_values.append(rankings.compute_metric(metric))
    return Evaluation(metric_values, rankings)


def synchronise_device(device: str) -> None:
    """Wait for the asynchronous work on `device`, so that it is timed in the current phase."""
    if device == "cuda":
        torch.cuda.synchronize()


def _score_queries(
    model: Model, run_data: RunData, rankings: RankingAccumulator, monitor: ResourceMonitor
) -> None:
    query_count = len(run_data.queries)
    progress = model.context.progress
    progress("Scoring", 0, query_count)
    with monitor.time_phase("score"):
        candidate_index = model.index(run_data.candidates)
    for block in get_query_blocks(query_count, len(run_data.candidates)):
        with monitor.time_phase("score"):
            scores = model.score(run_data.queries[block], candidate_index)
            synchronise_device(model.context.device)
        with monitor.time_phase("evaluate"):
            rankings.add_scores(run_data.truth.queries[block], scores)
        progress("Scoring", block.stop, query_count)


def _detect_concepts(model: Model, learner_name: str, run_data: RunData) -> Detections:
    truth = run_data.truth
    assert isinstance(truth, ConceptGroundTruth)
    scores = compute_concept_scores(model, run_data.queries, run_data.concepts, learner_name)
    return build_detections(scores, run_data.concepts, truth.query_labels, model.context.seed)
