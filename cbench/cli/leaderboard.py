"""The `cbench leaderboard` and `cbench compare` commands."""

import json
from dataclasses import asdict
from typing import Annotated, Any, TextIO

from typer import Argument, Exit, Option

import cbench
from cbench.cli import options, terminal
from cbench.errors import CbenchError
lazy from cbench.evaluation.metrics import format_metric_label
lazy from cbench.store.value_files import pluralise_unit

SortMetric = Annotated[
    str | None,
    Option(
        "--sort",
        metavar="METRIC",
        help="The metric that orders the rows. By default recall@100 or map.",
    ),
]
SplitFilter = Annotated[str | None, Option(metavar="val|test", help="Include only this split.")]


def render_leaderboard(
    results_directory: options.ResultsDirectory = options.DEFAULT_RESULTS_DIRECTORY,
    output_format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="markdown|html|csv|latex",
            help="The output format. By default inferred from --out.",
        ),
    ] = None,
    output_path: Annotated[
        str | None, Option("--out", metavar="PATH", help="Write to this file, with plots.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Write nothing, and exit with status 1 if --out is stale.")
    ] = False,
    sort_metric: SortMetric = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metric",
            metavar="NAME",
            help="A metric column, with significance tests. Repeatable.",
        ),
    ] = None,
    rows: Annotated[
        list[str] | None,
        Option(
            "--row",
            metavar="N|WORDS",
            help="Include only these rows, as in 3 or 'omks rbf'. Repeatable.",
        ),
    ] = None,
    datasets: Annotated[
        list[str] | None,
        Option("--dataset", metavar="NAME", help="Include only this dataset. Repeatable."),
    ] = None,
    split: SplitFilter = None,
    reference: Annotated[
        str | None, Option(metavar="N|WORDS", help="Also test each row against this row.")
    ] = None,
) -> None:
    """Render the stored results, with one table for each group of comparable results."""
    table_options: dict[str, Any] = {
        "sort": sort_metric,
        "split": split,
        "reference": reference,
        "metrics": options.parse_names(metrics),
        "rows": rows or (),
        "datasets": datasets or (),
    }
    if output_path is None or output_path == "-":
        if check:
            raise CbenchError("--check needs --out with the file to check.")
        text = cbench.leaderboard(
            results_directory, format=output_format or "markdown", **table_options
        )
        with terminal.reserve_stdout() as stdout:
            stdout.reconfigure(encoding="utf-8", newline="\n")
            stdout.write(text)
        return
    stale_paths = cbench.write_leaderboard(
        output_path, results_directory, format=output_format, check=check, **table_options
    )
    if check and stale_paths:
        for path in stale_paths:
            terminal.print_message(f"{path} is stale.")
        terminal.print_message("Run this command again without --check.")
        raise Exit(1)


def compare_methods(
    method_a: Annotated[
        str,
        Argument(
            metavar="A",
            help="A row number, words of a row's name such as 'omks rbf', or a result file.",
        ),
    ],
    method_b: Annotated[str, Argument(metavar="B", help="The second method, specified like A.")],
    results_directory: options.ResultsDirectory = options.DEFAULT_RESULTS_DIRECTORY,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The metric to compare. By default that of --sort.")
    ] = None,
    sort_metric: SortMetric = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="Include only this dataset.")
    ] = None,
    split: SplitFilter = None,
    top: Annotated[int, Option(metavar="N", help="The number of queries to list.")] = 10,
    as_json: options.Json = False,
) -> None:
    """Compare two methods query by query."""
    comparison = cbench.compare(
        method_a,
        method_b,
        results=results_directory,
        metric=metric,
        sort=sort_metric,
        dataset=dataset,
        split=split,
        top=top,
    )
    with terminal.reserve_stdout() as stdout:
        if as_json:
            print(json.dumps(asdict(comparison)), file=stdout)
        else:
            _print_comparison(stdout, comparison)


def _print_comparison(stream: TextIO, comparison: cbench.Comparison) -> None:
    """Print the means, the significance test and the largest differences of `comparison`."""
    print(f"{comparison.dataset}\n", file=stream)
    rows = [
        [f"{letter}  {method.name}", str(method.seeds), f"{method.mean:.4f}"]
        for letter, method in (("A", comparison.a), ("B", comparison.b))
    ]
    metric_label = format_metric_label(comparison.metric, comparison.lower_is_better)
    terminal.print_table(stream, ["", "seeds", metric_label], rows)
    print(f"\nA - B: {comparison.difference:+.4f}", end="", file=stream)
    if comparison.interval is None:
        print(f". No test: a run has one value of {comparison.metric}.", file=stream)
        return
    lower_bound, upper_bound = comparison.interval
    print(
        f", 95% interval {lower_bound:+.4f} to {upper_bound:+.4f}, p = {comparison.p:.2g}\n"
        f"A wins {comparison.wins:,}, ties {comparison.ties:,} and loses {comparison.losses:,} "
        f"{pluralise_unit(comparison.unit)}.\n"
        "The test is for this pair alone; a leaderboard corrects for all pairs.",
        file=stream,
    )
    if 1 in (comparison.a.seeds, comparison.b.seeds):
        print("With one seed, the test does not measure the variance between seeds.", file=stream)
    if comparison.largest:
        print(file=stream)
        rows = [
            [entry.id, f"{entry.a:.4f}", f"{entry.b:.4f}", f"{entry.a - entry.b:+.4f}"]
            for entry in comparison.largest
        ]
        terminal.print_table(stream, [comparison.unit, "A", "B", "A - B"], rows)
