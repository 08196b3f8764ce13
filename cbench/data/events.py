"""The deduplicated events of an interaction log, and the relevance lists built from them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from cbench.data.cowatching import IndexArray, iter_related_lists
from cbench.runtime.arrays import Float64Array, Int64Array


@dataclass(frozen=True)
class Events:
    """The unique (item, user) pairs of a log, sorted by item, each at its earliest counted time.

    A row is counted if it reaches every minimum value, such as a minimum rating.

    Attributes:
        ids: The sorted ids of all items in the log.
        first_times: (ids,) the time of each item's first row, whether or not that row is counted.
        items: (pairs,) indices into `ids`.
        users: (pairs,) an integer for each distinct user.
        times: (pairs,) the times, which are all 0 if no time column was read.
        row_count: The number of rows in the log.
        counted_row_count: The number of counted rows.
        columns: The names of the columns that were read as user, item and time.
        has_dates: Whether `times` are Unix seconds that were parsed from dates.
    """

    ids: list[str]
    first_times: Float64Array
    items: IndexArray
    users: IndexArray
    times: Float64Array
    row_count: int
    counted_row_count: int
    columns: dict[str, str]
    has_dates: bool

    def compute_eligibility_times(self, user_count: int) -> Float64Array:
        """Return (ids,) when each item reached `user_count` users, or infinity if it never did."""
        item_starts = np.searchsorted(self.items, np.arange(1, len(self.ids)))
        return np.array(
            [
                np.sort(times)[user_count - 1] if len(times) >= user_count else np.inf
                for times in np.split(self.times, item_starts)
            ]
        )

    def iter_split_lists(
        self,
        split_indices: Int64Array,
        split_index: int,
        end_time: float,
        *,
        list_length: int,
        min_shared_users: int,
        seed: int,
    ) -> Iterator[tuple[str, list[str]]]:
        """Build the relevance lists of one split, from its items and those of earlier splits.

        Args:
            split_indices: (ids,) the split index of each item, or −1.
            split_index: The split whose items are the queries.
            end_time: Only the events before this time are used.
            list_length: The maximum length of a list.
            min_shared_users: The minimum number of users that a listed item shares with the query.
            seed: The seed for tie-breaking.

        Yields:
            The id of each query and its related ids, most similar first.
        """
        query_indices = np.flatnonzero(split_indices == split_index).tolist()
        is_candidate = (split_indices >= 0) & (split_indices <= split_index)
        event_mask = is_candidate[self.items] & (self.times < end_time)
        item_indices = self.items[event_mask]
        user_indices = self.users[event_mask]
        related_lists = iter_related_lists(
            self.ids, item_indices, user_indices, query_indices, list_length, min_shared_users, seed
        )
        for query_index, related_ids in zip(query_indices, related_lists, strict=True):
            yield self.ids[query_index], related_ids

    def format_time(self, time: float) -> str:
        """Return `time` as an ISO date if the log has dates, or else as a number."""
        if self.has_dates:
            with suppress(ValueError):  # The year is out of range.
                return datetime.fromtimestamp(time, UTC).isoformat()
        return repr(time).removesuffix(".0")


def deduplicate_pairs(
    item_indices: IndexArray, user_indices: IndexArray, times: Float64Array
) -> tuple[IndexArray, IndexArray, Float64Array]:
    """Reduce the rows of a log to its unique (item, user) pairs.

    Args:
        item_indices: (rows,) the item index of each row.
        user_indices: (rows,) the user index of each row.
        times: (rows,) the time of each row.

    Returns:
        The items, the users and the earliest times of the pairs, sorted by item and then by user.
    """
    pair_keys = item_indices.astype(np.int64) << 32 | user_indices
    order = pair_keys.argsort()
    pair_keys = pair_keys[order]
    times = times[order]
    del order  # This reduces the peak memory.
    group_starts = np.flatnonzero(np.r_[True, pair_keys[1:] != pair_keys[:-1]])
    pair_keys = pair_keys[group_starts]
    return (
        (pair_keys >> 32).astype(np.int32),
        pair_keys.astype(np.int32),
        np.minimum.reduceat(times, group_starts),
    )
