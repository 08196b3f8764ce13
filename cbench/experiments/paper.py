"""Runs the experiments of the CBVRP paper, which a plugin supplies as a sweep file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from itertools import groupby
from pathlib import Path
from typing import Any

from cbench.errors import CbenchError
from cbench.experiments import grids
from cbench.registry.components import Dataset
from cbench.registry.dataset_detection import detect_layouts
from cbench.registry.plugin_registry import Registry
from cbench.reporting import markdown
from cbench.runner.config import RunConfig, expand_optional_path
from cbench.runner.plan import load_registry, resolve_config
from cbench.runner.runner import Run, execute_run
from cbench.runtime import files
from cbench.runtime.log_filters import deduplicate_logs
from cbench.runtime.progress import ProgressCallback, ignore_progress

SWEEP_FILE_NAME = "cbvrp_paper.toml"


@dataclass(frozen=True)
class PaperRuns:
    """The outcome of `run_paper`.

    Attributes:
        runs: The runs of all tracks.
    """

    runs: list[Run]

    @property
    def tables(self) -> str:
        """Markdown with one table for each track and split that has ground truth."""
        results = [run.result for run in self.runs]
        tracks = groupby(results, lambda result: result.dataset)
        return "\n\n".join(markdown.render_tables(track_results) for _, track_results in tracks)

    @property
    def submissions(self) -> list[Run]:
        """The test runs without ground truth. `Run.file("submission")` returns each file."""
        return [run for run in self.runs if run.file("submission")]


def run_paper(
    data: str | Path | None = None,
    *,
    fit_on: str = "train",
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    backend: str = "auto",
    device: str = "auto",
    results: str | Path = "results",
    force: bool = False,
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> PaperRuns:
    """Run the experiments of the CBVRP paper on every track, as `cbench paper` does.

    Args:
        data: The directory that contains the tracks. The default is the synthetic demo dataset.
        fit_on: The items that the test runs are fitted on: "train" or "train+val".
        params: Parameter values. Each key is `LEARNER.NAME` or `LEARNER.KERNEL.NAME`.
        seed: The random seed.
        backend: The kernel backend: "auto", "torch" or "keops".
        device: "auto", "cpu" or "cuda".
        results: The results directory.
        force: Whether to compute results that are already stored.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.
        progress: A callback that receives a stage name, a completed count and a total count.

    Returns:
        An object with the `runs`, the validation `tables` and the test `submissions`.

    Raises:
        CbenchError: An argument or the dataset is invalid, or no plugin supplies the experiments.
    """
    registry = load_registry(plugins)
    data_directory = expand_optional_path(data)
    settings = params or {}
    tracks = [None] if data_directory is None else detect_layouts(registry, data_directory)
    configs = []
    for track in tracks:
        overrides = grids.Grid(dataset=track, data=data_directory, backend=backend, device=device)
        for config in _load_experiments(registry, overrides):
            run_fit_on = fit_on if config.split == "test" else "train"
            run_params = _merge_settings(config, settings)
            configs.append(replace(config, fit_on=run_fit_on, params=run_params, seed=seed))
    _validate_setting_prefixes(settings, configs)
    results_directory = files.expand_path(results)
    runs: list[Run] = []
    with deduplicate_logs():
        # Validate every config before the first run starts.
        for config in configs:
            resolve_config(config, registry)
        for config in configs:
            progress("Runs", len(runs), len(configs))
            runs.append(execute_run(config, registry, results_directory, force, progress))
    progress("Runs", len(runs), len(configs))
    return PaperRuns(runs)


def _load_experiments(registry: Registry, overrides: grids.Grid) -> list[RunConfig]:
    """Expand the sweep file that an installed dataset plugin includes as package data."""
    for registration in registry.get_registrations(Dataset):
        if not registration.is_installed or registration.module_name is None:
            continue
        resource = resources.files(registration.module_name) / SWEEP_FILE_NAME
        if resource.is_file():
            with resources.as_file(resource) as sweep_path:
                return grids.expand_sweep(registry, sweep_path, overrides)
    raise CbenchError(f"No installed plugin supplies {SWEEP_FILE_NAME}. Reinstall cbench-video.")


def _map_setting_prefixes(config: RunConfig) -> dict[str, str]:
    """Map each key prefix that applies to `config` to the owner of the parameter."""
    owner_by_prefix = {config.learner: config.learner}
    if config.kernel:
        owner_by_prefix[f"{config.learner}.{config.kernel}"] = config.kernel
    return owner_by_prefix


def _merge_settings(config: RunConfig, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of `config`, updated with the `settings` that apply to it."""
    owner_by_prefix = _map_setting_prefixes(config)
    params = dict(config.params)
    for key, value in settings.items():
        prefix, _, name = key.rpartition(".")
        if prefix in owner_by_prefix:
            params[f"{owner_by_prefix[prefix]}.{name}"] = value
    return params


def _validate_setting_prefixes(settings: Mapping[str, Any], configs: list[RunConfig]) -> None:
    known_prefixes = {prefix for config in configs for prefix in _map_setting_prefixes(config)}
    for key in settings:
        prefix, _, name = key.rpartition(".")
        if prefix not in known_prefixes:
            raise CbenchError(
                f"--set {key}: start the key with one of the paper's learners, as in "
                f"{configs[0].learner}.{name}. The valid prefixes are "
                f"{', '.join(sorted(known_prefixes))}."
            )
