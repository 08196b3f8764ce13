"""The callback through which long operations report progress."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], None]
"""A function that is called with a label, the number of completed steps and the total number."""


def ignore_progress(label: str, completed_count: int, total_count: int) -> None:
    """Discard a progress report. This is the default `ProgressCallback`.

    Args:
        label: The name of the operation.
        completed_count: The number of completed steps.
        total_count: The total number of steps.
    """
