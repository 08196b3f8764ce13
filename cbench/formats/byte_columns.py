"""Reads the columns of large whitespace-delimited files into NumPy arrays.

Importing a data-frame library takes about as long as parsing two million lines with NumPy.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbench.runtime.arrays import Float64Array, Int64Array
from cbench.runtime.parallel import IO_THREAD_COUNT, map_in_threads
lazy from cbench.runtime.memory import check_memory

ByteStrings = NDArray[np.bytes_]
FileContent = bytes | mmap

CHUNK_BYTES = 1 << 20
# A column is fixed-width, so each of its values is padded to the size of the longest value.
MAX_FIELD_BYTES = 1024
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(20)])


@dataclass(frozen=True)
class TokenisedLines:
    """Complete lines split at whitespace, without empty lines and `#` comments."""

    characters: NDArray[np.uint8]
    separators: Int64Array
    """The offsets of the whitespace characters that delimit the fields."""
    first_separator_indices: Int64Array
    """(lines,) the index in `separators` that precedes each line's first field."""
    field_counts: Int64Array
    """(lines,) the number of fields."""

    @classmethod
    def from_buffer(cls, content: memoryview) -> TokenisedLines:
        """Tokenise `content`, whose lines end in \\n or \\r."""
        padded_content = b"".join([b"\n", content, b"\n", b"#" * MAX_FIELD_BYTES])
        characters = np.frombuffer(padded_content, np.uint8)
        is_space = (characters == ord(" ")) | (characters - ord("\t") <= ord("\r") - ord("\t"))
        is_newline = (characters == ord("\n")) | (characters == ord("\r"))
        is_redundant = is_space[:-1] & is_space[1:] & ~is_newline[1:]
        if is_redundant.any():
            keep_mask = np.append(True, ~is_redundant)
            characters = characters[keep_mask]
            is_space = is_space[keep_mask]
            is_newline = is_newline[keep_mask]
        separators = np.flatnonzero(is_space)
        newline_indices = np.flatnonzero(is_newline.take(separators))
        offsets = separators.take(newline_indices)
        field_counts = np.diff(newline_indices) - is_space.take(offsets[1:] - 1)
        is_data = (field_counts > 0) & (characters.take(offsets[:-1] + 1) != ord("#"))
        return cls(characters, separators, newline_indices[:-1][is_data], field_counts[is_data])

    def get_column(self, index: int) -> ByteStrings:
        """Return field `index` of each line: empty if absent, truncated to `MAX_FIELD_BYTES`."""
        separator_indices = self.first_separator_indices + index
        starts = self.separators.take(separator_indices, mode="clip") + 1
        stops = self.separators.take(separator_indices + 1, mode="clip")
        lengths = (stops - starts) * (self.field_counts > index)
        width_bytes = min(_align_to_word(int(lengths.max(initial=1))), MAX_FIELD_BYTES)
        windows = np.ndarray(
            len(self.characters) - width_bytes + 1, f"S{width_bytes}", self.characters, 0, (1,)
        )
        texts: ByteStrings = windows[starts]
        masks = (np.tri(width_bytes + 1, width_bytes, -1, np.uint8) * 255).view(np.uint64)
        words = _view_words(texts)
        words &= masks.take(lengths, axis=0, mode="clip")
        return texts


def read_columns(
    content: FileContent, select_columns: Callable[[TokenisedLines], Sequence[Any]]
) -> list[NDArray[Any]]:
    """Apply `select_columns` to each chunk of `content`, and concatenate the results by column."""
    # Once glibc has freed a large block, it retains freed memory. Otherwise each chunk's arrays
    # would cause page faults, which doubles the run time.
    np.empty(16 * CHUNK_BYTES, np.uint8)
    offsets = [0]
    while offsets[-1] < len(content):
        offsets.append(content.find(b"\n", offsets[-1] + CHUNK_BYTES) + 1 or len(content))
    chunks = [memoryview(content)[start:stop] for start, stop in pairwise(offsets)]
    results = map_in_threads(
        lambda chunk: select_columns(TokenisedLines.from_buffer(chunk)), chunks, IO_THREAD_COUNT
    )
    columns = [*zip(*results, strict=True)]
    total_bytes = sum(
        sum(map(len, column)) * max(part.itemsize for part in column) for column in columns
    )
    if total_bytes > 8 * max(len(content), CHUNK_BYTES):
        operation = "Storing each id at the width of the longest"
        hint = "Shorten the longest ids, in the ranking and its ground truth."
        check_memory(3 * total_bytes, operation, hint)
    return map_in_threads(np.concatenate, columns, IO_THREAD_COUNT)


def _align_to_word(length: int) -> int:
    return -(-length // 8) * 8


def _view_words(texts: ByteStrings) -> NDArray[np.uint64]:
    """Return the bytes of `texts` as a (texts, words) array of 64-bit words."""
    width_bytes = _align_to_word(texts.itemsize)
    return (
        texts.astype(f"S{width_bytes}", copy=False)
        .view(np.uint64)
        .reshape(len(texts), width_bytes // 8)
    )


def parse_floats(texts: ByteStrings) -> Float64Array:
    """Return the nearest float to each text, or NaN if it is not a number.

    NumPy would create a Python object for each, so plain decimals are accumulated by digit.

    Args:
        texts: The (rows,) byte strings.

    Returns:
        The (rows,) values.
    """
    characters = np.ascontiguousarray(_view_words(texts).view(np.uint8)[:, :24].T)
    is_negative = characters[0] == ord("-")
    digits = characters - ord("0")
    is_digit = digits < 10
    is_point = characters == ord(".")
    mantissa = np.zeros(len(texts), np.uint64)
    decimal_count = np.zeros_like(digits[0])
    is_after_point = False
    for index in np.flatnonzero(characters.any(axis=1)):
        mantissa *= is_digit[index] * np.uint8(9) + 1
        mantissa += is_digit[index] * digits[index]
        is_after_point |= is_point[index]
        decimal_count += is_digit[index] & is_after_point
    digit_count = is_digit.sum(axis=0, dtype=np.uint8)
    point_count = is_point.sum(axis=0, dtype=np.uint8)
    character_count = (characters > 0).sum(axis=0, dtype=np.uint8)
    is_parsed = digit_count + point_count + is_negative == character_count
    is_parsed &= (point_count < 2) & (digit_count > 0) & (digit_count < 20)
    powers = _POWERS_OF_TEN.take(decimal_count, mode="clip")
    values: Float64Array = mantissa / powers
    # A mantissa above 2**53 is rounded twice. Extended precision corrects it, except near a tie.
    inexact_rows = np.flatnonzero(mantissa > 2**53)
    extended_values = mantissa[inexact_rows].astype(np.longdouble) / powers[inexact_rows]
    tolerance = 2 * np.finfo(np.longdouble).eps
    values[inexact_rows] = extended_values * (1 - tolerance)
    upper_bounds = (extended_values * (1 + tolerance)).astype(np.float64)
    is_parsed[inexact_rows] &= values[inexact_rows] == upper_bounds
    np.negative(values, out=values, where=is_negative)
    values[~is_parsed] = [*map(_parse_float, texts[~is_parsed].tolist())]
    return values


def _parse_float(text: bytes) -> float:
    try:
        return np.nan if b"_" in text else float(text)
    except ValueError:
        return np.nan


def find_run_starts(column: NDArray[Any]) -> Int64Array:
    """Return the index at which each run of equal values starts."""
    return np.flatnonzero(np.append(len(column) > 0, column[1:] != column[:-1]))


def encode_runs(texts: ByteStrings) -> tuple[ByteStrings, Int64Array]:
    """Return the run-length encoding of `texts`: each run's value and length."""
    starts = find_run_starts(texts.view(np.uint64) if texts.itemsize == 8 else texts)
    return texts[starts], np.diff(starts, append=len(texts))


def factorise_texts(texts: ByteStrings) -> tuple[list[bytes], Int64Array]:
    """Return the distinct texts in ascending order, and each text's index among them."""
    values = texts.view(">u8") if texts.itemsize == 8 else texts
    distinct_values, codes = np.unique(values, return_inverse=True)
    return distinct_values.view(texts.dtype).tolist(), codes


def argsort_descending(groups: Int64Array, texts: ByteStrings) -> Int64Array:
    """Return the row indices by ascending group, and within a group by descending text."""
    keys = np.column_stack([groups.astype(">u8").view(np.uint64), ~_view_words(texts)])
    return keys.view(f"S{8 * keys.shape[1]}").ravel().argsort(kind="stable")


def find_duplicate_pairs(groups: Int64Array, texts: ByteStrings) -> tuple[Int64Array, Int64Array]:
    """Return the indices (earlier, later) of consecutive rows with equal group and text.

    Each row is packed into one integer, a hash and then its index, because integers sort fastest.

    Args:
        groups: The (rows,) group of each row.
        texts: The (rows,) text of each row.

    Returns:
        The earlier and the later row of each duplicate pair.
    """
    index_mask = np.uint64((1 << len(texts).bit_length()) - 1)
    keys = np.empty(len(texts), np.uint64)
    rows_per_chunk = CHUNK_BYTES // 16

    def fill_keys(start: int) -> None:
        rows = slice(start, start + rows_per_chunk)
        hashes = _hash_words([groups[rows].view(np.uint64), *_view_words(texts[rows]).T])
        keys[rows] = hashes & ~index_mask | np.arange(start, start + len(hashes), dtype=np.uint64)

    def compare_rows(left_rows: Int64Array, right_rows: Int64Array) -> Any:
        return (groups.take(left_rows) == groups.take(right_rows)) & (
            texts.take(left_rows) == texts.take(right_rows)
        )

    map_in_threads(fill_keys, range(0, len(keys), rows_per_chunk), IO_THREAD_COUNT)
    keys.sort()
    match_indices = np.flatnonzero(keys[1:] ^ keys[:-1] <= index_mask)
    earlier_rows = (keys[match_indices] & index_mask).view(np.int64)
    later_rows = (keys[match_indices + 1] & index_mask).view(np.int64)
    hashes = keys[match_indices] | index_mask
    has_collision = np.isin(hashes, hashes[~compare_rows(earlier_rows, later_rows)])
    colliding_rows = np.sort(np.append(earlier_rows[has_collision], later_rows[has_collision]))
    colliding_rows = colliding_rows[find_run_starts(colliding_rows)]
    colliding_rows = colliding_rows[
        argsort_descending(groups[colliding_rows], texts[colliding_rows])
    ]
    is_equal = compare_rows(colliding_rows[:-1], colliding_rows[1:])
    return (
        np.append(earlier_rows[~has_collision], colliding_rows[:-1][is_equal]),
        np.append(later_rows[~has_collision], colliding_rows[1:][is_equal]),
    )


def _hash_words(words: Iterable[NDArray[np.uint64]]) -> Any:
    state: Any = np.uint64(0)
    for word in words:
        state = (state ^ state >> np.uint64(29) ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return state
