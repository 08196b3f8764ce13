"""Recomputes a stored result, and reports every difference."""

import io
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

lazy import polars as pl

from cbench.errors import CbenchError
from cbench.evaluation.metrics import Metric
from cbench.runner.config import RunConfig, expand_optional_path
from cbench.runner.fingerprint import compute_fingerprint, find_different_keys
from cbench.runner.plan import load_registry
from cbench.runner.plan_restoration import preserve_exact_solver, restore_plan
from cbench.runner.result_building import UnsavedResult
from cbench.runner.run_data import build_run_data, load_run_data
from cbench.runner.runner import compute_result
from cbench.runtime import files
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.runtime.resource_monitor import ResourceMonitor
from cbench.runtime.validation import validate_count
from cbench.store.results import Result, read_result

logger = logging.getLogger("cbench")

DIFFERENCE_KINDS = ("numbers", "data", "settings", "code", "libraries", "device")


@dataclass(frozen=True)
class Difference:
    """One difference between two results. The attribute names are keys in the JSON output.

    Attributes:
        kind: "numbers", "data", "settings", "code", "libraries" or "device".
        name: The name of the value that differs.
        stored: The value in the stored result, or None if it is absent.
        now: The value in the new result, or None if it is absent.
    """

    kind: str
    name: str
    stored: Any
    now: Any


@dataclass(frozen=True)
class Reproduction:
    """The outcome of `reproduce`.

    Attributes:
        stored: The stored result.
        result: The new result, which is not stored.
        differences: The differences between the two results.
    """

    stored: Result
    result: Result
    differences: list[Difference]

    @property
    def reproduced(self) -> bool:
        """Whether every recomputed metric value and attachment equals the stored one exactly."""
        return not any(difference.kind == "numbers" for difference in self.differences)


def reproduce(
    result: str | Path,
    *,
    data: str | Path | None = None,
    params: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> Reproduction:
    """Recompute a stored result and compare the two, as `cbench reproduce` does.

    Args:
        result: The JSON file of the stored result.
        data: The dataset directory.
        params: Parameter values that override the stored values.
        device: "auto", "cpu" or "cuda". The default is the stored device, if it is available.
        threads: The number of threads. The default is the stored number.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.
        progress: A callback that receives a stage name, a completed count and a total count.

    Returns:
        Both results and their differences.

    Raises:
        CbenchError: `result` is not the file of a run, or an argument or the dataset is invalid.
    """
    validate_count("--threads", threads)
    result_path = files.expand_path(result)
    if not result_path.is_file():
        raise CbenchError(f"{result_path} is not a file. Pass the .json file of a stored result.")
    stored_result = read_result(result_path)
    if stored_result.external:
        raise CbenchError(f"{result_path} is an external ranking. Check it with `cbench score`.")
    config = RunConfig(
        learner=stored_result.learner,
        dataset=stored_result.dataset,
        data_directory=expand_optional_path(data),
        split=stored_result.split,
        fit_on=stored_result.fit_on,
        params=params or {},
        seed=stored_result.seed,
        backend=stored_result.backend,
        device=device or ("auto" if stored_result.device == "cuda" else "cpu"),
        tuning=stored_result.tuning,
    )
    thread_count = threads or stored_result.hardware.get("threads")
    unsaved_result = _recompute_result(stored_result, config, plugins, thread_count, progress)
    differences = [
        *_compare_attachments(stored_result, result_path.parent, unsaved_result),
        *_compare_records(stored_result, unsaved_result.result),
    ]
    return Reproduction(stored_result, unsaved_result.result, differences)


def _recompute_result(
    stored_result: Result,
    config: RunConfig,
    plugins: Iterable[object],
    thread_count: int | None,
    progress: ProgressCallback,
) -> UnsavedResult:
    with ResourceMonitor() as monitor:
        registry = load_registry(plugins)
        plan = restore_plan(stored_result, config, registry)
        if stored_result.metrics:
            metrics = tuple(Metric.from_name(name, registry) for name in stored_result.metrics)
            plan = replace(plan, metrics=metrics)
        run_data = load_run_data(plan)
        item_count = len(run_data.training.items)
        exact_plan = preserve_exact_solver(plan, stored_result, item_count, config.params)
        if exact_plan is not plan:
            # The needs of a learner may depend on its parameters.
            run_data = build_run_data(exact_plan, run_data.task)
        fingerprint = compute_fingerprint(exact_plan, run_data)
        return compute_result(
            exact_plan, run_data, fingerprint, monitor, progress, thread_count=thread_count
        )


def _compare_records(stored_result: Result, new_result: Result) -> Iterator[Difference]:
    stored_values = _get_comparable_values(stored_result)
    new_values = _get_comparable_values(new_result)
    for kind in DIFFERENCE_KINDS:
        for name in find_different_keys(stored_values[kind], new_values[kind]):
            yield Difference(kind, name, stored_values[kind].get(name), new_values[kind].get(name))


def _get_comparable_values(result: Result) -> dict[str, dict[str, Any]]:
    """Return the values of `result` by difference kind, and then by name."""
    return {
        "numbers": result.metrics,
        "data": {
            "queries, candidates and truth": result.task,
            "training lists": result.links,
            "list order": result.order,
            **{f"feature {name}": digest for name, digest in result.features.items()},
        },
        "settings": {
            f"{owner}.{key}": value
            for owner, params in result.params.items()
            for key, value in params.items()
            # A restored plan sets the default features explicitly. They are compared as data.
            if key != "features"
        },
        "code": result.code,
        "libraries": result.versions,
        "device": {"device": result.device, "backend": result.backend, **result.hardware},
    }


def _compare_attachments(
    stored_result: Result, results_directory: Path, unsaved_result: UnsavedResult
) -> Iterator[Difference]:
    """Compare the attachments, as per-query values can differ while their means are equal."""
    for role, file_name in stored_result.files.items():
        try:
            stored_content = files.read_attachment(results_directory, file_name)
        except CbenchError:
            if not stored_result.metrics:
                raise
            logger.warning("%s is missing or corrupt, so only the means are compared.", file_name)
            continue
        stored_entries = _parse_attachment(role, stored_content)
        new_entries = {}
        if role in unsaved_result.attachments:
            _, new_content = unsaved_result.attachments[role]
            new_entries = _parse_attachment(role, new_content)
        different_count = len(find_different_keys(stored_entries, new_entries))
        if different_count:
            yield Difference(
                "numbers", role, f"{len(stored_entries):,} entries", f"{different_count:,} differ"
            )


def _parse_attachment(role: str, content: bytes) -> dict[str, Any]:
    """Return the metric values by metric and id, or the lines of a submission by index."""
    if role != "values":
        return {str(index): line for index, line in enumerate(content.splitlines())}
    rows = pl.read_parquet(io.BytesIO(content), columns=["metric", "id", "value"]).iter_rows()
    return {f"{metric} {item_id}": value for metric, item_id, value in rows}
