"""The header rule, which separates the titles and the header of a file from its data rows."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from pathlib import Path
from statistics import median_high
from string import digits

from cbench.errors import CbenchError
from cbench.formats.cells import NUMBER_PATTERN, Row, is_sequence, mask_characters, mask_digits
from cbench.formats.column_names import normalise_column_name

logger = logging.getLogger("cbench")

HEADER_SEARCH_ROWS = 50
# At this width or above, the row 0,1,2,... is implausible as a query and its items.
MIN_COLUMN_NUMBERS_WIDTH = 10
_QUERY_ID_NAME_PATTERN = re.compile(r"query|queries|.*id")
_YEAR_PATTERN = re.compile(r"(19|20)\d\d")

type NamePredicate = Callable[[str], bool]
type RowPredicate = Callable[[Row], bool]


class AmbiguousRow(Enum):
    """The treatment of a leading row that is valid both as a header and as data."""

    REJECT = auto()
    SKIP = auto()
    KEEP = auto()


def count_rows_above_data(rows: Sequence[Row], is_data: RowPredicate) -> int:
    """Return the number of leading `rows`, for a format whose `is_data` recognises every row."""
    rows = rows[:HEADER_SEARCH_ROWS]
    return next((index for index, row in enumerate(rows) if is_data(row)), len(rows))


def count_leading_rows(
    path: Path,
    rows: Sequence[Row],
    is_name: NamePredicate,
    header: bool | None,
    is_data: RowPredicate | None = None,
    ambiguous_row: AmbiguousRow = AmbiguousRow.REJECT,
) -> int:
    """Return the number of title and header rows.

    The header is the row with the most column names, and the rows above it are titles. Without
    such a row, the first row below any titles is data, unless its format differs from later rows.

    Args:
        path: The file, for messages.
        rows: Its first non-empty rows.
        is_name: Recognises the column names of the format.
        header: The value of `--header/--no-header`.
        is_data: Recognises some data rows by their ids. It is called only for a row that would
            otherwise be skipped. None is for tables whose columns are selected by name, in which
            one column name identifies the header.
        ambiguous_row: The treatment of a row that is valid as a header and as data.

    Returns:
        The index of the first data row.

    Raises:
        CbenchError: A row is ambiguous, and neither `header` nor `ambiguous_row` resolves it.
    """
    if header is False or not rows:
        return 0
    header_index = _find_named_header(rows, is_name)
    if header_index is not None:
        data_index = count_rows_above_data(rows[: header_index + 1], is_data or (lambda _: False))
        if data_index <= header_index:
            return data_index
        row = rows[header_index]
        if header or is_data is None or _names_all_columns(row, is_name):
            return header_index + 1
        if _QUERY_ID_NAME_PATTERN.fullmatch(normalise_column_name(row.cells[0])):
            if ambiguous_row is AmbiguousRow.KEEP:
                raise _build_ambiguity_error(path, row)
            return header_index + 1
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        rows_below = rows[index + 1 :]
        if _is_numbered_header(row, rows_below):
            return index + 1
        is_title_row = _resembles_title(row, rows_below)
        if not (header or is_title_row or _resembles_header(row, rows_below, is_name)):
            return index
        if is_data and is_data(row) and not is_column_numbers(row):
            return index
        # A dated title such as `Die Hard,2001` is also a pair, unless an empty line follows it.
        is_separated = any(other_row.line > row.line + 1 for other_row in rows_below[:1])
        if is_title_row and (is_separated or not _is_dated_title(row)):
            continue
        if ambiguous_row is AmbiguousRow.REJECT and not header:
            raise _build_ambiguity_error(path, row)
        if ambiguous_row is AmbiguousRow.KEEP and not header:
            return index
        if not is_title_row:
            is_known = not header and is_data is not None and is_data(row)
            return index if is_known else index + 1
    return 0


def find_header(
    path: Path, rows: Sequence[Row], column_names: Collection[str], header: bool | None
) -> int | None:
    """Find the header of a table whose columns are selected by name.

    Args:
        path: The file, for messages.
        rows: Its first non-empty rows.
        column_names: The names that its columns may have.
        header: The value of `--header/--no-header`.

    Returns:
        The index of the header in `rows`, or None if every row is data.

    Raises:
        CbenchError: A row is ambiguous, and `header` is None.
    """
    expected_names = set(map(normalise_column_name, column_names))

    def is_name(cell: str) -> bool:
        return normalise_column_name(cell) in expected_names

    leading_row_count = count_leading_rows(path, rows, is_name, header)
    if leading_row_count == 0:
        return None
    row = rows[leading_row_count - 1]
    is_header = header or any(map(is_name, row.cells)) or not is_title(row)
    return leading_row_count - 1 if is_header else None


def report_skipped_rows(path: Path, rows: Sequence[Row]) -> None:
    """Log each of the `rows` of `path` as a title or header."""
    for line, cells in rows:
        logger.info("%s, line %d: %r is read as a header.", path, line, " ".join(cells)[:80])


def is_title(row: Row) -> bool:
    """Return whether `row` has one cell, or is a comment or a title such as `My lists, 2024`."""
    return not any(row.cells[1:]) or _is_dated_title(row) or row.cells[0].startswith(("# ", "sep="))


def is_column_numbers(row: Row) -> bool:
    """Return whether `row` is 0,1,2,..., which pandas writes for columns without names."""
    return len(row.cells) > 2 and row.cells[0] == "0" and is_sequence(row.cells)


def get_id_cells(row: Row) -> list[str]:
    """Return the cells of `row` that identify it as data if they are known ids."""
    is_ignored = is_title(row) or is_sequence(row.cells[1:])
    return list(filter(None, row.cells[:1] if is_ignored else row.cells))


def _build_ambiguity_error(path: Path, row: Row) -> CbenchError:
    return CbenchError(
        f"{path}, line {row.line}: {', '.join(row.cells)[:80]!r} may be a header or data. "
        "Add --header or --no-header, or use recognised column names."
    )


def _is_dated_title(row: Row) -> bool:
    return (
        _count_cells(row) == 2
        and " " in row.cells[0]
        and bool(_YEAR_PATTERN.fullmatch(row.cells[1]))
    )


def _count_cells(row: Row) -> int:
    return sum(map(bool, row.cells))


def _has_column_numbers(row: Row) -> bool:
    """Return whether the row's numbers start 0, 1 or 1, 2, as in the header `id,0,1,2`."""
    numbers = list(filter(NUMBER_PATTERN.fullmatch, row.cells))
    return numbers[:2] in (["0", "1"], ["1", "2"]) and all(map(str.isdecimal, numbers))


def _has_values(row: Row) -> bool:
    """Return whether `row` has numbers other than column numbers."""
    return any(map(NUMBER_PATTERN.fullmatch, row.cells)) and not _has_column_numbers(row)


def _names_all_columns(row: Row, is_name: NamePredicate) -> bool:
    """Return whether `row` has several column names, or has one and numbers the other columns."""
    cells = list(filter(None, row.cells))
    stems = [cell.rstrip(digits) for cell in cells]
    return sum(map(is_name, filter(None, stems))) > 1 or is_sequence(cells[1:])


def _find_shared_cells(row: Row, rows_below: Sequence[Row]) -> set[str]:
    """Return the cells of `row` that recur in `rows_below`, and are therefore ids or values."""
    cells = {cell for cell in get_id_cells(row) if not NUMBER_PATTERN.fullmatch(cell)}
    # A concatenated export repeats its header.
    other_rows = (other_row for other_row in rows_below if other_row.cells != row.cells)
    return {cell for other_row in other_rows for cell in cells.intersection(other_row.cells)}


def _find_named_header(rows: Sequence[Row], is_name: NamePredicate) -> int | None:
    """Return the index of the row with the most column names that has no data above it."""
    first_rows = rows[:HEADER_SEARCH_ROWS]
    median_width = median_high(map(_count_cells, first_rows))
    row_patterns = list(map(_classify_cells, first_rows))
    name_counts = {}
    for index, row in enumerate(first_rows):
        data_patterns = row_patterns[index + 1 :] or row_patterns[index:]
        if any(
            pattern in data_patterns
            for pattern in row_patterns[:index]
            if len(pattern) >= min(median_width, 2)
        ):
            continue
        names = set(filter(is_name, row.cells))
        shared_cells = _find_shared_cells(row, rows[index + 1 :]) if names else set()
        name_count = len(names - shared_cells)
        is_wide = index == 0 or 2 * _count_cells(row) > median_width
        has_only_names = shared_cells <= names - {row.cells[0]} and not _has_values(row)
        has_many_names = name_count > max(len(shared_cells & names), 1)
        if has_many_names or (name_count and is_wide and has_only_names and len(shared_cells) <= 1):
            name_counts[index] = (name_count, min(_count_cells(row), median_width))
    return max(name_counts, key=name_counts.__getitem__, default=None)


def _classify_cells(row: Row) -> list[tuple[bool, bool]]:
    return [(bool(NUMBER_PATTERN.fullmatch(cell)), " " in cell) for cell in row.cells if cell]


def _is_numbered_header(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row` numbers the columns, and cannot be the query or the user 0."""
    if row.cells[0] == "":
        return _has_column_numbers(row)
    queries = [other_row.cells[0] for other_row in rows_below]
    return is_column_numbers(row) and "0" in queries and len(set(queries)) == len(queries)


def _resembles_title(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row` is a title above wider rows, whose first cells have another pattern."""
    data_rows = [other_row for other_row in rows_below if not is_title(other_row)]
    patterns = {
        mask_characters(other_row.cells[0]) for other_row in data_rows[len(data_rows) // 2 :]
    }
    return is_title(row) and bool(patterns) and mask_characters(row.cells[0]) not in patterns


def _resembles_header(row: Row, rows_below: Sequence[Row], is_name: NamePredicate) -> bool:
    """Return whether `row` has a column name, has only column numbers, or is text above numbers."""
    if is_column_numbers(row):
        has_item_zero = any("0" in other_row.cells[1:2] for other_row in rows_below)
        has_query_zero = any(other_row.cells[0] == "0" for other_row in rows_below)
        return has_query_zero or not has_item_zero or len(row.cells) >= MIN_COLUMN_NUMBERS_WIDTH
    shared_cells = _find_shared_cells(row, rows_below)
    if shared_cells or not rows_below:
        # One id may be a word such as `query`.
        return len(shared_cells) == 1 < len(row.cells) and all(map(is_name, row.cells))
    if any(map(is_name, row.cells)):
        return True
    query_patterns = {mask_digits(other_row.cells[0]) for other_row in rows_below}
    if _has_values(row) or mask_digits(row.cells[0]) in query_patterns:
        return False
    for index, name in enumerate(row.cells):
        cells = list(filter(None, (other_row.get_cell(index) for other_row in rows_below)))
        for classify in (NUMBER_PATTERN.fullmatch, re.compile(r"\d").search):
            if name and cells and not classify(name) and all(map(classify, cells)):
                return True
    return False
