"""Caches the task that consecutive runs share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbench.data.features import FileReader, MatrixReader
from cbench.data.loading import build_task
from cbench.data.task import Task
from cbench.runner.plan import RunPlan

DEFAULT_CAPACITY_BYTES = 10**9


class TaskCache:
    """A cache of the most recent task, and of the feature values that its plugin computes.

    Args:
        capacity_bytes: The maximum total size of the cached feature values.
    """

    def __init__(self, capacity_bytes: int = DEFAULT_CAPACITY_BYTES) -> None:
        self._capacity_bytes = capacity_bytes
        self._key: object = None
        self._task: Task | None = None

    def load_task(self, plan: RunPlan) -> Task:
        """Return the task of `plan`, and build it only if it differs from the cached task."""
        key = (plan.dataset.name, plan.config.data_directory, plan.dataset_params)
        if self._task is None or self._key != key:
            task = build_task(plan.dataset, plan.config.data_directory, plan.dataset_params)
            if self._capacity_bytes:
                task = _memoise_features(task, self._capacity_bytes)
            self._key = key
            self._task = task
        return self._task


def _memoise_features(task: Task, capacity_bytes: int) -> Task:
    """Return a copy of `task` that caches up to `capacity_bytes` of computed feature values."""
    cached_values: dict[tuple[str, str], NDArray[Any]] = {}
    free_bytes = capacity_bytes

    def read_cached(name: str, read_value: Callable[[str], ArrayLike], item_id: str) -> ArrayLike:
        nonlocal free_bytes
        value = cached_values.get((name, item_id))
        if value is None:
            value = np.array(read_value(item_id))
            if value.nbytes <= free_bytes:
                cached_values[name, item_id] = value
                free_bytes -= value.nbytes
        return value

    memoised_features = {
        name: replace(feature, read=partial(read_cached, name, feature.read))
        for name, feature in task.features.items()
        if not isinstance(feature.read, FileReader | MatrixReader)
    }
    return replace(task, features={**task.features, **memoised_features})
