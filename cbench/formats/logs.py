"""Reads an interaction log: one user, item and optional timestamp per row."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cbench.errors import CbenchError, format_names
from cbench.formats.cells import AMBIGUOUS_MISSING_MARKERS, MISSING_MARKERS, NUMBER_PATTERN, is_time
from cbench.formats.column_names import (
    ITEM_NAMES,
    TIME_NAMES,
    USER_NAMES,
    is_index_name,
    normalise_column_name,
)
from cbench.formats.tables import FLOAT_ID_PATTERN, ROW, Table, load_table, normalise_integer_ids
from cbench.formats.times import parse_times, validate_numeric_times

# The name suffixes of columns that contain no times, as in `Book-Rating` or `play_count`.
NON_TIME_SUFFIXES = (
    *("rating", "score", "star", "label", "weight", "count", "play", "click", "like", "title"),
    *("name", "genre", "category", "tag", "text", "review", "price", "duration", "ratio"),
    *("overall", "view", "vote", "quantity", "amount", "type", "watched", "watchtime", "playtime"),
)
MOVIELENS_POSITIONS = {"user": "1", "item": "2", "rating": "3", "time": "4"}
SAMPLE_VALUE_COUNT = 100
ID_FORMAT_HINT = "Use the same format for both ids"
ROUNDED_ID_PATTERN = r"^\d([.,]\d+)?[eE]\+\d+$|^\d{16,}\.0$"


@dataclass(frozen=True)
class LogConfig:
    """The options for reading a log.

    A column is a name or a 1-based position, and None selects the default.

    Attributes:
        user: The column of users.
        item: The column of items.
        time: The column of times.
        minimums: The minimum value of each column. Rows below a minimum are not counted.
        ignore_times: Whether to ignore the time column.
        delimiter: As in `load_table`.
        header: As in `load_table`.
    """

    user: str | int | None = None
    item: str | int | None = None
    time: str | int | None = None
    minimums: Mapping[str, float] = field(default_factory=dict)
    ignore_times: bool = False
    delimiter: str | None = None
    header: bool | None = None


@dataclass(frozen=True)
class Log:
    """The rows of a log.

    Attributes:
        item_ids: The distinct items, sorted.
        items: (rows,) indices into `item_ids`.
        users: (rows,) an integer for each distinct user.
        times: (rows,) all 0 if no times were read.
        counted_mask: (rows,) whether the row satisfies every minimum.
        columns: The columns that were read as user, item and time.
        has_dates: Whether `times` are the Unix seconds of dates.
    """

    item_ids: list[str]
    items: NDArray[np.int32]
    users: NDArray[np.int32]
    times: NDArray[np.float64]
    counted_mask: NDArray[np.bool_]
    columns: dict[str, str]
    has_dates: bool


def read_log(path: Path, config: LogConfig) -> Log:
    """Read and validate a log.

    Args:
        path: A table with one event in each row.
        config: Its columns and dialect.

    Returns:
        The rows of the log.

    Raises:
        CbenchError: A column is missing or ambiguous, or a cell is invalid.
    """
    requested_columns = [str(name) for name in (config.user, config.item, config.time) if name]
    column_names = [name for name in (*requested_columns, *config.minimums) if not name.isdecimal()]
    column_names += [*USER_NAMES, *ITEM_NAMES, *TIME_NAMES]
    table = load_table(path, column_names, delimiter=config.delimiter, header=config.header)
    columns, minimums = _resolve_columns(table, config)
    specs = {}
    for role in ("user", "item"):
        ids = table.parse_ids(columns[role])
        specs[role] = ids._replace(values=ids.values.cast(pl.Categorical))
    has_dates = False
    if "time" in columns:
        specs["time"], has_dates = parse_times(table, columns["time"])
        if table.schema[columns["time"]] == pl.String and not has_dates:
            has_exponent = pl.col(columns["time"]).str.contains_any(["e", "E"])
            specs["has_exponent"] = specs["time"]._replace(values=has_exponent)
    for column, minimum in minimums.items():
        # As float32, 0.7 is slightly below the float64 threshold 0.7.
        threshold = float(np.float32(minimum)) if table.schema[column] == pl.Float32 else minimum
        numbers = table.parse_numbers(column)
        specs[f"minimum {column}"] = numbers._replace(values=numbers.values >= threshold)
    frame = table.read_columns(specs)
    _, users = _encode_ids(table, frame, "user", sort=False)
    item_ids, items = _encode_ids(table, frame, "item", sort=True)
    times = frame["time"].to_numpy() if "time" in columns else np.zeros(len(frame))
    if "time" in columns and not has_dates:
        has_exponents = "has_exponent" in specs and frame["has_exponent"].any()
        validate_numeric_times(table, columns["time"], times, frame[ROW], has_exponents)
    counted_mask = np.ones(len(frame), bool)
    for column in minimums:
        counted_mask &= frame[f"minimum {column}"].to_numpy()
    return Log(item_ids.to_list(), items, users, times, counted_mask, columns, has_dates)


def _resolve_columns(table: Table, config: LogConfig) -> tuple[dict[str, str], dict[str, float]]:
    """Return the column of each role, and the minimums by column."""
    default_positions = _get_default_positions(table)

    def resolve_role(
        role: str, requested_column: str | int | None, default_names: Collection[str]
    ) -> str:
        selected_column = (
            default_positions.get(role) if requested_column is None else requested_column
        )
        return table.resolve_column(f"--{role}", selected_column, default_names)

    columns = {
        "user": resolve_role("user", config.user, USER_NAMES),
        "item": resolve_role("item", config.item, ITEM_NAMES),
    }
    minimums: dict[str, float] = {}
    for name, minimum in config.minimums.items():
        column = table.resolve_column("--least", default_positions.get(name.lower(), name))
        minimums[column] = max(minimum, minimums.get(column, minimum))
    if not config.ignore_times:
        time_columns = set(table.find_columns(TIME_NAMES)) - set(minimums)
        if config.time is not None or "time" in default_positions or time_columns:
            columns["time"] = resolve_role("time", config.time, TIME_NAMES)
        else:
            _validate_no_times(table, [*columns.values(), *minimums, *default_positions.values()])
    if len(set(columns.values())) < len(columns):
        selection = ", ".join(f"--{role} {column!r}" for role, column in columns.items())
        raise CbenchError(
            f"--user, --item and --time must name different columns, but they are {selection}."
        )
    return columns, minimums


def _get_default_positions(table: Table) -> dict[str, str]:
    """Return each role's position in four columns without a header, if the third is a rating."""
    if table.has_header or len(table.schema) != len(MOVIELENS_POSITIONS):
        return {}
    rating = str(table.get_first_value(MOVIELENS_POSITIONS["rating"]))
    if not NUMBER_PATTERN.fullmatch(rating) or is_time(rating):
        return {}
    positions = MOVIELENS_POSITIONS.copy()
    if not _contains_times(_sample_column(table, positions["time"])):
        del positions["time"]
    return positions


def _sample_column(table: Table, column: str) -> list[str]:
    """Return the first values of `column` as text."""
    values = table.collect(table.rows.select(column).drop_nulls().head(SAMPLE_VALUE_COUNT))
    return list(map(str, values.to_series()))


def _contains_times(values: Collection[str]) -> bool:
    """Return whether most `values` are dates or Unix times. Parsing rejects the others."""
    return 2 * sum(map(is_time, values)) > len(values)


def _validate_no_times(table: Table, used_columns: Collection[str]) -> None:
    """Raise CbenchError if an unused column may contain times that the split would ignore."""
    candidate_columns = []
    for column, dtype in table.schema.items():
        if column in used_columns or dtype.is_nested() or dtype == pl.Binary:
            continue
        values = _sample_column(table, column)
        name = normalise_column_name(column).removesuffix("s")
        has_other_role = name.endswith(NON_TIME_SUFFIXES) or is_index_name(column)
        has_digits = any(map(str.isdigit, "".join(values)))
        if _contains_times(values) or (has_digits and not has_other_role):
            candidate_columns.append(column)
    if candidate_columns:
        raise CbenchError(
            f"{table.path} has no recognised time column, but "
            f"{format_names(candidate_columns)} may contain times. Select the column with "
            "--time, or add --random to split at random."
        )


def _encode_ids(
    table: Table, frame: pl.DataFrame, role: str, sort: bool
) -> tuple[pl.Series, NDArray[np.int32]]:
    """Return a column's distinct ids, and a code for each row. With `sort`, codes index the ids."""
    categories = frame[role].unique()
    raw_ids = categories.cast(pl.String)

    def reject_ids(is_invalid: pl.Series, problem: str) -> None:
        if is_invalid.any():
            invalid_ids = raw_ids.filter(is_invalid).to_list()
            rows = frame.filter(pl.col(role).cast(pl.String).is_in(invalid_ids))
            raise CbenchError(
                f"{table.format_location(rows[ROW][0])}: {rows[role][0][:40]!r} {problem}, "
                f"or remove the row ({len(rows):,} in total)."
            )

    # A marker or a rounded number would merge many ids into one.
    is_corrupt = raw_ids.is_in(MISSING_MARKERS) | raw_ids.str.contains(
        rf"{ROUNDED_ID_PATTERN}|[\r\n]"
    )
    is_ambiguous = raw_ids.is_in(AMBIGUOUS_MISSING_MARKERS)
    if (raw_ids.str.contains(r"\d") | is_ambiguous).all():
        is_corrupt |= is_ambiguous
    reject_ids(is_corrupt, f"is a missing or corrupt {role} id. Write the complete id")
    ids = normalise_integer_ids(raw_ids)
    is_float = ids.str.contains(FLOAT_ID_PATTERN)
    if is_float.any():
        is_float_duplicate = is_float & ids.str.replace(FLOAT_ID_PATTERN, "${1}").is_duplicated()
        reject_ids(
            is_float_duplicate, f"may be an integer {role} id in float format. {ID_FORMAT_HINT}"
        )
    # Full-width digits and decomposed accents are displayed like the id that they duplicate.
    compatible_ids = raw_ids.str.normalize("NFKC")
    is_number = compatible_ids.str.contains(r"^[0-9]+$")
    canonical_ids = compatible_ids.zip_with(is_number, raw_ids.str.normalize("NFC"))
    is_variant = (canonical_ids != raw_ids) & canonical_ids.is_duplicated()
    reject_ids(is_variant, f"is a Unicode variant of another {role} id. {ID_FORMAT_HINT}")
    codes = frame[role].to_physical().to_numpy()
    if not sort and ids.equals(raw_ids):
        return ids, codes.astype(np.int32)
    indices = np.zeros(codes.max() + 1, np.int32)
    indices[categories.to_physical().to_numpy()] = ids.rank("dense").to_numpy() - 1
    return ids.unique().sort(), indices[codes]
