"""The `cbench reproduce` command."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Exit, Option

import cbench
from cbench.cli import options, terminal
lazy from cbench.experiments.reproduction import DIFFERENCE_KINDS


def reproduce_result(
    result_path: Annotated[Path, Argument(metavar="RESULT", help="The .json file of a result.")],
    data_directory: options.DataDirectory = None,
    settings: options.Settings = None,
    device: Annotated[
        str | None,
        Option(
            metavar="auto|cpu|cuda",
            help="The compute device. By default that of the result, if it is available.",
        ),
    ] = None,
    thread_count: Annotated[
        int | None,
        Option(
            "--threads", metavar="N", help="The number of threads. By default that of the result."
        ),
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Rerun a stored result and list the differences. The exit status is 1 if a number differs."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            reproduction = cbench.reproduce(
                result_path,
                data=data_directory,
                params=options.parse_settings(settings),
                device=device,
                threads=thread_count,
                plugins=plugins or (),
                progress=progress,
            )
        if as_json:
            record = {
                "reproduced": reproduction.reproduced,
                "metrics": reproduction.result.metrics,
                "differences": [asdict(difference) for difference in reproduction.differences],
            }
            print(json.dumps(record), file=stdout)
        else:
            _print_reproduction(stdout, reproduction)
    if not reproduction.reproduced:
        raise Exit(1)


def _print_reproduction(stream: TextIO, reproduction: cbench.Reproduction) -> None:
    """Print the status of `reproduction` and its differences, grouped by kind."""
    stored_result = reproduction.stored
    status = "Reproduced" if reproduction.reproduced else "Not reproduced"
    print(f"{status}: {stored_result.method} on {stored_result.dataset_label}\n", file=stream)
    for kind in DIFFERENCE_KINDS:
        differences = [
            difference for difference in reproduction.differences if difference.kind == kind
        ]
        print(f"{kind}:" if differences else f"{kind}: the same", file=stream)
        for difference in differences:
            stored_value = _format_value(difference.stored)
            current_value = _format_value(difference.now)
            print(f"  {difference.name}: {stored_value}, now {current_value}", file=stream)


def _format_value(value: object) -> str:
    """Return `value` as text, with a SHA-256 digest abbreviated to 12 digits."""
    if value is None:
        return "absent"
    return re.sub("^([0-9a-f]{12})[0-9a-f]{52}$", r"\1", str(value))
