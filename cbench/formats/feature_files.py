"""Reads and writes a dataset's `feature/<id>/<id>-<name>.npy` and `features/<name>.npy`."""

import io
import math
import os
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cbench.data.features import Feature, FileReader, MatrixReader
from cbench.errors import CbenchError, format_names
from cbench.formats.id_columns import format_id_rows, read_id_column
from cbench.runtime.arrays import Float32Array
from cbench.runtime.digests import hash_file, hash_json
from cbench.runtime.files import open_atomic, save_array, write_atomic

# File timestamps have a resolution of up to 2 s, within which a write may not change them.
TIMESTAMP_RESOLUTION_NS = 2_100_000_000

BACKUP_DIRECTORY = ".previous"

_SOURCE_HASH = hash_file(Path(__file__))


def read_features(folder: Path) -> tuple[dict[str, Feature], set[str]]:
    """Index the features of a dataset directory. Their values are read on demand.

    Args:
        folder: The dataset directory.

    Returns:
        The features by name, and the ids that have at least one feature.

    Raises:
        CbenchError: There is no feature, a feature is stored twice, or a file is misnamed.
    """
    ids_by_feature = _index_item_files(folder / "feature")
    rows_by_matrix = _index_matrices(folder / "features")
    if not ids_by_feature and not rows_by_matrix:
        raise CbenchError(
            f"{folder} contains no features. Add features/<name>.npy with features/ids.txt, "
            "or feature/<id>/<id>-<name>.npy."
        )
    if duplicate_names := ids_by_feature.keys() & {path.stem for path in rows_by_matrix}:
        raise CbenchError(
            f"{folder} has {format_names(duplicate_names)} in feature/ and in features/. Keep one."
        )
    readers: dict[str, _ItemFileReader | _MatrixFileReader] = {}
    for name, ids in ids_by_feature.items():
        readers[name] = _ItemFileReader(folder / "feature", name, ids)
    for path, row_by_id in rows_by_matrix.items():
        readers[path.stem] = _MatrixFileReader(path, row_by_id)
    features = {name: Feature(reader, reader.get_location) for name, reader in readers.items()}
    return features, set[str]().union(*rows_by_matrix.values(), *ids_by_feature.values())


def read_feature_ids(data_directory: Path) -> dict[str, set[str]]:
    """Return the ids that have each feature of `data_directory`, which may have no features."""
    rows_by_matrix = _index_matrices(data_directory / "features")
    matrix_ids = {path.stem: set(row_by_id) for path, row_by_id in rows_by_matrix.items()}
    return {**_index_item_files(data_directory / "feature"), **matrix_ids}


def find_matrices(features_directory: Path) -> dict[str, Path]:
    """Return each feature's matrix, or its backup if a replacement was interrupted."""
    paths: dict[str, Path] = {}
    for directory in (features_directory / BACKUP_DIRECTORY, features_directory):
        paths |= {name: directory / f"{name}.npy" for name in _list_array_stems(str(directory))}
    return paths


def write_matrix(data_directory: Path, name: str, vectors: Mapping[str, Float32Array]) -> Path:
    """Store a feature. If the process is killed, readers see the old or the new feature.

    Args:
        data_directory: The dataset.
        name: The feature.
        vectors: Its vectors by id. Ids that differ from ids.txt are stored in <name>.ids.txt.

    Returns:
        The path of the matrix.

    Raises:
        CbenchError: A file cannot be written.
    """
    path = data_directory / "features" / f"{name}.npy"
    shared_ids_path = path.with_name("ids.txt")
    matrix_ids_path = _get_matrix_ids_path(path)
    ids = sorted(vectors)
    if not shared_ids_path.exists():
        write_atomic(shared_ids_path, format_id_rows([item] for item in ids))
    shared_ids = list(_read_row_indices(shared_ids_path))
    uses_shared_ids = sorted(shared_ids) == ids
    if uses_shared_ids:
        ids = shared_ids
        has_new_ids = matrix_ids_path.exists()
    else:
        has_new_ids = not matrix_ids_path.exists() or read_id_column(matrix_ids_path) != ids
    backup_path = path.parent / BACKUP_DIRECTORY / path.name
    try:
        if has_new_ids and path.exists():
            _copy_file(_find_ids_path(path), _get_matrix_ids_path(backup_path))
            _copy_file(path, backup_path)
            if path.is_symlink():  # Its target may be in use with the old ids.
                path.unlink()
        with open_atomic(path) as file:
            save_array(file, np.stack([vectors[item] for item in ids]))
            if has_new_ids:
                # Two files cannot be replaced atomically, and a matrix must never be paired with
                # another version's ids. Until the new matrix is stored, readers use the backup.
                path.unlink(missing_ok=True)
                matrix_ids_path.unlink(missing_ok=True)
                if not uses_shared_ids:
                    write_atomic(matrix_ids_path, format_id_rows([item] for item in ids))
    finally:
        if path.exists():
            backup_path.unlink(missing_ok=True)
            _get_matrix_ids_path(backup_path).unlink(missing_ok=True)
            with suppress(OSError):  # It is absent, or contains another feature.
                backup_path.parent.rmdir()
    return path


def _copy_file(source: Path, target: Path) -> None:
    with open_atomic(target) as target_file, source.open("rb") as source_file:
        shutil.copyfileobj(source_file, target_file)


def _get_matrix_ids_path(matrix_path: Path) -> Path:
    return matrix_path.with_suffix(".ids.txt")


def _find_ids_path(matrix_path: Path) -> Path:
    matrix_ids_path = _get_matrix_ids_path(matrix_path)
    return matrix_ids_path if matrix_ids_path.exists() else matrix_path.with_name("ids.txt")


def _index_matrices(features_directory: Path) -> dict[Path, dict[str, int]]:
    """Return the row index of each id, by matrix."""
    read_row_indices = cache(_read_row_indices)
    paths = find_matrices(features_directory).values()
    return {path: read_row_indices(_find_ids_path(path), _count_rows(path)) for path in paths}


def _list_visible_names(directory: str) -> list[str]:
    try:
        return [name for name in os.listdir(directory) if name[0] != "."]  # noqa: PTH208
    except FileNotFoundError, NotADirectoryError:
        return []


def _list_array_stems(directory: str) -> list[str]:
    names = _list_visible_names(directory)
    return [name[: -len(".npy")] for name in names if os.path.normcase(name).endswith(".npy")]


def _index_item_files(feature_directory: Path) -> dict[str, set[str]]:
    """Return the ids that have each per-item feature."""
    ids_by_feature = defaultdict(set)
    # String paths are five times as fast as `Path` objects.
    directory_path = str(feature_directory)
    for item in _list_visible_names(directory_path):
        for stem in _list_array_stems(f"{directory_path}/{item}"):
            if not stem.startswith(f"{item}-"):
                raise CbenchError(
                    f"{feature_directory / item / stem}.npy must be named {item}-<feature>.npy. "
                    "Rename it."
                )
            ids_by_feature[stem.removeprefix(f"{item}-")].add(item)
    return ids_by_feature


def _count_rows(matrix_path: Path) -> int | None:
    try:
        return len(np.lib.format.open_memmap(matrix_path, "r"))
    except Exception:  # The error is reported when the values are read.
        return None


def _read_row_indices(ids_path: Path, row_count: int | None = None) -> dict[str, int]:
    ids = read_id_column(ids_path, row_count)
    if duplicates := [item for item, count in Counter(ids).items() if count > 1]:
        raise CbenchError(
            f"{ids_path} repeats {format_names(duplicates)}. Use a unique id for each row."
        )
    return {item: row for row, item in enumerate(ids)}


def _load_array(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # The exception type depends on the corruption.
        raise CbenchError(
            f"{path} is not a readable array: {error}. Save it again with numpy.save."
        ) from None


@lru_cache(4096)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype[Any]]:
    """Return the shape, memory order and dtype in the .npy `header`."""
    file = io.BytesIO(header)
    version = np.lib.format.read_magic(file)
    if version != (1, 0):
        raise ValueError(f"Unsupported .npy format version {version}; expected (1, 0).")
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if min(shape) < 0:
        raise ValueError(f"The shape {shape} has a negative size.")
    return shape, "F" if is_fortran_order else "C", dtype


def _load_item_array(path: str) -> NDArray[Any]:
    """Load an array with a cached header parser, or with `_load_array` if that fails.

    `numpy.load` parses every header while it holds the GIL, which makes reading a catalogue of
    small files more than twice as slow (tests/benchmarks/test_formation.py).
    """
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            content = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
            content = content[: file.readinto(content)]
        offset = 10 + int.from_bytes(content[8:10], "little")
        shape, order, dtype = _parse_header(bytes(content[:offset]))
        return np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape, order=order)
    except Exception:
        return _load_array(Path(path))


class _ItemFileReader(FileReader):
    """Reads a feature that has one file for each item."""

    def __init__(self, feature_directory: Path, name: str, ids: set[str]) -> None:
        self._directory = str(feature_directory)
        self._name = name
        self._ids = ids

    def get_location(self, item: str) -> str:
        """Return the path of the file of `item`."""
        return f"{self._directory}{os.sep}{item}{os.sep}{item}-{self._name}.npy"

    def compute_signature(self, ids: Sequence[str]) -> str | None:
        """Hash the metadata of the files of `ids`, or return None if it may be unreliable."""
        # Any write updates a file's ctime, and no program can reset it. Windows has no ctime.
        if sys.platform == "win32" or not self._ids.issuperset(ids):
            return None
        max_ctime_ns = time.time_ns() - TIMESTAMP_RESOLUTION_NS
        try:
            file_states = [
                (stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino)
                for stat in map(os.stat, map(self.get_location, ids))
            ]
        except OSError:
            return None
        if max(file_states)[0] > max_ctime_ns:
            return None
        return hash_json([_SOURCE_HASH, os.path.realpath(self._directory), self._name, file_states])

    def __call__(self, item: str) -> NDArray[Any]:
        if item not in self._ids:
            raise CbenchError(
                f"{self.get_location(item)} is missing. Extract it, or remove the item from its "
                f"split. If {self._name!r} is not a feature, remove its "
                f"{len(self._ids):,} file(s), such as {self.get_location(min(self._ids))}."
            )
        return _load_item_array(self.get_location(item))


class _MatrixFileReader(MatrixReader):
    """Reads a feature that is stored as one matrix."""

    def __init__(self, path: Path, row_by_id: dict[str, int]) -> None:
        self._path = path
        self._row_by_id = row_by_id

    @cached_property
    def _matrix_or_error(self) -> NDArray[Any] | str:
        """The matrix, or an error message, which is cached so that the file is read once."""
        try:
            matrix = _load_array(self._path)
        except CbenchError as error:
            return str(error)
        ids_name = _find_ids_path(self._path).name
        if matrix.ndim != 2 or len(matrix) != len(self._row_by_id):
            return (
                f"{self._path} has the shape {matrix.shape}, but {ids_name} lists "
                f"{len(self._row_by_id):,} rows. Save it as (items, dimensions), "
                f"and list one id for each row in {ids_name}."
            )
        return np.ascontiguousarray(matrix)

    def get_location(self, item: str) -> str:
        """Return the file and row of `item`."""
        return f"{self._path}, row {self._row_by_id[item]}"

    def read_rows(self, ids: Sequence[str]) -> NDArray[Any]:
        """Return the rows of `ids`. Raise CbenchError if one is missing or the file is invalid."""
        try:
            row_indices = [self._row_by_id[item] for item in ids]
        except KeyError as error:
            raise CbenchError(
                f"{self._path} has no row for {error.args[0]!r}. "
                f"Add it there and to {_find_ids_path(self._path).name}, "
                "or remove the item from its split."
            ) from None
        if isinstance(self._matrix_or_error, str):
            raise CbenchError(self._matrix_or_error)
        return self._matrix_or_error.take(row_indices, axis=0)
