"""Mines many triplets from few videos, because encoding a video costs far more than a triplet."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cbench.models.triplets import Triplets, TripletSampler
from cbench.runtime.arrays import Int64Array


@dataclass(frozen=True)
class TripletBatch:
    """The videos of sampled triplets, and the triplets that can be formed among them.

    The sampled anchors and negatives are a uniform sample of the items, and form the pool. Each
    video in the pool is an anchor for its positives in the batch, and a negative for other anchors.

    Attributes:
        video_rows: (videos,) unique rows of the training items, starting with the pool.
        anchors: (pairs,) the anchor of each positive pair, as an index into `video_rows`.
        positives: (pairs,) the positive of each pair, as an index into `video_rows`.
        negatives: (pool, negatives) for each video in the pool, the indices of the videos that
            follow it cyclically.
        negative_mask: (pool, negatives) True where the entry of `negatives` is unrelated to the
            anchor, and is therefore a valid negative.
    """

    video_rows: Int64Array
    anchors: Int64Array
    positives: Int64Array
    negatives: Int64Array
    negative_mask: NDArray[np.bool_]

    @classmethod
    def from_triplets(
        cls, triplets: Triplets, sampler: TripletSampler, max_positives: int, max_negatives: int
    ) -> TripletBatch:
        """Build a batch from sampled triplets.

        Args:
            triplets: Triplets with a run length of 1.
            sampler: The sampler that produced `triplets`. It defines which items are related.
            max_positives: The maximum number of positives per anchor.
            max_negatives: The maximum number of negatives per anchor.

        Returns:
            The batch of the videos that occur in `triplets`.
        """
        pool = _drop_duplicates(
            np.column_stack([triplets.anchors, triplets.negatives[:, 0]]).ravel()
        )
        video_rows = _drop_duplicates(np.concatenate([pool, triplets.positives[:, 0]]))
        related_mask = sampler.get_related_mask(pool)[:, video_rows]
        pool_indices = np.arange(len(pool))
        offsets = np.arange(1, min(max_negatives + 1, len(pool)))
        negatives = (pool_indices[:, None] + offsets) % len(pool)
        negative_mask = ~np.take_along_axis(related_mask, negatives, axis=1)
        related_mask[pool_indices, pool_indices] = False
        anchors, positives = np.nonzero(related_mask)
        index_within_anchor = np.arange(len(anchors)) - np.searchsorted(anchors, anchors)
        pair_mask = index_within_anchor < max_positives
        return cls(video_rows, anchors[pair_mask], positives[pair_mask], negatives, negative_mask)

    def count_uses(self) -> NDArray[np.float64]:
        """Return the number of triplets in which each video occurs, with shape (videos,)."""
        sum_by_video = partial(np.bincount, minlength=len(self.video_rows))
        triplets_per_pair = self.negative_mask.sum(axis=1)[self.anchors]
        pairs_per_anchor = sum_by_video(self.anchors)[: len(self.negative_mask), None]
        triplets_per_negative = self.negative_mask * pairs_per_anchor
        anchor_counts = sum_by_video(self.anchors, triplets_per_pair)
        positive_counts = sum_by_video(self.positives, triplets_per_pair)
        negative_counts = sum_by_video(self.negatives.ravel(), triplets_per_negative.ravel())
        return np.asarray(anchor_counts + positive_counts + negative_counts, np.float64)


def _drop_duplicates(rows: Int64Array) -> Int64Array:
    """Return the unique `rows` in order of first occurrence, which keeps their random order."""
    _, first_indices = np.unique(rows, return_index=True)
    return rows[np.sort(first_indices)]
