"""The `cbench run` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import cbench
from cbench.cli import options, terminal
from cbench.cli.run_output import print_run, serialise_run


def run_learner(
    learner: options.Learner,
    kernel: options.Kernel = None,
    dataset: options.Dataset = None,
    data_directory: options.DataDirectory = None,
    split: options.Split = None,
    fit_on: options.FitOn = "train",
    settings: options.Settings = None,
    metrics: options.Metrics = None,
    seed: options.Seed = 0,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    results_directory: options.ResultsDirectory = options.DEFAULT_RESULTS_DIRECTORY,
    model_directory: Annotated[
        Path | None, Option("--save", metavar="MODEL", help="Save the model to this directory.")
    ] = None,
    export_directory: Annotated[
        Path | None,
        Option("--export", metavar="DIR", help="Export the ranking and the ground truth here."),
    ] = None,
    depth: Annotated[int, Option(metavar="N", help="The length of an exported ranking.")] = 500,
    sheet_path: Annotated[
        Path | None,
        Option(
            "--sheet",
            metavar="PAGE.html",
            help="Write an HTML page of queries, each with its top six candidates.",
        ),
    ] = None,
    force: options.Force = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Fit a learner, evaluate it and store the result."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            run = cbench.run(
                learner,
                kernel=kernel,
                dataset=dataset,
                data=data_directory,
                split=split,
                fit_on=fit_on,
                params=options.parse_settings(settings),
                metrics=options.parse_names(metrics),
                seed=seed,
                backend=backend,
                device=device,
                results=results_directory,
                save=model_directory,
                export=export_directory,
                depth=depth,
                sheet=sheet_path,
                force=force,
                plugins=plugins or (),
                progress=progress,
            )
        if as_json:
            print(json.dumps(serialise_run(run)), file=stdout)
        else:
            print_run(stdout, run)
