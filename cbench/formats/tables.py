"""The table reader: delimited text, Parquet, JSON Lines and xlsx."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import unquote

lazy import polars as pl

from cbench.errors import CbenchError, format_names
from cbench.formats import delimited
from cbench.formats.cells import Row
from cbench.formats.column_names import normalise_column_name
from cbench.formats.delimited import ROW as ROW
from cbench.formats.headers import HEADER_SEARCH_ROWS, find_header
from cbench.formats.text import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    build_corruption_error,
    build_encoding_error,
    get_format_suffix,
    is_delimited_text,
    open_text,
    validate_not_pickle,
)
lazy from cbench.formats.spreadsheets import open_sheet

OVERFLOW_COLUMN = "(overflow)"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Larger integers may have been rounded. A spreadsheet keeps 15 digits.
MAX_FLOAT64_ID = 10**15 - 1
MAX_FLOAT32_ID = 2**24 - 1
# Data frames write an integer column as floats if it once had a missing value.
FLOAT_ID_PATTERN = r"^(\d{1,15})[.,]00?$"


class ColumnSpec(NamedTuple):
    """A column's name, its parsed values (null if invalid), and its expected format."""

    column: str
    values: pl.Expr
    expected: str


@dataclass(frozen=True)
class Table:
    """A lazily read table.

    Attributes:
        path: The file or directory.
        rows: The data rows: `ROW`, which is the 1-based line or row number, and each column.
            The cells of delimited text are trimmed strings, and null if empty.
        schema: The type of each column, in file order. Without a header, the columns are named
            by position: "1", "2" and so on.
        has_header: Whether the file defines the column names.
        delimiter: The cell delimiter of delimited text, or None for other file formats.
    """

    path: Path
    rows: pl.LazyFrame
    schema: Mapping[str, pl.DataType]
    has_header: bool = True
    delimiter: str | None = None

    def format_location(self, row: int) -> str:
        """Return the file and line of a value of `ROW`, for a message."""
        return f"{self.path}, {'line' if self.delimiter else 'row'} {row}"

    def find_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns that have one of `names`, compared by `normalise_column_name`."""
        expected_names = set(map(normalise_column_name, names))
        return [column for column in self.schema if normalise_column_name(column) in expected_names]

    def resolve_column(
        self, option: str, requested_column: str | int | None, default_names: Collection[str] = ()
    ) -> str:
        """Return the column that an option selects, or else the only one with a default name.

        Args:
            option: The option, for messages.
            requested_column: The option's value: a name, or else a 1-based position.
            default_names: The names to search for if `requested_column` is None.

        Returns:
            The name of the column.

        Raises:
            CbenchError: No column matches, or several do.
        """
        name = "" if requested_column is None else str(requested_column)
        columns = list(self.schema)
        if name in columns:
            return name
        matches = self.find_columns([name] if name else default_names)
        if len(matches) == 1:
            return matches[0]
        if name in map(str, range(1, len(columns) + 1)):
            return columns[int(name) - 1]
        if matches:
            detail = f"It could be {format_names(matches)}."
        elif self.has_header:
            column_names = ", ".join(map(repr, columns[:12]))
            detail = f"Its header contains {column_names}{', …' if len(columns) > 12 else ''}."
        else:
            first_rows = self.collect(self.rows.select(columns[:12]).head(1)).rows()
            cells = [str(cell)[:20] for row in first_rows for cell in row]
            detail = (
                f"No header was recognised in {cells}. Specify a position from 1 to "
                f"{len(columns)}, or check --header and --delimiter."
            )
        if name and not matches:
            hints = [
                f" Did you mean {suggestion!r}?"
                for suggestion in get_close_matches(name, columns, 1)
            ]
            raise CbenchError(
                f"{self.path} has no column {name!r} for {option}.{''.join(hints)} {detail}"
            )
        raise CbenchError(f"{self.path}: name the column for {option}. {detail}")

    def parse_ids(self, column: str) -> ColumnSpec:
        """Parse a column as text ids. A float is an id only if it is an exact integer.

        Args:
            column: The name of the column.

        Returns:
            The specification for `read_columns`.

        Raises:
            CbenchError: The column's dtype is not valid for ids.
        """
        dtype = self.schema[column]
        cells = pl.col(column)
        if dtype.is_float():
            ids = _format_integral_floats(cells, dtype)
            return ColumnSpec(column, ids, "an id as text, since a float may be rounded")
        if dtype.is_decimal():
            return ColumnSpec(column, format_cells(cells, dtype), "an id")
        if not (dtype.is_integer() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)):
            raise CbenchError(
                f"{self.path}: the column {column!r} has dtype {dtype}; "
                "expected strings or integers."
            )
        if not self.delimiter:
            cells = cells.cast(pl.String).str.strip_chars().replace("", None)
        return ColumnSpec(column, cells, "an id")

    def parse_numbers(self, column: str) -> ColumnSpec:
        """Parse a column as finite float64 values. Durations become seconds.

        Args:
            column: The name of the column.

        Returns:
            The specification for `read_columns`.

        Raises:
            CbenchError: The column's dtype is not valid for numbers.
        """
        dtype = self.schema[column]
        cells = pl.col(column)
        if dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        elif not (dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Null)):
            raise CbenchError(
                f"{self.path}: the column {column!r} has dtype {dtype}; expected numbers."
            )
        elif self.delimiter == ";":
            cells = cells.str.replace(",", ".", literal=True)
        values = cells.cast(pl.Float64, strict=False)
        finite_values = pl.when(values.is_finite()).then(values)
        return ColumnSpec(column, finite_values, "a finite number such as 1234.5")

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        """Run a query on `rows` without loading the entire file into memory.

        Args:
            query: A query that is derived from `rows`.

        Returns:
            Its result.

        Raises:
            CbenchError: The file is corrupt.
        """
        with _translate_errors(self.path):
            return query.collect(engine="streaming")

    def get_first_value(self, column: str) -> object:
        """Return the first value of a column that is not null, or None."""
        cells = self.collect(self.rows.select(column).drop_nulls().head(1))
        return cells.item() if len(cells) else None

    def read_columns(
        self, columns: Mapping[str, ColumnSpec], nullable: Container[str] = ()
    ) -> pl.DataFrame:
        """Read and validate columns in one pass.

        Args:
            columns: The columns to read, by their name in the result.
            nullable: The keys of `columns` whose values may be null.

        Returns:
            `ROW` and each of `columns`.

        Raises:
            CbenchError: There is no row, a row is longer than the header, or a cell is invalid.
        """
        has_overflow = pl.col(OVERFLOW_COLUMN).is_not_null() if self.delimiter else pl.lit(False)
        values = [spec.values.alias(name) for name, spec in columns.items()]
        frame = self.collect(self.rows.select(ROW, has_overflow.alias(OVERFLOW_COLUMN), *values))
        if frame.is_empty():
            raise CbenchError(f"{self.path} has no rows below its header. Check the file.")
        if frame[OVERFLOW_COLUMN].any():
            location = self.format_location(frame[ROW].filter(frame[OVERFLOW_COLUMN])[0])
            raise CbenchError(
                f"{location} has more cells than the "
                f"{'header' if self.has_header else 'other rows'}. "
                "Name every column, and quote a cell that contains the delimiter."
            )
        for name, spec in columns.items():
            invalid_count = frame[name].null_count()
            if invalid_count and name not in nullable:
                row = frame[ROW].filter(frame[name].is_null())[0]
                query = self.rows.filter(pl.col(ROW) == row).select(spec.column)
                cell = self.collect(query).row(0)[0]
                content = "is empty" if cell is None else f"contains {str(cell)[:40]!r}"
                raise CbenchError(
                    f"{self.format_location(row)}: the column {spec.column!r} {content}. "
                    f"Write {spec.expected}, or remove the row ({invalid_count:,} in total)."
                )
        return frame.drop(OVERFLOW_COLUMN)


def _format_integral_floats(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return the digits of each float that is an exact integer, and null for the others."""
    max_id = MAX_FLOAT64_ID if dtype == pl.Float64 else MAX_FLOAT32_ID
    is_exact = (cells == cells.floor()) & (cells.abs() <= max_id)
    return pl.when(is_exact).then(cells).cast(pl.Int64, strict=False).cast(pl.String)


def format_cells(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert typed cells to text.

    Args:
        cells: A column of scalars, or of lists of scalars.
        dtype: Its type.

    Returns:
        Trimmed text, or lists of it. A float that may be a rounded id keeps its decimal point,
        and NaN becomes null.
    """
    if isinstance(dtype, pl.List | pl.Array):
        elements = format_cells(pl.element(), cast(pl.DataType, dtype.inner))
        return cells.cast(pl.List(dtype.inner)).list.eval(elements)
    if dtype.is_float():
        float_text = cells.fill_nan(None).cast(pl.String)
        return _format_integral_floats(cells, dtype).fill_null(float_text)
    if dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    text = cells.cast(pl.String).str.strip_chars()
    return text.str.replace(r"\.0+$", "") if dtype.is_decimal() else text


def normalise_integer_ids(ids: pl.Series) -> pl.Series:
    """Return text ids with `12.0` as `12`, provided that all of them are integers."""
    integers = ids.str.replace(FLOAT_ID_PATTERN, "${1}")
    return integers if integers.str.contains(r"^\d+$").all() else ids


def load_table(
    path: Path,
    column_names: Collection[str] = (),
    *,
    delimiter: str | None = None,
    header: bool | None = None,
) -> Table:
    """Open a table. Its suffix selects the format, and a directory contains Parquet files.

    Args:
        path: The file or directory.
        column_names: The names that this format's columns may have. They identify the header.
        delimiter: The value of `--delimiter`, or None to detect it.
        header: The value of `--header/--no-header`, or None to apply `find_header`.

    Returns:
        The table. `Table.read_columns` reads and validates its rows.

    Raises:
        CbenchError: The file is missing, corrupt or empty, or its dialect is ambiguous.
    """
    validate_not_pickle(path)
    if not path.is_dir() and not path.is_file():
        raise CbenchError(f"{path} is missing, or is not a regular file. Check the path.")
    suffix = get_format_suffix(path)
    with _translate_errors(path):
        if path.is_dir() or suffix in PARQUET_SUFFIXES:
            return _wrap_named_columns(path, _scan_parquet(path))
        if suffix in JSON_LINES_SUFFIXES:
            return _wrap_named_columns(path, _scan_json_lines(path))
        if suffix in SPREADSHEET_SUFFIXES:
            return _load_spreadsheet(path, column_names, header)
        return _load_delimited(path, column_names, delimiter, header)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if "utf8" in str(error).lower().replace("-", "") and is_delimited_text(path):
            raise build_encoding_error(path) from None
        raise build_corruption_error(path, error) from None


def _wrap_named_columns(path: Path, rows: pl.LazyFrame) -> Table:
    old_names = rows.collect_schema().names()
    new_names = _build_column_names(path, old_names)
    rows = rows.rename(dict(zip(old_names, new_names, strict=True)))
    return Table(path, rows.with_row_index(ROW, 1), rows.collect_schema())


def _scan_parquet(path: Path) -> pl.LazyFrame:
    if not path.is_dir():
        return pl.scan_parquet(path, glob=False)
    # Spark and Hive write metadata such as _SUCCESS and .part-0.crc to the same directory.
    part_paths = [
        part_path
        for part_path in sorted(path.rglob("*"))
        if part_path.is_file()
        and not any(name.startswith((".", "_")) for name in part_path.relative_to(path).parts)
    ]
    if not any(part_path.suffix.lower() in PARQUET_SUFFIXES for part_path in part_paths):
        raise CbenchError(f"{path} is a directory without .parquet files. Specify a table file.")
    part_paths = [
        part_path for part_path in part_paths if part_path.suffix.lower() in (*PARQUET_SUFFIXES, "")
    ]
    # Partition values stay text, so that item=007 keeps its zeros.
    frames = []
    for part_path in part_paths:
        frame = pl.scan_parquet(part_path, glob=False, hive_partitioning=False)
        partitions = [name.partition("=") for name in part_path.relative_to(path).parent.parts]
        values = {
            key: pl.lit(None if value == HIVE_NULL else unquote(value), pl.String)
            for key, separator, value in partitions
            if separator and key not in frame.collect_schema()
        }
        frames.append(frame.with_columns(**values))
    return pl.concat(frames, how="diagonal_relaxed")


def _scan_json_lines(path: Path) -> pl.LazyFrame:
    with open_text(path) as file:
        content = file.read().encode()
    if not content.lstrip().startswith(b"{"):
        raise CbenchError(f"{path} is not JSON Lines. Write one JSON object on each line.")
    return pl.read_ndjson(content, infer_schema_length=None).lazy()


def _build_column_names(location: object, cells: Sequence[str]) -> list[str]:
    # Polars reads the names * and ^a$ as patterns.
    names = [cell.lstrip("^") for cell in cells]
    names = [
        f"(column {position})" if name in ("", "*", ROW, OVERFLOW_COLUMN) else name
        for position, name in enumerate(names, 1)
    ]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise CbenchError(
            f"{location}: several columns are named {format_names(duplicates)}. "
            "Use a unique name for each column in the header."
        )
    return names


def _name_columns(path: Path, first_rows: Sequence[Row], header_index: int | None) -> list[str]:
    if not first_rows:
        raise CbenchError(f"{path} is empty; expected a table. Check the file.")
    cell_counts = [max(i for i, cell in enumerate(row.cells, 1) if cell) for row in first_rows]
    if header_index is None:
        return [str(position) for position in range(1, max(cell_counts) + 1)]
    line, cells = first_rows[header_index]
    return _build_column_names(f"{path}, line {line}", cells[: cell_counts[header_index]])


def _filter_data_rows(rows: pl.LazyFrame, names: Sequence[str], header: Row | None) -> pl.LazyFrame:
    """Remove empty rows, the header, and the copies of it that concatenated exports contain."""
    is_skipped = pl.all_horizontal(pl.exclude(ROW).is_null())
    if header:
        matches = [
            pl.col(name).cast(pl.String).eq_missing(cell or None)
            for name, cell in zip(names, header.cells, strict=False)
        ]
        is_skipped |= (pl.col(ROW) == header.line) | pl.all_horizontal(matches)
    return rows.filter(~is_skipped)


def _load_delimited(
    path: Path,
    column_names: Collection[str],
    delimiter: str | None,
    header: bool | None,
) -> Table:
    if delimiter is None:
        delimiter = delimited.detect_delimiter(path, column_names)
    else:
        delimiter = delimited.parse_delimiter(delimiter)
    first_rows = delimited.read_first_rows(path, delimiter)
    header_index = find_header(path, first_rows, column_names, header)
    names = _name_columns(path, first_rows, header_index)
    header_row = None if header_index is None else first_rows[header_index]
    first_line = (header_row or first_rows[0]).line
    rows = delimited.scan_cells(path, delimiter, first_line, [*names, OVERFLOW_COLUMN])
    rows = _filter_data_rows(rows, names, header_row)
    return Table(path, rows, dict.fromkeys(names, pl.String()), bool(header_row), delimiter)


def _load_spreadsheet(path: Path, column_names: Collection[str], header: bool | None) -> Table:
    sheet = open_sheet(path, column_names)
    first_rows = list(islice(sheet.iter_rows(), HEADER_SEARCH_ROWS))
    header_index = find_header(path, first_rows, column_names, header)
    names = _name_columns(path, first_rows, header_index)
    header_row = None if header_index is None else first_rows[header_index]
    skipped_count = header_row.line if header_row else 0
    frame = sheet.read_typed_cells(skipped_count)
    cells = frame.lazy().select(pl.nth(index).alias(name) for index, name in enumerate(names))
    cells = cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    rows = _filter_data_rows(cells.with_row_index(ROW, skipped_count + 1), names, header_row)
    return Table(path, rows, cells.collect_schema(), bool(header_row))
