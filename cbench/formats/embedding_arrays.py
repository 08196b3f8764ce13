"""Reads embeddings from .npz, .npy and safetensors files."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from safetensors.torch import load as load_tensors

from cbench.errors import CbenchError, create_unknown_name_error, format_names
from cbench.formats.cells import DELIMITERS, Row, is_permutation, is_sequence
from cbench.formats.column_names import ITEM_NAMES, normalise_column_name
from cbench.formats.headers import find_header
from cbench.formats.tables import Table, load_table
from cbench.formats.text import get_format_suffix, open_binary, read_lines

ARRAY_SUFFIXES = (".npz", ".npy", ".safetensors")
ID_COLUMNS = ("id", "ids", *ITEM_NAMES, *(f"{name}s" for name in ITEM_NAMES))

Arrays = Mapping[str, NDArray[Any]]


def read_embedding_arrays(
    path: Path,
    id_name: str | None,
    matrix_names: Sequence[str],
    ids_path: Path | None,
    header: bool | None,
) -> tuple[list[str], NDArray[Any]]:
    """Read a matrix with its ids, or one vector for each id.

    Args:
        path: A file with one of `ARRAY_SUFFIXES`.
        id_name: The array of ids, or their column in `ids_path`. None finds it by name.
        matrix_names: The name of the matrix, or an empty sequence to select the only matrix.
        ids_path: A file with the id of each row, if `path` contains no ids.
        header: Whether `ids_path` has a header. None applies the header rule.

    Returns:
        The ids and the values, not yet validated.

    Raises:
        CbenchError: A file is unreadable, or the ids or the matrix are missing or ambiguous.
    """
    arrays = _load_arrays(path)
    candidate_names = [name for name, array in arrays.items() if array.ndim > 1]
    if ids_path:
        matrix = arrays[_select_array(path, "--columns", matrix_names or candidate_names, arrays)]
        return _read_ids(ids_path, id_name, header), matrix
    id_names = [name for name in arrays if normalise_column_name(name) in ID_COLUMNS]
    id_names = id_names or [name for name, array in arrays.items() if array.dtype.kind in "US"]
    is_single_matrix = (
        len(arrays) == len(candidate_names) == 1 and len(arrays[candidate_names[0]]) > 1
    )
    if is_single_matrix or get_format_suffix(path) == ".npy":
        raise CbenchError(f"{path} contains no ids. Add --ids FILE, with the id of each row.")
    if not (id_name or id_names or matrix_names):
        return _stack_vectors(path, arrays)
    id_name = _select_array(path, "--id", [id_name] if id_name else id_names, arrays)
    candidate_names = [name for name in candidate_names if name != id_name]
    matrix = arrays[_select_array(path, "--columns", matrix_names or candidate_names, arrays)]
    return _convert_ids(path, arrays[id_name]), matrix


def _load_arrays(path: Path) -> Arrays:
    suffix = get_format_suffix(path)
    with open_binary(path) as file:
        try:
            if suffix == ".npy":
                return {path.stem: np.lib.format.read_array(file, allow_pickle=False)}
            if suffix == ".npz":
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    return {name: np.asarray(archive[name]) for name in archive.files}
            # NumPy has no bfloat16.
            return {
                name: (tensor.float() if tensor.is_floating_point() else tensor).numpy()
                for name, tensor in load_tensors(file.read()).items()
            }
        except Exception as error:  # The exception type depends on the corruption.
            raise CbenchError(
                f"{path} cannot be read: {error}. Save it again with no object arrays, which are "
                "pickles and can execute arbitrary code. Save ids as numpy.array(ids, dtype=str)."
            ) from None


def _read_ids(path: Path, column: str | None, header: bool | None) -> list[str]:
    suffix = get_format_suffix(path)
    if suffix == ".npy":
        return _convert_ids(path, _load_arrays(path)[path.stem])
    if suffix == ".json":
        try:
            return _convert_ids(path, np.array(json.loads("\n".join(read_lines(path)))))
        except ValueError, RecursionError:
            raise CbenchError(
                f"{path} is not a JSON array of ids. Save the ids as a JSON array."
            ) from None
    delimiter = None
    if suffix == ".txt":
        numbered_lines = enumerate(map(str.strip, read_lines(path)), 1)
        rows = [Row(line_number, [line]) for line_number, line in numbered_lines if line]
        delimiter = _find_column_delimiter([row.cells[0] for row in rows])
        if not (column or delimiter):
            header_index = find_header(path, rows, ID_COLUMNS, header)
            data_start = 0 if header_index is None else header_index + 1
            return [row.cells[0] for row in rows[data_start:]]
    header_names = [*ID_COLUMNS, column] if column and not column.isdecimal() else ID_COLUMNS
    table = load_table(path, header_names, delimiter=delimiter, header=header)
    requested_column = column or (1 if len(table.schema) == 1 else None)
    id_column = table.resolve_column("--id", requested_column, ID_COLUMNS)
    if not table.has_header:
        _validate_row_order(table, id_column)
    return table.read_columns({"id": table.parse_ids(id_column)})["id"].to_list()


def _find_column_delimiter(lines: Sequence[str]) -> str | None:
    """Return the delimiter of a text file of several columns, or None if each line is one id.

    Ids may contain any delimiter except a tab, so another delimiter is accepted only if one of the
    resulting columns contains row numbers.
    """
    if lines and all("\t" in line for line in lines):
        return "\t"
    for delimiter in DELIMITERS:
        rows = [line.split(delimiter) for line in lines]
        if len(rows) < 2 or any(len(cells) != 2 for cells in rows):
            continue
        # The first row may be a header.
        for columns in (list(zip(*rows, strict=True)), list(zip(*rows[1:], strict=True))):
            are_distinct = all(len(set(cells)) == len(cells) > 1 for cells in columns)
            if are_distinct and any(map(is_permutation, columns)):
                return delimiter
    return None


def _validate_row_order(table: Table, id_column: str) -> None:
    """Raise CbenchError if a column other than `id_column` maps the ids to other matrix rows."""
    for column in table.schema.keys() - {id_column}:
        cells = list(map(str, table.collect(table.rows.select(column)).to_series()))
        if is_permutation(cells) and not is_sequence(cells):
            raise CbenchError(
                f"{table.path}: column {column} may contain the matrix row of each id, and is "
                "not in order. Sort the lines by that column, or remove it."
            )


def _convert_ids(path: Path, ids: NDArray[Any]) -> list[str]:
    if ids.ndim != 1 or ids.dtype.kind not in "USiu":
        raise CbenchError(
            f"{path}: the id array has dtype {ids.dtype} and shape {ids.shape}; "
            "expected a 1-D array of strings or integers."
        )
    try:
        decoded_ids = np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids
    except UnicodeDecodeError:
        raise CbenchError(f"{path}: the ids are not UTF-8 text. Save them as str.") from None
    return [str(item).strip() for item in decoded_ids.tolist()]


def _select_array(path: Path, option: str, names: Sequence[str], arrays: Collection[str]) -> str:
    if len(names) != 1:
        raise CbenchError(
            f"{path} contains {format_names(arrays)}. Save the vectors as one matrix "
            f"(items, dimensions), and select one array with {option}."
        )
    if names[0] not in arrays:
        raise create_unknown_name_error(f"array of {path}", names[0], arrays)
    return names[0]


def _stack_vectors(path: Path, arrays: Arrays) -> tuple[list[str], NDArray[Any]]:
    """Stack `arrays`, which map each id to a vector of shape (dimensions,) or (1, dimensions)."""
    vectors = [array[0] if array.shape[:-1] == (1,) else array for array in arrays.values()]
    for name, vector in zip(arrays, vectors, strict=True):
        if vector.ndim != 1 or vector.shape != vectors[0].shape:
            raise CbenchError(
                f"{path}: {name!r} has the shape {vector.shape}. Save an array `ids` and one "
                "matrix, or one vector of equal length for each id."
            )
    return [name.strip() for name in arrays], np.array(vectors)
