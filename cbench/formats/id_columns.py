"""Reads and writes files with one id on each line."""

import logging
import re
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from pathlib import Path

from cbench.formats.cells import DELIMITERS, Row
from cbench.formats.column_names import is_id_name
from cbench.formats.headers import count_rows_above_data
from cbench.formats.text import read_lines

logger = logging.getLogger("cbench")

_SPECIAL_CHARACTER_PATTERN = re.compile(f'["{DELIMITERS}]|::')
_TITLE_PATTERN = re.compile("[ =]")


def format_id_rows(rows: Iterable[Iterable[str]]) -> bytes:
    """Return `rows` as CSV. An id is quoted if any delimiter could split it."""

    def format_cell(item: str) -> str:
        return (
            '"' + item.replace('"', '""') + '"' if _SPECIAL_CHARACTER_PATTERN.search(item) else item
        )

    return "".join(",".join(map(format_cell, row)) + "\n" for row in rows).encode()


def read_id_column(path: Path, expected_count: int | None = None) -> list[str]:
    """Read a file in which each line is one id. Only quotes that enclose an id are removed.

    Args:
        path: The file.
        expected_count: The number of ids, if known. Only surplus lines can be a title or header.

    Returns:
        The ids in file order.

    Raises:
        CbenchError: The file is unreadable.
    """
    lines = list(filter(None, map(str.strip, read_lines(path))))
    # A spreadsheet pads every row, so a delimiter that ends a minority of lines is part of the id.
    for delimiter in ",;":
        if 2 * sum(line.endswith(delimiter) for line in lines) > len(lines):
            lines = [line.rstrip(f"{delimiter} ") for line in lines]
    ids = [_unquote_line(line) for line in lines if line.strip(",;")]
    ids = list(filter(None, ids))
    surplus_count = len(ids) - expected_count if expected_count else 0
    if surplus_count <= 0:
        return ids
    # If a leading line may be an id, the surplus line may be anywhere, and rows would shift.
    data_ids = ids[surplus_count:]
    has_header_evidence = is_id_name(ids[surplus_count - 1]) or all(
        re.search(r"\d", item) for item in data_ids
    )
    allows_titles = has_header_evidence and not any(map(_TITLE_PATTERN.search, data_ids))

    def is_data(row: Row) -> bool:
        return not (
            is_id_name(row.cells[0]) or (allows_titles and _TITLE_PATTERN.search(row.cells[0]))
        )

    rows = [Row(row_number, [item]) for row_number, item in enumerate(ids[:surplus_count], 1)]
    if count_rows_above_data(rows, is_data) < surplus_count:
        return ids
    logger.info("%s: %r is read as a header.", path, ids[0][:40])
    return data_ids


def _unquote_line(line: str) -> str:
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"').strip() if is_quoted else line


def read_id_selection(path: Path, known_ids: AbstractSet[str]) -> list[str]:
    """Read a selection of `known_ids`, one on each line, below an optional column name."""
    ids = [
        item if item in known_ids else item.rstrip(",; \t").strip('"')
        for item in read_id_column(path)
    ]
    ids = list(filter(None, ids))
    return ids[1:] if ids and ids[0] not in known_ids and is_id_name(ids[0]) else ids
