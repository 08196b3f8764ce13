"""Learns the fusion weights from the members' scores for held-out queries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from cbench import CbenchError
from cbench.models import Holdout
from cbench.runtime import BoolArray, Float64Array
from cbench_ensemble.fusion import FusionWeights

NEGATIVES_PER_QUERY = 256
# The coefficient of the L2 penalty towards equal weights, relative to the loss summed over queries.
L2_PENALTY = 8.0
# Weights are strictly positive, so that the candidates never all tie.
MIN_WEIGHT = 1e-3
MAX_ITERATIONS = 50


@dataclass(frozen=True)
class ScoredFold:
    """A held-out fold with the members' scores.

    Attributes:
        holdout: The fold's queries, candidates and ground truth.
        member_scores: Each member's standardised scores, (queries, candidates).
    """

    holdout: Holdout
    member_scores: list[Float64Array]

    @property
    def new_mask(self) -> BoolArray:
        """The mask (candidates,) of the candidates that the fold's members were not fitted on."""
        return ~np.isin(self.holdout.candidates.ids, self.holdout.training.items.ids)


@dataclass(frozen=True)
class PairSample:
    """Query-candidate pairs, as feature vectors whose product with the weights is the fused score.

    For M members, a vector has 2M + 1 entries: the members' scores if the candidate is a training
    item, their scores if it is new, and an indicator of being new.

    Attributes:
        positives: (relevant pairs, 2M + 1) the vectors of the relevant pairs.
        query_indices: (relevant pairs,) each relevant pair's query, as an index into `negatives`.
        negatives: (queries, NEGATIVES_PER_QUERY, 2M + 1) the vectors of the sampled negatives.
    """

    positives: Tensor
    query_indices: Tensor
    negatives: Tensor

    @classmethod
    def from_folds(cls, folds: Sequence[ScoredFold], new_only: bool, seed: int) -> PairSample:
        """Collect each query's relevant candidates and a uniform sample of its unrelated ones.

        Args:
            folds: The scored folds.
            new_only: Whether to restrict the candidates to new items.
            seed: The seed for sampling negatives.

        Returns:
            The pairs of the queries that have both kinds of candidate.

        Raises:
            CbenchError: If no query has both kinds of candidate.
        """
        rng = np.random.default_rng(seed)
        positives = []
        negatives = []
        for fold in folds:
            ground_truth = fold.holdout.ground_truth
            new_mask = fold.new_mask
            for row, gains in enumerate(ground_truth.compute_gains(ground_truth.queries, new_only)):
                relevant_columns = np.flatnonzero(gains > 0)
                unrelated_columns = np.flatnonzero(gains == 0)
                if len(relevant_columns) == 0 or len(unrelated_columns) == 0:
                    continue
                columns = [*relevant_columns, *rng.choice(unrelated_columns, NEGATIVES_PER_QUERY)]
                z = np.column_stack([scores[row, columns] for scores in fold.member_scores])
                is_new = new_mask[columns, None]
                vectors = torch.from_numpy(np.hstack([z * ~is_new, z * is_new, is_new]))
                positives.append(vectors[:-NEGATIVES_PER_QUERY])
                negatives.append(vectors[-NEGATIVES_PER_QUERY:])
        if not positives:
            raise CbenchError(
                "The training lists yield no triplet: no held-out training item has both a "
                "relevant and an unrelated candidate. Check the training lists, or add training "
                "items."
            )
        positive_counts = torch.tensor([len(vectors) for vectors in positives])
        query_indices = torch.repeat_interleave(positive_counts)
        return cls(torch.cat(positives), query_indices, torch.stack(negatives))

    def compute_loss(self, weights: Tensor, focus: float) -> Tensor:
        """Compute log(1 + focus · mean(exp(s⁻ − s⁺))) for each relevant pair, and aggregate it.

        Args:
            weights: (2M + 1,) the training weights, the new weights and the offset.
            focus: How strongly the loss concentrates on the top ranks.

        Returns:
            The sum over queries of the mean loss of each query's relevant pairs.
        """
        negative_terms = (self.negatives @ weights).logsumexp(dim=1)
        negative_terms = negative_terms + math.log(focus / NEGATIVES_PER_QUERY)
        logits = negative_terms[self.query_indices] - self.positives @ weights
        losses = torch.nn.functional.softplus(logits)
        return (losses / self.query_indices.bincount()[self.query_indices]).sum()

    def fit_weights(self, focus: float) -> tuple[FusionWeights, float]:
        """Minimise the penalised loss over positive weights and an unconstrained offset.

        Args:
            focus: How strongly the loss concentrates on the top ranks.

        Returns:
            The weights, and their penalised loss per query.
        """
        member_count = self.positives.shape[1] // 2
        equal_weights = np.append(np.full(2 * member_count, 1 / member_count), 0)

        def compute_loss_and_gradient(weight_values: Float64Array) -> tuple[float, Float64Array]:
            weights = torch.tensor(weight_values, requires_grad=True)
            penalty = L2_PENALTY * (weights - torch.from_numpy(equal_weights)).square().sum()
            loss = (self.compute_loss(weights, focus) + penalty) / len(self.negatives)
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

        weight_bounds = [(MIN_WEIGHT, None)] * (2 * member_count)
        offset_bounds = (None, None)
        result = minimize(
            compute_loss_and_gradient,
            equal_weights,
            jac=True,
            bounds=[*weight_bounds, offset_bounds],
            options={"maxiter": MAX_ITERATIONS},
        )
        *member_weights, offset = result.x.tolist()
        weights = FusionWeights(
            member_weights[:member_count], member_weights[member_count:], offset
        )
        return weights, float(result.fun)
