"""The `labelled` dataset: `labels.csv`, and the images, clips or features that it refers to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbench import CbenchError, Feature, KeyFrame, Params, Task, keyframes_of, read_features
from cbench.data import normalise_concept_name
from cbench_concepts.concept_task import build_concept_task
from cbench_concepts.label_table import (
    LabelRow,
    collect_concepts,
    group_rows_by_shot,
    read_label_rows,
)
from cbench_concepts.roles import read_declared_concepts, read_roles
from cbench_concepts.stacked_features import stack_feature


def load_task(data_directory: Path, params: Params) -> Task:
    """Load a directory of labelled images or clips.

    Args:
        data_directory: The directory of labels.csv.
        params: The dataset's parameters, of which there are none.

    Returns:
        A task with concept labels, and with key-frames, features or both.

    Raises:
        CbenchError: If labels.csv or concepts.csv is invalid, or a row's file or features are
            missing.
    """
    rows = read_label_rows(data_directory)
    has_features = (data_directory / "feature").is_dir() or (data_directory / "features").is_dir()
    features: Mapping[str, Feature] = {}
    feature_ids: set[str] = set()
    if has_features:
        features, feature_ids = read_features(data_directory)
    rows_by_shot = group_rows_by_shot(rows, has_features)
    concepts = collect_concepts(rows, read_declared_concepts(data_directory))
    if has_features:
        _validate_feature_ids(rows, feature_ids)
    if any(row.shot for row in rows):
        file_ids = _get_file_ids(rows_by_shot, feature_ids)
        features = {name: stack_feature(feature, file_ids) for name, feature in features.items()}
    keyframes = _load_keyframes(rows_by_shot, has_features)
    return build_concept_task(
        data_directory.resolve().name,
        concepts,
        _build_labels(rows_by_shot, concepts),
        read_roles(data_directory, concepts),
        features,
        keyframes,
    )


def _validate_feature_ids(rows: Sequence[LabelRow], feature_ids: set[str]) -> None:
    """Raise CbenchError if neither the file id nor the shot id of a row is in `feature_ids`."""
    for row in rows:
        if row.path.stem not in feature_ids and row.shot not in feature_ids:
            raise CbenchError(
                f"{row.location}: no feature has the id {row.path.stem!r}. "
                "Add its features, or remove the row."
            )


def _get_file_ids(
    rows_by_shot: Mapping[str, list[LabelRow]], feature_ids: set[str]
) -> dict[str, list[str]]:
    """Return the file ids of each shot, or the shot id if a file is not in `feature_ids`."""
    ids_by_shot = {}
    for shot_id, rows in rows_by_shot.items():
        file_ids = [row.path.stem for row in rows]
        ids_by_shot[shot_id] = file_ids if feature_ids.issuperset(file_ids) else [shot_id]
    return ids_by_shot


def _build_labels(
    rows_by_shot: Mapping[str, list[LabelRow]], concepts: Sequence[str]
) -> dict[str, dict[str, NDArray[np.int8]]]:
    """Return the (files, concepts) label matrix of each shot in `rows_by_shot`, by split."""
    column_by_key = {normalise_concept_name(name): column for column, name in enumerate(concepts)}
    labels_by_split: dict[str, dict[str, NDArray[np.int8]]] = defaultdict(dict)
    for shot_id, rows in rows_by_shot.items():
        label_matrix = np.zeros((len(rows), len(concepts)), np.int8)
        for label_vector, row in zip(label_matrix, rows, strict=True):
            label_vector[[column_by_key[normalise_concept_name(name)] for name in row.concepts]] = 1
        labels_by_split[rows[0].split][shot_id] = label_matrix
    return labels_by_split


def _load_keyframes(
    rows_by_shot: Mapping[str, list[LabelRow]], has_features: bool
) -> dict[str, list[KeyFrame]] | None:
    """Return the key-frames of each shot, or None if the dataset has features and no files."""
    all_rows = [row for rows in rows_by_shot.values() for row in rows]
    missing_rows = [row for row in all_rows if not row.path.is_file()]
    if has_features and len(missing_rows) == len(all_rows):
        return None
    if missing_rows:
        message = f"{missing_rows[0].location}: {missing_rows[0].path} is missing."
        if len(missing_rows) > 1:
            message += f" The files of {len(missing_rows) - 1:,} more rows are also missing."
        raise CbenchError(
            f"{message} Write each path relative to the directory of labels.csv, or remove the row."
        )
    keyframes: dict[str, list[KeyFrame]] = {}
    for shot_id, rows in rows_by_shot.items():
        keyframes[shot_id] = [
            keyframe for row in rows for keyframe in keyframes_of(row.path, row.location)
        ]
    return keyframes
