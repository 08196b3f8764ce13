"""The `cbench tune` command."""

import json
from typing import Annotated

from typer import Option

import cbench
from cbench.cli import options, terminal
from cbench.cli.run_output import print_run, serialise_run

TUNING_SUMMARY_TEMPLATE = (
    "{trials} trials ({failed} failed) in {seconds:.0f} s. On the {on}, the best has "
    "{objective} {value:.4f}, and the defaults {untuned:.4f}.\n"
)


def tune_learner(
    learner: options.Learner,
    trial_count: Annotated[int, Option("--trials", metavar="N", help="The number of trials.")] = 20,
    objective: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The metric to optimise. By default the first --metric, or map."
        ),
    ] = None,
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
    force: options.Force = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Tune the parameters not fixed by --set, without using --split, and run the best trial."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            run = cbench.tune(
                learner,
                trials=trial_count,
                objective=objective,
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
                force=force,
                plugins=plugins or (),
                progress=progress,
            )
        if as_json:
            print(json.dumps(serialise_run(run)), file=stdout)
        else:
            print(TUNING_SUMMARY_TEMPLATE.format_map(run.result.tuning or {}), file=stdout)
            print_run(stdout, run)
