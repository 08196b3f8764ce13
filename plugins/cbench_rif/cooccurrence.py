"""Refinement by the foreground-driven concept co-occurrence matrix, the FDCCM (section 3.2)."""

import numpy as np

from cbench import CbenchError, Labels
from cbench.data import normalise_concept_name
from cbench.runtime import Float32Array


def compute_ccm(labels: Labels) -> Float32Array:
    """Compute the concept co-occurrence matrix.

    Args:
        labels: The labels of the key-frames.

    Returns:
        M of shape (concepts, concepts). Among the key-frames that have concept f and a known label
        for concept b, M[f, b] is the fraction that have b. It is NaN if there are none.
    """
    present_mask = (labels.frames == 1).astype(np.float32)
    known_mask = (labels.frames >= 0).astype(np.float32)
    with np.errstate(invalid="ignore"):
        return np.asarray(present_mask.T @ present_mask / (present_mask.T @ known_mask))


def compute_global_ccm(auxiliary_labels: Labels, concepts: tuple[str, ...]) -> Float32Array:
    """Compute the co-occurrence matrix of a second dataset, matching concepts by name.

    Args:
        auxiliary_labels: The labels of the second dataset.
        concepts: The names of the rows and columns of the result.

    Returns:
        A matrix of shape (concepts, concepts), with NaN for a concept that the dataset lacks.

    Raises:
        CbenchError: The dataset has fewer than two of `concepts`.
    """
    column_by_name = {
        normalise_concept_name(name): column
        for column, name in enumerate(auxiliary_labels.concepts)
    }
    columns = np.array([column_by_name.get(normalise_concept_name(name), -1) for name in concepts])
    shared_concept_count = np.count_nonzero(columns >= 0)
    if shared_concept_count < 2:
        raise CbenchError(
            f"The cooccurrence dataset has {shared_concept_count} of the training shots' concepts; "
            f"expected at least 2. Use the same concept names, such as {concepts[0]!r}."
        )
    # The index -1 selects the padding.
    padded_matrix = np.pad(compute_ccm(auxiliary_labels), (0, 1), constant_values=np.nan)
    return np.asarray(padded_matrix[np.ix_(columns, columns)])


def compute_fdccm(labels: Labels, auxiliary_labels: Labels | None) -> Float32Array:
    """Compute the FDCCM of equation 1.

    Args:
        labels: The training labels. A concept without a role is both foreground and background.
        auxiliary_labels: The labels of a second dataset, whose matrix is averaged in. An entry
            that only one matrix defines keeps its value.

    Returns:
        M of shape (concepts, concepts). M[f, b] is NaN unless f is a foreground concept and b is a
        different, background concept.
    """
    M = compute_ccm(labels)
    if auxiliary_labels is not None:
        G = compute_global_ccm(auxiliary_labels, labels.concepts)
        M = (np.fmin(M, G) + np.fmax(M, G)) / 2
    roles = np.array([labels.roles.get(name, "") for name in labels.concepts])
    M[roles == "background", :] = np.nan
    M[:, roles == "foreground"] = np.nan
    np.fill_diagonal(M, np.nan)
    return M


def refine_scores(P: Float32Array, M: Float32Array, max_weight: float) -> Float32Array:
    """Move each background score towards its expected value given the foreground scores.

    Args:
        P: Concept probabilities of shape (key-frames, concepts).
        M: The FDCCM, of shape (concepts, concepts).
        max_weight: The maximum weight of the expected value, from 0 to 1.

    Returns:
        The refined probabilities, in the shape of `P`.
    """
    defined_mask = ~np.isnan(M)
    foreground_mass = P @ defined_mask.astype(P.dtype)
    expected_scores = P @ np.nan_to_num(M) / np.maximum(foreground_mass, 1e-30)
    return np.asarray(P + max_weight * np.minimum(foreground_mass, 1) * (expected_scores - P))
