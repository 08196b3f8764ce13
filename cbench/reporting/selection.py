"""Resolves the dataset, split and row selectors of `leaderboard` and `compare`."""

import re
from collections.abc import Iterable, Sequence

from cbench.errors import CbenchError, create_unknown_name_error
from cbench.reporting.result_tables import ResultTable, Row

MAX_LISTED_ROWS = 10


def select_tables(
    tables: list[ResultTable], datasets: Sequence[str], split: str | None
) -> list[ResultTable]:
    """Filter tables by dataset and split.

    Args:
        tables: The tables to filter.
        datasets: Dataset titles, dataset plugin names or short task hashes. Empty selects all.
        split: The name of a split, or None to select all.

    Returns:
        The matching tables.

    Raises:
        CbenchError: If `split` or one of `datasets` matches no table.
    """
    known_names = {name for table in tables for name in _get_dataset_names(table)}
    for name in datasets:
        if name not in known_names:
            raise create_unknown_name_error("stored dataset", name, known_names)
    if datasets:
        tables = [table for table in tables if _get_dataset_names(table).intersection(datasets)]
    if not split:
        return tables
    known_splits = {table.newest_result.split for table in tables}
    if split not in known_splits:
        raise create_unknown_name_error("stored split", split, known_splits)
    return [table for table in tables if table.newest_result.split == split]


def find_rows(table: ResultTable, selector: str) -> list[Row]:
    """Find all rows that match a selector.

    Args:
        table: The table to search.
        selector: A row number, or tokens that must all occur in a row's label.

    Returns:
        The matching rows, in table order.
    """
    if number_match := re.fullmatch(r"#?([0-9]{1,9})", selector):
        return [row for row in table.rows if row.number == int(number_match[1])]
    selector_tokens = _tokenise_label(selector)
    if not selector_tokens:
        return []
    matching_rows = []
    for row in table.rows:
        # Also split at "=", so that `dinov2` matches `detector=dinov2`.
        row_tokens = _tokenise_label(row.label) | _tokenise_label(row.label.replace("=", " "))
        if selector_tokens <= row_tokens:
            matching_rows.append(row)
    return matching_rows


def find_row(table: ResultTable, selector: str) -> Row | None:
    """Find the single row that matches a selector. A full match takes precedence over partial ones.

    Args:
        table: The table to search.
        selector: A row number, or tokens that must all occur in the row's label.

    Returns:
        The row, or None if no row matches.

    Raises:
        CbenchError: If `selector` is ambiguous.
    """
    rows = find_rows(table, selector)
    token_count = len(_tokenise_label(selector))
    full_matches = [row for row in rows if len(_tokenise_label(row.label)) == token_count]
    rows = full_matches or rows
    if len(rows) > 1:
        row_labels = "; ".join(f"{row.number}: {row.label}" for row in rows[:MAX_LISTED_ROWS])
        raise CbenchError(
            f"{selector!r} matches several rows. Add a token of the label, or use a row number: "
            f"{row_labels}."
        )
    return rows[0] if rows else None


def validate_row_selectors(tables: Sequence[ResultTable], selectors: Iterable[str]) -> None:
    """Raise CbenchError if one of `selectors` matches no row in any of `tables`."""
    for selector in selectors:
        if not any(find_rows(table, selector) for table in tables):
            methods = {row.method for table in tables for row in table.rows}
            raise create_unknown_name_error("row", selector, methods)


def _get_dataset_names(table: ResultTable) -> set[str]:
    return {table.newest_result.title, table.newest_result.dataset, table.short_task_hash}


def _tokenise_label(label: str) -> set[str]:
    return set(re.findall(r"[^\s,()]+", label))
