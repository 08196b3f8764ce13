"""`check_dataset` detects each injected bug, and names the violated rule."""

from dataclasses import replace

import numpy as np
import pytest

import cbench
from cbench import testing
from tests.support.catalogue import Plugin
from tests.support.shots import Shots

SHARED_RNG = np.random.default_rng(0)


def build_task_with_lazy_feature(rng):
    """Return a task whose feature values are sampled from `rng` when they are first read."""
    vector_by_id = {}
    feature = cbench.Feature(lambda item_id: vector_by_id.setdefault(item_id, rng.random(3)))
    return replace(Shots.create_random().build_task(), features={"visual": feature})


@pytest.mark.parametrize(
    ("build_task", "metric", "expected_rule"),
    [
        (lambda: build_task_with_lazy_feature(SHARED_RNG), "map", "determinism"),
        (
            lambda: Shots.create_random(seed=SHARED_RNG.integers(99999)).build_task(),
            "map",
            "determinism",
        ),
        (lambda: build_task_with_lazy_feature(np.random.default_rng(0)), "map", "batch"),
        (lambda: replace(Shots.create_random().build_task(), train=["test0"]), "map", "validity"),
        (lambda: Shots.create_random().build_task(), "recal@5", "declared needs"),
    ],
)
def test_invalid_dataset_fails(build_task, metric, expected_rule):
    dataset = cbench.Dataset("custom", lambda *_: build_task(), needs_data=False, metrics=(metric,))
    with pytest.raises(AssertionError, match=f"dataset 'custom' fails {expected_rule}"):
        testing.check_dataset("custom", plugins=[Plugin(dataset)])
