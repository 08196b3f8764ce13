"""Computes one run of a sweep, in the sweep's process or on a Dask worker."""

import threading
import traceback
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from cbench.errors import CbenchError
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runner.fingerprint import RunFingerprint, compute_fingerprint, find_different_keys
from cbench.runner.plan import load_registry, resolve_config
from cbench.runner.result_building import UnsavedResult
from cbench.runner.run_data import load_run_data
from cbench.runner.runner import compute_result
from cbench.runner.task_cache import TaskCache
from cbench.runtime.resource_monitor import ResourceMonitor, release_memory

# Random generators, thread limits and memory measurements are global to the process.
_run_lock = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """A run that produced no result.

    Attributes:
        config: The options of the run.
        error: The error message, or the traceback of an unexpected exception.
    """

    config: RunConfig
    error: str


@dataclass(frozen=True)
class WorkItem:
    """A run that a sweep has to compute.

    Attributes:
        config: The options of the run.
        expected_inputs: The run's fingerprint in the sweep's process, as a dictionary.
    """

    config: RunConfig
    expected_inputs: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class WorkerConfig:
    """The options that all runs of one sweep share.

    Attributes:
        sweep_id: A unique id, which prevents a worker from reusing an earlier sweep's cache.
        plugins: The extra plugins, as paths or modules.
        working_directory: The working directory of the sweep's process.
        thread_count: The number of threads per run.
    """

    sweep_id: str
    plugins: tuple[object, ...]
    working_directory: Path
    thread_count: int

    def resolve_path(self, path: Path) -> Path:
        """Return `path` if it exists on the worker, and otherwise `working_directory / path`."""
        return path if path.exists() else self.working_directory / path


def execute_work_item(
    work_item: WorkItem, registry: Registry, task_cache: TaskCache, thread_count: int | None
) -> UnsavedResult | Failure:
    """Compute one run in this process.

    Args:
        work_item: The run.
        registry: The components that are available in this process.
        task_cache: The cache that the runs in this process share.
        thread_count: The number of threads to compute with, or None to leave it unchanged.

    Returns:
        The result, or a failure if fitting or evaluation raised an exception.

    Raises:
        CbenchError: The code or data in this process is missing or differs from the sweep's.
    """
    release_memory()
    with ResourceMonitor() as monitor:
        with monitor.time_phase("read"):
            plan = resolve_config(work_item.config, registry)
            run_data = load_run_data(plan, task_cache)
            fingerprint = compute_fingerprint(plan, run_data)
        _validate_fingerprint(fingerprint, work_item)
        try:
            return compute_result(plan, run_data, fingerprint, monitor, thread_count=thread_count)
        except CbenchError as error:
            return Failure(work_item.config, str(error))
        except Exception, SystemExit:
            # An unexpected exception indicates a bug, so the failure includes the traceback.
            return Failure(work_item.config, traceback.format_exc().rstrip())


def execute_on_worker(work_item: WorkItem, worker_config: WorkerConfig) -> UnsavedResult | Failure:
    """Call `execute_work_item` for `work_item` on a Dask worker that `worker_config` sets up."""
    config = work_item.config
    if config.data_directory is not None:
        config = replace(config, data_directory=worker_config.resolve_path(config.data_directory))
    with _run_lock:
        registry, task_cache = _load_worker_state(worker_config)
        return execute_work_item(
            replace(work_item, config=config), registry, task_cache, worker_config.thread_count
        )


@lru_cache(maxsize=1)
def _load_worker_state(worker_config: WorkerConfig) -> tuple[Registry, TaskCache]:
    plugins = [
        worker_config.resolve_path(Path(plugin)) if isinstance(plugin, str | Path) else plugin
        for plugin in worker_config.plugins
    ]
    return load_registry(plugins), TaskCache()


def _validate_fingerprint(fingerprint: RunFingerprint, work_item: WorkItem) -> None:
    differences = []
    for category, inputs in fingerprint.to_dict().items():
        names = find_different_keys(inputs, work_item.expected_inputs[category])
        if names:
            differences.append(f"{category} ({', '.join(names)})")
    if differences:
        raise CbenchError(
            f"These inputs differ from those at the start of the sweep: {'; '.join(differences)}."
        )
