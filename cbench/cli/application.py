"""The Typer application, and the entry point that maps exceptions to exit statuses."""

import gc
import logging
import sys
from typing import Annotated
lazy import traceback
lazy from importlib.metadata import version

import typer

from cbench.cli import (
    data,
    doctor,
    leaderboard,
    listing,
    paper,
    plugin,
    recommendation,
    reproduce,
    run,
    score,
    search,
    sweep,
    terminal,
    tune,
    video,
)
from cbench.errors import CbenchError
lazy from cbench.cli.error_origin import is_raised_by_plugin

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run_learner)
app.command("sweep")(sweep.run_sweep)
app.command("tune")(tune.tune_learner)
app.command("reproduce")(reproduce.reproduce_result)
app.command("score")(score.score_ranking)
app.command("search")(search.search_shots)
app.command("extract")(video.extract_features)
app.command("shots")(video.detect_shots)
app.command("fit")(recommendation.fit_model)
app.command("similar")(recommendation.list_similar_items)
app.command("predict")(recommendation.write_predictions)
app.command("paper")(paper.run_paper_experiments)
app.command("leaderboard")(leaderboard.render_leaderboard)
app.command("compare")(leaderboard.compare_methods)
app.command("list")(listing.list_components)
app.command("doctor")(doctor.diagnose_installation)
app.add_typer(data.app, name="data")
app.add_typer(plugin.app, name="plugin")


def _print_version(is_requested: bool) -> None:
    """Print the version and exit if `is_requested` is true."""
    if is_requested:
        print(f"cbench {version('cbench-video')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    show_version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Benchmark content-based video retrieval. Try: cbench run --learner omks --kernel rbf"""


class _StderrHandler(logging.Handler):
    """A logging handler that prints each message to stderr, with control characters escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record`."""
        terminal.print_message(record.getMessage())


def _report_error(error: Exception) -> int:
    """Print `error` and return the exit status: 2 for a user error, 1 for a bug."""
    if isinstance(error, CbenchError):
        terminal.print_message(f"Error: {error}")
        return 2
    if isinstance(error, OSError) and not is_raised_by_plugin(error):
        location = f"{error.filename}: " if error.filename else ""
        terminal.print_message(
            f"Error: {location}{error.strerror or error}. "
            "Check the path, its permissions and the free disk space."
        )
        return 2
    terminal.print_message("".join(traceback.format_exception(error)).rstrip())
    return 1


def main() -> None:
    """Run the command in `sys.argv`. A user error exits with status 2 and no traceback."""
    logger = logging.getLogger("cbench")
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Imports allocate many objects and little garbage, so fewer collections shorten start-up.
    gc.set_threshold(50_000)
    try:
        app(prog_name="cbench")
    except Exception as error:
        sys.exit(_report_error(error))
