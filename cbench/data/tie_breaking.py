"""Sorts by score, and breaks ties by seeded hashes of the ids, independently of the row order.

All compiled callers of `compute_tie_key` are in this file, because numba invalidates a cached
function only when its own file changes.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbench.runtime.arrays import BoolArray, FloatArray, Int16Array, Int64Array, UInt64Array
from cbench.runtime.compilation import jit_compile

# The number of scores that are processed together in the L1 cache.
TILE_SIZE = 1 << 11
_PADDING_KEY = ~np.uint64(0)


def hash_ids(ids: Sequence[str], seed: int, salt: str) -> UInt64Array:
    """Hash ids for tie-breaking.

    Args:
        ids: The ids.
        seed: The seed of the run.
        salt: A domain-separation string, such as `query` or `candidate`.

    Returns:
        (ids,) 64-bit hashes.
    """
    digests = (hashlib.sha256(f"{seed} {salt} {item}".encode()).digest()[:8] for item in ids)
    return np.frombuffer(b"".join(digests), "<u8").copy()


@jit_compile()
def compute_tie_key(query_hash: Any, candidate_hash: Any) -> Any:
    """Return the SplitMix64 mix of `query_hash` and `candidate_hash`. A lower key ranks first."""
    z = query_hash + candidate_hash
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def sort_candidates(
    scores: FloatArray, gains: Int16Array, query_hash: np.uint64, candidate_hashes: UInt64Array
) -> Int64Array:
    """Rank the candidates of one query.

    Args:
        scores: (candidates,) scores without NaN.
        gains: (candidates,) gains. A candidate with a negative gain is excluded.
        query_hash: The hash of the query.
        candidate_hashes: (candidates,) the hashes of the candidates.

    Returns:
        The indices of the remaining candidates, in descending order of score.
    """
    columns = np.flatnonzero(gains >= 0)[None]
    return sort_columns(
        scores.take(columns), columns, np.array([query_hash]), candidate_hashes, len(gains)
    ).ravel()


def sort_columns(
    scores: FloatArray,
    columns: Int64Array,
    query_hashes: UInt64Array,
    candidate_hashes: UInt64Array,
    k: int,
) -> Int64Array:
    """Rank a subset of the candidates for each query.

    NumPy sorts integers with SIMD, so each candidate is packed into one 64-bit key: 32 bits that
    decrease as the score increases, then a prefix of the tie key, then the column index.

    Args:
        scores: (queries, width) the score of each element of `columns`.
        columns: (queries, width) candidate indices, padded with −1.
        query_hashes: (queries,) the hashes of the queries.
        candidate_hashes: (candidates,) the hashes of all candidates.
        k: The maximum number of columns to return per query.

    Returns:
        (queries, min(k, width)) columns in descending order of score, with the padding last.
    """
    if scores.dtype == np.float32:
        # Adding 0 converts −0 to 0, so that both have the same bits.
        score_codes = (scores + 0).view(np.uint32)
    else:
        score_codes = np.unique(scores, return_inverse=True)[1].astype(np.uint32)
    column_bits = np.uint64(len(candidate_hashes).bit_length())
    keys = _pack_keys(score_codes, columns, query_hashes, candidate_hashes, column_bits)
    keys.sort()
    return _unpack_columns(keys, query_hashes, candidate_hashes, column_bits)[:, :k]


@jit_compile(nogil=True)
def _pack_keys(
    score_codes: NDArray[np.uint32],
    columns: Int64Array,
    query_hashes: UInt64Array,
    candidate_hashes: UInt64Array,
    column_bits: np.uint64,
) -> UInt64Array:
    """Return the sort key of each element of `columns`, in the layout of `sort_columns`."""
    keys = np.empty(score_codes.shape, np.uint64)
    score_bits = np.uint64(32)
    for row in range(len(keys)):
        for index in range(keys.shape[1]):
            code = np.uint64(score_codes[row, index])
            column = np.uint64(max(columns[row, index], 0))
            # The bit pattern of a float increases with its magnitude, for either sign.
            descending_code = code if code >> np.uint64(31) else code ^ np.uint64(0x7FFFFFFF)
            tie_key = compute_tie_key(query_hashes[row], candidate_hashes[column])
            tie_prefix = tie_key >> (score_bits + column_bits) << column_bits
            key = descending_code << score_bits | tie_prefix | column
            keys[row, index] = key if columns[row, index] >= 0 else _PADDING_KEY
    return keys


@jit_compile(nogil=True)
def _unpack_columns(
    keys: UInt64Array,
    query_hashes: UInt64Array,
    candidate_hashes: UInt64Array,
    column_bits: np.uint64,
) -> Int64Array:
    """Return the column of each of the sorted `keys`, or −1 for padding.

    Keys that differ only in their column are insertion-sorted by their full tie keys.
    """
    columns = np.full(keys.shape, -1)
    column_mask = (np.uint64(1) << column_bits) - np.uint64(1)
    for row in range(len(keys)):
        row_keys = keys[row]
        row_columns = columns[row]
        query_hash = query_hashes[row]
        for key_index in range(len(row_keys)):
            key = row_keys[key_index]
            if key == _PADDING_KEY:
                break
            column = np.int64(key & column_mask)
            index = key_index
            while index and row_keys[index - 1] >> column_bits == key >> column_bits:
                previous_column = row_columns[index - 1]
                previous_tie_key = compute_tie_key(query_hash, candidate_hashes[previous_column])
                if previous_tie_key <= compute_tie_key(query_hash, candidate_hashes[column]):
                    break
                row_columns[index] = previous_column
                index -= 1
            row_columns[index] = column
    return columns


@jit_compile(nogil=True)
def count_preceding_candidates(
    scores: FloatArray,
    candidate_mask: BoolArray,
    query_columns: Int64Array,
    query_hashes: UInt64Array,
    candidate_hashes: UInt64Array,
    offsets: Int64Array,
    columns: Int64Array,
    ranks: Int64Array,
) -> None:
    """Add to `ranks` the number of candidates that precede each of `columns` in its ranking.

    The elements of `columns` and `ranks` that belong to row r are `offsets[r] : offsets[r + 1]`.
    """
    masked_scores = np.empty(TILE_SIZE, scores.dtype)
    tie_keys = np.empty(TILE_SIZE, np.uint64)
    for row in range(len(scores)):
        if offsets[row] == offsets[row + 1]:
            continue
        query_hash = query_hashes[row]
        for start in range(0, len(candidate_hashes), TILE_SIZE):
            tile = scores[row, start : start + TILE_SIZE]
            mask = candidate_mask[row % len(candidate_mask), start:]
            tile_length = len(tile)
            has_tie_keys = False
            for index in range(tile_length):
                # NaN is neither greater than nor equal to any score.
                masked_scores[index] = tile[index] if mask[index] else np.nan
            if 0 <= query_columns[row] - start < tile_length:
                masked_scores[query_columns[row] - start] = np.nan
            for pair_index in range(offsets[row], offsets[row + 1]):
                column = columns[pair_index]
                score = scores[row, column]
                # A SIMD register contains twice as many 32-bit counters as 64-bit ones.
                preceding_count = np.int32(0)
                equal_count = np.int32(0)
                for index in range(tile_length):
                    preceding_count = np.int32(preceding_count + (masked_scores[index] > score))
                    equal_count = np.int32(equal_count + (masked_scores[index] == score))
                is_in_tile = 0 <= column - start < tile_length
                if equal_count > is_in_tile:
                    if not has_tie_keys:
                        for index in range(tile_length):
                            candidate_hash = candidate_hashes[np.uint64(start + index)]
                            tie_keys[index] = compute_tie_key(query_hash, candidate_hash)
                        has_tie_keys = True
                    tie_key = compute_tie_key(query_hash, candidate_hashes[column])
                    for index in range(tile_length):
                        precedes = (masked_scores[index] == score) & (tie_keys[index] < tie_key)
                        preceding_count = np.int32(preceding_count + precedes)
                ranks[pair_index] += preceding_count
