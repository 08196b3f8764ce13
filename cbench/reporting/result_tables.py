"""Groups stored results into tables of comparable rows."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from cbench.errors import create_unknown_name_error
from cbench.evaluation.metrics import format_metric_label, normalise_metric_name, split_metric_name
from cbench.reporting.row_settings import (
    SettingsFormatter,
    describe_provenance,
    get_tuned_keys,
    merge_versions,
)
from cbench.store.results import Result

DEFAULT_SORT_METRICS = ("recall@100", "map")
# Results that agree on these fields are seeds of the same row.
ROW_KEY_FIELDS = {
    "learner",
    "kernels",
    "params",
    "device",
    "backend",
    "features",
    "links",
    "order",
    "fit_on",
    "external",
}


@dataclass(frozen=True)
class Row:
    """The results of one method with one set of settings, aggregated over seeds.

    Attributes:
        number: The row's rank in its table, starting at 1.
        settings: Labels that distinguish the row from others of the same method.
        seed_count: The number of distinct seeds.
        results_by_metric: For each metric, the result of each seed that has it.
        means: For each metric, the mean over seeds.
        seconds: The mean time to fit and score, or None for an external ranking.
        peak_memory: The highest peak memory of any seed in bytes, or None if unknown.
        newest_result: The most recently confirmed result.
    """

    number: int
    settings: list[str]
    seed_count: int
    results_by_metric: dict[str, list[Result]]
    means: dict[str, float]
    seconds: float | None
    peak_memory: int | None
    newest_result: Result

    @property
    def method(self) -> str:
        """The name of the learner, with its kernels."""
        return self.newest_result.method

    @property
    def label(self) -> str:
        """The method and its settings, separated by commas."""
        return ", ".join([self.method, *self.settings])

    def get_mean(self, metric: str) -> float | None:
        """Return the mean of `metric` over seeds, or None if no seed has it."""
        return self.means.get(metric)

    def count_seeds(self, metric: str) -> int:
        """Return the number of seeds that have a value of `metric`."""
        return len(self.results_by_metric.get(metric, ()))


@dataclass(frozen=True)
class ResultTable:
    """The rows that have the same queries, candidates and ground truth.

    Attributes:
        newest_result: The most recently confirmed result, which describes the task.
        metrics: The metrics to display, starting with the sort metric.
        chance: For each metric, the expected value of a random ranking.
        rows: The rows, best first by the sort metric.
        superseded_count: The number of results omitted because newer code or libraries exist.
        lower_is_better: The metrics whose lowest mean is the best.
    """

    newest_result: Result
    metrics: list[str]
    chance: dict[str, float]
    rows: list[Row]
    superseded_count: int
    lower_is_better: frozenset[str]

    @property
    def sort_metric(self) -> str:
        """The metric that orders the rows."""
        return self.metrics[0]

    @property
    def short_task_hash(self) -> str:
        """The prefix of the task's hash that identifies the table to users."""
        return self.newest_result.task[:8]

    def format_metric_name(self, metric: str) -> str:
        """Return the name of `metric`, with its direction if lower is better."""
        return format_metric_label(metric, metric in self.lower_is_better)

    def select_best_row(self, rows: Iterable[Row], metric: str) -> Row:
        """Return the first of `rows` that has the best mean of `metric`."""
        return min(rows, key=lambda row: _get_sort_key(row, metric, self.lower_is_better))


def build_tables(
    results: Iterable[Result], sort: str | None = None, metrics: Sequence[str] = ()
) -> list[ResultTable]:
    """Group results into one table per task.

    Args:
        results: Results in any order. A result without metrics is ignored.
        sort: The metric that orders the rows. Defaults to recall@100 or map.
        metrics: The metrics to display. Defaults to all stored metrics.

    Returns:
        The tables, ordered by dataset title and split.

    Raises:
        CbenchError: If no result has `sort` or one of `metrics`.
    """
    scored_results = {result.key: result for result in sort_oldest_first(results) if result.metrics}
    stored_metrics = {metric for result in scored_results.values() for metric in result.metrics}
    sort_metric = normalise_metric_name(sort) if sort else None
    displayed_metrics = [normalise_metric_name(metric) for metric in metrics]
    for metric in filter(None, [sort_metric, *displayed_metrics]):
        if metric not in stored_metrics:
            raise create_unknown_name_error("stored metric", metric, stored_metrics)
    tables = [
        _build_table(task_results, sort_metric, displayed_metrics)
        for task_results in _group_results(scored_results.values(), lambda result: result.task)
    ]
    return sorted(
        tables,
        key=lambda table: (
            table.newest_result.title,
            table.newest_result.split,
            table.newest_result.task,
        ),
    )


def sort_oldest_first(results: Iterable[Result]) -> list[Result]:
    """Return `results` in ascending order of confirmation time, with ties ordered by key."""
    return sorted(results, key=lambda result: (result.confirmed, result.key))


def get_default_metric(metrics: Sequence[str]) -> str:
    """Return the first of DEFAULT_SORT_METRICS that is in `metrics`, or else `metrics[0]`."""
    return next((metric for metric in DEFAULT_SORT_METRICS if metric in metrics), metrics[0])


def find_minimised_metrics(results: Iterable[Result]) -> frozenset[str]:
    """Find the metrics for which lower is better.

    Args:
        results: Results in any order.

    Returns:
        The metrics that the newest result containing them declares as lower-is-better. An older
        result may predate its evaluator's declaration.
    """
    newest_by_metric = {
        metric: result for result in sort_oldest_first(results) for metric in result.metrics
    }
    return frozenset(
        metric for metric, result in newest_by_metric.items() if metric in result.lower_is_better
    )


def _build_table(
    results: list[Result], sort_metric: str | None, displayed_metrics: list[str]
) -> ResultTable:
    """Build one task's table. `results` are oldest first, so newer values overwrite older ones."""
    current_results = _drop_superseded(
        results, lambda result: result.method, lambda result: result.code
    )
    # Rows may come from different machines, but the seeds of a row must use the same libraries.
    current_results = _drop_superseded(
        current_results, _compute_row_key, lambda result: result.versions
    )
    stored_metrics = sorted(
        {metric for result in current_results for metric in result.metrics}, key=_get_column_key
    )
    displayed_metrics = displayed_metrics or stored_metrics
    lower_is_better = find_minimised_metrics(current_results)
    formatter = SettingsFormatter(current_results)
    rows = [
        _build_row(row_results, formatter)
        for row_results in _group_results(current_results, _compute_row_key)
    ]

    # Row numbers ignore `displayed_metrics`, so they are consistent across commands.
    rows = _sort_rows(rows, sort_metric or get_default_metric(stored_metrics), lower_is_better)
    rows = [replace(row, number=number) for number, row in enumerate(rows, 1)]
    sort_metric = sort_metric or get_default_metric(displayed_metrics)
    chance: dict[str, float] = {}
    for result in current_results:
        chance |= result.chance
    return ResultTable(
        newest_result=results[-1],
        metrics=list(dict.fromkeys([sort_metric, *displayed_metrics])),
        chance=chance,
        rows=_sort_rows(rows, sort_metric, lower_is_better),
        superseded_count=len(results) - len(current_results),
        lower_is_better=lower_is_better,
    )


def _build_row(results: list[Result], formatter: SettingsFormatter) -> Row:
    """Aggregate `results`, which are oldest first, into an unnumbered row."""
    results_by_metric_and_seed: dict[str, dict[int, Result]] = defaultdict(dict)
    for result in results:
        for metric in result.metrics:
            results_by_metric_and_seed[metric][result.seed] = result
    results_by_metric = {
        metric: [results_by_seed[seed] for seed in sorted(results_by_seed)]
        for metric, results_by_seed in results_by_metric_and_seed.items()
    }
    means = {
        metric: fmean(result.metrics[metric] for result in metric_results)
        for metric, metric_results in results_by_metric.items()
    }
    newest_result = results[-1]
    seed_results = {result.seed: result for result in results}.values()
    durations = [
        result.timings.get("fit", 0) + result.timings.get("score", 0) for result in seed_results
    ]
    has_equal_params = all(result.params == newest_result.params for result in seed_results)
    hidden_keys = [] if has_equal_params else get_tuned_keys(newest_result)
    settings = formatter.format_settings(newest_result, hidden_keys)
    return Row(
        number=0,
        settings=[*settings, *describe_provenance(results)],
        seed_count=len(seed_results),
        results_by_metric=results_by_metric,
        means=means,
        seconds=None if newest_result.external else fmean(durations),
        peak_memory=max(result.peak_memory for result in seed_results) or None,
        newest_result=newest_result,
    )


def _compute_row_key(result: Result) -> str:
    """Return a key that is equal for results which belong to the same row."""
    record = result.model_dump(include=ROW_KEY_FIELDS)
    # A dataset's parameters affect a result only through the data, which is hashed.
    record["params"].pop(result.dataset, None)
    if result.tuning:
        # Each seed's search may select different values. Separate rows would report the
        # best of several searches.
        for tuned_key in get_tuned_keys(result):
            owner, _, param_name = tuned_key.rpartition(".")
            del record["params"][owner][param_name]
        record["tuning"] = [result.tuning.get("objective"), result.tuning.get("trials")]
    return json.dumps(record, sort_keys=True)


def _group_results(
    results: Iterable[Result], get_group_key: Callable[[Result], Hashable]
) -> list[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[get_group_key(result)].append(result)
    return list(groups.values())


def _drop_superseded(
    results: list[Result],
    get_group_key: Callable[[Result], Hashable],
    get_versions: Callable[[Result], dict[str, str]],
) -> list[Result]:
    """Return the `results` that have their group's latest version of every component."""
    current_keys = set()
    for group in _group_results(results, get_group_key):
        latest_versions = merge_versions(map(get_versions, group))
        for result in group:
            if get_versions(result).items() <= latest_versions.items():
                current_keys.add(result.key)
    return [result for result in results if result.key in current_keys]


def _sort_rows(rows: list[Row], metric: str, lower_is_better: frozenset[str]) -> list[Row]:
    return sorted(
        rows,
        key=lambda row: (_get_sort_key(row, metric, lower_is_better), row.method, row.settings),
    )


def _get_sort_key(row: Row, metric: str, lower_is_better: frozenset[str]) -> float:
    """Return a key that is lowest for the best mean, and highest for a row without `metric`."""
    mean = row.get_mean(metric)
    if mean is None:
        return math.inf
    return mean if metric in lower_is_better else -mean


def _get_column_key(metric: str) -> tuple[bool, str, int]:
    """Return a key that orders suffixed metrics first, then by name and cutoff."""
    name, cutoff, suffix = split_metric_name(metric)
    return not suffix, name, cutoff or 0
