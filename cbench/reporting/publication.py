"""Renders a directory of results as a leaderboard, and keeps the output files up to date."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cbench.errors import CbenchError, create_unknown_name_error
from cbench.registry.dataset_detection import create_dataset_detector
from cbench.reporting import latex, markdown, spreadsheet, webpage
from cbench.reporting.board import Board, build_boards
from cbench.reporting.plots import FINGERPRINT_PREFIX, Plot, build_plots
from cbench.runtime import files
from cbench.runtime.output_paths import PathPredicate, validate_output_file
from cbench.store.results import load_scored_results

RENDERERS: dict[str, Callable[[Sequence[Board]], str]] = {
    "markdown": markdown.render_document,
    "html": webpage.render_document,
    "csv": spreadsheet.render_document,
    "latex": latex.render_document,
}
FORMAT_BY_SUFFIX = {".html": "html", ".htm": "html", ".csv": "csv", ".tex": "latex"}
# Matches the start of a document from any of RENDERERS.
LEADERBOARD_PATTERN = re.compile(
    r"# Leaderboard|(?is:<!doctype html>.{,1000}<title>Leaderboard)|dataset,synthetic,split,"
    r"|% Needs \\usepackage"
)


def leaderboard(
    results: str | Path = "results", *, format: str = "markdown", **table_options: Any
) -> str:
    """Render stored results with one table per task, as `cbench leaderboard` does.

    Args:
        results: The directory of stored results.
        format: "markdown", "html", "csv" or "latex".
        **table_options: Any of `sort` (the metric that orders the rows), `metrics` (the metrics
            to display and test), `rows` (row numbers, or words of row labels), `datasets`, `split`
            and `reference` (a row to test the others against). `metrics`, `rows` and `datasets`
            accept one value or a list.

    Returns:
        The document. Only HTML includes the plots.

    Raises:
        CbenchError: If there are no scored results, or if the format or a metric, dataset, split
            or row is unknown.
    """
    return _render_document(_load_boards(results, **table_options), format)


def write_leaderboard(
    out: str | Path,
    results: str | Path = "results",
    *,
    format: str | None = None,
    check: bool = False,
    **table_options: Any,
) -> list[Path]:
    """Write a leaderboard and its plots, as `cbench leaderboard --out` does.

    Args:
        out: The output file. Markdown plots are written to the same directory, where plots that
            this leaderboard no longer links are deleted.
        results: The directory of stored results.
        format: "markdown", "html", "csv" or "latex". By default it follows the suffix of `out`.
        check: If True, only report the stale files, and modify nothing.
        **table_options: The selection options of `leaderboard`.

    Returns:
        The files that were missing, stale or obsolete.

    Raises:
        CbenchError: If `out` is not a valid output file, or for the same reasons as `leaderboard`.
    """
    output_path = files.resolve_path(files.expand_path(out))
    is_non_regular_file = output_path.exists() and not output_path.is_file()
    if is_non_regular_file or str(out).endswith(("/", ".json", ".parquet")):
        raise CbenchError(
            f"--out {out}: name a file such as board.md, or omit --out to print to stdout."
        )
    if not check:
        _validate_output(files.expand_path(out), _is_leaderboard)
    format = format or FORMAT_BY_SUFFIX.get(output_path.suffix.lower(), "markdown")
    boards = _load_boards(results, **table_options)

    def get_plot_file_name(plot: Plot) -> str:
        return f"{output_path.stem}.{plot.task_hash}.{plot.kind}.svg"

    plot_by_path = {}
    obsolete_plot_paths = []
    if format == "markdown":
        document = markdown.render_document(boards, get_plot_file_name)
        for board in boards:
            for plot in build_plots(board):
                plot_by_path[output_path.with_name(get_plot_file_name(plot))] = plot
        obsolete_plot_paths = sorted(_find_plot_files(output_path) - plot_by_path.keys())
    elif format == "html":
        document = webpage.render_document(boards, embed_images=not check)
    else:
        document = _render_document(boards, format)
    stale_plot_paths = [
        path for path, plot in plot_by_path.items() if plot.fingerprint not in _read_output(path)
    ]
    is_stale = webpage.strip_images(_read_output(output_path)) != webpage.strip_images(document)

    if not check:
        for path in stale_plot_paths:
            _validate_output(path, _is_plot)
        for path in stale_plot_paths:
            files.write_atomic(path, plot_by_path[path].render_svg())
        if is_stale:
            files.write_atomic(output_path, document.encode())
        for path in obsolete_plot_paths:
            path.unlink()
    plot_paths = [*stale_plot_paths, *obsolete_plot_paths]
    return [output_path, *plot_paths] if is_stale else plot_paths


def _load_boards(results_directory: str | Path, **table_options: Any) -> list[Board]:
    for option in ("metrics", "rows", "datasets"):
        values = table_options.get(option, ())
        if isinstance(values, str | int):
            values = [values]
        table_options[option] = [str(value) for value in values]
    if table_options.get("reference") is not None:
        table_options["reference"] = str(table_options["reference"])
    return build_boards(load_scored_results(results_directory), **table_options)


def _render_document(boards: Sequence[Board], output_format: str) -> str:
    if output_format not in RENDERERS:
        raise create_unknown_name_error("format", output_format, RENDERERS)
    return RENDERERS[output_format](boards)


def _find_plot_files(document_path: Path) -> set[Path]:
    """Return the plot files that were previously written for `document_path`."""
    pattern = re.compile(rf"{re.escape(document_path.stem)}\.[0-9a-f]{{8}}\.(recall|time)\.svg")
    svg_paths = document_path.parent.glob("*.svg")
    return {path for path in svg_paths if pattern.fullmatch(path.name) and _is_plot(path)}


def _validate_output(path: Path, is_previous_output: PathPredicate) -> None:
    validate_output_file(
        path, "--out", is_previous_output=is_previous_output, is_dataset=create_dataset_detector()
    )


def _is_leaderboard(path: Path) -> bool:
    return bool(LEADERBOARD_PATTERN.match(_read_output(path)))


def _is_plot(path: Path) -> bool:
    return FINGERPRINT_PREFIX in _read_output(path)


def _read_output(path: Path) -> str:
    """Return the text of `path`, or an empty string if it is not a file."""
    # Text mode normalises line endings, which git may have converted.
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
