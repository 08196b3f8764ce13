"""The conformance check for kernels."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from cbench.models.kernel import Kernel
from cbench.registry.components import Similarity
from cbench.registry.params import resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.runtime import isolation
from cbench.testing.rule_checker import (
    BATCH_INDEPENDENCE,
    DECLARED_NEEDS,
    DETERMINISM,
    SAVE_AND_LOAD,
    SEEDING_HINT,
    RuleChecker,
)

ORDERING = "higher is closer"
DIFFERENTIABILITY = "differentiability"
# float32 rounding can produce negative eigenvalues up to this fraction of the largest eigenvalue.
EIGENVALUE_TOLERANCE = 1e-5
# The rows and columns of the submatrices that are computed separately.
SUBMATRIX_SLICES = ((slice(1), slice(None)), (slice(None), slice(1)), (slice(3, 9), slice(3, 9)))


def check_kernel(
    name: str,
    *,
    params: Mapping[str, Any] | None = None,
    gradient: bool = True,
    keops: bool = False,
    plugins: Iterable[object] = (),
) -> None:
    """Check a kernel's determinism, batch independence, state, ordering and declaration.

    Args:
        name: The name of the kernel.
        params: The kernel's parameter values, by key.
        gradient: Whether to check the gradient. Pass False if no network trains with the kernel.
        keops: Whether to compile the kernel's KeOps formula and compare it with `closeness`.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.

    Raises:
        AssertionError: The kernel violates a rule.
        CbenchError: An argument is invalid.
    """
    similarity = Registry(plugins).get_component(Similarity, name)
    create_kernel = similarity.load_target()
    kernel_params = resolve_params({name: similarity.params}, params or {})[name]
    checker = RuleChecker(similarity)
    generator = torch.Generator().manual_seed(0)
    training_vectors, vectors = torch.randn(2, 40, 6, generator=generator)

    def fit_kernel(kernel: Kernel) -> Kernel:
        with isolation.seed_generators(0):
            kernel.fit(training_vectors.clone())
        return kernel

    kernel = fit_kernel(create_kernel(kernel_params))
    matrix = _compute_matrix(kernel, vectors, vectors)
    checker.assert_true(matrix.isfinite().all(), "finiteness", "it returns NaN or infinite values")
    checker.assert_equal(
        matrix,
        _compute_matrix(fit_kernel(create_kernel(kernel_params)), vectors, vectors),
        DETERMINISM,
        f"two fits on the same vectors return different values. {SEEDING_HINT}",
    )
    for rows, columns in SUBMATRIX_SLICES:
        checker.assert_close(
            matrix[rows, columns],
            _compute_matrix(kernel, vectors[rows], vectors[columns]),
            BATCH_INDEPENDENCE,
            "a pair's value depends on the other vectors. Learn bandwidths in fit",
        )

    restored_kernel = create_kernel(kernel_params)
    restored_kernel.state = deepcopy(kernel.state)
    with checker.assert_no_exception(SAVE_AND_LOAD, "with only its state restored"):
        restored_matrix = _compute_matrix(restored_kernel, vectors, vectors)
    checker.assert_close(
        matrix, restored_matrix, SAVE_AND_LOAD, "its state does not contain every fitted value"
    )

    _check_ordering(checker, kernel, vectors, matrix)
    if similarity.psd:
        _check_positive_semidefinite(checker, matrix)
    if gradient:
        triplet_kernel = fit_kernel(create_kernel(kernel_params).get_triplet_kernel())
        _check_gradient(checker, triplet_kernel, vectors)
    if keops:
        checker.assert_close(
            matrix,
            _compute_matrix(fit_kernel(create_kernel(kernel_params, "keops")), vectors, vectors),
            "the KeOps check",
            "formula and closeness return different values",
        )


def _compute_matrix(kernel: Kernel, x: Tensor, y: Tensor) -> Tensor:
    """Evaluate `kernel` on copies of `x` and `y`, in case it modifies its arguments."""
    return kernel(x.clone(), y.clone()).detach()


def _check_ordering(checker: RuleChecker, kernel: Kernel, vectors: Tensor, matrix: Tensor) -> None:
    checker.assert_true(
        matrix.diagonal().mean() > matrix.mean(),
        ORDERING,
        "a vector is not closer to itself than to other vectors. Negate the distance",
    )
    points = kernel.prepare_points(vectors.clone())
    rank_order = kernel.compute_rank_scores(points, points).flatten().argsort()
    ranked_values = matrix.flatten()[rank_order]
    checker.assert_close(
        ranked_values, ranked_values.sort().values, ORDERING, "link is not increasing"
    )


def _check_positive_semidefinite(checker: RuleChecker, matrix: Tensor) -> None:
    checker.assert_close(
        matrix, matrix.T, DECLARED_NEEDS, "it declares psd=True, but is not symmetric"
    )
    eigenvalues = torch.linalg.eigvalsh(matrix.double()).tolist()
    checker.assert_true(
        eigenvalues[0] >= -EIGENVALUE_TOLERANCE * eigenvalues[-1],
        DECLARED_NEEDS,
        f"it declares psd=True, but has the eigenvalue {eigenvalues[0]:.3g}",
    )


def _check_gradient(checker: RuleChecker, kernel: Kernel, vectors: Tensor) -> None:
    inputs = vectors.clone().requires_grad_()
    with (
        checker.assert_no_exception(DIFFERENTIABILITY, "when its gradient is computed"),
        torch.enable_grad(),
    ):
        kernel(inputs.clone(), inputs.clone()).sum().backward()
    checker.assert_true(
        inputs.grad is not None and inputs.grad.isfinite().all(),
        DIFFERENTIABILITY,
        "its gradient is not finite where x = y. Use cbench.distances instead of a square root",
    )
