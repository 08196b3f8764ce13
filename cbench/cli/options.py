"""The options that several commands have in common, and parsers for their values."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cbench.errors import CbenchError

Learner = Annotated[str, Option(metavar="NAME", help="The learner; see `cbench list`.")]
Kernel = Annotated[
    str | None, Option(metavar="NAME", help="A kernel, or several joined by +, as in rbf+cosine.")
]
Dataset = Annotated[
    str | None,
    Option(metavar="NAME", help="The dataset. By default detected from --data, or else a demo."),
]
Split = Annotated[
    str | None,
    Option(metavar="val|test", help="The evaluated split. By default val, or test without val."),
]
Force = Annotated[bool, Option("--force", help="Run even if the result is already stored.")]
DataDirectory = Annotated[
    Path | None, Option("--data", metavar="DIR", help="The dataset directory.")
]
FitOn = Annotated[
    str, Option(metavar="train|train+val", help="The training splits of a run on test.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a parameter. Repeatable.")
]
Seed = Annotated[int, Option(metavar="N", help="The random seed for sampling and tie-breaking.")]
Backend = Annotated[str, Option(metavar="auto|torch|keops", help="The kernel backend.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="The compute device.")]
ResultsDirectory = Annotated[
    Path, Option("--results", metavar="DIR", help="The directory of stored results.")
]
Metrics = Annotated[
    list[str] | None,
    Option("--metric", metavar="NAME", help="A metric, such as recall@100 or map. Repeatable."),
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE", help="Load a plugin from one .py file. Repeatable."),
]
Delimiter = Annotated[
    str | None,
    Option(
        metavar="TEXT",
        help="The delimiter of a text table: a character, ::, tab or space. By default detected.",
    ),
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table has a header row. By default detected."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

DEFAULT_RESULTS_DIRECTORY = Path("results")


def parse_names(values: list[str] | None) -> list[str]:
    """Return the names in the `values` of a repeatable option, each split at commas."""
    return [name for value in values or [] for name in value.split(",")]


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    """Parse the arguments of `--set`.

    Args:
        settings: The KEY=VALUE arguments, or None if the option is absent.

    Returns:
        The values by key, without surrounding whitespace.

    Raises:
        CbenchError: If an argument has no `=`, or a key is repeated.
    """
    values_by_key: dict[str, str] = {}
    for setting in settings or []:
        key, separator, value = (part.strip() for part in setting.partition("="))
        if not separator:
            raise CbenchError(f"--set {setting}: expected KEY=VALUE, as in --set triplets=100000.")
        if key in values_by_key:
            raise CbenchError(
                f"--set {key} is specified twice, as {values_by_key[key]!r} and {value!r}. "
                "Remove one of the values."
            )
        values_by_key[key] = value
    return values_by_key
