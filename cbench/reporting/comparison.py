"""Compares two methods query by query."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbench.errors import CbenchError, create_unknown_name_error
from cbench.evaluation.metrics import normalise_metric_name
from cbench.reporting.board import get_latest_evaluator_hash, validate_evaluator_hash
from cbench.reporting.result_tables import (
    ResultTable,
    Row,
    build_tables,
    find_minimised_metrics,
    get_default_metric,
)
from cbench.reporting.selection import find_row, find_rows, select_tables, validate_row_selectors
from cbench.reporting.significance import PairedSamples, subtract_with_tolerance
from cbench.runtime.files import expand_path
from cbench.store.results import Result, load_scored_results, read_result
from cbench.store.value_files import MetricSample, ValueFiles, validate_paired_samples

logger = logging.getLogger("cbench")


@dataclass(frozen=True)
class MethodSummary:
    """One of the two methods in a `Comparison`.

    Attributes:
        name: The method and its settings.
        seeds: The number of seeds.
        mean: The metric's mean over seeds and queries.
    """

    name: str
    seeds: int
    mean: float


@dataclass(frozen=True)
class ValuePair:
    """The values of both methods for one query or concept.

    Attributes:
        id: The id of the query or concept.
        a: A's mean over its seeds.
        b: B's mean over its seeds.
    """

    id: str
    a: float
    b: float


@dataclass(frozen=True)
class Comparison:
    """A paired comparison of A and B. Its attributes are the keys of `cbench compare --json`.

    Attributes:
        dataset: The label of the dataset and split.
        metric: The compared metric.
        unit: The metric's sampling unit: "query", "concept" or "run".
        a: The summary of A.
        b: The summary of B.
        difference: The mean of A − B, whichever direction is better.
        interval: The 95% confidence interval of `difference`, or None if each run has one value.
        p: The two-sided p-value without correction for multiple comparisons, or None if each run
            has one value.
        wins: The number of queries or concepts on which A is better.
        ties: The number of queries or concepts on which A and B are equal.
        losses: The number of queries or concepts on which A is worse.
        largest: The queries or concepts with the largest absolute differences, in descending order.
        lower_is_better: Whether A wins where its value is lower.
    """

    dataset: str
    metric: str
    unit: str
    a: MethodSummary
    b: MethodSummary
    difference: float
    interval: tuple[float, float] | None
    p: float | None
    wins: int
    ties: int
    losses: int
    largest: list[ValuePair]
    lower_is_better: bool


def compare(
    a: str | int | Path,
    b: str | int | Path,
    *,
    results: str | Path = "results",
    metric: str | None = None,
    sort: str | None = None,
    dataset: str | None = None,
    split: str | None = None,
    top: int = 10,
) -> Comparison:
    """Compare two methods query by query, as `cbench compare` does.

    Args:
        a: A result file (one run), or a leaderboard row (all of its seeds), selected by number or
            by tokens of its label.
        b: The second method, in the same forms as `a`.
        results: The directory of stored results.
        metric: The metric to compare. Defaults to `sort`, or else recall@100 or map.
        sort: The metric that determines the row numbers.
        dataset: The dataset of the table, if several tables contain both rows.
        split: The split of the table, if several tables contain both rows.
        top: The maximum length of `Comparison.largest`.

    Returns:
        The difference A − B, with its confidence interval and p-value.

    Raises:
        CbenchError: If `a` or `b` is unknown or ambiguous, if they differ in task or evaluator
            version, if either does not have the metric, or if `top` is negative.
    """
    if top < 0:
        raise CbenchError(f"Invalid --top {top}; expected an integer of at least 0.")
    selectors = [str(a), str(b)]
    file_results = {path: _read_scored_result(path) for path in selectors if path.endswith(".json")}
    task_hashes = {result.task for result in file_results.values()}
    if len(task_hashes) > 1:
        raise CbenchError(
            f"{a} and {b} differ in their queries, candidates, ground truth or training ids, so "
            "they cannot be compared. Run both on the same data and split."
        )
    rows = {path: build_tables([result])[0].rows[0] for path, result in file_results.items()}
    row_selectors = [selector for selector in selectors if selector not in file_results]
    if row_selectors:
        tables = build_tables(load_scored_results(results), sort)
        tables = select_tables(tables, [dataset] if dataset else [], split)
        table = _find_common_table(tables, row_selectors, task_hashes)
        for selector in row_selectors:
            if row := find_row(table, selector):
                rows[selector] = row
    compared_rows = [rows[selector] for selector in selectors]
    return _compare_rows(compared_rows, _resolve_metric(compared_rows, metric or sort), top)


def _read_scored_result(path: str) -> Result:
    if not expand_path(path).is_file():
        raise CbenchError(f"{path} is not a file; expected the path of a result file.")
    result = read_result(expand_path(path))
    if not result.metrics:
        raise CbenchError(
            f"{path} has no metrics, because its split has no ground truth. Use another result."
        )
    return result


def _find_common_table(
    tables: list[ResultTable], selectors: list[str], task_hashes: set[str]
) -> ResultTable:
    """Return the only table that matches all `selectors`, and `task_hashes` if it is not empty."""
    validate_row_selectors(tables, selectors)
    tables = [
        table
        for table in tables
        if task_hashes <= {table.newest_result.task}
        and all(find_rows(table, selector) for selector in selectors)
    ]
    if not tables:
        raise CbenchError(
            "No table contains both A and B (row selectors: "
            f"{', '.join(map(repr, selectors))}). Run both on the same data and split."
        )
    if len(tables) > 1:
        table_labels = "; ".join(
            f"{table.newest_result.title}, {table.newest_result.split}, "
            f"task {table.short_task_hash}"
            for table in tables
        )
        raise CbenchError(
            f"Several tables match. Select one with --dataset or --split: {table_labels}."
        )
    return tables[0]


def _resolve_metric(rows: Sequence[Row], requested_metric: str | None) -> str:
    common_metrics = sorted(rows[0].means.keys() & rows[1].means.keys())
    if not common_metrics:
        raise CbenchError(
            f"{rows[0].label!r} and {rows[1].label!r} have no metric in common. "
            "Run both with the same --metric."
        )
    if not requested_metric:
        return get_default_metric(common_metrics)
    metric = normalise_metric_name(requested_metric)
    if metric not in common_metrics:
        raise create_unknown_name_error("metric of both A and B", metric, common_metrics)
    return metric


def _compare_rows(rows: Sequence[Row], metric: str, top_count: int) -> Comparison:
    results = [result for row in rows for result in row.results_by_metric[metric]]
    lower_is_better = metric in find_minimised_metrics(results)
    for row in rows:
        validate_evaluator_hash(row, metric, get_latest_evaluator_hash(rows, metric))
        if row.newest_result.is_truncated(metric):
            logger.warning(
                "The ranking of %s is truncated before the cutoff of %s, so its value is %s.",
                row.label,
                metric,
                "biased" if lower_is_better else "too low",
            )
    sample_a = _load_sample(rows[0], metric)
    sample_b = _load_sample(rows[1], metric)
    validate_paired_samples([sample_a, sample_b], metric, rows[1].newest_result)
    means_a = sample_a.values.mean(axis=0)
    means_b = sample_b.values.mean(axis=0)
    differences = subtract_with_tolerance(means_a, means_b)
    improvements = -differences if lower_is_better else differences

    interval = None
    p_value = None
    if sample_a.is_testable:
        paired_samples = PairedSamples([sample_a.values, sample_b.values])
        mean_difference = paired_samples.estimate_differences(np.array([0]), np.array([1]))
        margin = mean_difference.compute_margin()
        interval = (
            (mean_difference.value - margin).item(),
            (mean_difference.value + margin).item(),
        )
        p_value = mean_difference.compute_p_values().item()

    largest_pairs = []
    if sample_a.unit != "run":
        largest_indices = np.argsort(-np.abs(differences), kind="stable")[:top_count].tolist()
        largest_pairs = [
            ValuePair(sample_a.ids[index], float(means_a[index]), float(means_b[index]))
            for index in largest_indices
            if differences[index]
        ]
    return Comparison(
        dataset=rows[0].newest_result.dataset_label,
        metric=metric,
        unit=sample_a.unit,
        a=MethodSummary(rows[0].label, len(sample_a.values), float(sample_a.values.mean())),
        b=MethodSummary(rows[1].label, len(sample_b.values), float(sample_b.values.mean())),
        difference=float(differences.mean()),
        interval=interval,
        p=p_value,
        wins=int((improvements > 0).sum()),
        ties=int((differences == 0).sum()),
        losses=int((improvements < 0).sum()),
        largest=largest_pairs,
        lower_is_better=lower_is_better,
    )


def _load_sample(row: Row, metric: str) -> MetricSample:
    results = row.results_by_metric[metric]
    return ValueFiles(results, [metric]).get_sample(results, metric)
