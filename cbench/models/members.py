"""Creates the context of a model, including the factories of its ensemble members."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from cbench.data.items import Items
from cbench.data.training import LabelledTraining, Training
from cbench.models.learner_spec import LearnerSpec
from cbench.models.model import Context, Model, State
from cbench.models.seeded_fitting import fit_model
from cbench.registry.components import Need
from cbench.registry.shared_params import select_features
from cbench.runtime.progress import ProgressCallback, ignore_progress


def create_context(
    learner_spec: LearnerSpec,
    seed: int,
    device: str,
    backend: str,
    progress: ProgressCallback = ignore_progress,
) -> Context:
    """Create the context with which a learner's model is constructed.

    Args:
        learner_spec: The learner's specification, including its parameters.
        seed: The run's random seed.
        device: The torch device.
        backend: The kernel backend, "torch" or "keops".
        progress: The progress callback. Ensemble members do not report progress.

    Returns:
        The context, with one factory for each member of `learner_spec`.
    """
    member_factories = {
        label: partial(EnsembleMember, spec, create_context(spec, seed, device, backend))
        for label, spec in learner_spec.members.items()
    }
    return Context(
        params=learner_spec.params,
        seed=seed,
        device=device,
        backend=backend,
        similarities=learner_spec.similarities,
        progress=progress,
        members=member_factories,
        objective=learner_spec.objective,
    )


class EnsembleMember(Model):
    """Wraps a model inside an ensemble, and enforces the same rules as a standalone run.

    The wrapped model receives only the data that its learner declares, is fitted with the run's
    seed, and has its scores validated.

    Args:
        learner_spec: The member's specification.
        context: The context of the wrapped model.
    """

    def __init__(self, learner_spec: LearnerSpec, context: Context) -> None:
        super().__init__(context)
        self._learner_spec = learner_spec
        self._learner = learner_spec.learner
        # The dataset is unknown here, so resolve the needs for a dataset that provides nothing and
        # for one that provides everything.
        self._needs = learner_spec.resolve_needs(set())
        self._needs |= learner_spec.resolve_needs(set(get_args(Need)))

    def _restrict_items(self, items: Items) -> Items:
        """Return `items` with only the features and key-frames that the learner declares."""
        feature_names = select_features(self._needs, self.params, items.features)
        return items.select_features(*feature_names, keyframes="keyframes" in self._needs)

    def _restrict_training(self, training: Training) -> Training:
        """Return a copy of `training` with only the data that the learner declares."""
        items = self._restrict_items(training.items)
        if training.labels is not None and self._needs & {"relevance", "concepts"}:
            return LabelledTraining(
                items, training.labels, training.others, training.total_item_count
            )
        needs_relevance = "relevance" in self._needs
        links = training.links.copy() if needs_relevance else np.empty((0, 2), np.int64)
        list_ranks = copy(training.places) if "order" in self._needs else None
        grades = copy(training.grades) if needs_relevance else None
        return Training(items, links, list_ranks, training.total_item_count, grades)

    def footprint(self, train: Items, candidates: int) -> int:
        """Return the wrapped model's memory estimate in bytes."""
        model: Model = self._learner.load_target()(self.context)
        return model.footprint(self._restrict_items(train), candidates)

    def fit(self, training: Training) -> None:
        """Construct and fit the wrapped model with freshly seeded random generators."""
        member_training = self._restrict_training(training)
        with fit_model(self._learner_spec, member_training, self.context) as model:
            self._model = model
        self.details = self._model.details

    @property
    def supports_refit(self) -> bool:
        """Whether `create_refit_member` can be called after `fit`."""
        return self._learner.refit is not None

    def create_refit_member(self) -> EnsembleMember:
        """Return an unfitted member that reuses the hyperparameters which this one selected."""
        assert self._learner.refit is not None
        params = self.params.model_validate(dict(self.params) | self._learner.refit(self.details))
        return EnsembleMember(self._learner_spec, replace(self.context, params=params))

    def index(self, candidates: Items) -> tuple[Any, tuple[str, ...]]:
        """Return the wrapped model's index, and the candidate ids for validating scores."""
        return self._model.index(self._restrict_items(candidates)), candidates.ids

    def score(self, queries: Items, candidates: tuple[Any, tuple[str, ...]]) -> Any:
        """Return the wrapped model's scores, or raise CbenchError if they are invalid."""
        # This module imports numba, which a cached run does not need.
        from cbench.evaluation.accumulator import validate_scores

        candidate_index, candidate_ids = candidates
        scores = self._model.score(self._restrict_items(queries), candidate_index)
        return validate_scores(scores, queries.ids, candidate_ids, self._learner.name)

    def state(self) -> State:
        """Return the wrapped model's state."""
        return self._model.state()

    def restore(self, state: State) -> None:
        """Construct the wrapped model, and restore it from `state`."""
        self._model = self._learner.load_target()(self.context)
        self._model.restore(state)
