"""`check_kernel` detects each injected bug, and names the violated rule."""

import numpy as np
import pytest
import torch

import cbench
from cbench import testing
from cbench_kernels.kernels import Cosine
from tests.support.catalogue import Plugin

SHARED_RNG = np.random.default_rng(0)


class ValidKernel(cbench.Kernel):
    def closeness(self, x, y):
        return -torch.cdist(x, y, p=1)

    def link(self, closeness):
        return (closeness / 4).exp()


class NonFiniteKernel(ValidKernel):
    def link(self, closeness):
        return closeness.log()


class NondeterministicKernel(ValidKernel):
    def embed(self, x):
        return x * SHARED_RNG.random()


class BatchDependentKernel(ValidKernel):
    def embed(self, x):
        return x / x.std()


class UnsavedStateKernel(ValidKernel):
    def fit(self, x):
        self.bandwidth = x.std()

    def embed(self, x):
        return x / self.bandwidth


class DistanceKernel(ValidKernel):
    def closeness(self, x, y):
        return torch.cdist(x, y)


class NonMonotonicKernel(ValidKernel):
    def link(self, closeness):
        return closeness.cos()


class IndefiniteKernel(ValidKernel):
    def link(self, closeness):
        return closeness


class NonDifferentiableKernel(ValidKernel):
    def closeness(self, x, y):
        return -(x[:, None] - y).square().sum(2).sqrt()


class MismatchedFormulaKernel(Cosine):
    def formula(self, x, y):
        return -x.sqdist(y).sqrt()


def check_kernel_class(kernel_class, psd=True, **options):
    plugin = Plugin(cbench.Similarity("custom", kernel_class, psd=psd))
    testing.check_kernel("custom", plugins=[plugin], **options)


def test_valid_kernel_passes():
    check_kernel_class(ValidKernel)


@pytest.mark.parametrize(
    ("kernel_class", "expected_message"),
    [
        (NonFiniteKernel, "finiteness"),
        (NondeterministicKernel, "determinism"),
        (BatchDependentKernel, "batch"),
        (UnsavedStateKernel, "save and load"),
        (DistanceKernel, "higher is closer: a vector"),
        (NonMonotonicKernel, "higher is closer: link"),
        (IndefiniteKernel, "declared needs: .*eigenvalue"),
        (NonDifferentiableKernel, "differentiability"),
    ],
)
def test_invalid_kernel_fails(kernel_class, expected_message):
    with pytest.raises(AssertionError, match=f"kernel 'custom' fails {expected_message}"):
        check_kernel_class(kernel_class)


def test_keops_formula_that_differs_from_closeness_fails():
    testing.check_kernel("cosine", keops=True)
    with pytest.raises(AssertionError, match="formula and closeness"):
        check_kernel_class(MismatchedFormulaKernel, psd=False, keops=True)
