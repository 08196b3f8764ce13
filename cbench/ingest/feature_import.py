"""Adds a user's embeddings to a dataset directory, joined by id."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from filelock import FileLock

from cbench.data.features import average_frames
from cbench.errors import CbenchError, create_unknown_name_error, format_names
from cbench.formats.dataset_files import read_splits
from cbench.formats.dataset_paths import find_table, get_list_paths, get_split_paths
from cbench.formats.embeddings import EmbeddingConfig, read_embeddings
from cbench.formats.feature_files import find_matrices, read_feature_ids, write_matrix
from cbench.formats.tables import load_table
from cbench.runtime import files
from cbench.runtime.arrays import Float32Array
from cbench.runtime.output_paths import validate_output_directory
lazy from cbench.registry.dataset_detection import find_recognising_datasets
lazy from cbench.registry.plugin_registry import Registry

MISSING_POLICIES = ("refuse", "mean", "skip")


@dataclass(frozen=True)
class ImportReport:
    """The result of `import_feature`. The attribute names are keys of the `--json` output.

    Attributes:
        path: The matrix file that was written.
        items: The number of stored vectors.
        dimensions: The length of each vector.
        not_in_dataset: The ids that are in the source file but not in the dataset.
        not_in_file: The ids that are in the dataset but not in the source file.
        filled: The ids that were assigned the mean training vector.
    """

    path: str
    items: int
    dimensions: int
    not_in_dataset: list[str]
    not_in_file: list[str]
    filled: list[str]


def import_feature(
    source: str | Path,
    data: str | Path,
    name: str,
    *,
    id: str | int | None = None,
    columns: Sequence[str | int] = (),
    ids: str | Path | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    missing: str = "refuse",
    force: bool = False,
    plugins: Iterable[object] = (),
) -> ImportReport:
    """Add embeddings to a dataset directory as a feature, like `cbench data import`.

    Args:
        source: The embeddings, as a table or an array file.
        data: The dataset directory, which is created if necessary.
        name: The feature name.
        id: The name or number of the id column. By default it is detected.
        columns: The vector columns. By default they are detected.
        ids: A file with the id of each row, for a source that has no ids.
        delimiter: The cell delimiter, or None to detect it.
        header: Whether the source starts with a header, or None to detect it.
        missing: The policy for a dataset item without a vector: `refuse` raises an error, `mean`
            stores the mean training vector, and `skip` stores no value.
        force: Whether to replace a previously imported feature with this name.
        plugins: Plugins to load in addition to the installed ones.

    Returns:
        The path and size of the feature, and the ids that did not match.

    Raises:
        CbenchError: An argument or the source is invalid, the ids do not match the dataset, or
            the feature already exists.
    """
    source_path = files.expand_path(source)
    data_directory = files.expand_path(data)
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", name):
        raise CbenchError(f"--name {name}: use letters, digits, - and _, as in title-text.")
    if missing not in MISSING_POLICIES:
        raise create_unknown_name_error("value of --missing", missing, MISSING_POLICIES)
    ids_path = None if ids is None else files.expand_path(ids)
    validate_output_directory(
        data_directory,
        "--data",
        inputs=[source_path, ids_path] if ids_path else [source_path],
        replaced_files=[data_directory / "features" / f"{name}.npy"],
    )
    # A requested plugin must load, even if no layout detection is needed.
    registry = Registry(plugins) if plugins else None
    config = EmbeddingConfig(
        id_column=None if id is None else str(id),
        vector_columns=[columns] if isinstance(columns, str) else list(map(str, columns)),
        ids_path=ids_path,
        delimiter=delimiter,
        header=header,
    )
    source_ids, vectors = read_embeddings(source_path, config)
    vector_by_id = dict(zip(source_ids, vectors, strict=True))
    data_directory.mkdir(parents=True, exist_ok=True)
    # Without the lock, concurrent imports could each write a different features/ids.txt.
    with FileLock(data_directory / ".import.lock"):
        ids_by_feature = read_feature_ids(data_directory)
        _validate_name_available(data_directory, name, ids_by_feature, force)
        ids_with_features = set[str]().union(*ids_by_feature.values())
        known_ids = ids_with_features.union(source_ids)
        train_ids, split_ids = _read_split_ids(data_directory, known_ids, registry)
        dataset_ids = (split_ids | ids_with_features) or set(source_ids)
        if dataset_ids.isdisjoint(source_ids):
            raise CbenchError(
                f"No id of {source_path}, such as {format_names(source_ids)}, is in "
                f"{data_directory}, which has {format_names(dataset_ids)}. "
                "Check --id, or use the same id format in both: 007 and 7 differ."
            )
        missing_ids = dataset_ids - vector_by_id.keys()
        unknown_ids = vector_by_id.keys() - dataset_ids
        if missing == "refuse" and (required_ids := missing_ids & split_ids):
            raise _create_missing_error(source_path, data_directory, required_ids, unknown_ids)
        filled_ids = sorted(missing_ids) if missing == "mean" else []
        if filled_ids:
            mean_vector = _compute_training_mean(vector_by_id, train_ids, data_directory)
            vector_by_id |= dict.fromkeys(filled_ids, mean_vector)
        matrix_path = write_matrix(data_directory, name, vector_by_id)
    return ImportReport(
        path=str(matrix_path),
        items=len(vector_by_id),
        dimensions=vectors.shape[1],
        not_in_dataset=sorted(unknown_ids),
        not_in_file=sorted(missing_ids),
        filled=filled_ids,
    )


def _create_missing_error(
    source_path: Path, data_directory: Path, missing_ids: set[str], unknown_ids: set[str]
) -> CbenchError:
    message = (
        f"{source_path} has no vector for {len(missing_ids):,} item(s) in the splits of "
        f"{data_directory}: {format_names(missing_ids)}."
    )
    if unknown_ids:
        message += f" Its ids {format_names(unknown_ids)} are not in the dataset."
    return CbenchError(
        f"{message} Add the vectors, or choose --missing mean (the training mean) or "
        "--missing skip (no value)."
    )


def _compute_training_mean(
    vector_by_id: Mapping[str, Float32Array], train_ids: Iterable[str], data_directory: Path
) -> Float32Array:
    training_vectors = [vector_by_id[item] for item in sorted(train_ids) if item in vector_by_id]
    if not training_vectors:
        raise CbenchError(
            f"--missing mean needs training items with vectors, and {data_directory} has none. "
            "Create its splits first, with `cbench data from-log`."
        )
    return average_frames(np.stack(training_vectors))


def _validate_name_available(
    data_directory: Path, name: str, existing_names: Iterable[str], force: bool
) -> None:
    for existing_name in existing_names:
        # Some file systems are case-insensitive.
        if existing_name.casefold() != name.casefold():
            continue
        is_replaceable = existing_name == name and name in find_matrices(
            data_directory / "features"
        )
        if not (force and is_replaceable):
            alternative = ", or add --force to replace it" if is_replaceable else ""
            raise CbenchError(
                f"{data_directory} already has the feature {existing_name!r}. "
                f"Choose another --name{alternative}."
            )


def _read_split_ids(
    data_directory: Path, known_ids: set[str], registry: Registry | None
) -> tuple[Sequence[str], set[str]]:
    """Return the training ids and the ids of all splits. Both are empty if there are no splits."""
    tables = {name: find_table(path) for name, path in get_split_paths(data_directory).items()}
    if existing_tables := {name: path for name, path in tables.items() if path.exists()}:
        list_tables = map(find_table, get_list_paths(data_directory).values())
        splits = read_splits(existing_tables, known_ids, filter(Path.exists, list_tables))
        return splits.get("train", []), set[str]().union(*splits.values())
    labels_path = find_table(data_directory / "labels.csv")
    if labels_path.exists():
        split_by_id = _read_label_splits(labels_path, known_ids)
        train_ids = [item for item, split in split_by_id.items() if split.casefold() == "train"]
        return train_ids, set(split_by_id)
    if not (data_directory / "split").is_dir() and (
        layouts := find_recognising_datasets(registry or Registry(), data_directory)
    ):
        raise CbenchError(
            f"{data_directory} has the layout {layouts[0]}, which would not read a feature stored "
            "there. Set --data to the directory that contains split/ or labels.csv."
        )
    return [], set()


def _read_label_splits(path: Path, known_ids: set[str]) -> dict[str, str]:
    """Return the split of each item in the label table `path`.

    An item's id is its file's stem, or its shot id if only that is in `known_ids`.
    """
    table = load_table(path, ("file", "split", "shot"))
    specs = {name: table.parse_ids(table.resolve_column(name, name)) for name in ("file", "split")}
    for column in table.find_columns(["shot"]):
        specs["shot"] = table.parse_ids(column)
    splits = {}
    for row in table.read_columns(specs, nullable=["shot"]).iter_rows(named=True):
        item = PureWindowsPath(row["file"]).stem
        if item not in known_ids and row.get("shot") in known_ids:
            item = row["shot"]
        splits[item] = row["split"]
    return splits
