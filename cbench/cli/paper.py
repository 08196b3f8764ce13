"""The `cbench paper` command."""

import cbench
from cbench.cli import options, terminal


def run_paper_experiments(
    data_directory: options.DataDirectory = None,
    fit_on: options.FitOn = "train",
    settings: options.Settings = None,
    seed: options.Seed = 0,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    results_directory: options.ResultsDirectory = options.DEFAULT_RESULTS_DIRECTORY,
    plugins: options.Plugins = None,
) -> None:
    """Run the validation experiments of the CBVRP paper, and write its test submissions."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            report = cbench.run_paper(
                data_directory,
                fit_on=fit_on,
                params=options.parse_settings(settings),
                seed=seed,
                backend=backend,
                device=device,
                results=results_directory,
                plugins=plugins or (),
                progress=progress,
            )
        print(f"# The CBVRP paper's experiments\n\n{report.tables}", file=stdout)
        if report.submissions:
            print("\n## Submissions\n", file=stdout)
        for run in report.submissions:
            # The indentation makes a Markdown code block, so names are not parsed as markup.
            label = f"{run.result.title}, {run.result.method}"
            print(f"    {label}: {run.file('submission')}", file=stdout)
