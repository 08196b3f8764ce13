"""Triplet selection and anchor mirroring (CBVRP paper, section 3.4)."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbench.data.labels import UNKNOWN
from cbench.data.training import Training
from cbench.errors import CbenchError
from cbench.registry.shared_params import Mirror
from cbench.runtime.arrays import Int64Array


@dataclass(frozen=True)
class Triplets:
    """An ordered block of triplets (p, p⁺, p⁻), as rows of the training items.

    The triplets are grouped into runs. A run is a sequence of triplets with the same anchor.

    Attributes:
        anchors: (runs,) the anchor p of each run.
        positives: (runs, run length) the positive p⁺ of each triplet.
        negatives: (runs, run length) the negative p⁻ of each triplet.
    """

    anchors: Int64Array
    positives: Int64Array
    negatives: Int64Array

    def iter_chunks(self, runs_per_chunk: int) -> Iterator[Triplets]:
        """Split the block into smaller blocks, in order.

        Args:
            runs_per_chunk: The maximum number of runs in each chunk.

        Yields:
            Views of consecutive runs.
        """
        for start in range(0, len(self.anchors), runs_per_chunk):
            runs = slice(start, start + runs_per_chunk)
            yield Triplets(self.anchors[runs], self.positives[runs], self.negatives[runs])


class TripletSampler:
    """Samples triplets (p, p⁺, p⁻) of an anchor, a positive and a negative from the training links.

    The negative is sampled uniformly from the items that form no positive pair with the anchor.

    Args:
        training: The training items and their links.
        mirror: Which pairs (p, p⁺) are positive. "none" pairs a query with each item of its list.
            "swap" also includes the reversed pairs. "list" pairs any two items among a query and
            its list.

    Raises:
        CbenchError: No training item has both a positive and a negative.
    """

    def __init__(self, training: Training, mirror: Mirror = "swap") -> None:
        from scipy import sparse

        item_count = len(training.items)
        ones = np.ones(len(training.links), np.int32)
        pairs = sparse.csr_array((ones, tuple(training.links.T)), shape=(item_count, item_count))
        identity = sparse.eye_array(item_count, dtype=np.int32, format="csr")
        if mirror == "swap":
            pairs = pairs + pairs.T
        elif mirror == "list":
            pairs = ((pairs + identity).T @ (pairs + identity)).tocsr()
            pairs = pairs - pairs * identity
        self._related_matrix = (pairs + identity).astype(bool)
        if training.labels is not None and (training.labels.shots == UNKNOWN).any():
            # Two shots are not negatives of each other if unknown labels may hide a shared concept.
            unjudged_blocks = [
                sparse.csr_array(gains < 0) for _, gains in training.labels.iter_gain_blocks()
            ]
            self._related_matrix += sparse.vstack(unjudged_blocks, format="csr")
        # A pair that occurs twice is sampled twice as often.
        self._positives = np.repeat(pairs.indices, pairs.data)
        self._positive_counts = np.asarray(pairs.sum(axis=1), np.int64)
        self._positive_offsets = np.cumsum(self._positive_counts) - self._positive_counts
        has_negative = np.diff(self._related_matrix.indptr) < item_count
        self._anchors = np.flatnonzero((self._positive_counts > 0) & has_negative)
        if not len(self._anchors):
            raise CbenchError(
                "The training lists yield no triplet: no training item has both a relevant and an "
                "unrelated training item. Check the training lists, or add training items."
            )

    @property
    def anchor_count(self) -> int:
        """The number of items that have both a positive and a negative."""
        return len(self._anchors)

    def get_related_mask(self, anchors: Int64Array) -> NDArray[np.bool_]:
        """Find the items that cannot be negatives of each anchor.

        Args:
            anchors: (anchors,) rows of the training items.

        Returns:
            (anchors, items) a mask of each anchor itself, its positives, and the items whose
            relevance to it is unknown.
        """
        return np.asarray(self._related_matrix[anchors].toarray())

    def draw(
        self, triplet_count: int | None, seed: int, run_length: int = 1, runs_per_block: int = 512
    ) -> Iterator[Triplets]:
        """Sample blocks of triplets.

        The anchors are taken from successive random permutations of all anchors, so that they are
        sampled equally often even if `run_length` is large.

        Args:
            triplet_count: The exact total number of triplets, or None for an infinite iterator.
            seed: The random seed.
            run_length: The number of consecutive triplets with the same anchor.
            runs_per_block: The number of runs in each block.

        Yields:
            Blocks of triplets. The last blocks have fewer or shorter runs if `triplet_count`
            requires it.
        """
        rng = np.random.default_rng(seed)
        pending_anchors = np.empty(0, np.int64)
        remaining_count = sys.maxsize if triplet_count is None else triplet_count
        while remaining_count:
            run_length = min(run_length, remaining_count)
            run_count = min(runs_per_block, remaining_count // run_length)
            while len(pending_anchors) < run_count:
                pending_anchors = np.concatenate([pending_anchors, rng.permutation(self._anchors)])
            anchors = pending_anchors[:run_count]
            pending_anchors = pending_anchors[run_count:]
            positives = self._sample_positives(anchors, run_length, rng)
            negatives = self._sample_negatives(anchors, run_length, rng)
            yield Triplets(anchors, positives, negatives)
            remaining_count -= run_count * run_length

    def _sample_positives(
        self, anchors: Int64Array, run_length: int, rng: np.random.Generator
    ) -> Int64Array:
        """Return `run_length` positives for each of `anchors`, sampled with replacement."""
        samples = rng.random((len(anchors), run_length)) * self._positive_counts[anchors, None]
        indices = self._positive_offsets[anchors, None] + samples.astype(np.int64)
        return np.asarray(self._positives[indices], np.int64)

    def _sample_negatives(
        self, anchors: Int64Array, run_length: int, rng: np.random.Generator
    ) -> Int64Array:
        """Return `run_length` negatives for each of `anchors`, by rejection sampling."""
        related_mask = self.get_related_mask(anchors)
        negatives = np.empty((len(anchors), run_length), np.int64)
        pending_indices = np.arange(negatives.size)
        while len(pending_indices):
            samples = rng.integers(related_mask.shape[1], size=len(pending_indices))
            negatives.ravel()[pending_indices] = samples
            pending_indices = pending_indices[related_mask[pending_indices // run_length, samples]]
        return negatives
