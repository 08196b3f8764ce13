"""Builds a board's columns as plain text, which each output format escapes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cbench.reporting.board import (
    LEADER_MARK,
    NOT_SIGNIFICANT_MARK,
    UNTESTED_MARK,
    Board,
    SignificanceResult,
)
from cbench.reporting.result_tables import Row

BYTES_PER_MIB = 1 << 20
MARK_SORT_VALUES = {LEADER_MARK: 2, NOT_SIGNIFICANT_MARK: 1}


@dataclass(frozen=True)
class Cell:
    """One table cell.

    Attributes:
        text: The unescaped text.
        sort_value: The sort key in a numeric column.
        is_bold: Whether the text is emphasised.
    """

    text: str = ""
    sort_value: float | None = None
    is_bold: bool = False


@dataclass(frozen=True)
class Column:
    """One table column.

    Attributes:
        header: The unescaped header text.
        cells: A cell for each visible row.
        chance_text: The text in the final row, which reports chance level.
        is_numeric: Whether the column is right-aligned and sorted by `Cell.sort_value`.
        lower_is_better: Whether the lowest value is the best.
    """

    header: str
    cells: list[Cell]
    chance_text: str = ""
    is_numeric: bool = True
    lower_is_better: bool = False


def normalise_whitespace(text: str) -> str:
    """Replace each run of whitespace and control characters in `text` with one space."""
    return " ".join(re.sub("[\x00-\x1f\x7f-\x9f]", " ", text).split())


def get_peak_mib(row: Row) -> float | None:
    """Return the peak memory of `row` in MiB, or None if it is unknown."""
    return None if row.peak_memory is None else row.peak_memory / BYTES_PER_MIB


def build_columns(board: Board) -> list[Column]:
    """Build the columns of a board.

    Args:
        board: The board to lay out.

    Returns:
        The columns from left to right. The sort metric and the costs precede the other metrics,
        so that they are visible on a narrow page.
    """

    def build_number_column(
        header: str, get_value: Callable[[Row], float | None], format_spec: str
    ) -> Column:
        cells = [_build_number_cell(get_value(row), format_spec) for row in board.rows]
        return Column(header, cells)

    columns = [
        build_number_column("#", lambda row: row.number, "d"),
        Column("Method", [Cell(row.method) for row in board.rows], "chance", is_numeric=False),
        Column("Settings", [Cell(", ".join(row.settings)) for row in board.rows], is_numeric=False),
        *_iter_metric_columns(board, board.table.sort_metric),
        build_number_column("Seeds", lambda row: row.seed_count, "d"),
        build_number_column("Seconds", lambda row: row.seconds, ".1f"),
        build_number_column("MiB", get_peak_mib, ".0f"),
    ]
    for metric in board.table.metrics[1:]:
        columns += _iter_metric_columns(board, metric)
    return columns


def _iter_metric_columns(board: Board, metric: str) -> Iterator[Column]:
    """Yield the column of means of `metric`, and its test columns if it was tested."""

    def build_cells(
        build_cell: Callable[[Row, str, SignificanceResult | None], Cell],
    ) -> list[Cell]:
        return [build_cell(row, metric, board.get_significance(row, metric)) for row in board.rows]

    yield Column(
        board.table.format_metric_name(metric),
        build_cells(_build_mean_cell),
        _build_number_cell(board.table.chance.get(metric), ".4f").text,
        lower_is_better=metric in board.table.lower_is_better,
    )
    if metric not in board.significance_by_metric:
        return
    yield Column("95%", build_cells(_build_interval_cell))
    yield Column("Top", build_cells(_build_mark_cell))
    if board.reference_row:
        cells = [_build_difference_cell(board.get_significance(row, metric)) for row in board.rows]
        yield Column(f"vs {board.reference_row.number}", cells)


def _build_number_cell(value: float | None, format_spec: str) -> Cell:
    return Cell() if value is None else Cell(format(value, format_spec), value)


def _build_mean_cell(row: Row, metric: str, significance: SignificanceResult | None) -> Cell:
    mean = row.get_mean(metric)
    if mean is None:
        return Cell()
    text = f"{mean:.4f}"
    if row.count_seeds(metric) < row.seed_count:
        text += f" ({row.count_seeds(metric)} of {row.seed_count} seeds)"
    return Cell(text, mean, is_bold=bool(significance and significance.leader_mark))


def _build_interval_cell(row: Row, metric: str, significance: SignificanceResult | None) -> Cell:
    if significance is None:
        return Cell()
    footnote_mark = "†" if row.count_seeds(metric) == 1 else ""
    return Cell(f"±{significance.margin:.4f}{footnote_mark}", significance.margin)


def _build_mark_cell(row: Row, metric: str, significance: SignificanceResult | None) -> Cell:
    if significance is None:
        return Cell(UNTESTED_MARK if metric in row.means else "")
    return Cell(significance.leader_mark, MARK_SORT_VALUES.get(significance.leader_mark))


def _build_difference_cell(significance: SignificanceResult | None) -> Cell:
    if significance is None or significance.reference_difference is None:
        return Cell()
    difference = significance.reference_difference
    return Cell(f"{difference:+z.4f} {significance.reference_mark}", difference)
