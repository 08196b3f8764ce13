"""Selects the layout of a ranking or ground-truth file: lists, long format or TREC."""

from collections.abc import Callable
from dataclasses import replace

from cbench.formats import named_columns, pair_columns, unnamed_columns
from cbench.formats.headers import is_column_numbers, is_title
from cbench.formats.id_checks import KnownIds
from cbench.formats.named_columns import Header
from cbench.formats.pair_columns import ListColumns, PairColumns
from cbench.formats.ragged import RowFile


def select_layout(
    file: RowFile,
    start: int,
    is_truth: bool,
    get_known_ids: Callable[[], KnownIds],
    file_format: str = "auto",
) -> PairColumns | ListColumns:
    """Assign the columns of a ranking or its ground truth.

    Args:
        file: The file.
        start: The index of its first data row.
        is_truth: Whether the file is ground truth rather than a ranking.
        get_known_ids: Returns the ids of the other file or of the catalogue.
        file_format: The value of `--format`, or `trec` if the rows are TREC lines.

    Returns:
        The columns.

    Raises:
        CbenchError: The file has two conflicting interpretations.
    """
    rows = file.sample[start:]
    if not rows:
        return ListColumns()
    header = _get_header(file, start)
    if file_format == "trec" and not file.table:
        trec_columns = named_columns.match_trec_header(header, is_truth) if header else None
        return trec_columns or pair_columns.get_trec_columns(rows, is_truth)
    if header:
        columns = named_columns.match_header(header, is_truth, get_known_ids, file_format)
        if isinstance(columns, ListColumns):
            # The first duplicate query may occur after the sampled rows.
            header = replace(header, rows=file.rows[start:])
            columns = named_columns.match_header(header, is_truth, get_known_ids, file_format)
        if columns:
            return columns
    if file_format == "lists":
        return ListColumns()
    is_explicit = file_format == "long"
    rows = file.rows[start:]
    if is_truth:
        return unnamed_columns.infer_truth_columns(file.path, rows, get_known_ids, is_explicit)
    return unnamed_columns.infer_ranking_columns(file.path, rows, is_explicit)


def _get_header(file: RowFile, start: int) -> Header | None:
    """Return the row above the data, unless there is none or it names no columns."""
    if not start:
        return None
    row = file.sample[start - 1]
    if is_title(row) or is_column_numbers(row):
        return None
    return Header(file.format_location(row), row.cells, file.sample[start:])
