"""Tests of the learner `oasis` against a sequential reference implementation."""

import numpy as np
import pytest

import cbench
from cbench_oasis.model import RUNS_PER_STEP
from tests.support import reference_algorithms


@pytest.mark.parametrize(("C", "run_length"), [(0.01, 16), (5, 1)])
def test_scores_match_sequential_passive_aggressive_updates(catalogue, run_learner, C, run_length):
    params = {"epochs": 2, "patience": 0, "C": C, "run": run_length, "margin": 1, "mirror": "swap"}
    triplet_count = run_learner("oasis", params=params, seed=4, save="model").result.details[
        "triplets"
    ]
    items = catalogue.build_items("train", "val")
    x = items.vectors("visual").astype(float)
    x = (x - x[:60].mean(axis=0)) / x[:60].std(axis=0)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    # Append the default constant 0.5, and normalise again.
    x = np.column_stack([x, np.full(len(x), 0.5)]) / 1.25**0.5

    sampler = cbench.TripletSampler(catalogue.build_training())
    blocks = sampler.draw(triplet_count, 4, run_length, RUNS_PER_STEP)
    W = reference_algorithms.train_oasis(x, reference_algorithms.flatten_triplets(blocks), C)
    model = cbench.load_model("model")
    np.testing.assert_allclose(model.score(items, model.index(items)).cpu(), x @ W @ x.T, atol=5e-3)
    assert np.abs(W - np.eye(13)).max() > 0.5
