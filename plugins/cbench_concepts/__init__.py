"""Datasets of shots with concept labels. Two shots are related if they have a common concept."""

from pathlib import Path
from typing import Literal

from pydantic import Field

import cbench
from cbench.formats import find_table


class TrecvidParams(cbench.Params):
    """The parameters of the `trecvid` dataset."""

    protocol: Literal["paper", "all"] = "paper"
    """Use the paper's sample of positive key-frames, or all annotated key-frames."""
    train_videos: int = Field(default=90, ge=1)
    """The number of training videos, which are the first by video number."""
    test_videos: int = Field(default=20, ge=1)
    """The number of test videos, which follow the training videos."""
    sample: int = Field(default=0, ge=0)
    """The random seed of the key-frame sample. --seed does not change the data."""


class DemoParams(cbench.Params):
    """The parameters of the `demo-concepts` dataset."""

    train: int = Field(default=120, ge=20, le=50_000)
    """The number of training shots."""
    test: int = Field(default=300, ge=1, le=50_000)
    """The number of test shots."""
    world: int = Field(default=0, ge=0)
    """The random seed of the generated data. --seed does not change the data."""


def _has_glob_match(data_directory: Path, pattern: str) -> bool:
    """Return whether a path in `data_directory` matches the glob `pattern`, ignoring case."""
    return any(data_directory.glob(pattern, case_sensitive=False))


def _is_labelled_dataset(data_directory: Path) -> bool:
    """Return whether `data_directory` has a table of labels and no relevance lists."""
    if not _has_glob_match(data_directory, "labels.*"):
        return False
    # A catalogue with relevance lists may also contain an unrelated labels.csv.
    if _has_glob_match(data_directory, "relevance_train.csv"):
        return False
    has_lists = find_table(data_directory / "relevance_train.csv").exists()
    return find_table(data_directory / "labels.csv").exists() and not has_lists


def _is_mulan_dataset(data_directory: Path) -> bool:
    """Return whether `data_directory` contains an ARFF file."""
    return _has_glob_match(data_directory, "[!.]*.arff")


def _is_trecvid_dataset(data_directory: Path) -> bool:
    """Return whether `data_directory` contains TRECVID key-frames or annotation files."""
    if _is_labelled_dataset(data_directory):
        return False
    patterns = ("TRECVID2007_*", "*/TRECVID2007_*", "[!.]*.ann")
    return any(_has_glob_match(data_directory, pattern) for pattern in patterns)


@cbench.hookimpl
def cbench_datasets() -> list[cbench.Dataset]:
    """Register the datasets of shots with concept labels."""
    metrics = cbench.CONCEPT_METRICS
    return [
        cbench.Dataset(
            "labelled",
            "cbench_concepts.labelled:load_task",
            "Your own images or clips, with their concepts in labels.csv.",
            recognises=_is_labelled_dataset,
            metrics=metrics,
        ),
        cbench.Dataset(
            "arff",
            "cbench_concepts.mulan:load_task",
            "Multi-label ARFF files in Mulan's layout.",
            recognises=_is_mulan_dataset,
            metrics=metrics,
        ),
        cbench.Dataset(
            "trecvid",
            "cbench_concepts.trecvid:load_task",
            "The key-frames and annotations of TRECVID 2007.",
            params=TrecvidParams,
            recognises=_is_trecvid_dataset,
            metrics=metrics,
        ),
        cbench.Dataset(
            "demo-concepts",
            "cbench_concepts.demo:generate_task",
            "Synthetic shots with key-frames and concepts, generated in memory.",
            params=DemoParams,
            needs_data=False,
            metrics=metrics,
        ),
    ]
