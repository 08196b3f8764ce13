"""The `cbench plugin new` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import cbench
from cbench.cli import terminal
lazy from cbench.cli.scaffold import get_setup_commands

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Create a plugin.")


@app.command("new")
def create_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="The name of the new component.")],
    kind: Annotated[
        str, Option(metavar="learner|kernel|dataset|metric", help="The kind of component.")
    ] = "learner",
    output_directory: Annotated[
        Path | None,
        Option("--dir", metavar="DIR", help="A new or empty directory. By default NAME."),
    ] = None,
) -> None:
    """Write a working plugin package, with tests."""
    with terminal.reserve_stdout() as stdout:
        project_directory = cbench.new_plugin(name, kind=kind, folder=output_directory)
        print(
            f"Wrote the {kind} {name!r} into {project_directory}. In cbench's environment, run:\n",
            file=stdout,
        )
        for command in get_setup_commands(name, kind, project_directory):
            print(f"    {command}", file=stdout)
