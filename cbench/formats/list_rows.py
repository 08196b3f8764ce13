"""Parses the rows of lists, `query,item,item,...`."""

from cbench.errors import CbenchError
from cbench.formats.pair_columns import ListColumns
from cbench.formats.ragged import RowFile


def parse_lists(
    file: RowFile, start: int, columns: ListColumns
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Parse the data rows of lists.

    Args:
        file: The file.
        start: The index of its first data row.
        columns: The columns that contain no items.

    Returns:
        Each query's items, and each query's file and line.

    Raises:
        CbenchError: A row has no query or has a comment, a query has two rows, or a quote is
            not closed.
    """
    file.validate_quotes()
    header = file.sample[start - 1].cells if start else []
    skipped_columns = sorted({columns.query, *columns.indices}, reverse=True)
    lists: dict[str, list[str]] = {}
    locations = {}
    for row in file.rows[start:]:
        if row.cells == header and file.table is None:
            continue
        query = row.get_cell(columns.query)
        location = file.format_location(row)
        if not query or query in lists:
            problem = f"a second row for {query[:60]!r}" if query else "no query"
            raise CbenchError(
                f"{location}: {problem}. Write each query once, followed by all of its items. For "
                "one row for each item, add a header such as query,item,grade or query,item,score."
            )
        for column in columns.comments:
            if comment := row.get_cell(column):
                raise CbenchError(
                    f"{location}: {comment[:60]!r} is in the column {header[column]!r}, and would "
                    "be read as an id. Remove that column."
                )
        if columns.item_order:
            items = list(map(row.get_cell, columns.item_order))
        else:
            items = row.cells.copy()
            for column in skipped_columns:
                del items[column : column + 1]
        lists[query] = items if all(items) else list(filter(None, items))
        locations[query] = location
    return lists, locations
