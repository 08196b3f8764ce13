"""Renders leaderboards as a single CSV table, with one record per row."""

import csv
import io
from collections.abc import Sequence

from cbench.reporting.board import Board
from cbench.reporting.columns import get_peak_mib, normalise_whitespace
from cbench.reporting.result_tables import Row

# A spreadsheet application evaluates a cell that starts with such a prefix as a formula.
FORMULA_PREFIXES = ("=", "+", "-", "@")

Record = dict[str, str | float | None]


def render_document(boards: Sequence[Board]) -> str:
    """Render `boards` as CSV. A field is empty where its column does not apply to the row."""
    records = [_build_record(board, row) for board in boards for row in board.rows]
    headers = list(dict.fromkeys(header for record in records for header in record))
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_format_field, headers))
    for record in records:
        writer.writerow(_format_field(record.get(header)) for header in headers)
    return buffer.getvalue()


def _format_field(value: str | float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        text = normalise_whitespace(value)
        return f"'{text}" if text.startswith(FORMULA_PREFIXES) else text
    return f"{value:z.6g}"


def _build_record(board: Board, row: Row) -> Record:
    table = board.table
    record: Record = {
        "dataset": table.newest_result.title,
        "synthetic": table.newest_result.synthetic,
        "split": table.newest_result.split,
        "task": table.newest_result.task,
        "row": row.number,
        "method": row.method,
        "settings": ", ".join(row.settings),
        "external": row.newest_result.external,
        "seeds": row.seed_count,
        "seconds": row.seconds,
        "mib": get_peak_mib(row),
    }
    if any(table_row.newest_result.copies for table_row in table.rows):
        record["copies"] = row.newest_result.copies
    for metric in table.metrics:
        record |= _build_metric_fields(board, row, metric)
    return record


def _build_metric_fields(board: Board, row: Row, metric: str) -> Record:
    fields: Record = {metric: row.get_mean(metric)}
    if metric in board.table.lower_is_better:
        fields[f"{metric} lower is better"] = True
    if 0 < row.count_seeds(metric) < row.seed_count:
        fields[f"{metric} seeds"] = row.count_seeds(metric)
    significance = board.get_significance(row, metric)
    if significance is None:
        return fields
    fields[f"{metric} margin"] = significance.margin
    if significance.is_leader:
        fields[f"{metric} top"] = "leader"
    else:
        fields[f"{metric} top"] = "undecided" if significance.leader_mark else ""
    fields[f"{metric} p"] = _round_p_value(significance.leader_p_value)
    if board.reference_row:
        fields[f"{metric} vs reference"] = significance.reference_difference
        fields[f"{metric} p vs reference"] = _round_p_value(significance.reference_p_value)
    return fields


def _round_p_value(p_value: float | None) -> float | None:
    return None if p_value is None else float(f"{p_value:.3g}")
