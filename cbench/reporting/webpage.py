"""Renders leaderboards as one self-contained HTML page with sortable tables."""

import base64
import re
from collections.abc import Sequence
from typing import Any

from cbench.reporting.board import Board
from cbench.reporting.columns import build_columns, normalise_whitespace
from cbench.reporting.notes import format_summary, iter_notes
from cbench.reporting.plots import Plot, build_plots
from cbench.runtime.html_templates import render_template


def render_document(boards: Sequence[Board], embed_images: bool = True) -> str:
    """Render a leaderboard page.

    Args:
        boards: The boards, one per section.
        embed_images: If False, skip rendering the plots and return the page as `strip_images`
            would leave it.

    Returns:
        The HTML text.
    """

    def encode_plot(plot: Plot) -> str:
        return base64.b64encode(plot.render_svg()).decode() if embed_images else ""

    return render_template(
        "cbench.reporting",
        "leaderboard.html.jinja",
        sections=[_build_section(board) for board in boards],
        encode_plot=encode_plot,
        normalise_whitespace=normalise_whitespace,
    )


def strip_images(page: str) -> str:
    """Remove the image data from `page`, since it varies with the matplotlib version.

    Args:
        page: The text of a leaderboard.

    Returns:
        The text with empty data URLs. The plots' fingerprints remain.
    """
    return re.sub(r'(src="data:image/svg\+xml;base64,)[^"]*', r"\1", page)


def _build_section(board: Board) -> dict[str, Any]:
    return {
        "title": board.title,
        "summary": format_summary(board),
        "columns": build_columns(board),
        "row_count": len(board.rows),
        "notes": list(iter_notes(board)),
        "plots": build_plots(board),
    }
