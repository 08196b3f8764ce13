"""Evaluates rankings that are in memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbench.errors import CbenchError
from cbench.evaluation.ranks import RankBatch, Ranks, Top, join_rank_batches
from cbench.evaluation.scoring import LIST_METRICS, Scores, compute_metrics, parse_ranking_metrics
from cbench.registry.plugin_registry import Registry
from cbench.runtime.arrays import Int64Array
from cbench.runtime.compilation import jit_compile

IdRows = NDArray[Any] | Sequence[Collection[Any]]

PADDING = -1
UNSUPPORTED_PADDING = {"", "-1", "nan", "None", -100}
# Integer ids up to this value index a lookup table directly. Other ids are encoded first.
MAX_DIRECT_ID = (1 << 24) - 1


def score_rankings(
    rankings: IdRows,
    relevant: IdRows,
    *,
    metrics: Sequence[str] = (),
    plugins: Iterable[object] = (),
) -> Scores:
    """Evaluate rankings against relevance lists.

    Both arguments have one row per query, as a 2-D array or as lists. Ids are integers or strings,
    and −1 is padding.

    Args:
        rankings: The ranked ids of each query, best first.
        relevant: The relevant ids of each query.
        metrics: The metric names. The default is the metrics for relevance lists.
        plugins: Plugins to load in addition to the installed ones.

    Returns:
        The mean and the per-query values of each metric. A query's id is its row index.

    Raises:
        CbenchError: The row counts differ, an id is invalid or repeated, or no item is relevant.
    """
    registry = Registry(plugins) if plugins else _get_default_registry()
    parsed_metrics = parse_ranking_metrics(metrics or LIST_METRICS, registry)
    ranked_ids = _RaggedIds.from_rows(rankings, "rankings", is_ordered=True)
    relevant_ids = _RaggedIds.from_rows(relevant, "relevant", is_ordered=False)
    row_count = len(relevant_ids.lengths)
    if len(ranked_ids.lengths) != row_count:
        raise CbenchError(
            f"rankings has {len(ranked_ids.lengths):,} rows, and relevant has {row_count:,}. "
            "Pass one row for each query in both."
        )
    judged_lists = _JudgedLists.from_ids(ranked_ids, relevant_ids)
    means, values = compute_metrics(parsed_metrics, judged_lists, judged_lists.queries)
    return Scores(
        metrics=means,
        queries=len(judged_lists.queries),
        left_out=row_count - len(judged_lists.queries),
        unranked=int(np.count_nonzero(judged_lists.ranks.candidates == 0)),
        forms=("rankings", "relevance lists"),
        values=values,
    )


@cache
def _get_default_registry() -> Registry:
    """Return a cached registry, because plugin discovery takes as long as scoring."""
    return Registry()


@dataclass(frozen=True)
class _RaggedIds:
    """Rows of ids, stored as one flat array and the length of each row."""

    ids: NDArray[Any]
    lengths: Int64Array

    @classmethod
    def from_rows(cls, rows: Any, parameter_name: str, is_ordered: bool) -> _RaggedIds:
        """Flatten `rows`, or raise a CbenchError that names `parameter_name`."""
        rows = np.asarray(rows) if hasattr(rows, "__array__") else rows
        if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "iu":
            native_rows = rows.astype(rows.dtype.newbyteorder("="), copy=False)
            return cls(native_rows.ravel(), np.full(len(rows), rows.shape[1]))
        _validate_row_types(rows, parameter_name, is_ordered)
        ids: list[Any] = []
        for row in rows:
            ids += row if type(row) is list or not hasattr(row, "tolist") else row.tolist()
        id_types = set(map(type, ids))
        if bool in id_types or not all(
            issubclass(id_type, int | np.integer | str) for id_type in id_types
        ):
            type_names = ", ".join(sorted(id_type.__name__ for id_type in id_types))
            raise CbenchError(
                f"{parameter_name} must contain integer or string ids, not scores; "
                f"its value types are {type_names}."
            )
        lengths = np.array([*map(len, rows)], np.int64)
        has_strings = any(issubclass(id_type, str) for id_type in id_types)
        try:
            return cls(np.fromiter(ids, object if has_strings else np.int64, len(ids)), lengths)
        except OverflowError:
            return cls(np.array(ids, object), lengths)

    def get_rows(self, row_indices: Iterable[int]) -> list[list[str]]:
        """Return the rows at `row_indices` as strings, without padding."""
        rows = np.split(self.ids, np.cumsum(self.lengths))
        return [
            [str(item) for item in rows[index].tolist() if item != PADDING] for index in row_indices
        ]


def _validate_row_types(rows: Any, parameter_name: str, is_ordered: bool) -> None:
    # A mapping's values would be scores or grades, and a set has no order.
    invalid_types: tuple[type, ...] = (str, bytes, Mapping)
    if is_ordered:
        invalid_types += (set, frozenset)
    is_sequence = isinstance(rows, Sequence) or (isinstance(rows, np.ndarray) and rows.ndim)
    if not is_sequence or any(
        issubclass(row_type, invalid_types) or not issubclass(row_type, Collection)
        for row_type in set(map(type, rows))
    ):
        raise CbenchError(
            f"{parameter_name} must be a list or an array, with a list of ids for each query."
        )


@jit_compile(nogil=True)
def _find_bounds(ids: NDArray[Any]) -> tuple[int, int]:
    """Return the minimum and the maximum of `ids` and 0, in one pass."""
    min_id = ids.dtype.type(0)
    max_id = ids.dtype.type(0)
    for index in range(len(ids)):
        min_id = min(min_id, ids[index])
        max_id = max(max_id, ids[index])
    return min_id, max_id


def _encode_ids(*id_arrays: NDArray[Any]) -> tuple[list[Int64Array], int]:
    """Return `id_arrays` as integer codes from 0, and the code count. Padding is preserved."""
    if all(ids.dtype != object for ids in id_arrays):
        min_ids, max_ids = zip(*map(_find_bounds, id_arrays), strict=True)
        if min(min_ids) >= PADDING and max(max_ids) <= MAX_DIRECT_ID:
            return [ids.astype(np.int64, copy=False) for ids in id_arrays], int(max(max_ids)) + 1
    id_lists = [ids.tolist() for ids in id_arrays]
    unique_ids = set().union(*id_lists) - {PADDING}
    if len({isinstance(item, str) for item in unique_ids}) > 1:
        raise CbenchError(
            "Some ids in rankings and relevant are integers and some are strings; "
            "expected one id type."
        )
    if padding_values := UNSUPPORTED_PADDING & unique_ids:
        raise CbenchError(
            f"{padding_values.pop()!r} is an unsupported padding value. Pad with the integer -1, "
            "or use lists."
        )
    code_by_id = dict(zip(unique_ids, count())) | {PADDING: PADDING}
    codes = [np.fromiter(map(code_by_id.__getitem__, ids), np.int64, len(ids)) for ids in id_lists]
    return codes, len(code_by_id)


@dataclass(frozen=True)
class _JudgedLists:
    """The in-memory implementation of `JudgedRankings`."""

    ranked_ids: _RaggedIds
    relevant_ids: _RaggedIds
    queries: list[str]
    ranks: Ranks

    @classmethod
    def from_ids(cls, ranked_ids: _RaggedIds, relevant_ids: _RaggedIds) -> _JudgedLists:
        """Join `ranked_ids` with `relevant_ids`, or raise CbenchError if either is invalid."""
        (ranked_codes, relevant_codes), code_count = _encode_ids(ranked_ids.ids, relevant_ids.ids)
        error_index, hit_ranks, counts = _find_hits(
            ranked_codes, ranked_ids.lengths, relevant_codes, relevant_ids.lengths, code_count
        )
        if error_index >= 0:
            row = np.searchsorted(np.cumsum(ranked_ids.lengths), error_index, "right")
            raise CbenchError(
                f"In row {row} of rankings, {ranked_ids.ids.item(error_index)!r} is repeated or "
                "follows the padding. Rank each item once, and pad only the end of a row, with -1."
            )
        hit_counts, relevant_counts, ranking_lengths = counts
        row_count = len(relevant_counts)
        # Otherwise a binary matrix, or rows padded with 0, would be read as the ids 0 and 1.
        is_id = relevant_codes != PADDING
        if np.count_nonzero(is_id) > relevant_counts.sum():
            rows = np.repeat(np.arange(row_count), relevant_ids.lengths)[is_id]
            invalid_rows = np.flatnonzero(np.bincount(rows, minlength=row_count) > relevant_counts)
            raise CbenchError(
                f"In row {invalid_rows[0]} of relevant, an id is repeated. List the ids of the "
                "relevant items, each once, and pad only with -1."
            )
        if not relevant_counts.any():
            raise CbenchError(
                "No query has a relevant item; expected at least one id in `relevant`."
            )
        batch = RankBatch(
            queries=[*map(str, range(row_count))],
            hit_counts=hit_counts,
            rank=hit_ranks,
            gain=np.ones(len(hit_ranks), np.int64),
            grade_counts=relevant_counts[:, None],
            ranking_lengths=ranking_lengths,
        )
        return cls(ranked_ids, relevant_ids, *join_rank_batches([batch]))

    @cached_property
    def _relevant_sets(self) -> list[frozenset[str]]:
        return [frozenset(row) for row in self.relevant_ids.get_rows(map(int, self.queries))]

    def build_top(self, k: int | None) -> Top:
        """Return the top `k` of each ranking. The candidates are all ranked or relevant ids."""
        rankings = self.ranked_ids.get_rows(map(int, self.queries))
        candidate_count = len(set().union(*rankings, *self._relevant_sets))
        return Top(
            self.queries, [ids[:k] for ids in rankings], self._relevant_sets, candidate_count
        )


@jit_compile(nogil=True)
def _find_hits(
    ranked_codes: Int64Array,
    ranked_lengths: Int64Array,
    relevant_codes: Int64Array,
    relevant_lengths: Int64Array,
    code_count: int,
) -> tuple[int, Int64Array, Int64Array]:
    """Find the rank of each relevant item in its query's ranking.

    Returns:
        The index in `ranked_codes` of the first item that is repeated or follows padding, or −1;
        the ranks; and the (3, queries) counts of hits, relevant items and ranked items.
    """
    # An item's tag encodes the last query for which it was relevant or ranked, so that the table
    # is not cleared between queries.
    tags = np.zeros(code_count, np.int32)
    ranks = np.empty(len(relevant_codes), np.int64)
    counts = np.zeros((3, len(relevant_lengths)), np.int64)
    ranked_start = 0
    relevant_start = 0
    hit_count = 0
    for query_index in range(len(relevant_lengths)):
        relevant_tag = 2 * query_index + 1
        ranked_tag = 2 * query_index + 2
        relevant_end = relevant_start + relevant_lengths[query_index]
        for item_code in relevant_codes[relevant_start:relevant_end]:
            if item_code != PADDING and tags[item_code] != relevant_tag:
                tags[item_code] = relevant_tag
                counts[1, query_index] += 1
        previous_hit_count = hit_count
        rank = 0
        ranked_end = ranked_start + ranked_lengths[query_index]
        for index, item_code in enumerate(ranked_codes[ranked_start:ranked_end]):
            if item_code == PADDING:
                continue
            tag = tags[np.uint64(item_code)]
            if tag == ranked_tag or rank < index:
                return ranked_start + index, ranks, counts
            tags[np.uint64(item_code)] = ranked_tag
            rank += 1
            if tag == relevant_tag:
                ranks[hit_count] = rank
                hit_count += 1
        counts[0, query_index] = hit_count - previous_hit_count
        counts[2, query_index] = rank
        ranked_start = ranked_end
        relevant_start = relevant_end
    return -1, ranks[:hit_count], counts
