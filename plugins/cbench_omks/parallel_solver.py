"""Computes the updates of `solver` in parallel, for a GPU.

Each τ depends only on the earlier ones, so the sequence is the unique fixed point of recomputing
all of them from the previous estimate. Each iteration finalises at least one more τ, and at the
default settings a block converges in about ten. Large steps, or a kernel under which all items are
similar, require far more iterations. The sequential solver is then faster, and processes the
remaining triplets.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor

from cbench import Triplets
from cbench.models import SolverUpdates
from cbench_omks.solver import SequentialSolver
from cbench_omks.updates import MIN_RELATIVE_DISTANCE

# The maximum numbers of runs, and of triplet pairs within runs, in one chunk.
MAX_CHUNK_RUNS = 256
MAX_CHUNK_PAIRS = 1 << 24
MAX_ITERATIONS = 40
# The number of iterations within runs, which cost less, for each iteration across runs.
INNER_ITERATION_COUNT = 3
# A τ has converged when it changes by less than this fraction of a full step.
RELATIVE_TOLERANCE = 1e-4


class ParallelSolver:
    """Learns A from triplets by fixed-point iteration, on the device of K.

    Args:
        K: (N, N) the Gram matrix of the training items.
        C: The maximum step size.
        margin: The margin of the hinge loss.

    Attributes:
        A: (N, N) the learned coefficients.
    """

    def __init__(self, K: Tensor, C: float, margin: float) -> None:
        self._K = K
        self._C = C
        self._margin = margin
        self.A = torch.zeros_like(K)
        self._B = torch.zeros_like(K)

    def iter_updates(self, blocks: Iterable[Triplets]) -> Iterator[SolverUpdates]:
        """Apply the update of each triplet in order.

        Args:
            blocks: The triplets.

        Yields:
            The τ and score gaps of each chunk of runs.
        """
        chunks = (chunk for block in blocks for chunk in block.iter_chunks(_get_chunk_size(block)))
        for chunk in chunks:
            p, plus, minus = (
                torch.from_numpy(indices).to(self._K.device)
                for indices in (chunk.anchors, chunk.positives, chunk.negatives)
            )
            updates = self._solve_chunk(p, plus, minus)
            if updates is None:
                yield from self._iter_sequential_updates(chain([chunk], chunks))
                return
            yield updates

    def _iter_sequential_updates(self, blocks: Iterable[Triplets]) -> Iterator[SolverUpdates]:
        solver = SequentialSolver(self._K, self._C, self._margin)
        solver.A[:] = self.A.cpu()
        solver.Bt[:] = self._B.T.cpu().numpy()
        yield from solver.iter_updates(blocks)
        self.A.copy_(solver.A)

    def _solve_chunk(self, p: Tensor, plus: Tensor, minus: Tensor) -> SolverUpdates | None:
        """Solve for the τ of a chunk, and apply them if they converge.

        Args:
            p: (runs,) the anchors.
            plus: (runs, run length) the positives p⁺.
            minus: (runs, run length) the negatives p⁻.

        Returns:
            The updates, or None if they did not converge in MAX_ITERATIONS.
        """
        K = self._K
        K_p = K[p]  # (runs, N)
        run_length = plus.shape[1]
        columns = torch.cat([plus, minus], dim=1)

        def compute_gaps(S: Tensor) -> Tensor:
            return torch.sub(*S.gather(1, columns).split(run_length, dim=1))

        def scatter_steps(tau: Tensor) -> Tensor:
            # A GPU adds in arbitrary order. In float64, the rounding differences are negligible.
            signed_tau = torch.cat([tau, -tau], dim=1).double()
            return signed_tau.new_zeros(K_p.shape).scatter_add_(1, columns, signed_tau).float()

        within_run_coupling, inverse_denominator = self._compute_run_terms(p, plus, minus)
        between_run_coupling = K_p[:, p].tril(-1)
        initial_gaps = compute_gaps(torch.addmm(K_p, K_p, self._B))
        tolerance = RELATIVE_TOLERANCE * (self._margin * inverse_denominator).clamp(max=self._C)
        tau = torch.zeros_like(initial_gaps)
        base_gaps = initial_gaps
        for _ in range(MAX_ITERATIONS):
            previous_tau = tau
            for _ in range(INNER_ITERATION_COUNT):
                gaps = torch.baddbmm(base_gaps[..., None], within_run_coupling, tau[..., None])
                gaps = gaps[..., 0]
                tau = (self._margin - gaps).mul_(inverse_denominator).clamp_(0, self._C)
            delta_A = scatter_steps(tau)  # (runs, N)
            D = delta_A @ K
            if not ((tau - previous_tau).abs_() > tolerance).any():
                self.A.index_put_((p,), delta_A, accumulate=True)
                self._B.index_put_((p,), D, accumulate=True)
                return SolverUpdates(*torch.stack([tau, gaps]).cpu().numpy())
            base_gaps = initial_gaps + compute_gaps(between_run_coupling @ D)
        return None

    def _compute_run_terms(self, p: Tensor, plus: Tensor, minus: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the terms that are constant during the iteration, for `_solve_chunk`'s arguments.

        Returns:
            The change in each gap per unit of each earlier τ of its run, (runs, length, length),
            and the reciprocal of equation 1's denominator, (runs, length), or 0 where τ must be 0.
        """
        K = self._K
        same_sign_products = K[plus[..., None], plus[:, None]].add_(
            K[minus[..., None], minus[:, None]]
        )
        opposite_sign_products = K[plus[..., None], minus[:, None]]
        difference_products = (same_sign_products - opposite_sign_products).sub_(
            opposite_sign_products.mT
        )
        K_pp = K[p, p][:, None]
        squared_norm_sums = same_sign_products.diagonal(0, 1, 2)
        squared_distances = difference_products.diagonal(0, 1, 2)
        is_valid = (squared_distances > MIN_RELATIVE_DISTANCE * squared_norm_sums) & (K_pp > 0)
        inverse_denominator = torch.where(is_valid, 1 / (K_pp * squared_distances), 0)
        return difference_products.mul_(K_pp[..., None]).tril_(-1), inverse_denominator


def _get_chunk_size(triplets: Triplets) -> int:
    """Return the number of runs of `triplets` per chunk."""
    run_length = int(triplets.positives.shape[1])
    return max(1, min(MAX_CHUNK_RUNS, MAX_CHUNK_PAIRS // run_length**2))
