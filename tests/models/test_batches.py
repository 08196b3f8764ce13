"""Tests of triplet mining within a batch."""

import numpy as np

import cbench
from cbench.models.batches import TripletBatch


def test_batch_contains_valid_triplets_up_to_the_per_anchor_limits(catalogue):
    sampler = cbench.TripletSampler(catalogue.build_training(), "none")
    triplets = next(sampler.draw(None, seed=0, runs_per_block=40))
    batch = TripletBatch.from_triplets(triplets, sampler, max_positives=3, max_negatives=7)
    ids = np.array(catalogue.splits["train"])[batch.video_rows]
    relevance = catalogue.lists["train"]

    assert np.bincount(batch.anchors).max() == 3
    for anchor, positive in zip(batch.anchors, batch.positives, strict=True):
        assert ids[positive] in relevance[ids[anchor]]
    assert batch.negative_mask.shape == batch.negatives.shape
    for anchor, negatives in enumerate(batch.negatives):
        assert len(set(negatives) - {anchor}) == 7
        expected_mask = [item_id not in relevance[ids[anchor]] for item_id in ids[negatives]]
        assert batch.negative_mask[anchor].tolist() == expected_mask
