"""Conformance checks for the rules that stored results depend on.

Each check takes the name of a registered component, runs on the CPU, and raises `AssertionError`
for the first rule that the component violates. The checks need no test framework.
"""

from cbench.testing.datasets import check_dataset
from cbench.testing.kernels import check_kernel
from cbench.testing.learners import check_learner
from cbench.testing.metrics import check_metric

__all__ = ["check_dataset", "check_kernel", "check_learner", "check_metric"]
