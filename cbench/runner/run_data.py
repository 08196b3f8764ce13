"""Divides a task into the learner's inputs and the ground truth of the evaluated split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cbench.data.copies import find_copies
from cbench.data.features import ValidatedFeature
from cbench.data.grades import Relevance
from cbench.data.ground_truth import GroundTruth
from cbench.data.items import Items
from cbench.data.keyframes import KeyFrame
from cbench.data.task import Task
from cbench.data.training import Training
from cbench.errors import CbenchError, create_unknown_name_error, format_names
from cbench.runner.plan import RunPlan
from cbench.runner.task_cache import TaskCache
from cbench.runner.training_view import build_training_view
from cbench.runtime.digests import hash_json

KEYFRAMES_FEATURE_NAME = "key-frames"
FIT_ON_VALUES = ("train", "train+val")


@dataclass(frozen=True)
class RunData:
    """The validated and hashed data of one run.

    Attributes:
        task: The complete task. The learner never receives it.
        split: The name of the evaluated split.
        training: The argument of `Model.fit`.
        queries: The query items of the split.
        candidates: The candidate items of the split.
        truth: The ground truth of the split. The learner never receives it.
        feature_hashes: The hash of each selected feature by name, and of any key-frames.
        links_hash: See `TrainingView.links_hash`.
        order_hash: See `TrainingView.order_hash`.
        keyframes: Every key-frame that the learner receives, hashed but not decoded.
    """

    task: Task
    split: str
    training: Training
    queries: Items
    candidates: Items
    truth: GroundTruth
    feature_hashes: dict[str, str]
    links_hash: str | None
    order_hash: str | None
    keyframes: list[KeyFrame]
    _hash_by_feature: dict[ValidatedFeature, str]

    @property
    def submission_queries(self) -> list[str]:
        """The query ids in the order of the split, which is the order of a submission."""
        return list(self.task.splits[self.split].queries)

    @property
    def concepts(self) -> tuple[str, ...]:
        """The concepts that have training labels."""
        return self.training.labels.concepts if self.training.labels else ()

    def count_copies(self, evaluated_ids: Sequence[str]) -> int | None:
        """Count the queries that are exact copies of training items.

        Args:
            evaluated_ids: The ids of the queries to consider.

        Returns:
            The count, or None if the learner receives no features or key-frames.
        """
        copy_ids = find_copies(self.queries, self.training.items)
        return None if copy_ids is None else len(copy_ids.intersection(evaluated_ids))

    def validate_unchanged(self) -> None:
        """Raise CbenchError if a feature file, which is read on demand, changed after hashing."""
        for feature, expected_hash in self._hash_by_feature.items():
            feature.validate_unchanged(expected_hash)

    def describe_content(self) -> dict[str, object]:
        """Return the named values that identify all the data of the run."""
        return {
            "task": self.truth.fingerprint,
            "features": self.feature_hashes,
            "links": self.links_hash,
            "order": self.order_hash,
            "others": [labels.compute_digest() for labels in self.training.others.values()],
            "submission": self.submission_queries if self.truth.is_withheld else None,
        }


def load_run_data(plan: RunPlan, task_cache: TaskCache | None = None) -> RunData:
    """Load the dataset of `plan`, and build the data of the run.

    Each call returns a new object, so a learner cannot modify the data of a later run.

    Args:
        plan: The plan of the run.
        task_cache: A cache that several runs share. By default nothing is cached.

    Returns:
        The data of the run.

    Raises:
        CbenchError: The dataset is invalid, or it does not support the learner or the split.
    """
    task_cache = task_cache or TaskCache(capacity_bytes=0)
    return build_run_data(plan, task_cache.load_task(plan))


def build_run_data(plan: RunPlan, task: Task, excluded_ids: Sequence[str] = ()) -> RunData:
    """Divide `task` for `plan`, and validate and hash every feature value that the run can read.

    Args:
        plan: The plan of the run.
        task: The task to divide.
        excluded_ids: The ids to remove from any auxiliary dataset, in addition to the query ids.

    Returns:
        The data of the run.

    Raises:
        CbenchError: A feature value is invalid, or `task` does not support the learner or split.
    """
    config = plan.config
    if config.fit_on not in FIT_ON_VALUES:
        raise create_unknown_name_error("value of --fit-on", config.fit_on, FIT_ON_VALUES)
    split = resolve_split(task, config.data_directory, config.split, config.fit_on)
    truth = GroundTruth.from_split(task, task.splits[split])
    train_ids, relevance = _select_training_set(task, split, config.fit_on)
    view = build_training_view(
        task, plan.learner_spec, train_ids, relevance, [*truth.queries, *excluded_ids]
    )
    item_ids = sorted({*train_ids, *truth.queries, *truth.candidates})
    feature_hashes = {
        name: feature.compute_digest(item_ids) for name, feature in view.features.items()
    }
    hash_by_feature = {feature: feature_hashes[name] for name, feature in view.features.items()}

    keyframes = task.keyframes if view.training.items.has_keyframes else None
    frames_by_id = {item_id: keyframes[item_id] for item_id in item_ids} if keyframes else {}
    if frames_by_id:
        digests_by_id = {
            item_id: [frame.digest.hex() for frame in frames]
            for item_id, frames in frames_by_id.items()
        }
        feature_hashes[KEYFRAMES_FEATURE_NAME] = hash_json(
            [digests_by_id, feature_hashes.get(KEYFRAMES_FEATURE_NAME)]
        )
    return RunData(
        task=task,
        split=split,
        training=view.training,
        queries=Items(truth.queries, view.features, keyframes),
        candidates=Items(truth.candidates, view.features, keyframes),
        truth=truth,
        feature_hashes=feature_hashes,
        links_hash=view.links_hash,
        order_hash=view.order_hash,
        keyframes=[frame for frames in frames_by_id.values() for frame in frames],
        _hash_by_feature=hash_by_feature,
    )


def resolve_split(
    task: Task, data_directory: Path | None, split: str | None, fit_on: str = "train"
) -> str:
    """Select and validate the split to evaluate.

    Args:
        task: The task.
        data_directory: The directory that `task` was read from, if any.
        split: The requested split. The default is val if it exists and is not fitted on, and
            otherwise test.
        fit_on: The value of `--fit-on`.

    Returns:
        The name of the split.

    Raises:
        CbenchError: The split does not exist or is invalid.
    """
    split = split or ("val" if "val" in task.splits and fit_on == "train" else "test")
    if split not in task.splits:
        error = create_unknown_name_error(f"split of {task.title}", split, task.splits)
        has_split_files = data_directory is not None and (data_directory / "split").is_dir()
        if has_split_files and split in ("val", "test"):
            raise CbenchError(f"{error} To create it, add split/{split}.csv.")
        raise error
    task.validate_split(split)
    return split


def _select_training_set(task: Task, split: str, fit_on: str) -> tuple[list[str], Relevance]:
    """Return the sorted ids of the items to fit on, and their relevance lists."""
    if fit_on == "train":
        return sorted(task.train), task.relevance or {}
    if split == "val":
        raise CbenchError(
            "--fit-on train+val would fit on the ground truth of --split val. Use --split test."
        )
    val_split = task.splits.get("val")
    if val_split is None or (val_split.relevance is None and task.labels is None):
        raise CbenchError(f"{task.title} has no val split with relevance lists. Remove --fit-on.")
    task.validate_split("val")
    shared_ids = set(val_split.queries) & set(task.splits[split].queries)
    if shared_ids:
        raise CbenchError(
            f"{task.title} has {format_names(shared_ids)} in both val and {split}. "
            "Assign each item to one split."
        )
    relevance = {**(task.relevance or {}), **(val_split.relevance or {})}
    return sorted({*task.train, *val_split.queries}), relevance
