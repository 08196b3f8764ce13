"""The `cbench data import`, `cbench data from-log` and `cbench data check` commands."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import cbench
from cbench.cli import options, terminal
from cbench.errors import CbenchError
lazy from cbench.cli.data_output import print_data_report, print_feature_import, print_log_import

app = Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Build and check a dataset directory."
)


@app.command("import")
def import_feature(
    source_path: Annotated[
        Path, Argument(metavar="FILE", help="The vectors: a table, .npz, .npy or safetensors.")
    ],
    data_directory: Annotated[Path, Option("--data", metavar="DIR", help="The dataset directory.")],
    feature_name: Annotated[
        str, Option("--name", metavar="NAME", help="The name of the new feature.")
    ],
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="The column or array of the ids.")
    ] = None,
    vector_columns: Annotated[
        list[str] | None,
        Option("--columns", metavar="A,B*", help="The columns or array of the vectors."),
    ] = None,
    ids_path: Annotated[
        Path | None,
        Option("--ids", metavar="FILE", help="A file with the id of each row of a matrix."),
    ] = None,
    delimiter: options.Delimiter = None,
    header: options.Header = None,
    missing_policy: Annotated[
        str,
        Option(
            "--missing", metavar="refuse|mean|skip", help="The policy for items with no vector."
        ),
    ] = "refuse",
    force: Annotated[bool, Option("--force", help="Replace a feature of this name.")] = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Add your own embeddings as a feature, joined by id."""
    with terminal.reserve_stdout() as stdout:
        report = cbench.import_feature(
            source_path,
            data_directory,
            feature_name,
            id=id_column,
            columns=options.parse_names(vector_columns),
            ids=ids_path,
            delimiter=delimiter,
            header=header,
            missing=missing_policy,
            force=force,
            plugins=plugins or (),
        )
        if as_json:
            print(json.dumps(asdict(report)), file=stdout)
        else:
            print_feature_import(stdout, report)


@app.command("from-log")
def import_log(
    log_path: Annotated[Path, Argument(metavar="LOG", help="A table with one event per row.")],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The dataset directory.")
    ],
    user_column: Annotated[
        str | None,
        Option(
            "--user",
            metavar="COLUMN",
            help="The user column: a name such as userId, or a position.",
        ),
    ] = None,
    item_column: Annotated[
        str | None,
        Option(
            "--item",
            metavar="COLUMN",
            help="The item column: a name such as movieId, or a position.",
        ),
    ] = None,
    time_column: Annotated[
        str | None,
        Option("--time", metavar="COLUMN", help="The time column, with numbers or dates."),
    ] = None,
    delimiter: options.Delimiter = None,
    header: options.Header = None,
    thresholds: Annotated[
        list[str] | None,
        Option(
            "--least",
            metavar="COLUMN=VALUE",
            help="Use only the events with this minimum value, as in rating=3.5. Repeatable.",
        ),
    ] = None,
    split_randomly: Annotated[
        bool, Option("--random", help="Split at random, not by time.")
    ] = False,
    end_times: Annotated[
        str | None, Option("--ends", metavar="TIME,TIME", help="The end times of train and val.")
    ] = None,
    split_sizes: Annotated[
        str, Option("--shares", metavar="A,B,C", help="The relative sizes of train, val and test.")
    ] = "60,20,20",
    min_users: Annotated[
        int, Option("--least-users", metavar="N", help="The minimum number of users of an item.")
    ] = 5,
    min_shared_users: Annotated[
        int,
        Option(
            "--least-shared",
            metavar="N",
            help="The minimum number of users that two related items have in common.",
        ),
    ] = 2,
    top: Annotated[int, Option(metavar="N", help="The maximum length of a relevance list.")] = 30,
    seed: options.Seed = 0,
    force: Annotated[bool, Option("--force", help="Replace the splits and lists.")] = False,
    as_json: options.Json = False,
) -> None:
    """Build splits and relevance lists from a log of users and items."""
    min_values = _parse_thresholds(thresholds)
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            report = cbench.from_log(
                log_path,
                output_directory,
                user=user_column,
                item=item_column,
                time=time_column,
                delimiter=delimiter,
                header=header,
                least=min_values,
                random=split_randomly,
                ends=end_times.split(",") if end_times else (),
                shares=split_sizes.split(","),
                least_users=min_users,
                least_shared=min_shared_users,
                top=top,
                seed=seed,
                force=force,
                progress=progress,
            )
        if as_json:
            print(json.dumps(asdict(report)), file=stdout)
        else:
            print_log_import(stdout, report)


@app.command("check")
def check_dataset(
    data_directory: Annotated[
        Path | None, Argument(metavar="DIR", help="The dataset directory.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The dataset. By default detected from DIR.")
    ] = None,
    settings: options.Settings = None,
    duplicate_threshold: Annotated[
        float,
        Option(
            "--near", metavar="COSINE", help="The minimum cosine similarity of near-duplicates."
        ),
    ] = 0.99,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Report a dataset's sizes, errors and near-duplicates, and its popularity baseline."""
    if data_directory is None and dataset is None:
        raise CbenchError(
            "Missing argument DIR; expected a dataset directory or --dataset NAME, "
            "as in: cbench data check my-catalogue"
        )
    with terminal.reserve_stdout() as stdout:
        report = cbench.check_data(
            data_directory,
            dataset=dataset,
            params=options.parse_settings(settings),
            near=duplicate_threshold,
            plugins=plugins or (),
        )
        if as_json:
            print(json.dumps(asdict(report)), file=stdout)
        else:
            print_data_report(stdout, report)
    for message in report.faults:
        terminal.print_message(f"Error: {message}")
    raise Exit(2 if report.faults else 0)


def _parse_thresholds(thresholds: list[str] | None) -> dict[str, str]:
    """Return the minimum value by column, from the COLUMN=VALUE arguments in `thresholds`."""
    min_values = {}
    for threshold in thresholds or []:
        column, _, value = threshold.rpartition("=")
        column = column.strip()
        if not column or column in min_values:
            raise CbenchError(
                f"--least {threshold}: expected COLUMN=VALUE, as in rating=3.5, once per column."
            )
        min_values[column] = value
    return min_values
