"""The ensemble learner: learns fusion weights on folds, and fits the members on all items."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from cbench import Items, Model, State, Training
from cbench.models import Holdout, MemberModel
from cbench.runtime import BoolArray, Float64Array, check_memory
from cbench_ensemble.fusion import FusionWeights
from cbench_ensemble.standardisation import standardise_scores
from cbench_ensemble.weighting import PairSample, ScoredFold

FOLD_COUNT = 4
# Each fold refits every member, and this held-out query count suffices to fit the weights.
TARGET_QUERY_COUNT = 600
# A larger focus concentrates the loss on the top ranks. The objective selects one of these.
FOCUS_VALUES = (8.0, 2.0, 32.0, 128.0)
FLOAT64_BYTES = 8

EnsembleIndex = tuple[list[Any], BoolArray]
"""Each member's index, and the mask of new candidates."""


class Ensemble(Model):
    """Scores with a weighted sum of its members' standardised scores."""

    def footprint(self, train: Items, candidates: int) -> int:
        """Estimate peak bytes. A fitted member retains about two thirds of its peak memory."""
        member_bytes = [
            create_member().footprint(train, candidates)
            for create_member in self.context.members.values()
        ]
        retained_bytes = (sum(member_bytes) - max(member_bytes)) * 2 // 3
        # The held-out scores are always in CPU memory.
        score_bytes = self._estimate_score_bytes(len(train)) if self.context.device == "cpu" else 0
        return max(member_bytes) + max(score_bytes, retained_bytes)

    def fit(self, training: Training) -> None:
        """Learn the weights on held-out folds of `training`, and fit each member on all of it."""
        assert self.context.objective is not None
        self._objective = self.context.objective
        check_memory(
            self._estimate_score_bytes(len(training.items)),
            "Storing the members' held-out scores",
            "Use fewer learners.",
        )
        holdouts = self._select_holdouts(training)
        factories = self.context.members
        self._completed_fit_count = 0
        self._total_fit_count = (len(holdouts) + 1) * len(factories)
        self.training_ids = list(training.items.ids)

        # A member that supports refitting is fitted first, and its folds reuse its hyperparameters.
        # The other members are fitted after their folds, in case a plugin's models share state.
        prefitted_members = {}
        fold_factories = dict(factories)
        for label, create_member in factories.items():
            if create_member().supports_refit:
                prefitted_members[label] = self._fit_member(create_member(), training)
                fold_factories[label] = prefitted_members[label].create_refit_member
        folds = [self._score_fold(holdout, fold_factories.values()) for holdout in holdouts]
        self.weights = self._fit_weights(folds)
        self.members = {
            label: prefitted_members.get(label) or self._fit_member(create_member(), training)
            for label, create_member in factories.items()
        }

        for member_details, member in zip(
            self.details["members"], self.members.values(), strict=True
        ):
            member_details["details"] = member.details
        landmark_counts = (member.details.get("landmarks") for member in self.members.values())
        self.details["landmarks"] = min(filter(None, landmark_counts), default=None)

    def index(self, candidates: Items) -> EnsembleIndex:
        """Build each member's index of `candidates`."""
        member_indexes = [member.index(candidates) for member in self.members.values()]
        return member_indexes, ~np.isin(candidates.ids, self.training_ids)

    def score(self, queries: Items, candidates: EnsembleIndex) -> Float64Array:
        """Return the fused scores, (queries, candidates)."""
        member_indexes, new_mask = candidates
        member_scores = (
            standardise_scores(member.score(queries, member_index))
            for member, member_index in zip(self.members.values(), member_indexes, strict=True)
        )
        return self.weights.fuse_scores(member_scores, new_mask)

    def state(self) -> State:
        """Serialise the weights and the members."""
        return {
            "ids": self.training_ids,
            "weights": self.weights.export_state(),
            "members": {label: member.state() for label, member in self.members.items()},
        }

    def restore(self, state: State) -> None:
        """Restore the weights and the members from `state`."""
        self.training_ids = state["ids"]
        self.weights = FusionWeights.from_state(state["weights"])
        self.members = {label: self.context.members[label]() for label in state["members"]}
        for label, member in self.members.items():
            member.restore(state["members"][label])

    def _estimate_score_bytes(self, item_count: int) -> int:
        """Estimate the size of the members' held-out scores for `item_count` training items."""
        matrix_count = len(self.context.members) + 2
        return FLOAT64_BYTES * Holdout.get_max_query_count(item_count) * item_count * matrix_count

    def _select_holdouts(self, training: Training) -> list[Holdout]:
        holdouts = []
        query_count = 0
        seed = self.context.seed
        for holdout in Holdout.iter_folds(training, FOLD_COUNT, seed, self._objective.new_only):
            holdouts.append(holdout)
            query_count += len(holdout.queries)
            if query_count >= TARGET_QUERY_COUNT:
                break
        return holdouts

    def _fit_member(self, member: MemberModel, training: Training) -> MemberModel:
        self.context.progress("Fitting members", self._completed_fit_count, self._total_fit_count)
        member.fit(training)
        self._completed_fit_count += 1
        self.context.progress("Fitting members", self._completed_fit_count, self._total_fit_count)
        return member

    def _score_fold(
        self, holdout: Holdout, factories: Iterable[Callable[[], MemberModel]]
    ) -> ScoredFold:
        # A separate function, so that each member is freed before the next one is fitted.
        def compute_member_scores(create_member: Callable[[], MemberModel]) -> Float64Array:
            blocks = holdout.iter_scores(self._fit_member(create_member(), holdout.training))
            return np.concatenate([standardise_scores(scores) for _, scores in blocks])

        return ScoredFold(holdout, [compute_member_scores(factory) for factory in factories])

    def _compute_objective(
        self, folds: Sequence[ScoredFold], fold_scores: Iterable[Float64Array]
    ) -> float:
        """Return the objective's mean over `folds`, with one matrix of `fold_scores` for each."""
        return fmean(
            fold.holdout.compute_metric([(slice(None), scores)], self._objective)
            for fold, scores in zip(folds, fold_scores, strict=True)
        )

    def _fit_weights(self, folds: Sequence[ScoredFold]) -> FusionWeights:
        """Fit weights for each of FOCUS_VALUES, and return those with the best objective."""
        sample = PairSample.from_folds(folds, self._objective.new_only, self.context.seed)
        curve = []
        weights_by_focus = {}
        for focus in FOCUS_VALUES:
            weights, loss = sample.fit_weights(focus)
            if self._objective.new_only:
                # The sample has no training candidates, so their weights were not learned.
                weights = FusionWeights(weights.new_weights, weights.new_weights, 0)
            weights_by_focus[focus] = weights
            fused_scores = (
                weights.fuse_scores(fold.member_scores, fold.new_mask) for fold in folds
            )
            objective_value = self._compute_objective(folds, fused_scores)
            curve.append({"focus": focus, "loss": loss, "objective": objective_value})
        oriented_values = [self._objective.orient_value(point["objective"]) for point in curve]
        best_weights = weights_by_focus[FOCUS_VALUES[np.argmax(oriented_values)]]

        member_details = [
            {
                "name": label,
                "weight": best_weights.training_weights[index],
                "weight_new": best_weights.new_weights[index],
                "objective": self._compute_objective(
                    folds, [fold.member_scores[index] for fold in folds]
                ),
            }
            for index, label in enumerate(self.context.members)
        ]
        self.details = {
            "members": member_details,
            "offset_new": best_weights.new_offset,
            "curve": curve,
        }
        return best_weights
