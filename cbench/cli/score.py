"""The `cbench score` command."""

import json
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Option

import cbench
from cbench.cli import options, terminal
from cbench.errors import CbenchError
lazy from cbench.runner.external import load_scores


def score_ranking(
    ranking_path: Annotated[
        Path, Argument(metavar="RANKING", help="The ranking: a TREC run, lists or a table.")
    ],
    truth_path: Annotated[
        Path | None,
        Option("--truth", metavar="FILE", help="The ground truth: qrels, lists or a table."),
    ] = None,
    metrics: options.Metrics = None,
    file_format: Annotated[
        str,
        Option(
            "--format",
            metavar="auto|trec|lists|long",
            help="The format of both files, or of each, as in lists,long.",
        ),
    ] = "auto",
    delimiter: options.Delimiter = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether the first row of a file may be a header."),
    ] = None,
    per_query: Annotated[
        bool, Option("--per-query", help="Also print the metric values of each query.")
    ] = False,
    row_name: Annotated[
        str | None,
        Option(
            "--name",
            metavar="NAME",
            help="Evaluate on a dataset, and store the result as this leaderboard row.",
        ),
    ] = None,
    data_directory: options.DataDirectory = None,
    dataset: options.Dataset = None,
    split: options.Split = None,
    settings: options.Settings = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="The seed that distinguishes repeats of one --name.")
    ] = None,
    results_directory: Annotated[
        Path | None,
        Option(
            "--results", metavar="DIR", help="The directory of stored results. By default results."
        ),
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Evaluate a ranking produced by another tool."""
    store_options: dict[str, Any] = {
        "data": data_directory,
        "dataset": dataset,
        "split": split,
        "seed": seed,
        "params": options.parse_settings(settings) or None,
        "results": results_directory,
    }
    store_options = {key: value for key, value in store_options.items() if value is not None}
    common_options: dict[str, Any] = {
        "metrics": options.parse_names(metrics),
        "format": file_format,
        "delimiter": delimiter,
        "header": header,
        "plugins": plugins or (),
    }
    with terminal.reserve_stdout() as stdout:
        if row_name is not None and truth_path is None:
            run = cbench.store_ranking(ranking_path, row_name, **common_options, **store_options)
            terminal.print_message(f"Stored as {run.path}")
            scores = load_scores(run.result)
        elif truth_path is not None and row_name is None and not store_options:
            scores = cbench.score(ranking_path, truth_path, **common_options)
        else:
            raise CbenchError(
                "Pass --truth FILE to evaluate against a file. To store a leaderboard row instead, "
                "pass --name NAME with --data or --dataset, and no --truth."
            )
        if as_json:
            record = dict(vars(scores))
            if not per_query:
                del record["values"]
            print(json.dumps(record), file=stdout)
        else:
            _print_scores(stdout, scores, per_query)


def _print_scores(stream: TextIO, scores: cbench.Scores, per_query: bool) -> None:
    """Print the metrics of `scores`, after the values of each query if `per_query` is true."""
    summary = f"{' against '.join(scores.forms)}: {scores.queries:,} queries"
    if scores.left_out:
        summary += f" ({scores.left_out:,} more have no relevant item)"
    print(f"{summary}\n", file=stream)
    if per_query and scores.values:
        metric_columns = scores.values.values()
        rows = []
        for query_id in max(metric_columns, key=len):
            cells = [
                f"{column[query_id]:.6f}" if query_id in column else "" for column in metric_columns
            ]
            rows.append([query_id, *cells])
        terminal.print_table(stream, ["query", *scores.values], rows)
        print(file=stream)
    rows = [[name, f"{value:.6f}"] for name, value in scores.metrics.items()]
    terminal.print_table(stream, ["metric", "value"], rows)
