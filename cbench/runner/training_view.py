"""Builds the training input of a learner from the needs that it declares."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from cbench.data.features import ValidatedFeature
from cbench.data.grades import Relevance
from cbench.data.items import Items
from cbench.data.loading import load_auxiliary_labels
from cbench.data.task import Task
from cbench.data.training import LabelledTraining, Training, build_training_links, get_link_grades
from cbench.errors import CbenchError, create_unknown_name_error
from cbench.models.learner_spec import LearnerSpec
from cbench.registry.components import Need
from cbench.registry.shared_params import select_features
from cbench.runtime.digests import hash_json


@dataclass(frozen=True)
class TrainingView:
    """The part of a task that a learner is fitted on.

    Attributes:
        training: The argument of `Model.fit`.
        features: The selected features, by name.
        links_hash: The hash of the training links and grades, or of the labels. It is None if the
            learner receives neither.
        order_hash: The hash of each link's position in its list, or None if the learner does not
            receive the positions.
    """

    training: Training
    features: dict[str, ValidatedFeature]
    links_hash: str | None
    order_hash: str | None


def build_training_view(
    task: Task,
    learner_spec: LearnerSpec,
    train_ids: list[str],
    relevance: Relevance,
    evaluated_ids: Sequence[str] = (),
) -> TrainingView:
    """Build a view of `task` that contains only the inputs that the learner declares.

    Args:
        task: The complete task.
        learner_spec: The learner, with any ensemble members.
        train_ids: The sorted ids of the items to fit on.
        relevance: The relevance lists of those items.
        evaluated_ids: The ids to remove from any auxiliary dataset.

    Returns:
        The training input, with its features and hashes.

    Raises:
        CbenchError: A selected feature is unknown, or `task` lacks an input that the learner needs.
    """
    needs = learner_spec.resolve_needs(_get_available_inputs(task))
    feature_names = {
        name for spec in learner_spec.all_specs for name in _select_feature_names(spec, task)
    }
    features = {
        name: ValidatedFeature(name, task.features[name], train_ids[0])
        for name in sorted(feature_names)
    }
    items = Items(train_ids, features, task.keyframes if "keyframes" in needs else None)
    if task.labels is not None and needs & {"relevance", "concepts"}:
        auxiliary_labels = {
            path: load_auxiliary_labels(path, evaluated_ids)
            for path in learner_spec.get_auxiliary_paths()
        }
        training = LabelledTraining(items, task.labels, auxiliary_labels)
        view = TrainingView(training, features, training.labels.compute_digest(), None)
    else:
        view = _build_relevance_view(items, features, relevance, needs)
    for spec in learner_spec.all_specs:
        _validate_needs(spec, task, view)
    return view


def get_data_requirements(learner_spec: LearnerSpec, task: Task) -> Hashable:
    """Return a key that is equal for all learner specs that receive the same view of `task`."""
    available_inputs = _get_available_inputs(task)
    specs = learner_spec.all_specs
    needs = [frozenset(spec.learner.resolve_needs(spec.params, available_inputs)) for spec in specs]
    feature_names = [tuple(_select_feature_names(spec, task)) for spec in specs]
    return (*needs, *feature_names, *learner_spec.get_auxiliary_paths())


def _build_relevance_view(
    items: Items, features: dict[str, ValidatedFeature], relevance: Relevance, needs: set[Need]
) -> TrainingView:
    links, positions = build_training_links(items.ids, relevance if "relevance" in needs else {})
    grades = get_link_grades(items.ids, links, relevance)
    links_hash = hashlib.sha256(links.tobytes()).hexdigest() if len(links) else None
    if grades is not None:
        links_hash = hash_json([links_hash, hashlib.sha256(grades.tobytes()).hexdigest()])
    training = Training(items, links, positions if "order" in needs else None, grades=grades)
    order_hash = hashlib.sha256(positions.tobytes()).hexdigest() if "order" in needs else None
    return TrainingView(training, features, links_hash, order_hash)


def _get_available_inputs(task: Task) -> set[Need]:
    optional_inputs: dict[Need, object] = {
        "features": task.features,
        "keyframes": task.keyframes,
        "concepts": task.labels,
    }
    return {"relevance", "order", *(need for need, value in optional_inputs.items() if value)}


def _select_feature_names(learner_spec: LearnerSpec, task: Task) -> list[str]:
    needs = learner_spec.learner.resolve_needs(learner_spec.params, _get_available_inputs(task))
    feature_names = select_features(needs, learner_spec.params, task.features)
    for name in feature_names:
        if name not in task.features:
            raise create_unknown_name_error("feature", name, task.features)
    return feature_names


def _validate_needs(learner_spec: LearnerSpec, task: Task, view: TrainingView) -> None:
    learner = learner_spec.learner
    available_inputs = _get_available_inputs(task)
    needs = learner.resolve_needs(learner_spec.params, available_inputs)
    if view.training.labels is not None and not view.training.labels.concepts:
        raise CbenchError(
            f"No training item of {task.title} has a concept; expected at least one positive label."
        )
    if "relevance" in needs and not view.training.has_links:
        raise CbenchError(
            f"The learner {learner.name!r} needs relevance, and no training list of "
            f"{task.title} contains another training item. Check the training lists."
        )
    if any(view.features[name].is_sequence for name in _select_feature_names(learner_spec, task)):
        available_inputs.add("sequences")
    missing_inputs = sorted(needs - available_inputs)
    if missing_inputs:
        message = (
            f"The learner {learner.name!r} needs {' and '.join(missing_inputs)}, which "
            f"{task.title} does not provide."
        )
        if "sequences" in missing_inputs:
            message += " A sequence is a feature of shape (frames, dimensions)."
        raise CbenchError(f"{message} Choose another learner, dataset or feature.")
