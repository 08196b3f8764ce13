"""Executes one run: resolves its options, fits and evaluates the model, and stores the result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cbench.data.keyframes import map_keyframes
from cbench.formats.export import validate_export_directory
from cbench.registry.plugin_registry import Registry, normalise_plugins
from cbench.runner.config import RunConfig, expand_optional_path, normalise_metric_names
from cbench.runner.fingerprint import RunFingerprint, compute_fingerprint
from cbench.runner.output_options import NO_OUTPUTS, SUBMISSION_LENGTH, OutputOptions
from cbench.runner.plan import RunPlan, load_registry, resolve_config
from cbench.runner.result_building import UnsavedResult, build_result
from cbench.runner.run_data import RunData, load_run_data
from cbench.runner.task_cache import TaskCache
from cbench.runtime import devices, files, isolation
from cbench.runtime.output_paths import validate_output_directory
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.runtime.resource_monitor import ResourceMonitor
from cbench.store.code_fingerprint import describe_hardware
from cbench.store.results import Result, find_result, read_result, save_result
lazy from cbench.store.model_files import validate_model_output


@dataclass(frozen=True)
class Run:
    """A run that has a stored result.

    Attributes:
        result: The result record.
        path: The JSON file that stores the record.
        cached: Whether the result was loaded from the store, and not computed by this call.
    """

    result: Result
    path: Path
    cached: bool

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric, by name."""
        return self.result.metrics

    def file(self, role: str) -> Path | None:
        """Return the path of a file that is stored with the result.

        Args:
            role: "values" for the per-query metric values, or "submission".

        Returns:
            The path, or None if the run has no such file.
        """
        file_name = self.result.files.get(role)
        return self.path.with_name(file_name) if file_name else None


def run(
    learner: str,
    *,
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
    save: str | Path | None = None,
    export: str | Path | None = None,
    depth: int = SUBMISSION_LENGTH,
    sheet: str | Path | None = None,
    force: bool = False,
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> Run:
    """Fit and evaluate one learner on one split, as `cbench run` does.

    A stored result with the same inputs is returned without fitting, unless `force`, `save`,
    `export` or `sheet` is set.

    Args:
        learner: The name of the learner.
        kernel: The name of its kernel, or several names joined by `+`.
        dataset: The name of the dataset. By default it is detected from `data`, and without `data`
            it is a synthetic demo dataset.
        data: The dataset directory.
        split: The split to evaluate. The default is val if it exists and is not fitted on, and
            otherwise test.
        fit_on: "train" or "train+val".
        params: Parameter values by key, as in `--set`.
        metrics: The metric names. The default is the dataset's metrics.
        seed: The random seed.
        backend: The kernel backend: "auto", "torch" or "keops".
        device: "auto", "cpu" or "cuda".
        results: The results directory.
        save: A directory to save the fitted model in.
        export: A directory to export the rankings and the ground truth to.
        depth: The length of each exported ranking.
        sheet: An HTML file to write sample queries and their top candidates to.
        force: Whether to compute the result even if it is cached.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.
        progress: A callback that receives a stage name, a completed count and a total count.

    Returns:
        The run, with its stored result.

    Raises:
        CbenchError: An argument or the dataset is invalid.
    """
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
    outputs = OutputOptions(
        model_directory=expand_optional_path(save),
        export_directory=expand_optional_path(export),
        sheet_path=expand_optional_path(sheet),
        export_depth=depth,
    )
    plugins = normalise_plugins(plugins)
    outputs.validate_paths(config.input_paths, plugins)
    registry = load_registry(plugins)
    return execute_run(config, registry, files.expand_path(results), force, progress, outputs)


def execute_run(
    config: RunConfig,
    registry: Registry,
    results_directory: Path,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    outputs: OutputOptions = NO_OUTPUTS,
    task_cache: TaskCache | None = None,
) -> Run:
    """Return the stored result of `config`, or compute and store a new result.

    Args:
        config: The options of the run.
        registry: The available components.
        results_directory: The directory to search, and to store the result in.
        force: Whether to ignore a stored result.
        progress: The progress callback.
        outputs: The files to write in addition to the result.
        task_cache: A cache that several runs share.

    Returns:
        The run, with its stored result.

    Raises:
        CbenchError: An option or the dataset is invalid.
    """
    with ResourceMonitor() as monitor:
        with monitor.time_phase("read"):
            plan = resolve_config(config, registry)
            progress("Reading", 0, 1)
            run_data = load_run_data(plan, task_cache)
            fingerprint = compute_fingerprint(plan, run_data)
            progress("Reading", 1, 1)
        if not force and not outputs.is_requested:
            # Resolving the device may import torch, which is start-up time.
            with monitor.time_phase("start"):
                cached_run = find_run(fingerprint, iter_devices(config.device), results_directory)
            if cached_run:
                return cached_run
        validate_output_directory(results_directory, "--results", inputs=config.input_paths)
        with monitor.time_phase("start"):
            _validate_outputs(outputs, plan, run_data)
        unsaved_result = compute_result(plan, run_data, fingerprint, monitor, progress, outputs)
    return save_run(unsaved_result, results_directory)


def compute_result(
    plan: RunPlan,
    run_data: RunData,
    fingerprint: RunFingerprint,
    monitor: ResourceMonitor,
    progress: ProgressCallback = ignore_progress,
    outputs: OutputOptions = NO_OUTPUTS,
    thread_count: int | None = None,
) -> UnsavedResult:
    """Fit the model, evaluate it, and build the result without storing it.

    Args:
        plan: The plan of the run.
        run_data: The data of the run.
        fingerprint: The fingerprint of `plan` and `run_data`.
        monitor: An entered monitor, which records the timings and the peak memory.
        progress: The progress callback.
        outputs: The files to write in addition to the result.
        thread_count: The number of threads to compute with. By default it is unchanged.

    Returns:
        The result record and its attachments.

    Raises:
        CbenchError: The run exceeds the free memory, or a component returns invalid values.
    """
    with monitor.time_phase("start"):
        # These modules import torch and numba, which a cached run must not load. They are not
        # lazy imports, because they must be loaded before the seeds and thread limits are set.
        from cbench.models.seeded_fitting import fit_model
        from cbench.runner.model_evaluation import evaluate_model, synchronise_device
        from cbench.runner.output_writers import get_required_depth, write_outputs
        from cbench.runner.preparation import prepare_context

        context = prepare_context(plan, progress)
    with isolation.limit_threads(thread_count):
        with monitor.time_phase("read"):
            # Decode every image now, so that a corrupt image is reported before training.
            map_keyframes(lambda frame: frame.load_image(1).size, run_data.keyframes)
        with ExitStack() as seeded_scope:
            with monitor.time_phase("fit"):
                model = seeded_scope.enter_context(
                    fit_model(
                        plan.learner_spec, run_data.training, context, len(run_data.candidates)
                    )
                )
                synchronise_device(context.device)
            depth = get_required_depth(outputs)
            evaluation = evaluate_model(
                model, plan.config.learner, run_data, fingerprint.metrics, monitor, depth
            )
            write_outputs(outputs, plan, run_data, model, evaluation.rankings)
        hardware = describe_hardware(context.device)
    return build_result(plan, run_data, fingerprint, model, evaluation, monitor, hardware)


def find_run(
    fingerprint: RunFingerprint,
    device_names: Iterable[str],
    results_directory: Path,
    stored_results: list[Result] | None = None,
) -> Run | None:
    """Find the stored result of a run.

    Args:
        fingerprint: The fingerprint of the run.
        device_names: The devices whose results are acceptable, in order of preference.
        results_directory: The directory to search.
        stored_results: All results in that directory, if the caller has already loaded them.

    Returns:
        The cached run, or None if there is no complete result.
    """
    for device in device_names:
        match = find_result(results_directory, fingerprint.compute_key(device), stored_results)
        if match:
            return Run(*match, cached=True)
    return None


def save_run(unsaved_result: UnsavedResult, results_directory: Path) -> Run:
    """Store `unsaved_result` in `results_directory`, and return it as a run."""
    path = save_result(unsaved_result.result, results_directory, unsaved_result.attachments)
    return Run(read_result(path), path, cached=False)


def iter_devices(requested_device: str) -> Iterator[str]:
    """Yield the predicted device for `requested_device`, and then the actual one if it differs.

    Only resolving the actual device imports torch, so a cache hit on the predicted device is fast.
    """
    predicted_device = devices.predict_device(requested_device)
    yield predicted_device
    if predicted_device == "cuda" and devices.resolve_device(requested_device) == "cpu":
        yield "cpu"


def _validate_outputs(outputs: OutputOptions, plan: RunPlan, run_data: RunData) -> None:
    """Run the checks of `outputs` that depend on the learner or the data."""
    if outputs.export_directory is not None and not run_data.truth.is_withheld:
        validate_export_directory(
            outputs.export_directory, plan.config.input_paths, include_truth=True
        )
    if outputs.model_directory is not None:
        validate_model_output(plan.learner_spec, outputs.model_directory)
