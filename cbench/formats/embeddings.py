"""Reads a user's embeddings from a table, or from a file of arrays."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cbench.errors import CbenchError, format_names
from cbench.formats.embedding_arrays import ARRAY_SUFFIXES, ID_COLUMNS, read_embedding_arrays
from cbench.formats.tables import ROW, ColumnSpec, Table, load_table, normalise_integer_ids
from cbench.formats.text import get_format_suffix
from cbench.runtime.arrays import Float32Array

logger = logging.getLogger("cbench")

TOTAL_LABELS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class EmbeddingConfig:
    """The options for reading embeddings.

    Attributes:
        id_column: The column or array of ids, or None to search for a recognised name.
        vector_columns: The columns or array of the vectors, or empty to detect them by name.
        ids_path: A file with the id of each row of a matrix.
        delimiter: As in `load_table`.
        header: As in `load_table`.
    """

    id_column: str | None = None
    vector_columns: Sequence[str] = ()
    ids_path: Path | None = None
    delimiter: str | None = None
    header: bool | None = None


def read_embeddings(path: Path, config: EmbeddingConfig) -> tuple[list[str], Float32Array]:
    """Read and validate embeddings.

    Args:
        path: A table, or an .npz, .npy or safetensors file.
        config: The options that locate its ids and vectors.

    Returns:
        Distinct ids, and their finite vectors (ids, dimensions).

    Raises:
        CbenchError: The ids or vectors are missing, ambiguous or invalid.
    """
    if get_format_suffix(path) in ARRAY_SUFFIXES:
        ids, values = read_embedding_arrays(
            path, config.id_column, config.vector_columns, config.ids_path, config.header
        )
    elif config.ids_path:
        raise CbenchError(
            f"--ids requires a matrix in {', '.join(ARRAY_SUFFIXES)}, but {path} is a table. "
            "Use --id."
        )
    else:
        ids, values = _read_embedding_table(path, config)
    if values.dtype.kind not in "fiub" or values.ndim != 2 or len(values) != len(ids):
        raise CbenchError(
            f"{path} has {len(ids):,} ids, and its values have dtype {values.dtype} and shape "
            f"{values.shape}; expected one numeric vector for each id."
        )
    if not values.size:
        raise CbenchError(f"{path} contains no values. Save one vector of numbers for each id.")
    if invalid_ids := [item for item in ids if not item or re.search("[\r\n]", item)]:
        raise CbenchError(
            f"{path} has the id {format_names(invalid_ids)}; expected a non-empty id without "
            "line breaks."
        )
    if duplicate_ids := [item for item, count in Counter(ids).items() if count > 1]:
        raise CbenchError(
            f"{path} repeats the id {format_names(duplicate_ids)}. Keep one vector for each."
        )
    with np.errstate(over="ignore"):
        vectors = values.astype(np.float32)
    if non_finite_ids := [ids[row] for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))]:
        raise CbenchError(
            f"{path}: the vector of {format_names(non_finite_ids)} contains NaN, or a value that "
            "is infinite as float32. Compute it again, or remove it."
        )
    if zero_ids := [ids[row] for row in np.flatnonzero(~vectors.any(axis=1))]:
        logger.warning("%s: the vector of %s is all zeros.", path, format_names(zero_ids))
    return ids, vectors


def _read_embedding_table(path: Path, config: EmbeddingConfig) -> tuple[list[str], NDArray[Any]]:
    requested_columns = (config.id_column, *config.vector_columns)
    header_names = [
        *ID_COLUMNS,
        *(name for name in requested_columns if name and not name.isdecimal()),
    ]
    table = load_table(path, header_names, delimiter=config.delimiter, header=config.header)
    id_column = table.resolve_column("--id", config.id_column, ID_COLUMNS)
    other_columns = [column for column in table.schema if column != id_column]
    if config.vector_columns:
        columns = _match_columns(table, other_columns, config.vector_columns)
    else:
        columns = _find_vector_columns(table, other_columns)
    if unused_columns := set(other_columns) - set(columns):
        logger.info("%s: not part of the vector: %s.", path, format_names(unused_columns))
    specs = {"id": table.parse_ids(id_column)}
    if len(columns) > 1 or not _is_list_column(table, columns[0], is_requested=True):
        specs |= {f"x{column}": table.parse_numbers(column) for column in columns}
        frame = table.read_columns(specs)
        return _extract_ids(table, frame), frame.drop(ROW, "id").to_numpy()
    frame = table.read_columns(specs | {"vector": _parse_lists(table, columns[0])})
    lengths = frame["vector"].list.len()
    if len(mismatched_rows := (lengths != lengths[0]).arg_true()):
        raise CbenchError(
            f"{table.format_location(frame[ROW][mismatched_rows[0]])} has "
            f"{lengths[mismatched_rows[0]]} values, and the first row has {lengths[0]}. "
            "Compute all vectors with one model."
        )
    return _extract_ids(table, frame), frame["vector"].list.to_array(lengths[0]).to_numpy()


def _extract_ids(table: Table, frame: pl.DataFrame) -> list[str]:
    ids = normalise_integer_ids(frame["id"])
    if ids[-1].casefold() in TOTAL_LABELS and ids[:-1].str.contains(r"\d").all():
        raise CbenchError(
            f"{table.format_location(frame[ROW][-1])}: {ids[-1]!r} differs in format from the "
            "other ids, and may be a row of totals. Remove the row, or move it up if it is an item."
        )
    return ids.to_list()


def _is_list_column(table: Table, column: str, is_requested: bool = False) -> bool:
    """Return whether `column` contains vectors.

    Text without brackets is accepted only if the column has the RecBole type `float_seq`, or if
    `is_requested` is true.
    """
    dtype = table.schema[column]
    if isinstance(dtype, pl.List | pl.Array):
        return dtype.inner.is_numeric()
    if dtype != pl.String:
        return False
    first_value = str(table.get_first_value(column))
    return (
        column.endswith(":float_seq")
        or bool(re.match(r"\[\s*([-+.\d]|np\.float)", first_value))
        or (is_requested and bool(re.match(r"[-+\d]*\.\S+\s+[-+.\d]", first_value)))
    )


def _parse_lists(table: Table, column: str) -> ColumnSpec:
    """Parse a column as lists. An empty, truncated or non-numeric list becomes null."""
    cells = pl.col(column)
    if table.schema[column] == pl.String:
        text = cells.str.replace(r"(?s)^\[\s*(.*?)\s*\]$", "${1}")
        text = text.str.replace_all(r"np\.float\d+\(([^)]*)\)", "${1}")
        # NumPy and RecBole separate values by spaces. [0,5, 1,5] has decimal commas.
        comma_separated = text.str.replace_all(r"\s*,\s*", ",").str.split(",")
        has_decimal_commas = text.str.contains(r"\d,\d+, -?\d+,\d")
        cells = (
            pl.when(text.str.contains(",", literal=True) & ~has_decimal_commas)
            .then(comma_separated)
            .otherwise(text.str.extract_all(r"\S+"))
        )
    values = cells.cast(pl.List(pl.Float32), strict=False)
    is_complete = values.list.drop_nulls().list.len() == values.list.len()
    lists = pl.when(is_complete & (values.list.len() > 0)).then(values)
    return ColumnSpec(column, lists, "a complete list of numbers such as [0.25, -1.5]")


def _match_columns(table: Table, columns: list[str], patterns: Sequence[str]) -> list[str]:
    selected_columns: list[str] = []
    for pattern in patterns:
        matches = [column for column in columns if fnmatchcase(column, pattern)]
        selected_columns += matches or [table.resolve_column("--columns", pattern)]
    return list(dict.fromkeys(selected_columns))


def _find_vector_columns(table: Table, columns: list[str]) -> list[str]:
    """Return the only list column, or the only sequence of numbered columns."""
    columns_by_prefix: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for column in columns:
        if match := re.fullmatch(r"(.*?)(\d{1,18})(:float)?", column):
            columns_by_prefix[match[1].casefold()].append((int(match[2]), column))
    sequences = [sorted(sequence) for sequence in columns_by_prefix.values() if len(sequence) > 1]
    candidates = [[column for _, column in sequence] for sequence in sequences]
    unnumbered_columns = set(columns).difference(*candidates)
    candidates += [[column] for column in unnumbered_columns if _is_list_column(table, column)]
    if not candidates:
        raise CbenchError(
            f"{table.path} has no column of lists, and no numbered columns such as e0, e1, "
            f"among {format_names(columns)}. Select the dimensions with --columns, "
            "as in a,b or 'dim*'."
        )
    if len(candidates) > 1:
        candidate_names = format_names(
            f"{candidate[0]} …" if len(candidate) > 1 else candidate[0] for candidate in candidates
        )
        raise CbenchError(
            f"{table.path} has several embeddings: {candidate_names}. Select one with --columns."
        )
    for sequence in sequences:
        numbers = [number for number, _ in sequence]
        if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            raise CbenchError(
                f"{table.path}: the columns {sequence[0][1]!r} to {sequence[-1][1]!r} skip or "
                "repeat a number. If all are dimensions, select them with --columns, as in 'dim*'."
            )
    return candidates[0]
