"""The `cbench sweep` command."""

import json
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Exit, Option

import cbench
from cbench.cli import options, terminal
from cbench.cli.run_output import serialise_run
lazy from cbench.store.results import format_settings

MAX_METRIC_COLUMNS = 5
PREFERRED_METRICS = ("recall@100", "recall@100:new", "map")


def run_sweep(
    sweep_path: Annotated[
        Path | None, Argument(metavar="[FILE.toml]", help="A sweep file. Options override it.")
    ] = None,
    learners: Annotated[
        list[str] | None, Option("--learner", metavar="A,B", help="The learners.")
    ] = None,
    kernels: Annotated[
        list[str] | None,
        Option("--kernel", metavar="X,Y", help="The kernels, for the learners that use one."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=V1,V2", help="Set the values of a parameter. Repeatable."),
    ] = None,
    seed_count: Annotated[
        int | None, Option("--seeds", metavar="N", help="The number of seeds. By default 1.")
    ] = None,
    first_seed: Annotated[
        int | None, Option("--seed", metavar="N", help="The first seed. By default 0.")
    ] = None,
    dataset: options.Dataset = None,
    data_directory: options.DataDirectory = None,
    split: options.Split = None,
    fit_on: Annotated[
        str | None,
        Option(
            metavar="train|train+val",
            help="The training splits of a run on test. By default train.",
        ),
    ] = None,
    metrics: options.Metrics = None,
    backend: Annotated[
        str | None, Option(metavar="auto|torch|keops", help="The kernel backend.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="auto|cpu|cuda", help="The compute device.")
    ] = None,
    job_count: Annotated[
        int, Option("--jobs", metavar="N", help="The number of local Dask workers.")
    ] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    thread_count: Annotated[
        int | None, Option("--threads", metavar="N", help="The number of threads per run.")
    ] = None,
    results_directory: options.ResultsDirectory = options.DEFAULT_RESULTS_DIRECTORY,
    force: options.Force = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Run learners × kernels × parameters × seeds. The exit status is 1 if a run failed."""
    parameter_grid = {
        key: _split_values([text]) for key, text in options.parse_settings(settings).items()
    }
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            sweep = cbench.sweep(
                _split_values(learners),
                file=sweep_path,
                kernels=_split_values(kernels),
                params=parameter_grid,
                seeds=seed_count,
                seed=first_seed,
                dataset=dataset,
                data=data_directory,
                split=split,
                fit_on=fit_on,
                metrics=_split_values(metrics),
                backend=backend,
                device=device,
                results=results_directory,
                force=force,
                jobs=job_count,
                scheduler=scheduler,
                threads=thread_count,
                plugins=plugins or (),
                progress=progress,
            )
        if as_json:
            runs = [serialise_run(run) for run in sweep.runs]
            failures = [
                {"run": str(failure.config), "error": failure.error} for failure in sweep.failures
            ]
            print(json.dumps({"runs": runs, "failures": failures}), file=stdout)
        else:
            if sweep.runs:
                _print_results(stdout, [run.result for run in sweep.runs])
            cached_count = sum(run.cached for run in sweep.runs)
            print(
                f"{len(sweep.runs) - cached_count} run, {cached_count} cached, "
                f"{len(sweep.failures)} failed. Results are in {results_directory}",
                file=stdout,
            )
    for failure in sweep.failures:
        terminal.print_message(f"Failed: {failure.config}: {failure.error}")
    if sweep.failures:
        raise Exit(1)


def _split_values(arguments: list[str] | None) -> list[str] | None:
    """Return the comma-separated values in `arguments`, or None to use those of the sweep file."""
    return [value.strip() for value in options.parse_names(arguments)] or None


def _select_metrics(metric_names: list[str]) -> list[str]:
    """Return at most `MAX_METRIC_COLUMNS` of `metric_names`, for the columns of the table."""
    if len(metric_names) <= MAX_METRIC_COLUMNS:
        return metric_names
    preferred_names = [name for name in PREFERRED_METRICS if name in metric_names]
    return preferred_names or metric_names[:MAX_METRIC_COLUMNS]


def _print_results(stream: TextIO, results: list[cbench.Result]) -> None:
    """Print a table with one row for each of `results`, which must not be empty."""
    metric_headers = {
        name: result.format_metric_name(name) for result in results for name in result.metrics
    }
    metric_names = _select_metrics(list(metric_headers))
    has_multiple_splits = len({(result.title, result.split) for result in results}) > 1
    rows = []
    for result in results:
        label_parts = [result.title, result.split] if has_multiple_splits else []
        label_parts += [result.method, *format_settings(result.params, result.changed)]
        metric_cells = [
            f"{result.metrics[name]:.4f}" if name in result.metrics else "" for name in metric_names
        ]
        rows.append([", ".join(label_parts), str(result.seed), *metric_cells])
    title = "run" if has_multiple_splits else f"{results[0].title}, {results[0].split}"
    if all(result.synthetic for result in results):
        title += " (synthetic)"
    headers = [title, "seed", *(metric_headers[name] for name in metric_names)]
    terminal.print_table(stream, headers, rows)
    for duplicates_note in dict.fromkeys(result.describe_copies() for result in results):
        if duplicates_note:
            print(duplicates_note, file=stream)
    print(file=stream)
