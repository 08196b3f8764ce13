"""Finds evaluated items that are exact copies of training items."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from cbench.data.items import Items
from cbench.runtime.arrays import Float32Array

BLOCK_SIZE = 256

ValueReader = Callable[[Items], Iterable[Float32Array]]


def find_copies(queries: Items, training: Items) -> set[str] | None:
    """Find the queries that a learner with these inputs cannot distinguish from training data.

    A query is a copy if all its features equal those of one training item, or if each of its
    key-frames has the bytes of a training key-frame.

    Args:
        queries: The evaluated items.
        training: The items that the learner is fitted on, with the same features and key-frames.

    Returns:
        The ids of the copies, or None if there are no features or key-frames to compare.
    """
    if not queries.features and not queries.has_keyframes:
        return None
    copy_ids: set[str] = set()
    if queries.features:
        copy_ids.update(_find_feature_copies(queries, training))
    if queries.has_keyframes:
        copy_ids.update(_find_keyframe_copies(queries, training))
    return copy_ids


def _find_keyframe_copies(queries: Items, training: Items) -> Iterator[str]:
    training_digests = {frame.digest for frames in training.keyframes() for frame in frames}
    for query_id, frames in zip(queries.ids, queries.keyframes(), strict=True):
        if all(frame.digest in training_digests for frame in frames):
            yield query_id


def _find_feature_copies(queries: Items, training: Items) -> tuple[str, ...]:
    """Return the ids of the `queries` whose features all equal those of one `training` item.

    Each comparison discards the items without a match. Vectors and mean frames are compared first,
    because hashing the dataset has cached them, so frames are read for few items.
    """
    feature_names = sorted(queries.features, key=queries.get_dimensions)
    readers: list[ValueReader] = [partial(_iter_vectors, name=name) for name in feature_names]
    readers += [
        partial(Items.frames, name=name) for name in feature_names if queries.is_sequence(name)
    ]
    digests = dict.fromkeys([*queries.ids, *training.ids], b"")
    for read_values in readers:
        for items in (queries, training):
            for item_id, value in zip(items.ids, read_values(items), strict=True):
                digests[item_id] = hashlib.sha256(digests[item_id] + value.tobytes()).digest()
        queries = _select_matches(queries, training, digests)
        training = _select_matches(training, queries, digests)
    return queries.ids


def _iter_vectors(items: Items, name: str) -> Iterator[Float32Array]:
    for start_index in range(0, len(items), BLOCK_SIZE):
        yield from items[start_index : start_index + BLOCK_SIZE].vectors(name)


def _select_matches(items: Items, references: Items, digests: dict[str, bytes]) -> Items:
    reference_digests = {digests[item_id] for item_id in references.ids}
    match_indices = [
        index for index, item_id in enumerate(items.ids) if digests[item_id] in reference_digests
    ]
    return items[match_indices]
