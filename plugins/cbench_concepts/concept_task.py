"""Construction of the task that every concept dataset returns."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from cbench import Feature, KeyFrame, Labels, Split, Task


def build_concept_task(
    title: str,
    concepts: Sequence[str],
    labels_by_split: Mapping[str, Mapping[str, ArrayLike]],
    roles: Mapping[str, str],
    features: Mapping[str, Feature] | None = None,
    keyframes: Mapping[str, Sequence[KeyFrame]] | None = None,
) -> Task:
    """Build a task in which the candidates of every split are the training shots.

    Args:
        title: The title of the task.
        concepts: The concept names, in the order of the label columns.
        labels_by_split: For each split, including `train`, the labels of each shot, with the shape
            (concepts,) or (key-frames, concepts). 1 is present, 0 absent and −1 unknown.
        roles: `foreground` or `background`, for each concept that has a role.
        features: The features by name, if the dataset has any.
        keyframes: The key-frames of each shot, if the dataset has any.

    Returns:
        The task, whose relevance is derived from the labels.
    """
    train_ids = list(labels_by_split["train"])
    evaluation_splits = {}
    labels_by_shot: dict[str, ArrayLike] = {}
    for split_name, split_labels in labels_by_split.items():
        labels_by_shot.update(split_labels)
        if split_name != "train":
            evaluation_splits[split_name] = Split(list(split_labels), train_ids)
    labels = Labels.of(concepts, labels_by_shot, roles)
    return Task(
        title,
        features or {},
        train_ids,
        None,
        evaluation_splits,
        labels=labels,
        keyframes=keyframes,
    )
