"""Determines which runs of a sweep are already stored, and which have to be computed."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from cbench.errors import CbenchError
from cbench.experiments.worker import Failure, WorkItem
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runner.fingerprint import RunFingerprint, compute_code_fingerprint, compute_fingerprint
from cbench.runner.plan import RunPlan, resolve_config
from cbench.runner.run_data import RunData, build_run_data
from cbench.runner.runner import Run, find_run, iter_devices
from cbench.runner.task_cache import TaskCache
from cbench.runner.training_view import get_data_requirements
from cbench.runtime.digests import hash_json
from cbench.runtime.progress import ProgressCallback
from cbench.store.code_fingerprint import CodeFingerprint
from cbench.store.results import load_directory_results

RunState = Run | WorkItem | Failure


def look_up_runs(
    configs: list[RunConfig],
    registry: Registry,
    task_cache: TaskCache,
    results_directory: Path | None,
    is_remote: bool,
    progress: ProgressCallback,
) -> list[RunState]:
    """Determine the state of each distinct run, without computing any.

    Args:
        configs: The runs of the sweep. Runs that differ only in their seed are adjacent.
        registry: The available components.
        task_cache: The cache that the runs share.
        results_directory: The directory to search, or None to ignore stored results.
        is_remote: Whether the runs are computed on the workers of an external scheduler.
        progress: The progress callback.

    Returns:
        For each distinct run in order: its stored result, a work item, or the reason why the
        dataset does not support it.

    Raises:
        CbenchError: A name or setting is invalid, or the dataset supports none of the runs.
    """
    stored_results = load_directory_results(results_directory) if results_directory else []
    seed_groups = [
        list(group) for _, group in groupby(configs, lambda config: replace(config, seed=0))
    ]
    plans = [resolve_config(group[0], registry) for group in seed_groups]
    fingerprint_cache = _FingerprintCache(task_cache)
    state_by_key: dict[str, RunState] = {}
    for index, (plan, group) in enumerate(zip(plans, seed_groups, strict=True)):
        progress("Reading", index, len(plans))
        try:
            group_fingerprint = fingerprint_cache.compute_fingerprint(plan)
        except CbenchError as error:
            state_by_key |= {repr(config): Failure(config, str(error)) for config in group}
            continue
        for config in group:
            fingerprint = replace(group_fingerprint, seed=config.seed)
            key = hash_json([fingerprint.to_dict(), config.device])
            if key in state_by_key:
                continue
            cached_run = None
            if results_directory is not None:
                device_names = _get_possible_devices(config.device, is_remote)
                cached_run = find_run(fingerprint, device_names, results_directory, stored_results)
            state_by_key[key] = cached_run or WorkItem(config, fingerprint.to_dict())
    progress("Reading", len(plans), len(plans))
    states = list(state_by_key.values())
    failures = [state for state in states if isinstance(state, Failure)]
    if len(failures) == len(states):
        raise CbenchError(failures[0].error)
    return states


class _FingerprintCache:
    """Computes fingerprints, and hashes the code and data that several plans share only once."""

    def __init__(self, task_cache: TaskCache) -> None:
        self._task_cache = task_cache
        self._code_by_components: dict[Hashable, CodeFingerprint] = {}
        self._data_by_requirements: dict[Hashable, RunData] = {}

    def compute_fingerprint(self, plan: RunPlan) -> RunFingerprint:
        """Return the fingerprint of `plan`."""
        components = frozenset(
            (component.kind, component.name) for component in (plan.dataset, *plan.components)
        )
        if components not in self._code_by_components:
            self._code_by_components[components] = compute_code_fingerprint(plan)
        return compute_fingerprint(
            plan, self._load_data(plan), self._code_by_components[components]
        )

    def _load_data(self, plan: RunPlan) -> RunData:
        task = self._task_cache.load_task(plan)
        if any(run_data.task is not task for run_data in self._data_by_requirements.values()):
            self._data_by_requirements.clear()
        requirements = get_data_requirements(plan.learner_spec, task)
        key = (plan.config.split, plan.config.fit_on, requirements)
        if key not in self._data_by_requirements:
            self._data_by_requirements[key] = build_run_data(plan, task)
        return self._data_by_requirements[key]


def _get_possible_devices(requested_device: str, is_remote: bool) -> Iterable[str]:
    if not is_remote:
        return iter_devices(requested_device)
    # Whether a remote worker has a GPU is unknown in this process.
    return ("cuda", "cpu") if requested_device == "auto" else (requested_device,)
