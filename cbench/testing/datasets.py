"""The conformance check for datasets."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cbench.data.features import ValidatedFeature
from cbench.data.ground_truth import GroundTruth
from cbench.data.loading import build_task
from cbench.data.task import Task
from cbench.data.training import build_training_links, get_link_grades
from cbench.evaluation.metrics import Metric
from cbench.registry.dataset_detection import DEMO_DATASET, find_dataset
from cbench.registry.params import resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import expand_optional_path
from cbench.testing.rule_checker import (
    BATCH_INDEPENDENCE,
    DECLARED_NEEDS,
    DETERMINISM,
    SEEDING_HINT,
    RuleChecker,
)

VALIDITY = "validity"


def check_dataset(
    name: str,
    *,
    data: str | Path | None = None,
    params: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
) -> None:
    """Check a dataset's splits, determinism, independence of the read order, and declaration.

    Args:
        name: The name of the dataset.
        data: The dataset directory, if the dataset needs one.
        params: The dataset's parameter values, by key.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.

    Raises:
        AssertionError: The dataset violates a rule.
        CbenchError: An argument is invalid.
    """
    registry = Registry(plugins)
    data_directory = expand_optional_path(data)
    dataset = find_dataset(registry, name, data_directory, DEMO_DATASET)
    dataset_params = resolve_params({name: dataset.params}, params or {})[name]
    checker = RuleChecker(dataset)

    with checker.assert_no_exception(VALIDITY, "when it is built"):
        task = build_task(dataset, data_directory, dataset_params)
        rebuilt_task = build_task(dataset, data_directory, dataset_params)
        unread_task = build_task(dataset, data_directory, dataset_params)
    checker.assert_true(task.splits, VALIDITY, "it has no split")
    with checker.assert_no_exception(VALIDITY, "when its splits and features are read"):
        for split_name in task.splits:
            task.validate_split(split_name)
        item_ids = _collect_item_ids(task)
        item_hashes = _hash_items(task, item_ids)

    checker.assert_true(
        _describe_ground_truth(task) == _describe_ground_truth(rebuilt_task)
        and item_hashes == _hash_items(rebuilt_task, item_ids),
        DETERMINISM,
        f"two builds return different data. {SEEDING_HINT}",
    )
    checker.assert_true(
        item_hashes == _hash_items(unread_task, item_ids[::-1]),
        BATCH_INDEPENDENCE,
        "an item's value depends on the items read before it. Derive it from the id alone",
    )
    with checker.assert_no_exception(DECLARED_NEEDS, "when its default metrics are looked up"):
        for metric_name in dataset.metrics:
            Metric.from_name(metric_name, registry)
    if data_directory and dataset.recognises:
        checker.assert_true(
            dataset.recognises(data_directory),
            DECLARED_NEEDS,
            f"it does not recognise {data_directory}",
        )


def _collect_item_ids(task: Task) -> list[str]:
    item_ids = set(task.train)
    for split in task.splits.values():
        item_ids.update(split.queries, split.candidates)
    return sorted(item_ids)


def _describe_ground_truth(task: Task) -> list[object]:
    """Return comparable values for the splits, the training lists and the labels of `task`."""
    train_ids = sorted(task.train)
    links, positions = build_training_links(train_ids, task.relevance or {})
    grades = get_link_grades(train_ids, links, task.relevance or {})
    split_fingerprints = {
        name: GroundTruth.from_split(task, split).fingerprint for name, split in task.splits.items()
    }
    training_arrays = [array.tolist() for array in (links, positions, grades) if array is not None]
    labels_hash = task.labels.compute_digest() if task.labels else None
    return [split_fingerprints, training_arrays, labels_hash]


def _hash_items(task: Task, item_ids: Sequence[str]) -> dict[str, object]:
    """Hash each item's features and key-frames, reading the items in the order of `item_ids`."""
    features = [
        ValidatedFeature(name, task.features[name], item_ids[0]) for name in sorted(task.features)
    ]
    keyframes = task.keyframes or {}
    hashes_by_id: dict[str, object] = {}
    for item_id in item_ids:
        feature_hashes = [feature.hash_values([item_id]) for feature in features]
        frame_hashes = [frame.digest for frame in keyframes.get(item_id, ())]
        hashes_by_id[item_id] = (feature_hashes, frame_hashes)
    return hashes_by_id
