"""The assertions of the conformance checks, which report the violated rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cbench.registry.components import Component

DETERMINISM = "determinism"
BATCH_INDEPENDENCE = "batch independence"
SAVE_AND_LOAD = "save and load"
DECLARED_NEEDS = "declared needs"
SEEDING_HINT = "Seed every generator that it creates, and retain no state between calls"

# Reordering a float32 sum changes it by less than the sum of two tolerances: one relative to the
# standard deviation of all values, and one relative to the value itself.
STD_TOLERANCE = 1e-3
RELATIVE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class RuleChecker:
    """Assertions about one component.

    Attributes:
        component: The component that the failure messages name.
    """

    component: Component

    def assert_true(self, condition: object, rule: str, message: str) -> None:
        """Raise AssertionError with `rule` and `message` unless `condition` is true."""
        if not condition:
            raise AssertionError(
                f"The {self.component.kind} {self.component.name!r} fails {rule}: {message}."
            )

    def assert_equal(self, expected: ArrayLike, actual: ArrayLike, rule: str, message: str) -> None:
        """Raise AssertionError with `rule` and `message` unless `actual` equals `expected`."""
        expected = np.asarray(expected, np.float64)
        actual = np.asarray(actual, np.float64)
        self.assert_true(np.array_equal(expected, actual), rule, message)

    def assert_close(self, expected: ArrayLike, actual: ArrayLike, rule: str, message: str) -> None:
        """Compare `actual` with `expected` as `assert_equal` does, but allow rounding errors."""
        expected = np.asarray(expected, np.float64)
        actual = np.asarray(actual, np.float64)
        self.assert_true(expected.shape == actual.shape, rule, message)
        finite_values = expected[np.isfinite(expected)]
        absolute_tolerance = STD_TOLERANCE * finite_values.std() if finite_values.size else 0
        is_close = np.allclose(actual, expected, RELATIVE_TOLERANCE, absolute_tolerance)
        self.assert_true(is_close, rule, message)

    @contextmanager
    def assert_no_exception(self, rule: str, context: str) -> Iterator[None]:
        """Report an exception in the `with` block as a violation of `rule`, after `context`."""
        try:
            yield
        except Exception as error:
            self.assert_true(False, rule, f"{context}, it raises {type(error).__name__}: {error}")
