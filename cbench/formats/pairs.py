"""The in-memory form of a ranking or its ground truth, for every file format."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from cbench.errors import CbenchError
from cbench.formats import byte_columns
from cbench.formats.byte_columns import MAX_FIELD_BYTES, ByteStrings, find_run_starts
from cbench.runtime.arrays import BoolArray, Int64Array

logger = logging.getLogger("cbench")

ID_TOO_LONG_MESSAGE = f"has an id of {MAX_FIELD_BYTES:,} bytes or more. Shorten it."


class Layout(StrEnum):
    """The detected layout of a file. The values are stored in `Scores.forms`."""

    TREC_RUN = "TREC run"
    SCORED_PAIRS = "scored pairs"
    SUBMISSION = "submission"
    QRELS = "qrels"
    STRATIFIED_QRELS = "stratified qrels"
    RELEVANCE_LISTS = "relevance lists"


def encode_trec_id(item: str) -> str:
    """Percent-encode the whitespace in `item`, which would split a TREC line."""
    return re.sub(r"[ \t\n\r\f\v]", lambda match: quote(match[0]), item)


def encode_trec_topic(query: str) -> str:
    """Percent-encode whitespace, and a leading `#`, which would start a comment."""
    return re.sub("^#", quote("#"), encode_trec_id(query))


def decode_id(item: bytes) -> str:
    """Return `item` for display. Ids are compared as bytes, in any encoding, as in trec_eval."""
    return item.decode(errors="backslashreplace")


def encode_ids(path: Path, ids: Iterable[str]) -> ByteStrings:
    """Return `ids` as a fixed-width array, or raise CbenchError if one does not fit."""
    encoded_ids = [item.encode(errors="backslashreplace") for item in ids]
    longest_id = max(encoded_ids, key=len, default=b"")
    if len(longest_id) >= MAX_FIELD_BYTES:
        raise CbenchError(f"{path}: {decode_id(longest_id)[:40]!r}... {ID_TOO_LONG_MESSAGE}")
    return np.array(encoded_ids, np.bytes_)


@dataclass(frozen=True)
class Pairs:
    """Rows of a query, an item and a value. A query may have no row."""

    path: Path
    layout: Layout
    queries: list[bytes]
    query: Int64Array
    """(pairs,) indices into `queries`."""
    item: ByteStrings
    value: NDArray[Any]
    """(pairs,) the score in a ranking, NaN if it is not a number; the grade in truth."""
    describe_row: Callable[[int], str]
    """Returns the location and the content of a row, for an error message."""
    stratum: Int64Array | None = None
    is_percent_encoded: bool = False
    """Whether the ids come from a whitespace-delimited file, and so cannot contain whitespace."""

    @classmethod
    def from_lists(cls, path: Path, lists: Mapping[str, Sequence[str]], is_truth: bool) -> Pairs:
        """Convert a submission, or relevance lists if `is_truth`."""
        rows = [[*dict.fromkeys(ids)] if is_truth else ids for ids in lists.values()]
        items = encode_ids(path, (item for ids in rows for item in ids))
        return cls(
            path,
            Layout.RELEVANCE_LISTS if is_truth else Layout.SUBMISSION,
            queries=encode_ids(path, lists).tolist(),
            query=np.repeat(np.arange(len(rows)), [*map(len, rows)]),
            item=items,
            value=np.ones(len(items), np.int64) if is_truth else -np.arange(len(items)),
            describe_row=lambda row: f"{path}: {decode_id(items[row])!r}",
        )

    @property
    def is_pool(self) -> bool:
        """Whether these are judgements, so that an absent pair is unjudged, not irrelevant."""
        return self.layout in (Layout.QRELS, Layout.STRATIFIED_QRELS)

    def map_ids(self, map_query: Callable[[str], str], map_item: Callable[[str], str]) -> Pairs:
        """Return a copy with each query and each item replaced."""
        queries = encode_ids(self.path, (map_query(decode_id(query)) for query in self.queries))
        distinct_items, codes = np.unique(self.item, return_inverse=True)
        items = encode_ids(
            self.path, (map_item(decode_id(item)) for item in distinct_items.tolist())
        )
        return replace(self, queries=queries.tolist(), item=items[codes])

    def match_queries(self, queries: Iterable[bytes]) -> BoolArray:
        """Return the (queries,) mask that selects each of `self.queries` that is in `queries`."""
        selected_queries = set(queries)
        return np.array([query in selected_queries for query in self.queries], bool)

    def reject_rows(self, rows: Int64Array, reason: str) -> None:
        """Raise CbenchError for the first of `rows`, if there is one."""
        if len(rows):
            raise CbenchError(f"{self.describe_row(int(rows.min()))} {reason}")

    def reject_duplicates(self, rows: Int64Array, query_mask: BoolArray) -> None:
        """Raise CbenchError if one of the duplicate `rows` has a query in `query_mask`."""
        rows = rows[query_mask[self.query[rows]]]
        self.reject_rows(rows, "repeats an item of its query. Keep one row.")

    def group_items(self, rows: Int64Array) -> list[list[bytes]]:
        """Return each query's items among `rows`, in the order of `rows`."""
        rows = rows[self.query[rows].argsort(kind="stable")]
        end_offsets = np.cumsum(np.bincount(self.query[rows], minlength=len(self.queries)))
        return [items.tolist() for items in np.split(self.item[rows], end_offsets[:-1])]


def sort_ranking(run: Pairs, query_mask: BoolArray) -> tuple[Int64Array, Int64Array]:
    """Order the rows as trec_eval does: within a query by score, then by id, both descending.

    Args:
        run: The ranking.
        query_mask: The queries that are evaluated. Only these queries require scores.

    Returns:
        The row indices in that order, and the offset of each query among them.

    Raises:
        CbenchError: An evaluated query has a score that is not a number.
    """
    query_codes = run.query
    scores = run.value
    unscored_rows = np.flatnonzero(np.isnan(scores))
    run.reject_rows(
        unscored_rows[query_mask[query_codes[unscored_rows]]],
        "has no score. Write a decimal number.",
    )
    order = np.arange(len(query_codes))
    offsets = find_run_starts(query_codes)
    is_same_query = query_codes[1:] == query_codes[:-1]
    is_grouped = np.bincount(query_codes[offsets]).max(initial=1) == 1
    if not is_grouped or (is_same_query & (scores[1:] > scores[:-1])).any():
        order = np.argsort(-scores)
        # NumPy uses a radix sort for narrow integers.
        narrow_codes = query_codes.astype(np.min_scalar_type(len(query_mask)))
        order = order[narrow_codes[order].argsort(kind="stable")]
        query_codes = query_codes[order]
        scores = scores[order]
        offsets = find_run_starts(query_codes)
        is_same_query = query_codes[1:] == query_codes[:-1]
    with np.errstate(over="ignore"):
        float32_scores = scores.astype(np.float32)
    near_ties = np.flatnonzero(is_same_query & (float32_scores[1:] == float32_scores[:-1]))
    near_ties = near_ties[query_mask[query_codes[near_ties]]]
    ties = near_ties[scores[near_ties] == scores[near_ties + 1]]
    if run.layout is not Layout.SUBMISSION and len(ties) < len(near_ties):
        logger.info(
            "%s has scores that differ only after the seventh digit. They are not rounded, but "
            "trec_eval 9 and pytrec_eval treat them as ties.",
            run.path,
        )
    is_tied_with_previous = np.zeros(len(order) + 1, bool)
    is_tied_with_previous[ties + 1] = True
    tied_indices = np.flatnonzero(is_tied_with_previous[:-1] | is_tied_with_previous[1:])
    tie_groups = np.cumsum(~is_tied_with_previous[tied_indices])
    rows = order[tied_indices]
    order[tied_indices] = rows[byte_columns.argsort_descending(tie_groups, run.item[rows])]
    return order, offsets
