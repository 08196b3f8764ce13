"""The weighted sum of the members' standardised scores."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from cbench import State
from cbench.runtime import BoolArray, Float64Array


@dataclass(frozen=True)
class FusionWeights:
    """The members' weights for training candidates and for new candidates.

    They are separate because a member that ranks training candidates well, such as popularity, may
    be uninformative about new ones.

    Attributes:
        training_weights: Each member's weight for a training candidate.
        new_weights: Each member's weight for a new candidate.
        new_offset: The constant added to the score of a new candidate.
    """

    training_weights: list[float]
    new_weights: list[float]
    new_offset: float

    @classmethod
    def from_state(cls, state: State) -> FusionWeights:
        """Restore the weights from the `state` that `export_state` returned."""
        return cls(state["training"], state["new"], state["offset"])

    def export_state(self) -> State:
        """Serialise the weights under the keys of the model format."""
        return {
            "training": self.training_weights,
            "new": self.new_weights,
            "offset": self.new_offset,
        }

    def fuse_scores(
        self, member_scores: Iterable[Float64Array], new_mask: BoolArray
    ) -> Float64Array:
        """Compute the weighted sum of the members' scores.

        Args:
            member_scores: Each member's standardised scores, (queries, candidates).
            new_mask: (candidates,) true for candidates that are not training items.

        Returns:
            The fused scores, (queries, candidates).
        """
        fused_scores = torch.from_numpy(np.where(new_mask, self.new_offset, 0.0))
        for scores, new_weight, training_weight in zip(
            member_scores, self.new_weights, self.training_weights, strict=True
        ):
            column_weights = np.where(new_mask, new_weight, training_weight)
            fused_scores = fused_scores.expand(scores.shape).contiguous()
            fused_scores.addcmul_(torch.from_numpy(scores), torch.from_numpy(column_weights))
        return fused_scores.numpy()
