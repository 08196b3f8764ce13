"""The learned similarity of one kernel, and scoring with it (equation 2)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cbench import Formation, Items, Kernel, Points, inner
from cbench.models import find_unique_keys, find_unique_rows, gather_columns
from cbench.runtime import Float32Array

# Scores of smaller magnitude have lost precision to underflow.
MIN_FLOAT32_SCORE = 1e-30
MIN_FLOAT64_SCORE = 1e-290
CANDIDATE_BLOCK_SIZE = 4096


@dataclass(frozen=True)
class Member:
    """The similarity learned for one kernel on one group of features.

    Attributes:
        kernel_name: The kernel's registered name.
        formation: Forms the vectors of the member's features.
        kernel: The fitted kernel κ.
        basis: The m points of the kernel expansion: all N training items, or the landmarks.
        A: (m, m) the coefficients of the expansion.
        residual_terms: With landmarks, (N, m): the term added to A · κ(basis, x) for the component
            of each training item x that the landmarks do not span. Otherwise None.
    """

    kernel_name: str
    formation: Formation
    kernel: Kernel
    basis: Points
    A: Tensor
    residual_terms: Tensor | None = None

    def prepare_points(self, vectors: Float32Array) -> Points:
        """Prepare the formed `vectors` for the kernel, on the member's device."""
        return self.kernel.prepare_points(torch.as_tensor(vectors, device=self.A.device))


@dataclass(frozen=True)
class _KernelExpansion:
    """The factors of equation 2 that depend only on the candidates.

    Attributes:
        kernel: The fitted kernel κ.
        basis: The m points of the expansion.
        x: The candidates.
        At: (m, m) Aᵀ, or None if `candidate_factors` includes A. Queries are fewer than
            candidates, so it is cheaper to multiply them by A.
        candidate_factors: (candidates, m) κ(x, basis). With landmarks, it includes A and the
            residual terms.
    """

    kernel: Kernel
    basis: Points
    x: Points
    At: Tensor | None
    candidate_factors: Tensor

    @classmethod
    def from_member(
        cls, member: Member, basis: Points, x: Points, training_rows: Tensor
    ) -> _KernelExpansion:
        """Precompute the factors of the candidates `x`, whose `training_rows` are −1 if new."""
        factors = member.kernel.compute_matrix(x, basis)
        A = member.A.to(factors)
        if member.residual_terms is None:
            return cls(member.kernel, basis, x, A.T.contiguous(), factors)
        factor_blocks = factors.split(CANDIDATE_BLOCK_SIZE)
        row_blocks = training_rows.to(factors.device).split(CANDIDATE_BLOCK_SIZE)
        for block, rows in zip(factor_blocks, row_blocks, strict=True):
            block[:] = inner(block, A) + member.residual_terms[rows] * (rows >= 0)[:, None]
        return cls(member.kernel, basis, x, None, factors)

    def compute_similarity(self, q: Points) -> Tensor:
        """Evaluate equation 2: S(q, x) = κ(q, x) + Σₖ τₖ κ(q, pₖ) (κ(pₖ⁺, x) − κ(pₖ⁻, x)).

        A accumulates every τₖ, so the sum is κ(q, basis) · A · κ(basis, x).

        Args:
            q: The queries.

        Returns:
            S, (queries, candidates).
        """
        query_factors = self.kernel.compute_matrix(q, self.basis)  # (queries, m)
        if self.At is not None:
            query_factors = inner(query_factors, self.At)
        S = self.kernel.compute_matrix(q, self.x)
        return S.add_(inner(query_factors, self.candidate_factors))


class MemberIndex:
    """Scores queries against fixed candidates with one member.

    Args:
        member: The learned similarity.
        candidates: The items to score.
        training_rows: (candidates,) each candidate's row in `member.residual_terms`, or −1.
    """

    def __init__(self, member: Member, candidates: Items, training_rows: Tensor) -> None:
        # Candidates with the same vector and row are scored once, so that they tie exactly.
        vectors, vector_indices = find_unique_rows(member.formation(candidates))
        keys = zip(vector_indices.tolist(), training_rows.tolist(), strict=True)
        unique_indices, self._inverse_indices = find_unique_keys(keys)
        if len(unique_indices) > len(vectors):
            vectors = vectors[vector_indices[unique_indices]]
        self._member = member
        self._x = member.prepare_points(vectors)
        self._training_rows = training_rows[unique_indices]
        self._float32_expansion = _KernelExpansion.from_member(
            member, member.basis, self._x, self._training_rows
        )

    @cached_property
    def _float64_expansion(self) -> _KernelExpansion:
        return _KernelExpansion.from_member(
            self._member, self._member.basis.to_float64(), self._x.to_float64(), self._training_rows
        )

    def compute_scores(self, queries: Items, weight: float) -> Tensor:
        """Score the candidates for a block of queries.

        Args:
            queries: The query items.
            weight: The member's Hedge weight.

        Returns:
            weight · S, (queries, candidates), in float64 if any score underflows in float32.
        """
        q = self._member.prepare_points(self._member.formation(queries))
        scores = self._float32_expansion.compute_similarity(q)
        underflow_mask = scores.abs().amin(dim=1) < MIN_FLOAT32_SCORE
        if underflow_mask.any():
            # Among billions of scores, some are 0 only because their two terms cancel.
            kernel_values = self._member.kernel.compute_matrix(q[underflow_mask], self._x)
            magnitudes = kernel_values.abs_().maximum(scores[underflow_mask].abs_())
            underflow_mask[underflow_mask.clone()] = magnitudes.amin(dim=1) < MIN_FLOAT32_SCORE
        if underflow_mask.any():
            scores = scores.double()
            scores[underflow_mask] = self._compute_float64_scores(q[underflow_mask])
        return gather_columns(scores.mul_(weight), self._inverse_indices)

    def _compute_float64_scores(self, q: Points) -> Tensor:
        """Score `q` in float64. Candidates that still underflow are ranked by the kernel alone."""
        scores = self._float64_expansion.compute_similarity(q.to_float64())
        rank_scores = self._member.kernel.compute_rank_scores(q, self._x)
        ranks = torch.searchsorted(rank_scores.sort().values, rank_scores)
        quantiles = ranks.double() / rank_scores.shape[1]
        return torch.where(scores.abs() < MIN_FLOAT64_SCORE, quantiles * MIN_FLOAT64_SCORE, scores)
