"""Searches the declared ranges of a learner's parameters, and runs the best settings."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy import optuna

from cbench.errors import CbenchError, require_extra
from cbench.experiments.search_task import build_search_task
from cbench.registry.params import Choice, Range
from cbench.runner.config import RunConfig, expand_optional_path, normalise_metric_names
from cbench.runner.fingerprint import RunFingerprint, compute_fingerprint
from cbench.runner.plan import RunPlan, load_registry, resolve_config
from cbench.runner.run_data import RunData, build_run_data, load_run_data
from cbench.runner.runner import Run, compute_result, execute_run
from cbench.runner.task_cache import TaskCache
from cbench.runtime import devices, files
from cbench.runtime.digests import hash_json
from cbench.runtime.log_filters import deduplicate_logs
from cbench.runtime.output_paths import validate_output_directory
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.runtime.resource_monitor import ResourceMonitor, release_memory
from cbench.runtime.validation import validate_count
from cbench.store.results import load_directory_results

logger = logging.getLogger("cbench")

DEFAULT_OBJECTIVE = "map"


def tune(
    learner: str,
    *,
    trials: int = 20,
    objective: str | None = None,
    kernel: str | None = None,
    dataset: str | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    fit_on: str = "train",
    params: Mapping[str, Any] | None = None,
    metrics: Sequence[str] = (),
    seed: int = 0,
    backend: str = "auto",
    device: str = "auto",
    results: str | Path = "results",
    force: bool = False,
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> Run:
    """Search for a learner's best parameters and run them, as `cbench tune` does.

    No trial uses the queries or the ground truth of `split`.

    Args:
        learner: The name of the learner.
        trials: The number of trials. The first trial uses the default parameters.
        objective: The metric to optimise. The default is the first of `metrics`, or else "map".
        kernel: The name of the kernel, or several names joined by `+`.
        dataset: The name of the dataset. By default it is detected from `data`.
        data: The dataset directory.
        split: The split that the final run is evaluated on.
        fit_on: The items that the final run is fitted on: "train" or "train+val".
        params: Fixed parameter values by key. These parameters are not searched.
        metrics: The metrics of the final run. The default is the dataset's metrics.
        seed: The random seed of the search and of every run.
        backend: The kernel backend: "auto", "torch" or "keops".
        device: "auto", "cpu" or "cuda".
        results: The results directory.
        force: Whether to repeat a search and a run that are already stored.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.
        progress: A callback that receives a stage name, a completed count and a total count.

    Returns:
        The final run. Its `result.tuning` describes the search.

    Raises:
        CbenchError: An argument or the dataset is invalid, or there is no parameter to search.
    """
    require_extra("optuna", "tune", "cbench tune")
    validate_count("--trials", trials)
    config = RunConfig(
        learner=learner,
        kernel=kernel,
        dataset=dataset,
        data_directory=expand_optional_path(data),
        split=split,
        fit_on=fit_on,
        params=params or {},
        metrics=normalise_metric_names(metrics),
        seed=seed,
        backend=backend,
        device=device,
    )
    objective = objective or (config.metrics[0] if config.metrics else DEFAULT_OBJECTIVE)
    results_directory = files.expand_path(results)
    with deduplicate_logs():
        registry = load_registry(plugins)
        task_cache = TaskCache()
        search = ParameterSearch(resolve_config(config, registry), task_cache, objective, trials)
        record = None if force else _find_search_record(results_directory, search.search_id)
        if record is None:
            validate_output_directory(results_directory, "--results")
            record = search.run_trials(progress)
            release_memory()
        best_config = replace(config, params={**config.params, **record["best"]}, tuning=record)
        return execute_run(
            best_config, registry, results_directory, force, progress, task_cache=task_cache
        )


def get_search_space(plan: RunPlan) -> dict[str, Range | Choice]:
    """Return the declared range of each parameter that `plan` does not set, by `owner.key`."""
    search_space = {}
    for owner in dict(plan.learner_spec.iter_param_owners()):
        params = plan.params[owner]
        for key, field in type(params).model_fields.items():
            for annotation in field.metadata:
                if isinstance(annotation, Range | Choice) and key not in params.model_fields_set:
                    search_space[f"{owner}.{key}"] = annotation
    return search_space


class ParameterSearch:
    """A search whose trials are unstored runs on a task without the reported split.

    Args:
        plan: The plan of the final run, without the searched parameters.
        task_cache: The cache that the search shares with the final run.
        objective: The name of the metric to optimise.
        trial_count: The number of trials.

    Attributes:
        search_id: A hash of every input that determines the outcome of the search.

    Raises:
        CbenchError: The final run is invalid, or there is no parameter to search.
    """

    def __init__(
        self, plan: RunPlan, task_cache: TaskCache, objective: str, trial_count: int
    ) -> None:
        # An error that would stop the final run must be raised before the search.
        final_data = load_run_data(plan, task_cache)
        compute_fingerprint(plan, final_data)
        self._search_space = get_search_space(plan)
        if not self._search_space:
            raise CbenchError(
                f"The learner {plan.config.learner!r} has no unset parameter that declares a "
                "range. Remove a --set, declare a range with cbench.Range, or try values with "
                "`cbench sweep`."
            )
        self._registry = plan.registry
        self._trial_count = trial_count
        self._reported_ids = final_data.truth.queries
        self._task, self._split_description = build_search_task(final_data.task, final_data.split)
        self._config = replace(plan.config, metrics=(objective,), split="val", fit_on="train")
        _, _, fingerprint = self._prepare_trial({})
        self._objective = fingerprint.metrics[0]
        key = fingerprint.compute_key(devices.predict_device(plan.config.device))
        self.search_id = hash_json([key, repr(self._search_space), trial_count, version("optuna")])

    def run_trials(self, progress: ProgressCallback) -> dict[str, Any]:
        """Run the trials. The first uses the defaults, and ties select the earliest trial.

        Args:
            progress: The progress callback.

        Returns:
            The record of the search, which is stored as `Result.tuning`.
        """
        study = _create_study(self._config.seed)
        start_time = time.perf_counter()
        progress("Trials", 0, self._trial_count)
        untuned_value = self._evaluate_trial(1, {})
        completed_trials: list[tuple[float, dict[str, Any]]] = [(untuned_value, {})]
        progress("Trials", 1, self._trial_count)
        for trial_number in range(2, self._trial_count + 1):
            trial = study.ask()
            settings = {
                key: _suggest_value(trial, key, domain)
                for key, domain in self._search_space.items()
            }
            try:
                value = self._evaluate_trial(trial_number, settings)
            except Exception as error:
                logger.warning("Trial %d failed with %s: %s", trial_number, settings, error)
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                completed_trials.append((value, settings))
                study.tell(trial, self._objective.orient_value(value))
            progress("Trials", trial_number, self._trial_count)
        best_value, best_settings = max(
            completed_trials, key=lambda pair: self._objective.orient_value(pair[0])
        )
        return {
            "trials": self._trial_count,
            "failed": self._trial_count - len(completed_trials),
            "seconds": round(time.perf_counter() - start_time, 3),
            "objective": str(self._objective),
            "on": self._split_description,
            "untuned": untuned_value,
            "value": best_value,
            "searched": sorted(self._search_space),
            "best": best_settings,
            "optuna": version("optuna"),
            "search": self.search_id,
        }

    def _prepare_trial(
        self, settings: Mapping[str, Any]
    ) -> tuple[RunPlan, RunData, RunFingerprint]:
        config = replace(self._config, params={**self._config.params, **settings})
        plan = resolve_config(config, self._registry)
        run_data = build_run_data(plan, self._task, self._reported_ids)
        return plan, run_data, compute_fingerprint(plan, run_data)

    def _evaluate_trial(self, trial_number: int, settings: Mapping[str, Any]) -> float:
        with ResourceMonitor() as monitor:
            plan, run_data, fingerprint = self._prepare_trial(settings)
            result = compute_result(plan, run_data, fingerprint, monitor).result
        value = result.metrics[str(self._objective)]
        logger.info("Trial %d: %s %.4f", trial_number, self._objective, value)
        return value


def _find_search_record(results_directory: Path, search_id: str) -> dict[str, Any] | None:
    for result in load_directory_results(results_directory):
        if result.tuning and result.tuning.get("search") == search_id:
            return result.tuning
    return None


def _create_study(seed: int) -> optuna.Study:
    """Create a seeded study, and suppress the message that Optuna logs about it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    optuna.logging.set_verbosity(verbosity)
    return study


def _suggest_value(trial: optuna.Trial, key: str, domain: Range | Choice) -> Any:
    if isinstance(domain, Choice):
        return trial.suggest_categorical(key, domain.values)
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return trial.suggest_int(key, domain.low, domain.high, log=domain.log)
    value = trial.suggest_float(key, domain.low, domain.high, log=domain.log)
    # Three significant digits are easy to read in a leaderboard and to pass to --set.
    rounded_value = float(f"{value:.3g}")
    return min(max(rounded_value, domain.low), domain.high)
