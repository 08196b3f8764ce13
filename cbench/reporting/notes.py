"""Builds the plain text above and below a board's table."""

from collections.abc import Iterator

from cbench.reporting.board import (
    HIGHER_MARK,
    LEADER_MARK,
    LOWER_MARK,
    NOT_SIGNIFICANT_MARK,
    UNTESTED_MARK,
    Board,
)
from cbench.store.value_files import pluralise_unit


def format_summary(board: Board) -> str:
    """Return the line above the table of `board`, which describes its task and sort order."""
    table = board.table
    return (
        f"{table.newest_result.size_summary}, task {table.short_task_hash}. "
        f"Means over seeds, sorted by {table.format_metric_name(table.sort_metric)}."
    )


def iter_notes(board: Board) -> Iterator[str]:
    """Yield the notes below the table of `board`, which explain its columns and caveats."""
    table = board.table
    # Include hidden rows, because the copies in the data do not depend on the row selection.
    copy_notes = (row.newest_result.describe_copies() for row in table.rows)
    yield from dict.fromkeys(filter(None, copy_notes))
    if board.significance_by_metric:
        yield from _iter_test_notes(board)
    if table.sort_metric not in board.significance_by_metric:
        yield f"No intervals or tests: {table.sort_metric} has no per-query or per-concept values."
    if any(row.newest_result.external for row in board.rows):
        yield "An external ranking was produced outside cbench, so its training data is unknown."
    for row in board.rows:
        truncated_metrics = [
            metric
            for metric in table.metrics
            if metric in row.means and row.newest_result.is_truncated(metric)
        ]
        if truncated_metrics:
            effect = "lowers" if table.lower_is_better.isdisjoint(truncated_metrics) else "biases"
            yield (
                f"Row {row.number}'s ranking is truncated, "
                f"which {effect} its {', '.join(truncated_metrics)}."
            )
    yield "Seconds are for fitting and scoring. MiB is the process's peak memory."
    if table.superseded_count:
        yield f"Results superseded by those of newer code or libraries: {table.superseded_count}."


def _iter_test_notes(board: Board) -> Iterator[str]:
    table = board.table
    units = dict.fromkeys(
        pluralise_unit(significance.unit) for significance in board.significance_by_metric.values()
    )
    yield f"95%: the interval of the mean to its left, over {', '.join(units)} and seeds."
    if len(table.rows) > 1:
        scope = "all rows, shown or not" if len(board.rows) < len(table.rows) else "all rows"
        yield (
            f"{LEADER_MARK} leads, and {NOT_SIGNIFICANT_MARK} is not significantly different from "
            f"the leader: paired tests at 5%, with a step-down correction over {scope}."
        )
    else:
        yield f"{LEADER_MARK} leads, as the only row."

    significance_results = (board.get_significance(row, table.sort_metric) for row in board.rows)
    has_leader_mark = [
        bool(significance.leader_mark) for significance in significance_results if significance
    ]
    if has_leader_mark != sorted(has_leader_mark, reverse=True):
        yield f"A low row has {NOT_SIGNIFICANT_MARK} if its variance is high. More seeds can help."
    if board.reference_row:
        yield (
            f"vs {board.reference_row.number}: the difference from {board.reference_row.label}. "
            f"By the same tests it is higher {HIGHER_MARK}, lower {LOWER_MARK}, "
            f"or not significantly different {NOT_SIGNIFICANT_MARK}."
        )

    row_metric_pairs = [
        (row, metric)
        for metric in board.significance_by_metric
        for row in board.rows
        if metric in row.means
    ]
    if any(row.count_seeds(metric) == 1 for row, metric in row_metric_pairs):
        yield "† One seed: the interval and the tests exclude the variance between seeds."
    if any(board.get_significance(row, metric) is None for row, metric in row_metric_pairs):
        yield (
            f"{UNTESTED_MARK} Not tested: its values are missing, corrupt, or from an older "
            "version of the metric."
        )
