"""Compares the torch and KeOps backends on one kernel matrix, on the CPU."""

import numpy as np
import pytest
import torch

import cbench
from cbench.registry.plugin_registry import Registry
from cbench.runtime.devices import resolve_backend
from tests.benchmarks.measurement import time_call

VECTOR_COUNT = 2000


def time_rbf_matrix(backend, vectors):
    """Validate the `rbf` matrix of `vectors` on `backend`; return its minimum time in seconds."""
    similarity = Registry().get_component(cbench.Similarity, "rbf")
    kernel = similarity.load_target()(similarity.params(), backend)
    kernel.fit(vectors)
    # The first call is not timed, because KeOps compiles the formula in it.
    kernel_matrix = kernel(vectors, vectors)
    distances = torch.cdist(vectors[:5].double(), vectors.double())
    expected_rows = torch.exp(-distances / kernel.state["bandwidth"])
    np.testing.assert_allclose(kernel_matrix[:5], expected_rows, rtol=1e-3)
    return min(time_call(kernel, vectors, vectors)[1] for _ in range(3))


@pytest.mark.parametrize("dimension_count", [16, 256, 2560])
def test_torch_is_faster_than_keops_and_is_selected_by_auto(dimension_count):
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(VECTOR_COUNT, dimension_count, generator=generator)
    torch_seconds = time_rbf_matrix("torch", vectors)
    keops_seconds = time_rbf_matrix("keops", vectors)
    print(
        f"\nrbf, {VECTOR_COUNT:,} × {VECTOR_COUNT:,}, {dimension_count:,} dimensions: "
        f"torch {1000 * torch_seconds:,.0f} ms, KeOps {1000 * keops_seconds:,.0f} ms"
    )
    assert torch_seconds < keops_seconds
    assert resolve_backend("auto") == "torch"
