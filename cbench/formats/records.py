"""Reads a small table with named columns, such as labels.csv, as text."""

from collections.abc import Sequence
from pathlib import Path

lazy import polars as pl

from cbench.errors import CbenchError
from cbench.formats.column_names import normalise_column_name
from cbench.formats.tables import ROW, ColumnSpec, Table, format_cells, load_table


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> list[tuple[str, dict[str, str]]]:
    """Read the named columns of a table.

    Args:
        path: The table, in any format that `load_table` supports.
        required: The case-insensitive names of the required columns.
        optional: The names of optional columns. The cells of an absent column are empty.

    Returns:
        For each row, its file and line, and its cells by column. A list is joined by `|`.

    Raises:
        CbenchError: The table is unreadable, or a column is missing, repeated or misnamed.
    """
    expected_names = (*required, *optional)
    table = load_table(path, expected_names, header=True)
    matches = {name: table.find_columns([name]) for name in expected_names}
    if not all(matches[name] for name in required):
        raise CbenchError(
            f"{path} has no header with the columns {', '.join(required)}. "
            "Use these column names in its first row."
        )
    for name, columns in matches.items():
        if len(columns) > 1:
            raise CbenchError(f"{path}: two columns are named {name!r}. Keep one.")
        for column in table.schema:
            if not columns and normalise_column_name(column).startswith(name):
                raise CbenchError(
                    f"{path}: rename the column {column!r} to {name!r}, "
                    "or to a name without that prefix."
                )
    if table.collect(table.rows.select(ROW).head(1)).is_empty():
        return []
    specs = {name: _parse_text(table, columns[0]) for name, columns in matches.items() if columns}
    return [
        (table.format_location(row[ROW]), {name: row.get(name) or "" for name in expected_names})
        for row in table.read_columns(specs, nullable=specs).iter_rows(named=True)
    ]


def _parse_text(table: Table, column: str) -> ColumnSpec:
    dtype = table.schema[column]
    text = format_cells(pl.col(column), dtype)
    if isinstance(dtype, pl.List | pl.Array):
        text = text.list.join("|")
    return ColumnSpec(column, text.str.replace_all("\n", " "), "text")
