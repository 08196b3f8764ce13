"""Loading a task from `split/`, `relevance_*.csv` and the features of a catalogue directory."""

import logging
from pathlib import Path

from cbench import CbenchError, Params, Split, Task, read_features, read_lists, read_splits
from cbench.formats import find_table, get_list_paths, get_split_paths
from cbench_catalogues import MOVIES_TRACK, SHOWS_TRACK

logger = logging.getLogger("cbench")


def load_user_catalogue(data_directory: Path, params: Params) -> Task:
    """Load the user's catalogue in `data_directory` as a task. `params` is unused."""
    return _load_task(data_directory, data_directory.resolve().name, required_splits=("train",))


def load_shows_track(data_directory: Path, params: Params) -> Task:
    """Load the CBVRP TV shows track in `data_directory` as a task. `params` is unused."""
    track_directory = _find_track_directory(data_directory, SHOWS_TRACK, MOVIES_TRACK)
    return _load_task(track_directory, "cbvrp-shows", required_splits=("train", "val"))


def load_movies_track(data_directory: Path, params: Params) -> Task:
    """Load the CBVRP movies track in `data_directory` as a task. `params` is unused."""
    track_directory = _find_track_directory(data_directory, MOVIES_TRACK, SHOWS_TRACK)
    return _load_task(track_directory, "cbvrp-movies", required_splits=("train", "val"))


def _find_track_directory(data_directory: Path, track: str, other_track: str) -> Path:
    """Return the directory of `track`, or raise CbenchError if only `other_track` is present."""
    if (data_directory / track).is_dir():
        return data_directory / track
    if data_directory.resolve().name == other_track or (data_directory / other_track).is_dir():
        raise CbenchError(
            f"{data_directory} contains {other_track}, not {track}. Change --dataset or --data."
        )
    return data_directory


def _load_task(data_directory: Path, title: str, required_splits: tuple[str, ...]) -> Task:
    """Load the task in `data_directory`, with `required_splits` and any other split it has."""
    features, feature_ids = read_features(data_directory)
    split_paths = {name: find_table(path) for name, path in get_split_paths(data_directory).items()}
    list_paths = {name: find_table(path) for name, path in get_list_paths(data_directory).items()}
    _validate_filenames([*split_paths.values(), *list_paths.values()], data_directory)
    split_names = [
        name
        for name in split_paths
        if name in required_splits or split_paths[name].exists() or list_paths[name].exists()
    ]
    if split_names == ["train"]:
        raise CbenchError(
            f"{split_paths['val']} is missing, and so is test.csv. Add a split to evaluate."
        )
    # Only the ground truth of the test split is optional.
    ground_truth_paths = {
        name: list_paths[name]
        for name in split_names
        if name != "test" or list_paths[name].exists()
    }
    split_ids = read_splits(
        {name: split_paths[name] for name in split_names}, feature_ids, ground_truth_paths.values()
    )
    known_ids = {item_id for item_ids in split_ids.values() for item_id in item_ids}
    relevance = {
        name: read_lists(path, split_ids[name], known_ids)
        for name, path in ground_truth_paths.items()
    }
    evaluation_splits = {}
    candidate_ids = split_ids["train"]
    for name in split_names[1:]:
        candidate_ids = candidate_ids + split_ids[name]
        evaluation_splits[name] = Split(split_ids[name], candidate_ids, relevance.get(name))
    return Task(title, features, split_ids["train"], relevance["train"], evaluation_splits)


def _validate_filenames(expected_paths: list[Path], data_directory: Path) -> None:
    """Raise CbenchError if a file in `data_directory` misspells a name in `expected_paths`.

    Splits are optional, so skipping a file such as valid.csv would silently change the task.
    """
    existing_paths = [path for path in expected_paths if path.exists()]
    missing_paths = [path for path in expected_paths if path not in existing_paths]
    actual_paths = [*data_directory.glob("split/[!.]*"), *data_directory.glob("[Rr]elevance*")]
    for actual_path in sorted(actual_paths):
        if actual_path.exists() and any(map(actual_path.samefile, existing_paths)):
            continue
        normalised_name = actual_path.name.lower().replace("dev.", "val.")
        for path in missing_paths:
            if path.parent == actual_path.parent and normalised_name.startswith(path.stem):
                raise CbenchError(
                    f"{path} is missing. Rename {actual_path.name} to it, or move that file out "
                    "of the directory."
                )
        logger.info("%s is not a file of this layout, and is not read.", actual_path)
