"""`check_metric` detects each injected bug, and names the violated rule."""

import numpy as np
import pytest

import cbench
from cbench import testing
from tests.support.catalogue import Plugin

SHARED_RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("metric_function", "expected_message"),
    [
        (lambda ranks, k: ranks.total() + SHARED_RNG.random(), "determinism"),
        (lambda ranks, k: ranks.total() / ranks.total().sum(), "batch"),
        (lambda ranks, k: ranks.total().mean(), "declared needs: .*for each query"),
        (lambda ranks, k: ranks.total(ranks.rank <= k), "declared needs: as custom,"),
    ],
)
def test_invalid_metric_fails(metric_function, expected_message):
    plugin = Plugin(cbench.Evaluator("custom", metric_function, cutoff="optional"))
    with pytest.raises(AssertionError, match=f"metric 'custom' fails {expected_message}"):
        testing.check_metric("custom", plugins=[plugin])
