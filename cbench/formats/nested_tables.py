"""Reduces a Parquet or JSON Lines table with list columns to its queries and their items."""

from dataclasses import replace

import polars as pl

from cbench.errors import CbenchError, format_names
from cbench.formats.column_names import (
    RETRIEVED_ITEM_NAMES,
    TIME_NAMES,
    VALUE_NAMES,
    is_list_name,
    normalise_column_name,
)
from cbench.formats.named_columns import Header, find_named_query
from cbench.formats.tables import ROW, Table


def flatten_table(table: Table) -> Table:
    """Select the query column and the one list column that contains the items.

    Args:
        table: A table whose file format stores the column names.

    Returns:
        A table of these two columns. If the elements are structs, or other lists contain a value
        for each item, it is in long format. If the items are not in a list column, it is `table`
        without its list columns.

    Raises:
        CbenchError: Several columns could contain the queries or the items.
    """
    element_types = {
        name: dtype.inner
        for name, dtype in table.schema.items()
        if isinstance(dtype, pl.List | pl.Array)
    }
    if not element_types:
        return table
    scalar_columns = [name for name in table.schema if name not in element_types]
    header = Header(str(table.path), scalar_columns)
    query_index = _find_query_column(header)
    value_lists = {name: role for name in element_types if (role := _get_value_role(name))}
    item_lists = [name for name in element_types if name not in value_lists] or [*element_types]
    item_scalars = [
        scalar_columns[i] for i in header.find_columns(RETRIEVED_ITEM_NAMES) if i != query_index
    ]
    if item_scalars and not any(map(is_list_name, item_lists)):
        return _select_columns(table, table.rows.select(ROW, *scalar_columns))
    if len(item_lists + item_scalars) > 1:
        raise CbenchError(
            f"{table.path}: the items could be in {format_names(item_lists + item_scalars)}. "
            "Keep one of these columns."
        )
    item_column = item_lists[0]
    value_lists.pop(item_column, None)
    list_expressions = {
        name: pl.col(name).cast(pl.List(dtype)) for name, dtype in element_types.items()
    }
    # An index keeps its name, so that row numbers are still rejected as queries.
    queries = pl.col(scalar_columns[query_index]).alias(
        "index" if query_index in header.index_columns else "query"
    )
    if isinstance(element_types[item_column], pl.List | pl.Array):
        raise CbenchError(
            f"{table.path}: the column {item_column!r} contains nested lists. Flatten them."
        )
    is_struct = isinstance(element_types[item_column], pl.Struct)
    if not (is_struct or value_lists):
        return _select_columns(
            table, table.rows.select(ROW, queries, items=list_expressions[item_column])
        )
    values = [list_expressions[name].alias(role) for name, role in value_lists.items()]
    rows = table.rows.select(ROW, queries, list_expressions[item_column].alias("item"), *values)
    rows = rows.filter(pl.col("item").list.len() > 0).explode("item", *value_lists.values())
    return _select_columns(table, rows.unnest("item") if is_struct else rows)


def _select_columns(table: Table, rows: pl.LazyFrame) -> Table:
    return replace(table, rows=rows, schema=table.collect(rows.drop(ROW).head(0)).schema)


def _get_value_role(column: str) -> str | None:
    """Return the singular name of a list of values, such as `score` for `scores`, or None."""
    name = normalise_column_name(column)
    singular = name.removesuffix("ies") + "y" if name.endswith("ies") else name.removesuffix("s")
    return singular if singular in (VALUE_NAMES | TIME_NAMES) - {"relevant"} else None


def _find_query_column(header: Header) -> int:
    """Return the column with a query name, or else the only one that may contain ids."""
    query_column = find_named_query(header)
    if query_column is not None:
        return query_column
    columns = header.id_columns or header.index_columns
    if len(columns) != 1:
        raise header.build_role_error("query", columns)
    return columns[0]
