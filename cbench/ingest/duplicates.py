"""Finds items that have a near-duplicate in an earlier split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cbench.data.features import average_frames
from cbench.runtime.arrays import Float32Array

MAX_BLOCK_PAIRS = 1 << 25


@dataclass(frozen=True)
class Duplicate:
    """An item and its near-duplicate. The attribute names are keys of the `--json` output.

    Attributes:
        item: The item id.
        earlier: The id of the most similar item in an earlier split.
        cosine: The cosine similarity of their centred vectors.
    """

    item: str
    earlier: str
    cosine: float


def find_near_duplicates(
    vectors: Mapping[str, Float32Array], splits: Sequence[Sequence[str]], min_cosine: float
) -> Iterator[Duplicate]:
    """Compare each item with the items of earlier splits, by the cosine of the centred vectors.

    Without centring, a large offset that is common to all items would make every pair similar.

    Args:
        vectors: The vector of each item, by id. An item without a vector is skipped.
        splits: The ids of each split, earliest split first.
        min_cosine: The minimum similarity of a near-duplicate.

    Yields:
        Each item whose cosine with its nearest earlier item is at least `min_cosine`.
    """
    split_ids = [[item for item in split if item in vectors] for split in splits]
    ids = [item for split in split_ids for item in split]
    if not ids:
        return
    unit_vectors = np.stack([vectors[item] for item in ids])
    unit_vectors -= average_frames(unit_vectors)
    norms = np.sqrt(np.einsum("ij,ij->i", unit_vectors, unit_vectors, dtype=np.float64))
    unit_vectors /= np.where(norms > 0, norms, 1)[:, None]
    split_ends = np.cumsum([len(split) for split in split_ids]).tolist()
    block_size = max(1, MAX_BLOCK_PAIRS // len(ids))
    for split_start, split_end in pairwise(split_ends):
        if split_start == 0:
            continue
        for start in range(split_start, split_end, block_size):
            cosines = (
                unit_vectors[start : min(start + block_size, split_end)]
                @ unit_vectors[:split_start].T
            )
            for row, column in enumerate(cosines.argmax(axis=1)):
                # After rounding, the cosine of an exact copy is exactly 1.
                cosine = round(float(cosines[row, column]), 5)
                if cosine >= min_cosine:
                    yield Duplicate(ids[start + row], ids[column], cosine)
