"""The OASIS model: S(p, q) = pᵀWq on unit vectors, trained from W = I."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cbench import EpochModel, Formation, Items, State, Training, TripletSampler, inner
from cbench.models import BilinearSolver, NormalisedDotProduct, find_unique_rows, gather_columns
from cbench.runtime import Float32Array, check_memory

# The number of runs of triplets in one step.
RUNS_PER_STEP = 128
TRIPLETS_PER_ANCHOR = 32


class Oasis(EpochModel):
    """Learns a bilinear similarity with passive-aggressive updates.

    Attributes:
        formation: The fitted scaling of the features.
        Wt: (d + 1, d + 1) the transpose of W, for formed vectors with d dimensions.
    """

    divergence_hint = "Lower C."

    def _embed_vectors(self, vectors: Float32Array) -> Tensor:
        """Normalise `vectors` (n, d), append the coordinate `constant`, and normalise again."""
        normalise_rows = NormalisedDotProduct(None).embed
        x = normalise_rows(torch.as_tensor(vectors, device=self.context.device))
        return normalise_rows(torch.nn.functional.pad(x, (0, 1), value=self.params.constant))

    def start(self, training: Training) -> int:
        """Reset W to I, and return the step count for TRIPLETS_PER_ANCHOR triplets per anchor."""
        sampler = TripletSampler(training, self.params.mirror)
        self.formation = Formation.fit(self.params, training.items)
        dimension_count = sum(self.formation.feature_widths.values()) + 1
        operation = f"Fitting OASIS on {dimension_count:,} dimensions"
        hint = "Increase pool, or use --learner omks --kernel cosine."
        check_memory(8 * dimension_count**2, operation, hint, self.context.device)
        x = self._embed_vectors(self.formation(training.items))
        solver = BilinearSolver(x, self.params.C, self.params.margin)
        blocks = sampler.draw(None, self.context.seed, self.params.run, RUNS_PER_STEP)
        self.Wt = solver.Wt
        self._updates = solver.iter_updates(blocks)
        self.details["triplets"] = 0
        triplets_per_step = int(self.params.run) * RUNS_PER_STEP
        return math.ceil(TRIPLETS_PER_ANCHOR * sampler.anchor_count / triplets_per_step)

    def step(self) -> float:
        """Update W with the next block of triplets, and return their mean hinge loss."""
        updates = next(self._updates)
        self.details["triplets"] += updates.tau.size
        return updates.sum_hinge_loss(self.params.margin) / updates.tau.size

    def index(self, candidates: Items) -> tuple[Tensor, NDArray[np.intp]]:
        """Return the vectors of the unique `candidates`, and each candidate's index among them."""
        vectors, inverse_indices = find_unique_rows(self.formation(candidates))
        return self._embed_vectors(vectors), inverse_indices

    def score(self, queries: Items, candidates: tuple[Tensor, NDArray[np.intp]]) -> Tensor:
        """Return S(p, q) = pᵀWq with shape (queries, candidates)."""
        q, inverse_indices = candidates  # (unique candidates, d + 1)
        p = self._embed_vectors(self.formation(queries))  # (queries, d + 1)
        pW = inner(p, self.Wt)
        return gather_columns(inner(pW, q), inverse_indices)

    def state(self) -> State:
        """Return the state of the formation, and Wᵀ."""
        return {"formation": self.formation.state, "Wt": self.Wt}

    def restore(self, state: State) -> None:
        """Load the formation and Wᵀ from `state`."""
        self.formation = Formation(self.params, state["formation"])
        self.Wt = state["Wt"]
