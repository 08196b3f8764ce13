"""Reads a ranking or its ground truth from a long-format table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import polars as pl

from cbench.errors import CbenchError
from cbench.formats.column_names import PAIR_TABLE_NAMES
from cbench.formats.grades import downcast_grades, truncate_grades, validate_grades
from cbench.formats.pair_columns import PairColumns
from cbench.formats.pairs import Layout, Pairs, encode_ids
from cbench.formats.ragged import RowFile
lazy from cbench.formats.tables import ROW, ColumnSpec, Table, load_table


def read_pair_table(file: RowFile, start: int, columns: PairColumns, is_truth: bool) -> Pairs:
    """Read a long-format table.

    Args:
        file: The file.
        start: The index of its first data row.
        columns: The role of each column.
        is_truth: Whether the file is ground truth rather than a ranking.

    Returns:
        Its rows. In truth without grades, `value` is 1. In a ranking without scores, it is the
        negative rank, or else the negative row index.

    Raises:
        CbenchError: A cell is invalid, or ranks and scores disagree.
    """
    first_row = file.sample[start]
    table = file.table or load_table(
        file.path,
        file.sample[start - 1].cells if columns.has_header else PAIR_TABLE_NAMES,
        delimiter=file.delimiter,
        header=columns.has_header,
    )
    table = replace(table, rows=table.rows.filter(pl.col(ROW) >= first_row.line))
    names = list(table.schema)
    column_indices = [columns.query, columns.item, columns.value, columns.rank, columns.stratum]
    required_count = max(index or 0 for index in column_indices) + 1
    if len(names) < required_count:
        raise CbenchError(
            f"{file.format_location(first_row)} has too few columns: {len(names)}; "
            f"expected at least {required_count}. Add a header."
        )
    _validate_width(table, columns, is_truth)
    specs = {
        "query": table.parse_ids(names[columns.query]),
        "item": table.parse_ids(names[columns.item]),
    }
    if columns.value is not None:
        specs["value"] = _parse_values(table, names[columns.value], is_truth)
    if columns.rank is not None and not columns.is_trec:
        specs["rank"] = table.parse_numbers(names[columns.rank])
    if columns.stratum is not None:
        specs["stratum"] = table.parse_ids(names[columns.stratum])
    frame = table.read_columns(specs)
    if is_truth and columns.value is None:
        frame = frame.sort("rank", maintain_order=True) if "rank" in frame else frame
        frame = frame.unique(["query", "item"], keep="first", maintain_order=True)
    queries, query_codes = _factorise_ids(file.path, frame["query"])
    items, item_codes = _factorise_ids(file.path, frame["item"])

    def describe_row(index: int) -> str:
        pair_text = f"{frame['query'][index]} {frame['item'][index]}"
        return f"{table.format_location(frame[ROW][index])}: {pair_text[:80]!r}"

    values = np.ones(len(frame), np.int64)
    pairs = Pairs(
        file.path,
        Layout.RELEVANCE_LISTS,
        queries.tolist(),
        query_codes,
        items[item_codes],
        values,
        describe_row,
    )
    is_multiline = frame["query"].str.contains("\n") | frame["item"].str.contains("\n")
    pairs.reject_rows(np.flatnonzero(is_multiline), "has a line break in an id. Check its quotes.")
    return _add_grades(pairs, frame, columns) if is_truth else _add_scores(pairs, frame, columns)


def _validate_width(table: Table, columns: PairColumns, is_truth: bool) -> None:
    """Reject a row of a headerless table whose cells an unquoted delimiter has shifted."""
    names = list(table.schema)
    if table.has_header:
        return
    if columns.width is not None and len(names) > columns.width:
        expected_count = columns.width
        is_shifted = pl.any_horizontal(pl.col(names[columns.width :]).is_not_null())
    elif not is_truth and len(names) > 6:
        # Extra columns of a run are ignored, so only a number in the tag column indicates a shift.
        has_number = table.parse_numbers(names[5]).values.is_not_null()
        expected_count = 6
        is_shifted = has_number & pl.col(names[6]).is_not_null()
    else:
        return
    shifted_rows = table.collect(table.rows.filter(is_shifted).select(ROW).head(1))
    if len(shifted_rows):
        raise CbenchError(
            f"{table.format_location(shifted_rows.item())} has more cells than the expected "
            f"{expected_count}. Quote a cell that contains the delimiter."
        )


def _parse_values(table: Table, column: str, is_truth: bool) -> ColumnSpec:
    spec = table.parse_numbers(column)
    if is_truth and table.schema[column] == pl.String:
        value_by_literal = {"true": 1.0, "false": 0.0}
        boolean_values = (
            pl.col(column).str.to_lowercase().replace_strict(value_by_literal, default=None)
        )
        return spec._replace(values=pl.coalesce(spec.values, boolean_values))
    if not is_truth and table.schema[column] in (pl.String, pl.Float32, pl.Float64):
        scores = pl.col(column).cast(pl.Float64, strict=False)
        return spec._replace(values=pl.coalesce(spec.values, scores.fill_nan(None)))
    return spec


def _factorise_ids(path: Path, ids: pl.Series) -> tuple[Any, Any]:
    """Return the distinct ids as bytes, and each id's index among them."""
    distinct_ids = ids.unique(maintain_order=True)
    codes = ids.cast(pl.Enum(distinct_ids)).to_physical().to_numpy().astype(np.int64)
    return encode_ids(path, distinct_ids.to_list()), codes


def _add_grades(pairs: Pairs, frame: pl.DataFrame, columns: PairColumns) -> Pairs:
    if columns.value is None:
        return pairs
    pairs = replace(pairs, layout=Layout.QRELS, value=frame["value"].to_numpy())
    validate_grades(pairs)
    if columns.stratum is not None:
        stratum_codes = _factorise_ids(pairs.path, frame["stratum"])[1]
        pairs = replace(pairs, layout=Layout.STRATIFIED_QRELS, stratum=stratum_codes)
    return truncate_grades(pairs) if columns.is_trec else downcast_grades(pairs)


def _add_scores(pairs: Pairs, frame: pl.DataFrame, columns: PairColumns) -> Pairs:
    layout = Layout.TREC_RUN if columns.is_trec else Layout.SCORED_PAIRS
    if "value" not in frame:
        if "rank" not in frame:
            return replace(pairs, layout=layout, value=-np.arange(len(frame)))
        is_tied = frame.select(pl.struct("query", "rank").is_first_distinct().not_()).to_series()
        pairs.reject_rows(np.flatnonzero(is_tied), "repeats a rank of its query. Keep one row.")
        return replace(pairs, layout=layout, value=-frame["rank"].to_numpy())
    scores = frame["value"].to_numpy()
    scores = -scores if columns.is_distance else scores
    if "rank" in frame:
        order = np.lexsort((-scores, frame["rank"].to_numpy(), pairs.query))
        is_same_query = pairs.query[order][1:] == pairs.query[order][:-1]
        is_inverted = is_same_query & (scores[order][1:] > scores[order][:-1])
        pairs.reject_rows(
            order[1:][is_inverted],
            "has a better score than the rank above it. Remove the rank or the score column, or "
            "name the score column distance if lower is better.",
        )
    return replace(pairs, layout=layout, value=scores)
