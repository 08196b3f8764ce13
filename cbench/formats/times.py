"""Parses a column of times: numbers in one unit, or dates."""

import math
import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cbench.errors import CbenchError
from cbench.formats.cells import MAX_EPOCH_SECONDS, MIN_EPOCH_SECONDS
from cbench.formats.tables import ROW, ColumnSpec, Table

ISO_DATE_DESCRIPTION = "an ISO date such as 2024-01-31 or 2024-01-31T18:05:00Z"
ISO_TIME_FORMATS = ("T%H:%M:%S%.f", "T%H:%M:%S%.f%#z", "", "T%H:%M", "T%H:%M%#z")
TIME_FORMATS = (" %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p")
# The patterns are needed because %Y also accepts a year of two digits.
DATE_FORMATS = {
    r"^\d{4}/\d\d?/": "%Y/%m/%d",
    r"^\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"^\d\d? [A-Za-z]{3} \d{4}": "%d %b %Y",
}
SLASH_DATE = r"^(\d\d?)/(\d\d?)/\d{4}"
SCIENTIFIC_NUMBER = r"^\d[.,]?(\d*)[eE]\+?(\d+)$"


def parse_times(table: Table, column: str) -> tuple[ColumnSpec, bool]:
    """Parse a column as numbers, or as dates in the format of its first value.

    Args:
        table: The table.
        column: The name of its column of times.

    Returns:
        The column, and whether it contains dates. Dates become Unix seconds.

    Raises:
        CbenchError: The column's dtype is not valid for times, or the day-month order is ambiguous.
    """
    if table.schema[column] in (pl.Date, pl.Datetime):
        return ColumnSpec(column, pl.col(column).dt.epoch("us") / 1e6, ISO_DATE_DESCRIPTION), True
    numbers = table.parse_numbers(column)
    if table.schema[column] == pl.String:
        first_number = table.rows.drop_nulls(column).head(1).select(numbers.values)
        if table.collect(first_number).null_count().item():
            return ColumnSpec(column, _parse_dates(table, column), ISO_DATE_DESCRIPTION), True
    return numbers, False


def parse_iso_date(text: str) -> float | None:
    """Return the Unix seconds of an ISO date, or None. A time without a zone is UTC."""
    seconds: float | None = pl.select(_parse_iso_dates(pl.lit(text))).item()
    return seconds


def infer_units_per_second(times: NDArray[np.float64]) -> float | None:
    """Return 1 for Unix seconds, 1000 for milliseconds and so on, or None for other numbers."""
    for units in (1.0, 1e3, 1e6, 1e9):
        if times.min() >= MIN_EPOCH_SECONDS * units and times.max() < MAX_EPOCH_SECONDS * units:
            return units
    return None


def validate_numeric_times(
    table: Table,
    column: str,
    times: NDArray[np.float64],
    row_numbers: pl.Series,
    has_exponents: bool,
) -> None:
    """Raise CbenchError if Unix times mix units or are rounded, which would reorder the events.

    Args:
        table: The table.
        column: Its column of times.
        times: The parsed values.
        row_numbers: The `ROW` of each value.
        has_exponents: Whether any cell is text in scientific notation.
    """
    max_time = float(times.max())
    if max_time < MIN_EPOCH_SECONDS:
        return
    is_small = times < max_time / 100
    if is_small.any():
        min_large_time = times.min(where=~is_small, initial=max_time)
        max_small_time = times.max(where=is_small, initial=0)
        if min_large_time > max(100 * max_small_time, max_time / 10):
            is_rare = is_small if 2 * is_small.sum() < len(times) else ~is_small
            index = int(is_rare.argmax())
            raise CbenchError(
                f"{table.format_location(row_numbers[index])}: the column {column!r} contains "
                f"{times[index]:.0f}, but most times have the magnitude of "
                f"{times[is_rare.argmin()]:.0f}. "
                "Write all times in one unit, seconds or milliseconds, and remove the rows whose "
                f"time is missing ({is_rare.sum():,} rows differ)."
            )
    row = _find_rounded_text(table, column) if has_exponents else None
    step = 10.0 ** (math.floor(math.log10(max_time)) - 3)
    has_four_digits = max_time % step == 0 and times.min() < max_time and not (times % step).any()
    if has_four_digits or table.schema[column] == pl.Float32:
        row = row_numbers[0]
    if row is not None:
        cell = table.collect(table.rows.filter(pl.col(ROW) == row).select(column)).item()
        raise CbenchError(
            f"{table.format_location(row)}: the column {column!r} contains the rounded time "
            f"{cell}, so the order of events is lost. Export unrounded times, or add --random."
        )


def _find_rounded_text(table: Table, column: str) -> int | None:
    """Return the first row in scientific notation, unless some row has a precision of 1 s."""
    text = pl.col(column)
    query = table.rows.filter(text.str.contains("[eE]")).select(
        ROW,
        decimals=text.str.extract(SCIENTIFIC_NUMBER, 1).str.len_bytes(),
        exponent=text.str.extract(SCIENTIFIC_NUMBER, 2).cast(pl.Int64, strict=False),
    )
    cells = table.collect(query.filter(pl.col("exponent") >= 8))
    # Writers omit trailing zeros, so the longest mantissa shows the precision.
    has_seconds = cells["decimals"] >= cells["exponent"].clip(upper_bound=9)
    return None if cells.is_empty() or has_seconds.any() else int(cells[ROW][0])


def _parse_formats(
    text: pl.Expr, pattern: str, date_format: str, time_formats: tuple[str, ...]
) -> pl.Expr:
    microseconds = [
        text.str.to_datetime(date_format + time_format, strict=False, cache=False).dt.epoch("us")
        for time_format in time_formats
    ]
    return pl.when(text.str.contains(pattern)).then(pl.coalesce(microseconds) / 1e6)


def _parse_iso_dates(text: pl.Expr) -> pl.Expr:
    iso_text = text.str.replace(r"^(\d{4}-\d\d-\d\d) ", "${1}T").str.replace(r" ?UTC$", "Z")
    return _parse_formats(iso_text, r"^\d{4}-", "%Y-%m-%d", ISO_TIME_FORMATS)


def _parse_dates(table: Table, column: str) -> pl.Expr:
    text = pl.col(column)
    first_value = str(table.get_first_value(column))
    for pattern, date_format in DATE_FORMATS.items():
        if re.match(pattern, first_value):
            return _parse_formats(text, pattern, date_format, TIME_FORMATS)
    if not re.match(SLASH_DATE, first_value):
        return _parse_iso_dates(text)
    fields = [text.str.extract(SLASH_DATE, group).cast(int, strict=False) for group in (1, 2)]
    query = table.rows.select(day_first=fields[0].max() > 12, month_first=fields[1].max() > 12)
    is_day_first, is_month_first = table.collect(query).row(0)
    if is_day_first == is_month_first:
        raise CbenchError(
            f"{table.path}: the dates of {column!r}, such as {first_value[:40]!r}, do not show "
            "whether the day or the month comes first. Use ISO format, such as 2024-01-31."
        )
    date_format = "%d/%m/%Y" if is_day_first else "%m/%d/%Y"
    return _parse_formats(text, SLASH_DATE, date_format, TIME_FORMATS)
