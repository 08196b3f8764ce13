"""Renders leaderboards as GitHub Flavored Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import quote

from cbench.reporting.board import Board, build_boards
from cbench.reporting.columns import Column, build_columns, normalise_whitespace
from cbench.reporting.notes import format_summary, iter_notes
from cbench.reporting.plots import Plot, build_plots
from cbench.store.results import Result

# Inline markup, the colon that would start an autolink, and a header's closing sequence.
MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$]|:(?=//)|(?<=.)#+$")


def render_document(
    boards: Sequence[Board], get_plot_file_name: Callable[[Plot], str] | None = None
) -> str:
    """Render a leaderboard document.

    Args:
        boards: The boards, one per section.
        get_plot_file_name: Returns the file name to link for a plot. If None, plots are omitted.

    Returns:
        The Markdown text.
    """
    blocks = ["# Leaderboard"]
    for board in boards:
        blocks.append(_render_section(board))
        if get_plot_file_name:
            for plot in build_plots(board):
                blocks.append(f"![{_escape_text(plot.title)}]({quote(get_plot_file_name(plot))})")
    return "\n\n".join(blocks) + "\n"


def render_tables(results: Iterable[Result]) -> str:
    """Render a section for each task in `results`, without a document title or plots."""
    return "\n\n".join(map(_render_section, build_boards(results)))


def _escape_text(text: str) -> str:
    return MARKUP_PATTERN.sub(r"\\\g<0>", normalise_whitespace(text))


def _render_column(column: Column) -> list[str]:
    """Return the text of `column` for each line of the table."""
    chance_text = column.chance_text
    if chance_text and not column.is_numeric:
        chance_text = f"*{chance_text}*"
    return [
        _escape_text(column.header),
        "--:" if column.is_numeric else ":--",
        *(_escape_text(cell.text) for cell in column.cells),
        chance_text,
    ]


def _render_section(board: Board) -> str:
    rows = zip(*map(_render_column, build_columns(board)), strict=True)
    blocks = [
        f"## {_escape_text(board.title)}",
        _escape_text(format_summary(board)),
        "\n".join(f"| {' | '.join(row_texts)} |" for row_texts in rows),
        "\n".join(f"- {_escape_text(note)}" for note in iter_notes(board)),
    ]
    return "\n\n".join(blocks)
