"""Passive-aggressive updates of S(p, x) = φ(p)ᵀ·W·φ(x), exact for the order of the triplets.

A run of triplets with the anchor p needs only the row φ(p)ᵀW, and adds φ(p)·δᵀ to W for one vector
δ. A block of runs therefore costs two matrix products, and each triplet a few passes over a vector.

Each item may have an additional dimension that is orthogonal to all other items, with the squared
length `residual`. The entries of W for these dimensions are stored implicitly: they are computed
from A, U = Aφ and V = Aᵀφ, where A (N, N) sums the signed step sizes τ by anchor and item.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numba.typed import List
from numpy.typing import NDArray
from torch import Tensor

from cbench.models.linalg import inner
from cbench.models.triplets import Triplets
from cbench.runtime.arrays import Float32Array, Int64Array
from cbench.runtime.compilation import jit_compile


@dataclass(frozen=True)
class SolverUpdates:
    """The updates that a passive-aggressive solver applied for one block of triplets.

    Attributes:
        tau: (runs, run length) the step size τ of each triplet.
        gap: (runs, run length) S(p, p⁺) − S(p, p⁻) immediately before the triplet's update.
    """

    tau: Float32Array
    gap: Float32Array

    def sum_hinge_loss(self, margin: float) -> float:
        """Sum the hinge losses of the block.

        Args:
            margin: The required value of S(p, p⁺) − S(p, p⁻).

        Returns:
            The sum of max(0, margin − gap) over all triplets.
        """
        return float(np.maximum(margin - self.gap, 0).sum(dtype=np.float64))


@jit_compile()
def _create_sparse_rows(row_count: int) -> Any:
    """Return `row_count` empty sparse rows, each a tuple of column indices and values."""
    return List([(np.empty(0, np.int32), np.empty(0, np.float32)) for _ in range(row_count)])


@jit_compile()
def _extract_sparse_row(
    dense_row: Float32Array, columns: NDArray[np.int32]
) -> tuple[NDArray[np.int32], Float32Array]:
    """Return the nonzero columns and values of `dense_row`, and reset it to zero.

    `dense_row` must be zero outside `columns`, which may contain duplicates.
    """
    values = np.empty(len(columns), np.float32)
    for index, column in enumerate(columns):
        values[index] = dense_row[column]
        dense_row[column] = 0
    return columns[values != 0], values[values != 0]


@jit_compile(fastmath={"contract"})
def _add_scaled(x: Float32Array, weight: np.float32, y: Float32Array) -> None:
    """Add `weight * y` to `x` in place."""
    for i in range(len(x)):
        x[i] += weight * y[i]


@jit_compile()
def _compute_tau(loss: float, squared_norm: np.float32, C: float) -> np.float32:
    """Return the step size τ = min(C, ℓ / ‖p·(p⁺ − p⁻)ᵀ‖²) for the hinge loss ℓ = `loss`."""
    return np.float32(min(C, loss / float(squared_norm)))


@jit_compile(nogil=True, fastmath={"contract", "reassoc"})
def _solve_runs(
    phi: Float32Array,
    residual: Float32Array,
    residual_weights: tuple[Any, Float32Array, Float32Array],
    pW: Float32Array,
    pp: Float32Array,
    triplets: tuple[Int64Array, Int64Array, Int64Array],
    C: float,
    margin: float,
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Compute the updates for one block of runs, in order.

    Args:
        phi: (N, d) the vectors of the training items.
        residual: (N,) the squared length of each item's additional dimension.
        residual_weights: A as sparse rows, U (N, d) and V (N, d). They are updated in place.
        pW: (runs, d) φ(p)ᵀW for each anchor p before the block. It is overwritten.
        pp: (runs, runs) the inner products of the anchors.
        triplets: The anchors (runs,), and the positives and negatives (runs, run length).
        C: The maximum step size.
        margin: The required value of S(p, p⁺) − S(p, p⁻).

    Returns:
        δ (runs, d), τ (runs, run length) and the score gaps (runs, run length).
    """
    A, U, V = residual_weights
    anchors, positives, negatives = triplets
    deltas = np.zeros_like(pW)
    A_row = np.zeros(len(phi), np.float32)
    taus = np.zeros(positives.shape, np.float32)
    gaps = np.empty(positives.shape, np.float32)
    for run_index, p in enumerate(anchors):
        pW_row = pW[run_index]
        delta = deltas[run_index]
        phi_p = phi[p]
        squared_length = pp[run_index, run_index] + residual[p]
        for earlier_run in range(run_index):
            _add_scaled(pW_row, pp[run_index, earlier_run], deltas[earlier_run])
        if residual[p]:
            _add_scaled(pW_row, residual[p], U[p])
            A_row[A[p][0]] = A[p][1]
        for t in range(positives.shape[1]):
            plus = positives[run_index, t]
            minus = negatives[run_index, t]
            phi_plus = phi[plus]
            phi_minus = phi[minus]
            gap = residual[p] * (residual[plus] * A_row[plus] - residual[minus] * A_row[minus])
            squared_distance = residual[plus] + residual[minus]
            residual_plus = residual[plus]
            residual_minus = residual[minus]
            # A row of V is multiplied by its residual. If that is 0, read a row that is already
            # in the CPU cache instead.
            V_plus = V[plus] if residual_plus else phi_p
            V_minus = V[minus] if residual_minus else phi_p
            for i in range(len(pW_row)):
                difference = phi_plus[i] - phi_minus[i]
                gap += (pW_row[i] + squared_length * delta[i]) * difference
                gap += phi_p[i] * (residual_plus * V_plus[i] - residual_minus * V_minus[i])
                squared_distance += difference * difference
            gaps[run_index, t] = gap
            loss = margin - float(gap)
            if loss > 0 and squared_length * squared_distance > 0:
                tau = _compute_tau(loss, squared_length * squared_distance, C)
                taus[run_index, t] = tau
                for i in range(len(pW_row)):
                    delta[i] += tau * (phi_plus[i] - phi_minus[i])
                for x, sign in ((plus, np.float32(1)), (minus, np.float32(-1))):
                    if residual[x]:
                        _add_scaled(V[x], sign * tau, phi_p)
                        A_row[x] += sign * tau if residual[p] else 0
        if residual[p]:
            U[p] += delta
            run_items = np.concatenate((positives[run_index], negatives[run_index]))
            A[p] = _extract_sparse_row(A_row, np.concatenate((A[p][0], run_items.astype(np.int32))))
    return deltas, taus, gaps


class BilinearSolver:
    """Learns S(p, x) = φ(p)ᵀ·W·φ(x) by passive-aggressive updates, starting from W = I.

    Matrix products run on the device of `phi`, and the sequential updates run on the CPU.

    Args:
        phi: (N, d) the float32 vectors of the training items.
        C: The maximum step size τ.
        margin: The required value of S(p, p⁺) − S(p, p⁻).
        residual: (N,) the squared length of each item's additional orthogonal dimension, such as
            `Nystrom.residual`. None means all zeros.

    Attributes:
        Wt: (d, d) the transpose of W. It is updated in place.
        V: (N, d) the learned weights of the additional dimensions: residual(x) · φ(p)·V[x] is
            added to the score of training item x.
    """

    def __init__(
        self, phi: Tensor, C: float, margin: float, residual: Tensor | None = None
    ) -> None:
        self._phi = phi.cpu().numpy()
        self._C = float(C)
        self._margin = float(margin)
        self._residual = (
            np.zeros(len(phi), np.float32) if residual is None else residual.cpu().numpy()
        )
        self._A = _create_sparse_rows(len(phi))
        # Zero-filled pages use no physical memory until they are written.
        self._U = np.zeros(phi.shape, np.float32)
        self.V = np.zeros(phi.shape, np.float32)
        self.Wt = torch.eye(phi.shape[1], device=phi.device)

    def iter_updates(self, blocks: Iterable[Triplets]) -> Iterator[SolverUpdates]:
        """Apply the update of each triplet in order, one block per iteration.

        Args:
            blocks: The blocks of triplets. They are consumed lazily.

        Returns:
            An iterator over the updates of each block.
        """
        return map(self._apply_block, blocks)

    def _apply_block(self, triplets: Triplets) -> SolverUpdates:
        """Update W with one block of `triplets`, and return the updates."""
        p = torch.from_numpy(self._phi[triplets.anchors]).to(self.Wt.device)
        pW = inner(p, self.Wt)
        pp = p @ p.T
        deltas, tau, gap = _solve_runs(
            self._phi,
            self._residual,
            (self._A, self._U, self.V),
            pW.cpu().contiguous().numpy(),
            pp.cpu().contiguous().numpy(),
            (triplets.anchors, triplets.positives, triplets.negatives),
            self._C,
            self._margin,
        )
        self.Wt.addmm_(torch.from_numpy(deltas).to(p.device).T, p)
        return SolverUpdates(tau, gap)
