"""Renders leaderboards as LaTeX tables that use the booktabs package."""

import re
from collections.abc import Sequence

from cbench.reporting.board import (
    HIGHER_MARK,
    LEADER_MARK,
    LOWER_MARK,
    NOT_SIGNIFICANT_MARK,
    Board,
)
from cbench.reporting.columns import Cell, build_columns, normalise_whitespace
from cbench.reporting.notes import format_summary, iter_notes

ESCAPE_TABLE = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        LEADER_MARK: r"$\star$",
        NOT_SIGNIFICANT_MARK: r"$\approx$",
        HIGHER_MARK: r"$\uparrow$",
        LOWER_MARK: r"$\downarrow$",
    }
)


def render_document(boards: Sequence[Board]) -> str:
    r"""Render `boards` as a LaTeX fragment to include with `\input`."""
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *map(_render_table, boards)]) + "\n"


def _escape_text(text: str) -> str:
    # TeX would join consecutive hyphens into a dash.
    return re.sub("-(?=-)", "-{}", normalise_whitespace(text).translate(ESCAPE_TABLE))


def _render_cell(cell: Cell, is_numeric: bool) -> str:
    text = _escape_text(cell.text)
    if is_numeric:
        text = re.sub("^-", "$-$", text)
    return rf"\textbf{{{text}}}" if cell.is_bold else text


def _render_table(board: Board) -> str:
    columns = build_columns(board)
    column_texts = []
    for column in columns:
        cell_texts = [_render_cell(cell, column.is_numeric) for cell in column.cells]
        column_texts.append([_escape_text(column.header), *cell_texts, column.chance_text])
    header_line, *row_lines, chance_line = (
        rf"{' & '.join(row_texts)} \\" for row_texts in zip(*column_texts, strict=True)
    )
    caption = _escape_text(" ".join([f"{board.title}:", format_summary(board), *iter_notes(board)]))
    alignments = "".join("r" if column.is_numeric else "l" for column in columns)
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *row_lines,
        r"\midrule",
        chance_line,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)
