"""Writes stored results with specified values, without running a learner."""

from pathlib import Path

import numpy as np

import cbench
from cbench.evaluation.metrics import Metric, MetricValues
from cbench.runtime.digests import hash_json
from cbench.store.results import save_result
from cbench.store.value_files import serialise_values

(TEMPLATE_RESULT,) = cbench.load_results(
    Path(__file__).parents[1] / "fixtures" / "format-1" / "results"
)


def write_result(learner, values, seed=0, unit="query", ids=None, directory="results", **overrides):
    """Store a result, and return its path.

    Args:
        learner: The learner's name.
        values: The per-query values by metric name, or only those of `map`.
        seed: The result's seed.
        unit: The unit of every metric.
        ids: The query ids, by default q0000, q0001 and so on.
        directory: The results directory.
        overrides: Other fields of the result.
    """
    values_by_metric = values if isinstance(values, dict) else {"map": values}
    metric_values = []
    for metric_name, query_values in values_by_metric.items():
        evaluator_name, _, cutoff = metric_name.partition("@")
        evaluator = cbench.Evaluator(evaluator_name, len, "", unit=unit)
        metric = Metric(evaluator, int(cutoff) if cutoff else None)
        query_ids = ids or [f"q{index:04}" for index in range(len(query_values))]
        metric_values.append(MetricValues(metric, query_ids, np.array(query_values, float), None))
    fields = {"learner": learner, "seed": seed, "kernels": [], "params": {}, "changed": []}
    fields["metrics"] = {str(entry.metric): float(entry.values.mean()) for entry in metric_values}
    fields |= overrides
    result = TEMPLATE_RESULT.model_copy(update={"key": hash_json(repr(fields)), **fields})
    return save_result(result, Path(directory), serialise_values(metric_values))
