"""Splits delimited text into cells."""

import csv
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched, islice
from pathlib import Path

lazy import duckdb
lazy import polars as pl

from cbench.errors import CbenchError
from cbench.formats.cells import NUMBER_PATTERN, Row
from cbench.formats.column_names import normalise_column_name
from cbench.formats.headers import HEADER_SEARCH_ROWS
from cbench.formats.text import build_encoding_error, open_text

ROW = "(row)"
DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
# With these delimiters, a cell never spans lines, and quotes are literal characters unless they
# enclose the entire cell.
UNQUOTED_DELIMITERS = ("\t", "::")
DETECTED_DELIMITERS = (*UNQUOTED_DELIMITERS, ",", ";", "|")
QUOTED_CELL_PATTERN = r'"(?:[^"]|"")*"'
CELLS_PER_BATCH = 1_000_000


def parse_delimiter(value: str) -> str:
    """Return the delimiter that the `--delimiter` argument `value` specifies.

    Args:
        value: A delimiter, or `tab` or `space`.

    Returns:
        The delimiter.

    Raises:
        CbenchError: `value` is not a supported delimiter.
    """
    delimiter = DELIMITER_ALIASES.get(value.lower(), value)
    if not re.fullmatch(r"::|[\t !#-/:-@\[-`{-~\x01\x1f]", delimiter):
        raise CbenchError(
            f"--delimiter {value!r}: expected one punctuation character, '::', tab or space."
        )
    return delimiter


def mask_quoted_cells(lines: Iterable[str]) -> list[str]:
    """Return the rows in `lines` with each quoted cell replaced by a letter."""
    text = "\n".join(line.strip(" \n") for line in lines)
    return re.sub(rf"(?<![^\n\t,;| ]){QUOTED_CELL_PATTERN}(?![^\n\t,;| ])", "x", text).split("\n")


def count_delimited_lines(masked_lines: Sequence[str]) -> dict[str, int]:
    """Return how many of `masked_lines` contain each delimiter, in order of precedence."""
    return {
        delimiter: sum(delimiter in line for line in masked_lines)
        for delimiter in DETECTED_DELIMITERS
    }


def detect_delimiter(path: Path, column_names: Collection[str]) -> str:
    """Return the delimiter of a text file. For a file of one column it is a comma.

    Args:
        path: The file.
        column_names: The names that its header may contain.

    Returns:
        The delimiter.

    Raises:
        CbenchError: The file is unreadable, or several delimiters are equally plausible.
    """
    with open_text(path) as file:
        lines = list(islice(filter(str.strip, file), 4 * HEADER_SEARCH_ROWS))
    if any("\0" in line for line in lines):
        raise build_encoding_error(path)
    names = set(map(normalise_column_name, column_names))
    for line in lines[:HEADER_SEARCH_ROWS]:
        for delimiter in DETECTED_DELIMITERS:
            cells = [normalise_column_name(cell).strip('"') for cell in line.split(delimiter)]
            if len(names.intersection(cells)) > 1:
                return delimiter
    masked_lines = mask_quoted_cells(lines)
    line_counts = count_delimited_lines(masked_lines)
    candidates = [
        delimiter for delimiter, count in line_counts.items() if 2 * count >= len(masked_lines)
    ]
    for line in masked_lines[:HEADER_SEARCH_ROWS]:
        for delimiter in candidates:
            cells = list(map(normalise_column_name, line.split(delimiter)))
            if len(cells) > 1 and not names.isdisjoint(cells):
                return delimiter
    if not candidates:
        return ","
    # DuckDB's sniffer does not support `::`, and selects the commas inside TSV cells over tabs.
    if len(candidates) == 1 or candidates[0] in UNQUOTED_DELIMITERS:
        return candidates[0]
    rectangular_delimiters = [
        delimiter
        for delimiter in candidates
        if len({line.count(delimiter) for line in masked_lines}) == 1
    ]
    sniffed_delimiter = _sniff_delimiter(lines)
    if (
        len(rectangular_delimiters) > 1
        or sniffed_delimiter is None
        or sniffed_delimiter not in candidates
    ):
        raise CbenchError(
            f"{path} may be delimited by any of {' '.join(candidates)}. "
            "Select one with --delimiter."
        )
    return sniffed_delimiter


def _sniff_delimiter(lines: Sequence[str]) -> str | None:
    # DuckDB would expand wildcards in the user's path, so it reads a copy of the sample.
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as connection:
        sample_path = Path(directory, "sample.csv")
        sample_path.write_text("".join(lines), "utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, comment = '')"
        try:
            return str(connection.execute(query, [str(sample_path)]).fetchall()[0][0])
        except duckdb.Error:
            return None


def iter_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the non-empty rows of delimited text, with trimmed cells.

    Args:
        path: The file, for messages.
        lines: Its lines, with their terminators.
        delimiter: The cell delimiter.

    Yields:
        Each row, with the line on which it starts.

    Raises:
        CbenchError: A quoted cell extends over lines that are valid rows themselves.
    """
    if delimiter in UNQUOTED_DELIMITERS:
        rows = _iter_single_line_rows(lines, delimiter)
    else:
        rows = _iter_quoted_rows(path, lines, delimiter)
    return (row for row in rows if any(row.cells))


def _iter_single_line_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    previous_cell_count = 0
    for line_number, line in enumerate(lines, 1):
        cells = line.split(delimiter)
        # Quotes escape a delimiter only in a row that would otherwise change the cell count.
        if len(cells) != previous_cell_count and '"' in line:
            cells = re.findall(
                f"({QUOTED_CELL_PATTERN}|.*?){delimiter}", line.rstrip("\n") + delimiter
            )
        if line.strip():
            previous_cell_count = len(cells)
        yield Row(line_number, [_unquote_cell(cell.strip()) for cell in cells])


def _unquote_cell(cell: str) -> str:
    return (
        cell[1:-1].replace('""', '"').strip() if re.fullmatch(QUOTED_CELL_PATTERN, cell) else cell
    )


def _iter_quoted_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    row_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    # One cell may contain an entire vector.
    csv.field_size_limit(2**31 - 1)
    line_number = 1
    previous_cell_count = 1
    for cells in csv.reader(record_lines(), delimiter=delimiter, skipinitialspace=True):
        if len(row_lines) > 1 and _are_separate_rows(
            row_lines, cells, delimiter, previous_cell_count
        ):
            raise CbenchError(
                f"{path}, line {line_number}: a quote is not closed on this line, and would "
                "merge the rows below it into one cell. Close or remove the quote."
            )
        yield Row(line_number, list(map(str.strip, cells)))
        line_number += len(row_lines)
        previous_cell_count = len(cells) or previous_cell_count
        row_lines.clear()


def _are_separate_rows(
    lines: Sequence[str], cells: Sequence[str], delimiter: str, cell_count: int
) -> bool:
    """Return whether the `lines` of the row `cells` are valid rows of `cell_count` cells."""

    def is_number(cell: str) -> bool:
        return bool(NUMBER_PATTERN.fullmatch(cell.strip(' "\n')))

    quoted_index = next((index for index, cell in enumerate(cells) if "\n" in cell), 0)
    first_cells = lines[0].split(delimiter)
    if len(first_cells) < cell_count:
        return False
    # As a separate row, the first line would have text where the multi-line row has a number.
    trailing_cells = zip(reversed(cells[quoted_index + 1 :]), reversed(first_cells), strict=False)
    if len(cells) == cell_count and any(
        is_number(cell) and first_cell.strip() and not is_number(first_cell)
        for cell, first_cell in trailing_cells
    ):
        return False
    expected_types = list(map(is_number, cells[:quoted_index]))
    rows = [line.split(delimiter) for line in lines[1:] if line.strip()]
    valid_count = sum(
        len(row) >= cell_count and list(map(is_number, row[:quoted_index])) == expected_types
        for row in rows
    )
    return 2 * valid_count > len(rows)


def read_first_rows(path: Path, delimiter: str) -> list[Row]:
    """Return the rows among which `find_header` searches."""
    with open_text(path) as file:
        return list(islice(iter_rows(path, file, delimiter), HEADER_SEARCH_ROWS))


def scan_cells(path: Path, delimiter: str, first_line: int, names: Sequence[str]) -> pl.LazyFrame:
    """Scan the first `len(names)` cells of each row from `first_line` on.

    Args:
        path: The file.
        delimiter: The cell delimiter.
        first_line: The 1-based line of the first row.
        names: The column names of the result.

    Returns:
        The line number `ROW`, and a column of trimmed text for each name. Empty cells are null.
    """
    lines = pl.scan_lines(path, glob=False, row_index_name=ROW, row_index_offset=1)
    lines = lines.filter(pl.col(ROW) >= first_line)
    line = pl.col("line").str.strip_prefix("\ufeff")
    # Most large files have no quotes and no whitespace in their cells, and need no trimming.
    special_character_pattern = r'["\s--\t]' if delimiter == "\t" else r'["\s]'
    summary = (
        lines.filter(pl.col("line").str.contains(special_character_pattern))
        .select(
            needs_trimming=pl.len() > 0,
            has_quotes=line.str.contains('"', literal=True).any(),
            has_carriage_returns=line.str.contains("\r", literal=True).any(),
        )
        .collect(engine="streaming")
    )
    needs_trimming, has_quotes, has_carriage_returns = summary.row(0)
    is_unquoted = delimiter in UNQUOTED_DELIMITERS
    is_irregular = (
        has_carriage_returns or delimiter == " " or _has_cr_line_endings(path, first_line)
    )
    if has_quotes and is_unquoted and not is_irregular:
        content_pattern = '(?:[^"]|"")*'
        quoted_delimiter_pattern = (
            f'(?:^|{delimiter})"{content_pattern}{delimiter}{content_pattern}"(?:{delimiter}|$)'
        )
        query = lines.select(line.str.contains(quoted_delimiter_pattern).any())
        is_irregular = query.collect(engine="streaming").item()
    elif has_quotes and not is_irregular:
        # Polars misparses non-standard quoting, and does not count the lines inside a cell.
        escaped_delimiter = f"\\x{ord(delimiter):02x}"
        cell_pattern = f'(?:{QUOTED_CELL_PATTERN}|[^"{escaped_delimiter}]*)'
        is_strict = line.str.contains(
            f"^{cell_pattern}(?:{escaped_delimiter}{cell_pattern})*$"
        ).all()
        is_irregular = not lines.select(is_strict).collect(engine="streaming").item()
    if is_irregular:
        rows = _read_cells(path, delimiter, first_line, names).lazy()
    elif delimiter == "::":
        cells = line.str.split_exact(delimiter, len(names) - 1).struct.rename_fields(names)
        rows = lines.select(ROW, cells.struct.unnest())
    else:
        rows = pl.scan_csv(
            path,
            has_header=False,
            separator=delimiter,
            quote_char='"' if has_quotes and not is_unquoted else None,
            skip_lines=first_line - 1,
            schema=dict.fromkeys(names, pl.String),
            truncate_ragged_lines=True,
            glob=False,
            missing_columns="insert",
            extra_columns="ignore",
        ).with_row_index(ROW, first_line)
        if not needs_trimming:
            return rows
    text = pl.exclude(ROW).str.strip_chars()
    if has_quotes and is_unquoted and not is_irregular:
        unquoted_text = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"')
        is_quoted = text.str.contains(f"^{QUOTED_CELL_PATTERN}$")
        text = pl.when(is_quoted).then(unquoted_text.str.strip_chars()).otherwise(text)
    return rows.with_columns(pl.when(text != "").then(text))


def _has_cr_line_endings(path: Path, first_line: int) -> bool:
    """Return whether a line up to `first_line` ends in CR alone, which Polars does not count."""
    with open_text(path) as file:
        for _ in islice(file, first_line):
            pass
        return "\r" in (file.newlines if isinstance(file.newlines, tuple) else [file.newlines])


def _read_cells(path: Path, delimiter: str, first_line: int, names: Sequence[str]) -> pl.DataFrame:
    schema = pl.Schema({ROW: pl.UInt32(), **dict.fromkeys(names, pl.String())})
    frames = [pl.DataFrame(schema=schema)]
    padding = [""] * len(names)
    with open_text(path) as file:
        records = (
            (row.line, *(row.cells + padding)[: len(names)])
            for row in iter_rows(path, file, delimiter)
            if row.line >= first_line
        )
        for batch in batched(records, CELLS_PER_BATCH // len(names) + 1, strict=False):
            frames.append(pl.DataFrame(batch, schema, orient="row"))
    return pl.concat(frames)
