"""The NumPy tokeniser agrees with Python's string and float functions."""

import re

import numpy as np
import pytest

from cbench.formats import byte_columns


@pytest.mark.parametrize("seed", range(10))
def test_any_text_is_split_as_python_splits_it(seed, monkeypatch):
    monkeypatch.setattr(byte_columns, "CHUNK_BYTES", 200)
    tokens = [b" ", b" ", b"\t", b"\f", b"\n", b"\r", b"\r\n", b"#", b"a", b"\x01\xff", b"1234567"]
    content = b"".join(
        tokens[index] for index in np.random.default_rng(seed).integers(11, size=3000)
    )
    rows = [row for row in map(bytes.split, content.splitlines()) if row and row[0][:1] != b"#"]
    field_counts, *columns = byte_columns.read_columns(
        content, lambda lines: (lines.field_counts, *map(lines.get_column, range(4)))
    )
    assert field_counts.tolist() == [*map(len, rows)]
    assert np.transpose(columns).tolist() == [(row + [b""] * 4)[:4] for row in rows]


def test_parsed_floats_equal_those_of_python():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=20_000) * 10.0 ** rng.integers(-6, 20, 20_000)).tolist()
    texts = [*map(repr, values), *(f"{value:.{rng.integers(20)}f}" for value in values)]
    texts += ["".join(rng.choice([*"0019.-+e_,"], rng.integers(6))) for _ in range(3000)]
    # Ties between two floats, and values next to those ties.
    texts += [f"{2**53 + n}{suffix}" for n in range(9) for suffix in ("", ".001", ".999")]
    texts += [str(2**64 + 5), "0" * 30 + "1", "1" + "0" * 19 + ".5", "1e999"]
    decimal_pattern = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
    expected = [float(text) if decimal_pattern.fullmatch(text) else np.nan for text in texts]
    np.testing.assert_array_equal(byte_columns.parse_floats(np.array(texts, "S")), expected)


@pytest.mark.parametrize("bit_count", [0, 6, 64])
def test_duplicate_pairs_are_exact_under_hash_collisions(bit_count, monkeypatch):
    hash_words = byte_columns._hash_words
    hash_mask = np.uint64(2**64 - 2 ** (64 - bit_count))
    monkeypatch.setattr(byte_columns, "_hash_words", lambda words: hash_words(words) & hash_mask)
    rng = np.random.default_rng(0)
    groups = rng.integers(5, size=400)
    texts = [b"document%d" % number for number in rng.integers(60, size=400)]
    previous_rows = {}
    expected_pairs = []
    for row, key in enumerate(zip(groups.tolist(), texts, strict=True)):
        if key in previous_rows:
            expected_pairs.append((previous_rows[key], row))
        previous_rows[key] = row
    earlier_rows, later_rows = byte_columns.find_duplicate_pairs(groups, np.array(texts))
    assert sorted(zip(earlier_rows, later_rows, strict=True)) == sorted(expected_pairs)
