"""Fits a learner on all labelled items, for inference instead of evaluation."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cbench.data.grades import Relevance
from cbench.data.ground_truth import GroundTruth
from cbench.data.loading import build_task
from cbench.data.task import Task
from cbench.data.training import Training
from cbench.errors import CbenchError, format_names
from cbench.models.model import Model
from cbench.models.seeded_fitting import fit_model
from cbench.registry.components import Dataset
from cbench.registry.dataset_detection import DEMO_DATASET, find_dataset
from cbench.registry.params import resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.reporting.result_tables import build_tables
from cbench.runner.config import RunConfig, expand_optional_path
from cbench.runner.output_writers import save_fitted_model
from cbench.runner.plan import RunPlan, resolve_config
from cbench.runner.plan_restoration import preserve_exact_solver, restore_plan
from cbench.runner.preparation import prepare_context
from cbench.runner.run_data import KEYFRAMES_FEATURE_NAME, build_run_data, resolve_split
from cbench.runner.training_view import build_training_view
from cbench.runtime import files
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.store import model_files
from cbench.store.results import (
    Result,
    describe_approximation,
    format_settings,
    load_results,
    read_result,
)


@dataclass(frozen=True)
class Fitted:
    """A summary of a saved model. The attribute names are keys in the JSON output.

    Attributes:
        learner: The name of the learner.
        kernels: The names of its kernels.
        settings: The non-default parameters as `key=value`, and any automatic approximation.
        features: The names of the features that the model uses.
        items: The number of training items.
        path: The model directory.
    """

    learner: str
    kernels: list[str]
    settings: list[str]
    features: list[str]
    items: int
    path: str


def fit(
    save: str | Path,
    *,
    row: int | str | Path | None = None,
    sort: str | None = None,
    split: str | None = None,
    learner: str | None = None,
    kernel: str | None = None,
    dataset: str | None = None,
    data: str | Path | None = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    backend: str = "auto",
    device: str = "auto",
    results: str | Path = "results",
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> Fitted:
    """Fit a learner on the items of all labelled splits and save it, as `cbench fit` does.

    Args:
        save: The directory to save the model in.
        row: A leaderboard rank or a result file, whose learner and parameters are used.
        sort: The metric that orders the leaderboard.
        split: The split whose leaderboard table `row` refers to. The default is val if it has
            results, and otherwise test.
        learner: The name of the learner, instead of `row`.
        kernel: The name of the kernel of `learner`.
        dataset: The name of the dataset. By default it is detected from `data`.
        data: The dataset directory.
        params: Parameter values by key. They override the values of `row`.
        seed: The random seed.
        backend: The kernel backend: "auto", "torch" or "keops".
        device: "auto", "cpu" or "cuda".
        results: The results directory that the leaderboard is built from.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.
        progress: A callback that receives a stage name, a completed count and a total count.

    Returns:
        A summary of the saved model.

    Raises:
        CbenchError: An argument or the dataset is invalid, the learner cannot be saved, or a
            feature has changed since the result of `row` was computed.
    """
    if row is not None and (learner or kernel):
        raise CbenchError(
            f"--row {row} determines the learner and the kernel. "
            "Remove --row, or remove --learner and --kernel."
        )
    model_directory = files.expand_path(save)
    data_directory = expand_optional_path(data)
    settings = dict(params or {})
    registry = Registry(plugins)
    result = None
    if row is not None:
        result, dataset = _resolve_row(
            str(row), registry, dataset, data_directory, settings, results, sort, split
        )
        learner = result.learner
    if learner is None:
        raise CbenchError("Pass --row 1 for the leaderboard's best result, or --learner NAME.")
    config = RunConfig(
        learner=learner,
        kernel=kernel,
        dataset=dataset,
        data_directory=data_directory,
        params=settings,
        seed=seed,
        backend=backend,
        device=device,
    )
    plan = restore_plan(result, config, registry) if result else resolve_config(config, registry)
    model_files.validate_model_output(plan.learner_spec, model_directory, [data_directory])
    task = build_task(plan.dataset, data_directory, plan.dataset_params)
    item_ids, relevance = _merge_labelled_splits(task)
    if result is not None:
        _validate_features_unchanged(result, plan, task)
        plan = preserve_exact_solver(plan, result, len(item_ids), settings)
    training = build_training_view(task, plan.learner_spec, item_ids, relevance).training
    context = prepare_context(plan, progress)
    with fit_model(plan.learner_spec, training, context, len(item_ids)) as model:
        save_fitted_model(model, plan, training, training.items, model_directory)
    return _summarise_model(model, plan, training, model_directory)


def _resolve_row(
    row: str,
    registry: Registry,
    dataset_name: str | None,
    data_directory: Path | None,
    settings: Mapping[str, Any],
    results_directory: str | Path,
    sort_metric: str | None,
    split: str | None,
) -> tuple[Result, str]:
    """Return the result that `row` identifies, and the name of the dataset to fit on."""
    if re.fullmatch(r"-?\d+", row):
        dataset = find_dataset(registry, dataset_name, data_directory, DEMO_DATASET)
        task = _load_task(dataset, data_directory, settings)
        result = _find_ranked_result(task, int(row), results_directory, sort_metric, split)
    else:
        result = read_result(files.expand_path(row))
        if not dataset_name and data_directory is None:
            dataset_name = result.dataset
        dataset = find_dataset(registry, dataset_name, data_directory, DEMO_DATASET)
    return result, dataset.name


def _find_ranked_result(
    task: Task, rank: int, results_directory: str | Path, sort_metric: str | None, split: str | None
) -> Result:
    """Return the result at `rank` in the table of `split`. By default val is tried first."""
    tables = build_tables(load_results(results_directory), sort_metric)
    table_by_fingerprint = {table.newest_result.task: table for table in tables}
    split_names = [split] if split else sorted(task.splits, key=lambda name: name != "val")
    for split_name in split_names:
        resolve_split(task, None, split_name)
        truth = GroundTruth.from_split(task, task.splits[split_name])
        table = table_by_fingerprint.get(truth.fingerprint)
        if table is None:
            continue
        if not 1 <= rank <= len(table.rows):
            raise CbenchError(f"Invalid --row {rank}. Pass a rank from 1 to {len(table.rows)}.")
        return table.rows[rank - 1].newest_result
    raise CbenchError(
        f"{results_directory} contains no result for the current data of {task.title}. Run a "
        "learner on it, check --data and --results, or pass a result file to --row."
    )


def _load_task(dataset: Dataset, data_directory: Path | None, settings: Mapping[str, Any]) -> Task:
    """Build the task, ignoring the `settings` that are not parameters of `dataset`."""
    dataset_settings = {
        key: value
        for key, value in settings.items()
        if key.removeprefix(f"{dataset.name}.") in dataset.params.model_fields
    }
    params = resolve_params({dataset.name: dataset.params}, dataset_settings)[dataset.name]
    return build_task(dataset, data_directory, params)


def _merge_labelled_splits(task: Task) -> tuple[list[str], Relevance]:
    """Return the sorted ids and the relevance lists of the training set and all labelled splits."""
    item_ids = set(task.train)
    relevance = dict(task.relevance or {})
    for name, split in task.splits.items():
        if split.relevance is not None or task.labels is not None:
            task.validate_split(name)
            item_ids |= set(split.queries)
            relevance |= split.relevance or {}
    return sorted(item_ids), relevance


def _validate_features_unchanged(result: Result, plan: RunPlan, task: Task) -> None:
    """Reject a result whose metrics were measured on feature values that have been replaced."""
    split = task.splits.get(result.split)
    if not split or GroundTruth.from_split(task, split).fingerprint != result.task:
        return
    config = replace(plan.config, split=result.split, fit_on=result.fit_on)
    current_hashes = build_run_data(replace(plan, config=config), task).feature_hashes
    changed_names = [
        name
        for name, current_hash in current_hashes.items()
        if name in result.features and result.features[name] != current_hash
    ]
    if changed_names:
        raise CbenchError(
            f"The result of --row was computed on other values of {format_names(changed_names)} "
            f"than {task.title} has now. Choose another row, or pass --learner."
        )


def _summarise_model(
    model: Model, plan: RunPlan, training: Training, model_directory: Path
) -> Fitted:
    learner_name = plan.learner_spec.learner.name
    changed_keys = plan.get_changed_keys()
    settings = list(dict.fromkeys(format_settings(plan.serialise_params(), changed_keys)))
    settings += describe_approximation(learner_name, model.details, changed_keys)
    feature_names = list(training.items.features)
    if training.items.has_keyframes:
        feature_names.append(KEYFRAMES_FEATURE_NAME)
    return Fitted(
        learner=learner_name,
        kernels=list(model.context.kernels),
        settings=settings,
        features=feature_names,
        items=len(training.items),
        path=str(model_directory),
    )
