"""The tokeniser of files whose rows may differ in length: lists, splits and other id files."""

import csv
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

lazy import polars as pl

from cbench.errors import CbenchError
from cbench.formats import delimited
from cbench.formats.cells import DELIMITERS, SAMPLE_ROW_COUNT, Row, mask_characters
from cbench.formats.column_names import PAIR_TABLE_NAMES
from cbench.formats.delimited import ROW, iter_rows, parse_delimiter
from cbench.formats.text import (
    SPREADSHEET_SUFFIXES,
    get_format_suffix,
    is_delimited_text,
    read_lines,
)
lazy from cbench.formats.nested_tables import flatten_table
lazy from cbench.formats.spreadsheets import open_sheet
lazy from cbench.formats.tables import Table, format_cells, load_table

# A dataclass evaluates its annotations, but not this alias, so plain text does not import Polars.
type OptionalTable = Table | None


@dataclass(frozen=True)
class RowFile:
    """The non-empty rows of a file, with any title and header, without their trailing empty cells.

    Attributes:
        path: The file or directory.
        read_rows: Returns a new iterable of all rows.
        delimiter: The cell delimiter of delimited text, or None for other file formats.
        table: The table, if its file format stores column names. The names are then row 0.
    """

    path: Path
    read_rows: Callable[[], Iterable[Row]]
    delimiter: str | None = None
    table: OptionalTable = None

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows."""
        return list(islice(self._iter_rows(), SAMPLE_ROW_COUNT))

    @cached_property
    def rows(self) -> list[Row]:
        """All rows."""
        return self.sample if len(self.sample) < SAMPLE_ROW_COUNT else list(self._iter_rows())

    def _iter_rows(self) -> Iterator[Row]:
        for row in self.read_rows():
            while row.cells and not row.cells[-1]:
                row.cells.pop()
            if row.cells:
                yield row

    def map_cells(self, function: Callable[[str], str]) -> RowFile:
        """Return a copy with `function` applied to each cell."""

        def read_rows() -> Iterator[Row]:
            return (Row(line, [*map(function, cells)]) for line, cells in self.read_rows())

        return replace(self, read_rows=read_rows)

    def format_location(self, row: Row) -> str:
        """Return the file and line of `row`, for a message."""
        if not row.line:
            return str(self.path)
        return f"{self.path}, {'line' if self.delimiter else 'row'} {row.line}"

    def validate_quotes(self) -> None:
        """Raise CbenchError if an unclosed quote has merged lines into one cell."""
        for row in self.rows:
            if "\n" in "".join(row.cells):
                raise CbenchError(
                    f"{self.format_location(row)}: a quote is not closed on this line. "
                    "Close or remove it."
                )


def open_row_files(
    path: Path, delimiter: str | None = None, has_catalogue: bool = False
) -> list[RowFile]:
    """Tokenise a file in each plausible way. `select_row_file` selects one result.

    Args:
        path: The file, or a directory of Parquet files.
        delimiter: The value of `--delimiter`. It applies to a text file that contains it.
        has_catalogue: Whether every id is known, so that each delimiter can be tried.

    Returns:
        The tokenisations, in order of precedence.

    Raises:
        CbenchError: The file is unreadable.
    """
    if get_format_suffix(path) in SPREADSHEET_SUFFIXES:
        return [RowFile(path, open_sheet(path, PAIR_TABLE_NAMES).iter_rows)]
    if not is_delimited_text(path):
        table = flatten_table(load_table(path))
        return [RowFile(path, lambda: _iter_table_rows(table), table=table)]
    lines = read_lines(path)
    if delimiter is not None:
        delimiter = parse_delimiter(delimiter)
        if any(delimiter in line for line in lines):
            return [_tokenise_lines(path, lines, delimiter)]
    delimiters = _find_delimiters(lines)
    if has_catalogue:
        delimiters = [*dict.fromkeys([*delimiters, *DELIMITERS])]
        delimiters.sort(key=lambda candidate: candidate == " ")
    return [_tokenise_lines(path, lines, candidate) for candidate in delimiters]


def _tokenise_lines(path: Path, lines: Sequence[str], delimiter: str) -> RowFile:
    def read_rows() -> Iterator[Row]:
        try:
            yield from iter_rows(path, (f"{line.strip(' ')}\n" for line in lines), delimiter)
        except csv.Error as error:
            raise CbenchError(f"{path} is not valid CSV: {error}. Save it again.") from None

    return RowFile(path, read_rows, delimiter)


def _find_delimiters(lines: Sequence[str]) -> list[str]:
    """Return the delimiters that may split `lines`, in order of precedence."""
    non_empty_lines = [line for line in lines if line.strip(DELIMITERS)]
    sample_lines = non_empty_lines[:: len(non_empty_lines) // SAMPLE_ROW_COUNT + 1]
    masked_lines = [row for line in sample_lines for row in delimited.mask_quoted_cells([line])]
    line_counts = delimited.count_delimited_lines(masked_lines)
    max_count = max(line_counts.values())
    delimiters = [delimiter for delimiter, count in line_counts.items() if 2 * count > max_count]
    # Ids often contain spaces, so a space is a candidate only if other delimiters are rare.
    if sum(" " in line for line in masked_lines) >= max(2 * max_count, 1):
        delimiters.append(" ")
    return delimiters or [","]


def select_row_file(
    candidates: Sequence[RowFile], get_known_ids: Callable[[], Container[str]], has_catalogue: bool
) -> RowFile:
    """Select the tokenisation in which most rows start with a known id.

    Args:
        candidates: The result of `open_row_files`.
        get_known_ids: Returns the ids of the catalogue, or those of the other file.
        has_catalogue: Whether the known ids are complete. If so, all cells are counted.

    Returns:
        One of `candidates`.

    Raises:
        CbenchError: Without a catalogue, a comma and a semicolon match equally many ids.
    """
    if len(candidates) == 1:
        return candidates[0]
    known_ids = get_known_ids()

    def count_known_cells(file: RowFile) -> int:
        try:
            rows = [cells for _, cells in file.sample if cells[0] in known_ids]
        except CbenchError:  # Its quotes are unbalanced under this delimiter.
            return -1
        if has_catalogue:
            return sum(cell in known_ids for cells in rows for cell in cells)
        return len(rows)

    match_counts = list(map(count_known_cells, candidates))
    best_files = [
        file
        for file, count in zip(candidates, match_counts, strict=True)
        if count == max(match_counts)
    ]
    if len(best_files) > 1 and not has_catalogue:
        best_files = list(filter(_has_uniform_ids, best_files)) or best_files
    if not has_catalogue and [file.delimiter for file in best_files[:2]] == [",", ";"]:
        raise CbenchError(
            f"{best_files[0].path} may be delimited by commas or by semicolons. "
            "Select one with --delimiter."
        )
    return best_files[0]


def _has_uniform_ids(file: RowFile) -> bool:
    """Return whether all ids share one pattern, as in `a::1,a::2` split at commas."""
    try:
        rows = file.sample[len(file.sample) // 2 :]
    except CbenchError:
        return False
    patterns = {mask_characters(cell) for row in rows for cell in row.cells}
    return len(patterns) == 1 and any(len(row.cells) > 1 for row in rows)


def _iter_table_rows(table: Table) -> Iterator[Row]:
    """Yield the column names, and then each row as text, with a cell for each list element."""
    yield Row(0, list(table.schema))
    columns = [
        pl.lit(None).alias(name)
        if dtype in (pl.Struct, pl.Binary)
        else format_cells(pl.col(name), dtype)
        for name, dtype in table.schema.items()
    ]
    for row_number, *values in table.collect(table.rows.select(ROW, *columns)).iter_rows():
        cells = []
        for value in values:
            cells += value if isinstance(value, list) else [value]
        yield Row(row_number, [cell if isinstance(cell, str) else "" for cell in cells])
