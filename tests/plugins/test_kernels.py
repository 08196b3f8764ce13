"""Tests of the built-in kernels on the torch and KeOps backends."""

import numpy as np
import pytest
import torch

import cbench
from cbench.registry.plugin_registry import Registry
from tests.support import reference_algorithms

KERNEL_NAMES = ["rbf", "cosine", "softmax"]


def sample_vectors(row_count):
    values = np.random.default_rng(row_count).normal(3, 2, (row_count, 12))
    return torch.tensor(values, dtype=torch.float32)


TRAINING_VECTORS = sample_vectors(50)
X = sample_vectors(21)
Y = sample_vectors(33)


def fit_kernel(kernel_name, backend="torch", **params):
    similarity = Registry().get_component(cbench.Similarity, kernel_name)
    kernel = similarity.load_target()(similarity.params(**params), backend)
    kernel.fit(TRAINING_VECTORS)
    return kernel


@pytest.mark.parametrize("backend", ["torch", "keops"])
@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
def test_kernel_values_match_the_reference_implementation(kernel_name, backend):
    kernel = fit_kernel(kernel_name, backend)
    if backend == "keops":
        # Any fallback to the torch implementation now raises an error.
        kernel.closeness = None
    expected = reference_algorithms.create_kernel(kernel_name, TRAINING_VECTORS)(X, Y)
    np.testing.assert_allclose(kernel(X, Y), expected, rtol=1e-4)


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
def test_gram_matrix_is_positive_semidefinite_with_a_mean_diagonal_of_1(kernel_name):
    gram = fit_kernel(kernel_name)(TRAINING_VECTORS, TRAINING_VECTORS).double()
    assert torch.linalg.eigvalsh(gram).min() > -1e-5
    assert gram.diagonal().mean() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
def test_gradients_match_finite_differences_and_are_finite_for_equal_vectors(kernel_name):
    kernel = fit_kernel(kernel_name)
    kernel.state = {key: value.double() for key, value in kernel.state.items()}
    x = X[:3].double().requires_grad_()
    assert torch.autograd.gradcheck(kernel, (x, Y[:4].double().requires_grad_()))
    assert torch.autograd.grad(kernel(x, x).sum(), x)[0].isfinite().all()


def test_rank_scores_preserve_the_order_when_the_kernel_underflows():
    kernel = fit_kernel("rbf", scale=1e-4)
    assert not kernel(X, Y).any()
    scores = kernel.compute_rank_scores(kernel.prepare_points(X), kernel.prepare_points(Y))
    expected_order = torch.cdist(X.double(), Y.double()).argsort()
    assert torch.equal(scores.argsort(descending=True), expected_order)


@pytest.mark.parametrize(
    ("learner", "kernel", "params"),
    [("omks", "rbf+cosine+softmax", {"triplets": 3000}), ("raw", "rbf", {})],
)
def test_keops_run_matches_the_torch_run(run_learner, learner, kernel, params):
    keops_run = run_learner(learner, kernel=kernel, params=params, backend="keops")
    torch_run = run_learner(learner, kernel=kernel, params=params)
    assert keops_run.result.backend == "keops"
    assert keops_run.metrics == pytest.approx(torch_run.metrics, abs=1e-4)


def test_keops_does_not_corrupt_the_json_output(cli, data_directory):
    output = cli.run_json("run", "--learner", "raw", "--data", data_directory, "--backend", "keops")
    assert output["queries"] == 20


def test_missing_compiler_error_suggests_the_torch_backend(cli, data_directory):
    message = cli.expect_error(
        "run", "--learner", "omks", "--data", data_directory, "--backend", "keops", PATH="", CXX=""
    )
    assert "no C++ compiler" in message
    assert "--backend torch" in message


def test_compilation_error_mentions_the_compiler(cli, data_directory, tmp_path):
    environment = {"CXX": "false", "KEOPS_CACHE_FOLDER": str(tmp_path / "cache")}
    message = cli.expect_error(
        "run", "--learner", "omks", "--data", data_directory, "--backend", "keops", **environment
    )
    assert "C++ compiler" in message
