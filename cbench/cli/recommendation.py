"""The `cbench fit`, `cbench similar` and `cbench predict` commands."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cbench
from cbench.cli import options, terminal

ModelDirectory = Annotated[
    Path, Argument(metavar="MODEL", help="A model directory written by fit or --save.")
]
CatalogueDirectory = Annotated[
    Path | None,
    Option(
        "--data", metavar="DIR", help="The catalogue. By default the one the model was fitted on."
    ),
]
DatasetName = Annotated[
    str | None, Option(metavar="NAME", help="The dataset. By default detected from --data.")
]
NewPaths = Annotated[
    list[Path] | None,
    Option(
        "--new", metavar="PATH", help="Add items: videos, or a directory of features. Repeatable."
    ),
]
CandidatesPath = Annotated[
    Path | None,
    Option("--candidates", metavar="FILE", help="Rank only the ids in this file, one per line."),
]
TopCount = Annotated[int, Option(metavar="N", help="The number of items per query.")]


def fit_model(
    model_directory: Annotated[
        Path, Option("--save", metavar="MODEL", help="Save the model to this directory.")
    ],
    row: Annotated[
        str | None,
        Option(metavar="N|FILE", help="The method: a leaderboard row number, or a result file."),
    ] = None,
    sort_metric: Annotated[
        str | None,
        Option("--sort", metavar="METRIC", help="The metric that orders the leaderboard."),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="val|test", help="The split of the leaderboard table.")
    ] = None,
    learner: Annotated[
        str | None, Option(metavar="NAME", help="The learner, instead of --row.")
    ] = None,
    kernel: Annotated[str | None, Option(metavar="NAME", help="The kernel of --learner.")] = None,
    data_directory: options.DataDirectory = None,
    dataset: DatasetName = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    results_directory: options.ResultsDirectory = options.DEFAULT_RESULTS_DIRECTORY,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Train a method on all labelled items, and save the model."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            fit_result = cbench.fit(
                model_directory,
                row=row,
                sort=sort_metric,
                split=split,
                learner=learner,
                kernel=kernel,
                dataset=dataset,
                data=data_directory,
                params=options.parse_settings(settings),
                seed=seed,
                backend=backend,
                device=device,
                results=results_directory,
                plugins=plugins or (),
                progress=progress,
            )
        method_label = ", ".join([fit_result.learner, *fit_result.kernels, *fit_result.settings])
        summary = (
            f"Fitted {method_label} on {fit_result.items:,} items. Saved in {fit_result.path}."
        )
        print(json.dumps(vars(fit_result)) if as_json else summary, file=stdout)


def list_similar_items(
    model_directory: ModelDirectory,
    query: Annotated[str, Argument(metavar="QUERY", help="An item id, or a video or image file.")],
    top: TopCount = 10,
    data_directory: CatalogueDirectory = None,
    dataset: DatasetName = None,
    settings: options.Settings = None,
    new_paths: NewPaths = None,
    candidates_path: CandidatesPath = None,
    sheet_path: Annotated[
        Path | None,
        Option("--sheet", metavar="PAGE.html", help="Write an HTML page of thumbnails."),
    ] = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """List the items most related to a query."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            neighbours = cbench.similar(
                model_directory,
                query,
                top=top,
                candidates=candidates_path,
                page=sheet_path,
                data=data_directory,
                dataset=dataset,
                params=options.parse_settings(settings),
                new=new_paths or (),
                device=device,
                plugins=plugins or (),
                progress=progress,
            )
        if as_json:
            records = [neighbour._asdict() for neighbour in neighbours]
            print(json.dumps({"query": query, "similar": records}), file=stdout)
        else:
            rows = [[item_id, str(rank), f"{score:.4f}"] for rank, item_id, score in neighbours]
            terminal.print_table(stdout, ["item", "rank", "score"], rows)


def write_predictions(
    model_directory: ModelDirectory,
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="The output file: .csv or .parquet.")
    ],
    top: TopCount = 30,
    data_directory: CatalogueDirectory = None,
    dataset: DatasetName = None,
    settings: options.Settings = None,
    new_paths: NewPaths = None,
    queries_path: Annotated[
        Path | None,
        Option("--queries", metavar="FILE", help="Query only the ids in this file, one per line."),
    ] = None,
    candidates_path: CandidatesPath = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Write a table of query, rank, item and score for a whole catalogue."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            table = cbench.predict(
                model_directory,
                output_path,
                top=top,
                queries=queries_path,
                candidates=candidates_path,
                data=data_directory,
                dataset=dataset,
                params=options.parse_settings(settings),
                new=new_paths or (),
                device=device,
                plugins=plugins or (),
                progress=progress,
            )
        query_count = table["query"].n_unique()
        record = {"path": str(output_path), "queries": query_count, "rows": len(table)}
        summary = f"Wrote {len(table):,} rows for {query_count:,} queries to {output_path}."
        print(json.dumps(record) if as_json else summary, file=stdout)
