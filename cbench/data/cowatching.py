"""Ranks items by the cosine similarity of their sets of users."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cbench.data.tie_breaking import hash_ids, sort_candidates
from cbench.runtime.compilation import jit_compile
from cbench.runtime.parallel import IO_THREAD_COUNT

IndexArray = NDArray[np.int32]

# A user with more than this fraction of the items has a dense row, which is added with SIMD.
MIN_DENSE_FRACTION = 1 / 16
QUERY_BATCH_SIZE = 256


def iter_related_lists(
    ids: Sequence[str],
    item_indices: IndexArray,
    user_indices: IndexArray,
    query_indices: Sequence[int],
    list_length: int,
    min_shared_users: int,
    seed: int,
) -> Iterator[list[str]]:
    """Rank the other items for each query by the cosine similarity of their user sets.

    Args:
        ids: The id of each item.
        item_indices: (pairs,) indices into `ids`. No (item, user) pair may be repeated.
        user_indices: (pairs,) the user index of each pair.
        query_indices: The indices of the items to build lists for.
        list_length: The maximum length of a list.
        min_shared_users: The minimum number of users that a listed item shares with the query.
        seed: The seed for tie-breaking.

    Yields:
        The related ids of each query, most similar first.
    """
    shape = (len(ids), user_indices.max() + 1)
    item_user_matrix = csr_array(
        (np.ones(len(item_indices), np.uint8), (item_indices, user_indices)), shape
    )
    user_item_matrix = item_user_matrix.T.tocsr()
    dense_mask = np.diff(user_item_matrix.indptr) > len(ids) * MIN_DENSE_FRACTION
    dense_rows = user_item_matrix[dense_mask].toarray()
    dense_indices = np.where(dense_mask, np.cumsum(dense_mask) - 1, -1)
    user_counts = np.diff(item_user_matrix.indptr)
    # With the runner's salts, a constant scorer would reproduce this tie-breaking order.
    query_hashes = hash_ids(ids, seed, "list of")
    candidate_hashes = hash_ids(ids, seed, "listed")

    def build_list(query_index: int) -> list[str]:
        start, end = item_user_matrix.indptr[query_index : query_index + 2]
        query_users = item_user_matrix.indices[start:end]
        shared_counts = _count_shared_users(
            query_users,
            user_item_matrix.indptr,
            user_item_matrix.indices,
            dense_indices,
            dense_rows,
        )
        shared_counts[query_index] = 0
        candidate_indices = np.flatnonzero(shared_counts >= min_shared_users)
        # This is cosine² × len(query_users). Without a square root, equal cosines are equal floats.
        scores = (
            np.square(shared_counts[candidate_indices], dtype=np.float64)
            / user_counts[candidate_indices]
        )
        if len(candidate_indices) > list_length:
            top_mask = scores >= np.partition(scores, -list_length)[-list_length]
            candidate_indices = candidate_indices[top_mask]
            scores = scores[top_mask]
        gains = np.zeros(len(candidate_indices), np.int16)
        order = sort_candidates(
            scores, gains, query_hashes[query_index], candidate_hashes[candidate_indices]
        )
        return [ids[item_index] for item_index in candidate_indices[order[:list_length]]]

    def build_lists(batch: Sequence[int]) -> list[list[str]]:
        return [build_list(query_index) for query_index in batch]

    # Unlike `map_in_threads`, this yields results as they complete, for progress reporting.
    with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
        for lists in pool.map(build_lists, batched(query_indices, QUERY_BATCH_SIZE, strict=False)):
            yield from lists


@jit_compile(nogil=True)
def _count_shared_users(
    user_indices: IndexArray,
    row_offsets: IndexArray,
    item_indices: IndexArray,
    dense_indices: IndexArray,
    dense_rows: NDArray[np.uint8],
) -> IndexArray:
    """Return (items,) the number of users in `user_indices` that interacted with each item.

    `row_offsets` and `item_indices` are the user-item matrix in CSR form. `dense_indices` is each
    user's index into `dense_rows`, or −1.
    """
    shared_counts = np.zeros(dense_rows.shape[1], np.int32)
    for user_index in user_indices:
        if dense_indices[user_index] >= 0:
            row = dense_rows[dense_indices[user_index]]
            for item_index in range(len(shared_counts)):
                shared_counts[item_index] += row[item_index]
        else:
            for index in range(row_offsets[user_index], row_offsets[user_index + 1]):
                shared_counts[np.uint32(item_indices[np.uint64(index)])] += 1
    return shared_counts
