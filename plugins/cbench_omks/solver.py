"""The passive-aggressive updates of OMKS, exact for the order of their triplets.

With K the (N, N) Gram matrix of the training items, a triplet (p, p⁺, p⁻) adds its step τ to
A[p, p⁺] and subtracts it from A[p, p⁻]. Then S = K + K·A·K is equation 2 for any number of
triplets.

The solver maintains B = A·K. A run of triplets adds one row D to its anchor's row of B, and reads
only a few entries of the anchor's row of S. While the calling thread applies a block of runs,
worker threads prefetch those entries for the next block. They are then corrected for the runs that
B did not include yet.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from cbench import Triplets
from cbench.models import SolverUpdates
from cbench.runtime import BoolArray, Float32Array
from cbench_omks.sampled_products import correct_scores, prefetch_scores
from cbench_omks.updates import apply_runs

RUNS_PER_BLOCK = 256
# A run is corrected for the earlier runs of its group serially, and for earlier groups in bulk.
RUNS_PER_GROUP = 64


@dataclass(frozen=True)
class _Block:
    """Consecutive runs of triplets, with their working arrays.

    Attributes:
        triplets: The runs.
        K_p: (runs, N) the anchors' rows of K.
        score_mask: (N, runs) the entries of Sᵀ that the triplets read.
        S: (runs, N) the anchors' scores, valid only where `score_mask` is set.
        Dt: (N, runs) each run's change to B.
    """

    triplets: Triplets
    K_p: Float32Array
    score_mask: BoolArray
    S: Float32Array
    Dt: Float32Array

    @classmethod
    def from_triplets(cls, triplets: Triplets, K: Float32Array) -> _Block:
        """Allocate the arrays for `triplets`, with the scores initialised from `K`."""
        K_p = K[triplets.anchors]
        run_indices = np.arange(len(K_p))[:, None]
        score_mask = np.zeros(K_p.T.shape, bool)
        score_mask[triplets.positives, run_indices] = True
        score_mask[triplets.negatives, run_indices] = True
        return cls(triplets, K_p, score_mask, K_p.copy(), np.empty(score_mask.shape, np.float32))


class SequentialSolver:
    """Learns A from triplets sequentially, on the CPU.

    Args:
        K: (N, N) the Gram matrix of the training items.
        C: The maximum step size.
        margin: The margin of the hinge loss.

    Attributes:
        A: (N, N) the learned coefficients.
        Bt: (N, N) (A·K)ᵀ, which lags behind A by up to two blocks.
    """

    def __init__(self, K: Tensor, C: float, margin: float) -> None:
        # NumPy allocates huge pages, which makes reading scattered rows faster.
        self._K = K.cpu().numpy().copy()
        self.Bt = np.zeros(K.shape, np.float32)
        self.A = torch.from_numpy(np.zeros(K.shape, np.float32))
        self._C = float(C)
        self._margin = float(margin)

    def iter_updates(self, blocks: Iterable[Triplets]) -> Iterator[SolverUpdates]:
        """Apply the update of each triplet in order. Call this at most once per solver.

        Args:
            blocks: The triplets.

        Yields:
            The τ and score gaps of up to RUNS_PER_BLOCK runs at a time.
        """
        empty_indices = np.empty((0, 1), np.int64)
        empty_triplets = Triplets(empty_indices[:, 0], empty_indices, empty_indices)
        empty_block = _Block.from_triplets(empty_triplets, self._K)
        chunks = (chunk for block in blocks for chunk in block.iter_chunks(RUNS_PER_BLOCK))
        pending_blocks = (_Block.from_triplets(chunk, self._K) for chunk in chunks)
        worker_count = torch.get_num_threads() - 1
        column_shards = np.array_split(np.arange(len(self._K)), max(worker_count, 1))

        previous_block = empty_block
        current_block = empty_block
        with ThreadPoolExecutor(len(column_shards)) as executor:
            for next_block in chain(pending_blocks, [empty_block]):
                prefetch_shard = partial(
                    prefetch_scores,
                    self.Bt,
                    previous_block.triplets.anchors,
                    previous_block.Dt,
                    next_block.S,
                    next_block.K_p,
                    next_block.score_mask,
                )
                futures = [executor.submit(prefetch_shard, columns) for columns in column_shards]
                if worker_count == 0:
                    # With a limit of one thread, prefetching must not overlap the updates.
                    wait(futures)
                if current_block is not empty_block:
                    yield self._apply_block(current_block, previous_block)
                for future in futures:
                    future.result()
                previous_block = current_block
                current_block = next_block

    def _apply_block(self, block: _Block, previous_block: _Block) -> SolverUpdates:
        """Apply `block`, whose prefetched scores include all runs before `previous_block`."""
        triplets = block.triplets
        S = block.S
        K_between = block.K_p.take(previous_block.triplets.anchors, 1)
        correct_scores(S, K_between, previous_block.Dt, block.score_mask)
        tau = np.zeros(triplets.positives.shape, np.float32)
        gaps = np.zeros_like(tau)
        for start in range(0, len(S), RUNS_PER_GROUP):
            group = slice(start, start + RUNS_PER_GROUP)
            K_between = block.K_p[group].take(triplets.anchors[:start], 1)
            correct_scores(S[group], K_between, block.Dt, block.score_mask[:, group].copy())
            D = np.zeros_like(S[group])
            apply_runs(
                self._K,
                self.A.numpy(),
                S[group],
                D,
                triplets.anchors[group],
                triplets.positives[group],
                triplets.negatives[group],
                self._C,
                self._margin,
                tau[group],
                gaps[group],
            )
            block.Dt[:, group] = D.T
        return SolverUpdates(tau, gaps)
