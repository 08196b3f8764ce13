"""Builds leaderboards: the selected rows of a table, with confidence intervals and tests."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cbench.errors import CbenchError
from cbench.evaluation.metrics import normalise_metric_name
from cbench.reporting.result_tables import ResultTable, Row, build_tables, sort_oldest_first
from cbench.reporting.selection import find_row, find_rows, select_tables, validate_row_selectors
from cbench.reporting.significance import ALPHA, PairedSamples
from cbench.store.results import Result
from cbench.store.value_files import MetricSample, ValueFiles, validate_paired_samples

logger = logging.getLogger("cbench")

LEADER_MARK = "★"
NOT_SIGNIFICANT_MARK = "≈"
HIGHER_MARK = "↑"
LOWER_MARK = "↓"
UNTESTED_MARK = "?"


@dataclass(frozen=True)
class SignificanceResult:
    """The confidence interval and tests of one row for one metric.

    Attributes:
        margin: The half-width of the 95% confidence interval of the mean.
        is_leader: Whether the row has the best mean of the visible rows.
        leader_p_value: The adjusted p-value against the leader.
        reference_difference: The mean minus the reference row's, or None if not compared.
        reference_p_value: The adjusted p-value against the reference row, or None if not compared.
    """

    margin: float
    is_leader: bool
    leader_p_value: float
    reference_difference: float | None = None
    reference_p_value: float | None = None

    @property
    def leader_mark(self) -> str:
        """The symbol for the test against the leader; empty if the row is significantly worse."""
        if self.is_leader:
            return LEADER_MARK
        return NOT_SIGNIFICANT_MARK if self.leader_p_value >= ALPHA else ""

    @property
    def reference_mark(self) -> str:
        """The symbol for the test against the reference row; empty if there is no such test."""
        if self.reference_difference is None or self.reference_p_value is None:
            return ""
        if self.reference_p_value >= ALPHA:
            return NOT_SIGNIFICANT_MARK
        return HIGHER_MARK if self.reference_difference > 0 else LOWER_MARK


@dataclass(frozen=True)
class MetricSignificance:
    """The significance results of one metric.

    Attributes:
        unit: The sampling unit of the tests, such as "query" or "concept".
        by_row_number: The result of each visible row that could be tested.
    """

    unit: str
    by_row_number: dict[int, SignificanceResult]


@dataclass(frozen=True)
class Board:
    """One table of a leaderboard, ready for rendering.

    Attributes:
        table: The full table, including hidden rows.
        rows: The visible rows.
        reference_row: The row that the others are also tested against, if any.
        significance_by_metric: The significance results of each tested metric.
    """

    table: ResultTable
    rows: list[Row]
    reference_row: Row | None
    significance_by_metric: dict[str, MetricSignificance]

    @property
    def title(self) -> str:
        """The label of the dataset and split."""
        return self.table.newest_result.dataset_label

    def get_significance(self, row: Row, metric: str) -> SignificanceResult | None:
        """Return the significance result of `row` for `metric`, or None if it was not tested."""
        if metric not in self.significance_by_metric:
            return None
        return self.significance_by_metric[metric].by_row_number.get(row.number)


def build_boards(
    results: Iterable[Result],
    sort: str | None = None,
    metrics: Sequence[str] = (),
    rows: Sequence[str] = (),
    datasets: Sequence[str] = (),
    split: str | None = None,
    reference: str | None = None,
) -> list[Board]:
    """Build a board for each selected table that contains a selected row.

    Args:
        results: The results to report.
        sort: The metric that orders the rows. It is always tested.
        metrics: The metrics to display and test. By default all are displayed.
        rows: Selectors of the visible rows. By default all are visible.
        datasets: The datasets to include. By default all are included.
        split: The split to include. By default all are included.
        reference: The selector of a row to test the other rows against.

    Returns:
        The boards, ordered by dataset title and split.

    Raises:
        CbenchError: If a metric, dataset, split or row is unknown, or `reference` is ambiguous.
    """
    tables = select_tables(build_tables(results, sort, metrics), datasets, split)
    validate_row_selectors(tables, [*rows, reference] if reference else rows)
    boards = []
    for table in tables:
        selected_row_numbers = {
            row.number for selector in rows for row in find_rows(table, selector)
        }
        if rows and not selected_row_numbers:
            continue
        reference_row = find_row(table, reference) if reference else None
        visible_rows = [
            row
            for row in table.rows
            if not rows or row.number in selected_row_numbers or row is reference_row
        ]
        boards.append(_build_board(table, visible_rows, reference_row, metrics))
    return boards


def _build_board(
    table: ResultTable, visible_rows: list[Row], reference_row: Row | None, metrics: Sequence[str]
) -> Board:
    tested_metrics = list(dict.fromkeys([table.sort_metric, *map(normalise_metric_name, metrics)]))
    results: list[Result] = []
    for row in table.rows:
        for metric in tested_metrics:
            results += row.results_by_metric.get(metric, ())
    value_files = ValueFiles(results, tested_metrics)

    significance_by_metric = {}
    for metric in tested_metrics:
        # The multiple-comparison correction includes hidden rows: they were evaluated too, and the
        # selection of visible rows may depend on the data.
        samples = _load_samples(table.rows, metric, value_files)
        tested_rows = [row for row in visible_rows if row.number in samples]
        if not tested_rows:
            continue
        first_sample = samples[tested_rows[0].number]
        if not first_sample.is_testable:
            continue
        index_by_row_number = {number: index for index, number in enumerate(samples)}
        significance_results = compute_significance(
            PairedSamples([sample.values for sample in samples.values()]),
            index_by_row_number[table.select_best_row(tested_rows, metric).number],
            index_by_row_number.get(reference_row.number) if reference_row else None,
        )
        significance_by_metric[metric] = MetricSignificance(
            first_sample.unit,
            {
                row.number: significance_results[index_by_row_number[row.number]]
                for row in tested_rows
            },
        )
    return Board(table, visible_rows, reference_row, significance_by_metric)


def _load_samples(rows: list[Row], metric: str, value_files: ValueFiles) -> dict[int, MetricSample]:
    """Load the values of `metric` by row number, and warn about rows that cannot be tested."""
    samples: dict[int, MetricSample] = {}
    evaluator_hash = get_latest_evaluator_hash(rows, metric)
    for row in rows:
        if metric not in row.results_by_metric:
            continue
        try:
            validate_evaluator_hash(row, metric, evaluator_hash)
            sample = value_files.get_sample(row.results_by_metric[metric], metric)
            first_sample = next(iter(samples.values()), sample)
            validate_paired_samples([first_sample, sample], metric, row.newest_result)
            samples[row.number] = sample
        except CbenchError as error:
            logger.warning("%s", error)
    return samples


def compute_significance(
    samples: PairedSamples, leader_index: int, reference_index: int | None
) -> list[SignificanceResult]:
    """Test every row against the leader and, if there is one, against the reference row.

    Args:
        samples: The values of all tested rows, including hidden ones.
        leader_index: The leader's index in `samples`.
        reference_index: The reference row's index in `samples`, or None.

    Returns:
        A result for each row of `samples`.
    """
    means = samples.estimate_means()
    leader_p_values = samples.compute_adjusted_p_values(leader_index)
    results = [
        SignificanceResult(float(margin), index == leader_index, float(leader_p_values[index]))
        for index, margin in enumerate(means.compute_margin())
    ]
    if reference_index is None:
        return results
    differences = means.value - means.value[reference_index]
    reference_p_values = samples.compute_adjusted_p_values(reference_index)
    # Both columns test the leader against the reference row, so they must use the same p-value.
    reference_p_values[leader_index] = leader_p_values[reference_index]
    for index, result in enumerate(results):
        if index != reference_index:
            results[index] = replace(
                result,
                reference_difference=float(differences[index]),
                reference_p_value=float(reference_p_values[index]),
            )
    return results


def get_latest_evaluator_hash(rows: Sequence[Row], metric: str) -> str | None:
    """Return the most recently recorded code hash of `metric` in `rows`, if there is one."""
    results = (result for row in rows for result in row.results_by_metric.get(metric, ()))
    for result in reversed(sort_oldest_first(results)):
        if evaluator_hash := result.get_evaluator_hash(metric):
            return evaluator_hash
    return None


def validate_evaluator_hash(row: Row, metric: str, expected_hash: str | None) -> None:
    """Check that a row was evaluated with the expected version of a metric.

    A difference between two versions of a metric is not a difference between methods.

    Args:
        row: The row to check.
        metric: A metric that `row` has.
        expected_hash: The expected hash of the evaluator's code.

    Raises:
        CbenchError: If a result of `row` recorded a different hash.
    """
    for result in row.results_by_metric[metric]:
        if result.get_evaluator_hash(metric) not in (None, expected_hash):
            raise CbenchError(
                f"{row.label} was evaluated with an older version of {metric}. Run it again."
            )
