"""Tests of triplet sampling and anchor mirroring."""

from collections import Counter

import numpy as np
import pytest

import cbench
from tests.support.reference_algorithms import flatten_triplets

TRAINING = cbench.Training(cbench.Items(list("abcdef"), {}), np.array([[0, 1], [0, 2], [3, 4]]))
DIRECTED_PAIRS = {(0, 1), (0, 2), (3, 4)}
SYMMETRIC_PAIRS = DIRECTED_PAIRS | {(item, query) for query, item in DIRECTED_PAIRS}


@pytest.mark.parametrize(
    ("mirror", "positive_pairs"),
    [
        ("none", DIRECTED_PAIRS),
        ("swap", SYMMETRIC_PAIRS),
        ("list", SYMMETRIC_PAIRS | {(1, 2), (2, 1)}),
    ],
)
def test_sampler_yields_exactly_the_valid_triplets(mirror, positive_pairs):
    blocks = cbench.TripletSampler(TRAINING, mirror).draw(3000, seed=0, run_length=4)
    assert set(flatten_triplets(blocks)) == {
        (anchor, positive, negative)
        for anchor, positive in positive_pairs
        for negative in range(6)
        if negative != anchor and (anchor, negative) not in positive_pairs
    }


@pytest.mark.parametrize(("triplet_count", "run_length"), [(0, 1), (1, 256), (1000, 7), (1025, 1)])
def test_sampler_yields_the_requested_triplet_count(triplet_count, run_length):
    sampler = cbench.TripletSampler(TRAINING)
    blocks = sampler.draw(triplet_count, seed=0, run_length=run_length)
    assert len(flatten_triplets(blocks)) == triplet_count


def test_all_anchors_are_sampled_equally_often():
    blocks = cbench.TripletSampler(TRAINING).draw(5000, seed=0, run_length=100)
    count_by_anchor = Counter(anchor for anchor, _, _ in flatten_triplets(blocks))
    assert set(count_by_anchor.values()) == {1000}
