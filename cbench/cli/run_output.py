"""The text and JSON output for one run, which `run`, `tune` and `sweep` print."""

from typing import Any, TextIO

from cbench.cli import terminal
lazy from cbench import Result, Run
lazy from cbench.store.results import format_settings


def serialise_run(run: Run) -> dict[str, Any]:
    """Return the `--json` object of `run`: its result, whether it was cached, and its paths."""
    file_paths = {role: str(run.file(role)) for role in run.result.files}
    record = run.result.model_dump(mode="json")
    return {**record, "cached": run.cached, "path": str(run.path), **file_paths}


def print_run(stream: TextIO, run: Run) -> None:
    """Print the settings, metrics, resource usage and result path of `run` to `stream`."""
    result = run.result
    settings = [
        *format_settings(result.params, result.changed),
        *result.approximation_labels,
        f"seed {result.seed}",
    ]
    print(f"{result.method} on {result.dataset_label}: {result.size_summary}", file=stream)
    print(f"{', '.join(settings)}, {result.backend} on {result.device}\n", file=stream)
    if result.metrics:
        _print_metrics(stream, result)
    else:
        submission_path = run.file("submission")
        print(f"This split has no ground truth. The submission is {submission_path}", file=stream)
    if duplicates_note := result.describe_copies():
        print(f"\n{duplicates_note}", file=stream)
    timings = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in result.timings.items())
    print(f"\n{timings}; peak memory {result.peak_memory / 1e9:.2f} GB", file=stream)
    status = "Stored earlier (--force runs it again)" if run.cached else "Stored"
    print(f"{status}: {run.path}", file=stream)


def _print_metrics(stream: TextIO, result: Result) -> None:
    """Print each metric of `result` with its chance level and its sample count."""
    chance_cells = {name: f"{value:.4f}" for name, value in result.chance.items()}
    rows = [
        [
            result.format_metric_name(name),
            f"{value:.4f}",
            chance_cells.get(name, ""),
            f"{result.counts[name]:,}",
        ]
        for name, value in result.metrics.items()
    ]
    terminal.print_table(stream, ["metric", "value", "chance", "count"], rows)
