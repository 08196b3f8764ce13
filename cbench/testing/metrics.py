"""The conformance check for metrics."""

from collections.abc import Iterable

import numpy as np

from cbench.data.ground_truth import ConceptGroundTruth, GroundTruth
from cbench.data.loading import load_task
from cbench.evaluation.accumulator import RankingAccumulator, build_detections
from cbench.evaluation.metrics import Metric, MetricValues
from cbench.registry.components import Evaluator
from cbench.registry.dataset_detection import CONCEPT_DEMO_DATASET, DEMO_DATASET
from cbench.registry.plugin_registry import Registry
from cbench.testing.rule_checker import (
    BATCH_INDEPENDENCE,
    DECLARED_NEEDS,
    DETERMINISM,
    SEEDING_HINT,
    RuleChecker,
)
from cbench.testing.sample_data import SMALL_DATASET_PARAMS

# The values of k to check, by the evaluator's `cutoff` declaration.
CUTOFFS_BY_DECLARATION: dict[str, list[int | None]] = {
    "required": [1, 10, 1000],
    "optional": [1, 10, 1000, None],
    "none": [None],
}


def check_metric(name: str, *, plugins: Iterable[object] = ()) -> None:
    """Check a metric's determinism, batch independence, and declared input, unit and cut-off.

    Args:
        name: The name of the metric, without a cut-off.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.

    Raises:
        AssertionError: The metric violates a rule.
        CbenchError: `name` is unknown.
    """
    evaluator = Registry(plugins).get_component(Evaluator, name)
    checker = RuleChecker(evaluator)
    dataset_name = CONCEPT_DEMO_DATASET if evaluator.input == "concepts" else DEMO_DATASET
    task = load_task(dataset=dataset_name, params=SMALL_DATASET_PARAMS[dataset_name])
    truth = GroundTruth.from_split(task, next(iter(task.splits.values())))
    for k in CUTOFFS_BY_DECLARATION[evaluator.cutoff]:
        metric = Metric(evaluator, k)
        error_context = f"as {metric}, on its declared input and unit"
        with checker.assert_no_exception(DECLARED_NEEDS, error_context):
            batch_values = _evaluate_random_scores(metric, truth)
        checker.assert_equal(
            batch_values.values,
            _evaluate_random_scores(metric, truth).values,
            DETERMINISM,
            f"{metric} returns different values for the same ranking. {SEEDING_HINT}",
        )
        # Only a per-query metric on ranks is ever called on a subset of the queries.
        if evaluator.input == "ranks" and evaluator.unit == "query":
            with checker.assert_no_exception(BATCH_INDEPENDENCE, "on a single query"):
                single_query_values = [
                    _evaluate_random_scores(metric, truth, query_id).values[0]
                    for query_id in batch_values.ids
                ]
            checker.assert_close(
                batch_values.values,
                single_query_values,
                BATCH_INDEPENDENCE,
                f"a query's {metric} depends on the other queries. Declare unit='run'",
            )


def _evaluate_random_scores(
    metric: Metric, truth: GroundTruth, query_id: str | None = None
) -> MetricValues:
    """Compute `metric` on fixed random scores, for `query_id` or by default for all queries."""
    rng = np.random.default_rng(0)
    if isinstance(truth, ConceptGroundTruth):
        concepts = truth.query_labels.concepts
        scores = rng.random((len(truth.queries), len(concepts)))
        detections = build_detections(scores, concepts, truth.query_labels, 0)
        return metric.compute_values(detections, detections.concepts)
    scores = rng.random((len(truth.queries), len(truth.candidates)))
    rows = list(range(len(truth.queries))) if query_id is None else [truth.queries.index(query_id)]
    accumulator = RankingAccumulator(truth, [metric], 0, "check_metric")
    accumulator.add_scores([truth.queries[row] for row in rows], scores[rows])
    return accumulator.compute_metric(metric)
