"""Search for shots by concept name, with a saved model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbench.data.items import Items
from cbench.data.keyframes import IMAGE_SUFFIXES, KeyFrame
from cbench.data.labels import normalise_concept_name
from cbench.data.loading import load_task
from cbench.data.tie_breaking import hash_ids, sort_candidates
from cbench.errors import CbenchError, create_unknown_name_error
from cbench.models.concept_scores import compute_concept_scores
from cbench.registry.dataset_detection import CONCEPT_DEMO_DATASET, find_recognising_datasets
from cbench.registry.plugin_registry import Registry, normalise_plugins
from cbench.runtime.digests import list_visible_files
from cbench.runtime.files import expand_path
from cbench.runtime.validation import validate_count
from cbench.store.model_files import SavedModel


class Match(NamedTuple):
    """A shot in the results of `search`.

    Attributes:
        id: The shot id.
        score: The product of the probabilities in `concepts`.
        concepts: The probability that the shot contains each requested concept.
    """

    id: str
    score: float
    concepts: dict[str, float]


def search(
    model: str | Path,
    concepts: str | Sequence[str],
    *,
    top: int = 10,
    data: str | Path | None = None,
    dataset: str | None = None,
    params: Mapping[str, Any] | None = None,
    device: str = "auto",
    plugins: Iterable[object] = (),
) -> list[Match]:
    """Find the shots most likely to contain all the concepts, as `cbench search` does.

    Without `data`, `dataset` and `params`, the shots are those indexed in the saved model.

    Args:
        model: The directory of a saved model that detects concepts.
        concepts: One or more concept names. A string may join several with `,`, `|` or `+`.
        top: The maximum number of shots to return.
        data: A dataset directory or a directory of images to search.
        dataset: The dataset name. By default it is detected from `data`.
        params: The dataset's parameters.
        device: The compute device: `auto`, `cpu` or `cuda`.
        plugins: Plugins to load in addition to the installed ones: paths, modules or objects.

    Returns:
        The matches, in descending order of score.

    Raises:
        CbenchError: If the model or the data cannot be loaded, the model does not return concept
            probabilities, a concept is unknown, or `top` is not a positive integer.
    """
    plugins = normalise_plugins(plugins)
    saved_model = SavedModel.from_directory(model)
    concept_index = saved_model.load_concept_index()
    if concept_index is None:
        raise CbenchError(
            f"The model in {model} detects no concepts. "
            "Save the model of a learner that does, such as --learner rif."
        )
    validate_count("--top", top)
    known_concepts = concept_index["concepts"]
    shot_ids = concept_index["ids"]
    scores = concept_index["scores"]
    requested_names = [concepts] if isinstance(concepts, str) else concepts
    columns = _find_concept_columns(requested_names, known_concepts)
    if data is not None or dataset is not None or params:
        items = _load_shots(data, dataset, params, plugins)
        shot_ids = items.ids
        detector = saved_model.restore_model(device, "auto", plugins)
        learner_name = saved_model.record["learner"]
        scores = compute_concept_scores(detector, items, known_concepts, learner_name)
    probabilities = scores[:, columns].astype(np.float64)
    if probabilities.min() < 0 or probabilities.max() > 1:
        raise CbenchError(
            f"The detect method of {model} returns values outside [0, 1], which are not "
            "probabilities. Fix its plugin."
        )
    joint_probabilities = probabilities.prod(axis=1)
    concept_names = [known_concepts[column] for column in columns]
    seed = saved_model.record["seed"]
    (query_hash,) = hash_ids(["|".join(sorted(concept_names))], seed, "concept")
    shot_hashes = hash_ids(shot_ids, seed, "candidate")
    order = sort_candidates(
        joint_probabilities, np.zeros(len(shot_ids), np.int16), query_hash, shot_hashes
    )
    matches = []
    for row in order[:top].tolist():
        concept_probabilities = dict(zip(concept_names, probabilities[row].tolist(), strict=True))
        matches.append(Match(shot_ids[row], float(joint_probabilities[row]), concept_probabilities))
    return matches


def _load_shots(
    data: str | Path | None,
    dataset: str | None,
    params: Mapping[str, Any] | None,
    plugins: list[object],
) -> Items:
    """Return all shots of a dataset, or one shot per image if `data` is not a dataset."""
    data_directory = None if data is None else expand_path(data)
    if data_directory is None:
        dataset = dataset or CONCEPT_DEMO_DATASET
    elif not dataset and not find_recognising_datasets(Registry(plugins), data_directory):
        keyframes = {
            path.relative_to(data_directory).as_posix(): [KeyFrame(path)]
            for path in list_visible_files(data_directory)
            if path.suffix.lower() in IMAGE_SUFFIXES
        }
        if keyframes:
            return Items.of(sorted(keyframes), {}, keyframes)
    task = load_task(data_directory, dataset=dataset or None, params=params, plugins=plugins)
    shot_ids = set(task.train)
    for split in task.splits.values():
        shot_ids.update(split.queries)
    return Items.of(sorted(shot_ids), task.features, task.keyframes)


def _find_concept_columns(
    requested_names: Sequence[str], known_concepts: Sequence[str]
) -> list[int]:
    """Return the distinct indices of `requested_names` in `known_concepts`.

    A name that is not a known concept is split at `,`, `|` and `+`.
    """
    column_by_name = {
        normalise_concept_name(name): column for column, name in enumerate(known_concepts)
    }
    column_by_name |= {name: column for column, name in enumerate(known_concepts)}

    def find_column(name: str) -> int | None:
        return column_by_name.get(name, column_by_name.get(normalise_concept_name(name)))

    columns = []
    for text in requested_names:
        is_single_name = find_column(text) is not None
        for name in [text] if is_single_name else filter(str.strip, re.split("[,|+]", text)):
            column = find_column(name)
            if column is None:
                raise create_unknown_name_error("concept", name.strip(), known_concepts)
            columns.append(column)
    if not columns:
        raise CbenchError(f"Specify a concept to search for, such as {known_concepts[0]!r}.")
    return list(dict.fromkeys(columns))
