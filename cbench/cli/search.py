"""The `cbench search` command."""

import json
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option

import cbench
from cbench.cli import options, terminal


def search_shots(
    model_directory: Annotated[
        Path, Argument(metavar="MODEL", help="A model directory written by --save.")
    ],
    concepts: Annotated[
        list[str], Argument(metavar="CONCEPT...", help="The concepts that a shot must contain.")
    ],
    top: Annotated[int, Option(metavar="N", help="The number of shots to list.")] = 10,
    data_directory: Annotated[
        Path | None,
        Option("--data", metavar="DIR", help="Search this dataset or directory of images."),
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The dataset. By default detected from --data.")
    ] = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """List the shots most likely to contain all the concepts, according to a saved model."""
    with terminal.reserve_stdout() as stdout:
        matches = cbench.search(
            model_directory,
            concepts,
            top=top,
            data=data_directory,
            dataset=dataset,
            params=options.parse_settings(settings),
            device=device,
            plugins=plugins or (),
        )
        if as_json:
            print(json.dumps({"matches": [match._asdict() for match in matches]}), file=stdout)
        else:
            _print_matches(stdout, matches)


def _print_matches(stream: TextIO, matches: list[cbench.Match]) -> None:
    """Print the score of each of `matches`, and the probability of each concept."""
    # The probability of a single concept equals the score, so its column is omitted.
    concept_names = list(matches[0].concepts) if len(matches[0].concepts) > 1 else []
    rows = []
    for match in matches:
        probability_cells = [f"{match.concepts[name]:.4f}" for name in concept_names]
        rows.append([match.id, f"{match.score:.4f}", *probability_cells])
    terminal.print_table(stream, ["shot", "score", *concept_names], rows)
