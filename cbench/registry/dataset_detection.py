"""Selects a dataset by its name, or by the layout of its directory."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from cbench.errors import CbenchError
from cbench.registry.components import Dataset
from cbench.registry.plugin_registry import Registry

DEMO_DATASET = "demo"
CONCEPT_DEMO_DATASET = "demo-concepts"


def create_dataset_detector(plugins: Iterable[object] = ()) -> Callable[[Path], bool]:
    """Create a predicate that tests whether a directory is a dataset.

    Args:
        plugins: Plugins in addition to the installed ones. All load on the predicate's first call.

    Returns:
        A function that returns whether any dataset plugin recognises a directory.
    """

    @cache
    def load_predicates() -> list[Callable[[Path], bool]]:
        datasets = _list_datasets(Registry(plugins))
        return [dataset.recognises for dataset in datasets if dataset.recognises]

    def is_dataset(directory: Path) -> bool:
        return any(recognises(directory) for recognises in load_predicates())

    return is_dataset


def find_dataset(
    registry: Registry, name: str | None, data_directory: Path | None, default_name: str
) -> Dataset:
    """Select the dataset for the options `--dataset` and `--data`.

    Args:
        registry: The available components.
        name: The value of `--dataset`, or None to detect the layout of `data_directory`.
        data_directory: The value of `--data`.
        default_name: The dataset to select if both options are None.

    Returns:
        The dataset's declaration.

    Raises:
        CbenchError: `name` is unknown, the layout is unknown or ambiguous, or `data_directory` is
            invalid, missing or unexpected.
    """
    if data_directory is not None:
        _validate_data_directory(data_directory)
    if name is not None and Path(name).name != name:
        raise CbenchError(
            f"--dataset expects a name, got the path {name!r}. For a directory, use --data {name}."
        )
    if name is None and data_directory is not None:
        matching_names = detect_layouts(registry, data_directory)
        if len(matching_names) > 1:
            raise CbenchError(
                f"{data_directory} matches the layouts {' and '.join(matching_names)}. "
                "Choose one with --dataset."
            )
        name = matching_names[0]
    dataset = registry.get_component(Dataset, default_name if name is None else name)
    if dataset.needs_data and data_directory is None:
        raise CbenchError(f"The dataset {dataset.name!r} needs --data with its directory.")
    if not dataset.needs_data and data_directory is not None:
        raise CbenchError(
            f"The dataset {dataset.name!r} reads no files. Remove --dataset or --data."
        )
    return dataset


def find_recognising_datasets(registry: Registry, data_directory: Path) -> list[str]:
    """Find the datasets whose layout a directory has.

    Args:
        registry: The available components.
        data_directory: The value of `--data`.

    Returns:
        The sorted names of the datasets. The list may be empty.

    Raises:
        CbenchError: `data_directory` is not a directory.
    """
    _validate_data_directory(data_directory)
    matching_names = {
        dataset.name
        for dataset in _list_datasets(registry)
        if dataset.recognises and dataset.recognises(data_directory)
    }
    return sorted(matching_names)


def detect_layouts(registry: Registry, data_directory: Path) -> list[str]:
    """Find the datasets whose layout a directory has, and require at least one.

    Args:
        registry: The available components.
        data_directory: The value of `--data`.

    Returns:
        The sorted names of the datasets.

    Raises:
        CbenchError: `data_directory` is not a directory, or no dataset recognises it.
    """
    matching_names = find_recognising_datasets(registry, data_directory)
    if not matching_names:
        layout_names = [dataset.name for dataset in _list_datasets(registry) if dataset.needs_data]
        raise CbenchError(
            f"{data_directory} has no known dataset layout. Check the path, or specify the layout "
            f"with --dataset ({', '.join(layout_names)}) to see which file is missing."
        )
    return matching_names


def _validate_data_directory(data_directory: Path) -> None:
    if not data_directory.is_dir():
        raise CbenchError(
            f"--data {data_directory} is not a directory. Specify the dataset's directory."
        )


def _list_datasets(registry: Registry) -> list[Dataset]:
    components = (registration.component for registration in registry.get_registrations(Dataset))
    return [component for component in components if isinstance(component, Dataset)]
