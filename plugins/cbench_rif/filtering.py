"""Ranked intersection filtering (section 3.3), and simpler rules for combining key-frames."""

import numpy as np

from cbench.runtime import BoolArray, Float32Array


def select_top_concepts(P: Float32Array, top: int) -> BoolArray:
    """Select the detected concepts of each key-frame from its scores alone.

    Args:
        P: Concept probabilities of shape (key-frames, concepts).
        top: The number of concepts to select. Concepts that tie at that rank are all selected.

    Returns:
        A mask in the shape of `P`.
    """
    thresholds = np.sort(P, axis=-1)[..., [-min(top, P.shape[-1])]]
    return np.asarray(thresholds <= P)


def intersect_concepts(P: Float32Array, detection_mask: BoolArray) -> Float32Array:
    """Apply RIF: select the concepts that are detected in every key-frame.

    If the intersection is empty, the concepts that are detected most often are selected.

    Args:
        P: Concept probabilities of shape (key-frames, concepts).
        detection_mask: The detected concepts, in the shape of `P`.

    Returns:
        The mean score of each selected concept and 0 for the others, of shape (concepts,).
    """
    detection_counts = detection_mask.sum(axis=0)
    return np.where(detection_counts == detection_counts.max(), P.mean(axis=0), 0)


def compute_query_weights(P: Float32Array, top: int, combine: str) -> Float32Array:
    """Combine the key-frames of one query.

    Args:
        P: Concept probabilities of shape (key-frames, concepts).
        top: The number of detected concepts per key-frame.
        combine: `intersection`, `union`, `first` or `mean`.

    Returns:
        The weight of each concept in the search, of shape (concepts,).
    """
    if combine == "union":
        return np.where(select_top_concepts(P, top).any(axis=0), P.mean(axis=0), 0)
    if combine != "intersection":
        P = P[:1] if combine == "first" else P.mean(axis=0, keepdims=True)
    return intersect_concepts(P, select_top_concepts(P, top))
