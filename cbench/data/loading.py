"""Builds the task of a dataset."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cbench.data.grades import validate_grades
from cbench.data.labels import Labels
from cbench.data.task import Task
from cbench.errors import CbenchError
from cbench.registry.components import Dataset
from cbench.registry.dataset_detection import DEMO_DATASET, find_dataset
from cbench.registry.params import Params, resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.runtime.files import expand_path
from cbench.runtime.isolation import seed_generators


def build_task(dataset: Dataset, data_directory: Path | None, params: Params) -> Task:
    """Call the target of a dataset, and validate its return value.

    Args:
        dataset: The dataset declaration.
        data_directory: The directory of its files, if it has one.
        params: The dataset's resolved parameters.

    Returns:
        The task.

    Raises:
        CbenchError: The target does not return a `Task`, or a grade is invalid.
    """
    target = dataset.load_target()
    # The seed is fixed, because runs with different seeds must use the same data.
    with seed_generators(0):
        task = target(data_directory, params)
    if not isinstance(task, Task):
        raise CbenchError(
            f"The dataset {dataset.name!r} returned {type(task).__name__}; expected a Task. "
            "Fix its plugin."
        )
    validate_grades(task.relevance or {}, f"The training relevance of {task.title}")
    for name, split in task.splits.items():
        validate_grades(split.relevance or {}, f"The {name} relevance of {task.title}")
    return task


def resolve_dataset(
    registry: Registry, name: str | None, data_directory: Path | None, settings: Mapping[str, Any]
) -> tuple[Dataset, Params]:
    """Find a dataset and resolve its parameters.

    Args:
        registry: The plugin registry.
        name: The dataset name, or None to detect it from `data_directory`.
        data_directory: The dataset directory. If both it and `name` are None, the demo is used.
        settings: The parameter values, by `--set` key.

    Returns:
        The dataset declaration and its parameters.

    Raises:
        CbenchError: No dataset matches, or a setting is invalid.
    """
    dataset = find_dataset(registry, name, data_directory, DEMO_DATASET)
    return dataset, resolve_params({dataset.name: dataset.params}, settings)[dataset.name]


def load_task(
    data: str | Path | None = None,
    *,
    dataset: str | None = None,
    params: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
) -> Task:
    """Load a dataset.

    Args:
        data: The dataset directory, as for `--data`.
        dataset: The dataset name, as for `--dataset`. By default it is detected from `data`.
        params: The dataset's parameters, as for `--set`.
        plugins: Plugins to load in addition to the installed ones.

    Returns:
        The task, including the ground truth of every split.

    Raises:
        CbenchError: The dataset cannot be read, or a parameter is invalid.
    """
    data_directory = None if data is None else expand_path(data)
    component, dataset_params = resolve_dataset(
        Registry(plugins), dataset, data_directory, params or {}
    )
    return build_task(component, data_directory, dataset_params)


def load_auxiliary_labels(data_directory: Path, evaluated_ids: Iterable[str]) -> Labels:
    """Load the training labels of a second dataset.

    Args:
        data_directory: The directory of the second dataset.
        evaluated_ids: The ids to exclude. The second dataset may be a different split of the
            evaluated one, in which case these labels would leak the ground truth.

    Returns:
        The labels of the remaining training shots.

    Raises:
        CbenchError: The dataset cannot be read, or no labelled training shot remains.
    """
    try:
        task = load_task(data_directory)
    except CbenchError as error:
        raise CbenchError(f"Cannot read the second dataset {data_directory}: {error}") from None
    ids = sorted(set(task.train) - set(evaluated_ids))
    if task.labels is None or not ids:
        raise CbenchError(
            f"{data_directory} has no labelled training shots outside the evaluated split. "
            "Use another dataset."
        )
    return task.labels.select_shots(ids).drop_absent_concepts()
