"""Runs a grid of learners, parameters and seeds, in this process or on a Dask cluster."""

import logging
import uuid
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from cbench.errors import CbenchError, require_extra
from cbench.experiments import grids
from cbench.experiments.sweep_lookup import RunState, look_up_runs
from cbench.experiments.worker import Failure, WorkerConfig, WorkItem, execute_work_item
from cbench.registry.plugin_registry import Registry, normalise_plugins
from cbench.runner.config import expand_optional_path
from cbench.runner.plan import load_registry
from cbench.runner.result_building import UnsavedResult
from cbench.runner.runner import Run, save_run
from cbench.runner.task_cache import TaskCache
from cbench.runtime import files
from cbench.runtime.log_filters import deduplicate_logs
from cbench.runtime.output_paths import validate_output_directory
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.runtime.validation import validate_count
lazy from cbench.experiments import cluster
lazy from cbench.experiments.dispatch import dispatch_work_items

logger = logging.getLogger("cbench")

Names = str | Sequence[str] | None
# The index of each work item with its outcome, in order of completion.
Outcomes = Generator[tuple[int, UnsavedResult | Failure]]


@dataclass(frozen=True)
class Sweep:
    """The outcome of a sweep.

    Attributes:
        runs: The runs that have a result, in grid order.
        failures: The runs that failed, in grid order.
    """

    runs: list[Run]
    failures: list[Failure]


def sweep(
    learners: Names = None,
    *,
    file: str | Path | None = None,
    kernels: Names = None,
    params: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    dataset: str | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    fit_on: str | None = None,
    metrics: Names = None,
    backend: str | None = None,
    device: str | None = None,
    results: str | Path = "results",
    force: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    threads: int | None = None,
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> Sweep:
    """Run every combination of learners, kernels, parameters and seeds, as `cbench sweep` does.

    Stored results are reused. An argument that is not None overrides the value in `file`.

    Args:
        learners: The learner names, as a sequence or a comma-separated string.
        file: A sweep file in TOML.
        kernels: The kernel names, for the learners that take a kernel.
        params: Parameter values by key. A list contains the values of one grid axis.
        seeds: The number of seeds. The default is 1.
        seed: The first seed. The default is 0.
        dataset: The name of the dataset. By default it is detected from `data`.
        data: The dataset directory.
        split: The split to evaluate.
        fit_on: "train" (the default) or "train+val".
        metrics: The metric names. The default is the dataset's metrics.
        backend: The kernel backend: "auto", "torch" or "keops".
        device: "auto", "cpu" or "cuda".
        results: The results directory.
        force: Whether to compute results that are already stored.
        jobs: The number of local Dask workers. With 1, the runs are computed in this process.
        scheduler: The address of a Dask scheduler whose workers compute the runs.
        threads: The number of threads per run.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.
        progress: A callback that receives a stage name, a completed count and a total count.

    Returns:
        The runs and the failures. A failed run does not stop the sweep.

    Raises:
        CbenchError: An argument or the grid is invalid. This is detected before the first run.
    """
    validate_count("--jobs", jobs)
    validate_count("--threads", threads)
    if scheduler is not None and jobs > 1:
        raise CbenchError("--jobs starts a cluster, and --scheduler joins one. Remove one of them.")
    options = {
        "learner": learners,
        "kernel": kernels,
        "set": params,
        "seeds": seeds,
        "seed": seed,
        "dataset": dataset,
        "data": expand_optional_path(data),
        "split": split,
        "fit_on": fit_on,
        "metric": metrics,
        "backend": backend,
        "device": device,
    }
    overrides = grids.Grid.from_table(
        {key: value for key, value in options.items() if value is not None}
    )
    plugins = tuple(normalise_plugins(plugins))
    results_directory = files.expand_path(results)
    with deduplicate_logs():
        registry = load_registry(plugins)
        task_cache = TaskCache()
        configs = grids.expand_sweep(registry, files.expand_path(file) if file else None, overrides)
        lookup_directory = None if force else results_directory
        is_remote = scheduler is not None
        states = look_up_runs(configs, registry, task_cache, lookup_directory, is_remote, progress)
        work_items = [state for state in states if isinstance(state, WorkItem)]
        if work_items:
            validate_output_directory(results_directory, "--results")
            if jobs == 1 and not is_remote:
                outcomes = _execute_in_process(work_items, registry, task_cache, threads)
            else:
                outcomes = _execute_on_cluster(work_items, jobs, scheduler, threads, plugins)
            states = _collect_outcomes(states, outcomes, results_directory, progress)
    runs = [state for state in states if isinstance(state, Run)]
    failures = [state for state in states if isinstance(state, Failure)]
    return Sweep(runs, failures)


def _collect_outcomes(
    states: list[RunState], outcomes: Outcomes, results_directory: Path, progress: ProgressCallback
) -> list[RunState]:
    """Store each result as it arrives, and return `states` with every work item replaced."""
    pending_items = [
        (index, state) for index, state in enumerate(states) if isinstance(state, WorkItem)
    ]
    final_states = list(states)
    progress("Runs", 0, len(pending_items))
    with closing(outcomes):
        for completed_count, (item_index, outcome) in enumerate(outcomes, start=1):
            state_index, work_item = pending_items[item_index]
            if isinstance(outcome, Failure):
                final_states[state_index] = outcome
                status = "Failed"
            else:
                final_states[state_index] = save_run(outcome, results_directory)
                status = "Stored"
            logger.info(
                "%s %d of %d: %s", status, completed_count, len(pending_items), work_item.config
            )
            progress("Runs", completed_count, len(pending_items))
    return final_states


def _execute_in_process(
    work_items: list[WorkItem], registry: Registry, task_cache: TaskCache, thread_count: int | None
) -> Outcomes:
    for index, work_item in enumerate(work_items):
        try:
            outcome = execute_work_item(work_item, registry, task_cache, thread_count)
        except CbenchError as error:
            outcome = Failure(work_item.config, str(error))
        yield index, outcome


def _execute_on_cluster(
    work_items: list[WorkItem],
    job_count: int,
    scheduler_address: str | None,
    thread_count: int | None,
    plugins: tuple[object, ...],
) -> Outcomes:
    option = "--jobs" if scheduler_address is None else "--scheduler"
    require_extra("distributed", "cluster", option)
    if not all(isinstance(plugin, str | Path | ModuleType) for plugin in plugins):
        raise CbenchError(
            f"{option}: a worker cannot verify the code of a plugin that is an object. "
            "Move the plugin to a file."
        )
    if scheduler_address is None:
        thread_count = thread_count or cluster.get_threads_per_worker(job_count)
        connection = cluster.start_local_cluster(min(job_count, len(work_items)))
    else:
        connection = cluster.connect_to_scheduler(scheduler_address)
    worker_config = WorkerConfig(uuid.uuid4().hex, plugins, Path.cwd(), thread_count or 1)
    with connection as client:
        yield from dispatch_work_items(client, work_items, worker_config)
