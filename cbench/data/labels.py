"""Concept labels. Two shots are relevant to each other if they share a concept."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbench.errors import CbenchError, format_names
from cbench.runtime.arrays import Float32Array, Int8Array, Int16Array
from cbench.runtime.digests import hash_json

PRESENT = 1
ABSENT = 0
UNKNOWN = -1
ROLES = ("foreground", "background")
MAX_CONCEPT_COUNT = 30_000
MAX_BLOCK_PAIRS = 1 << 22


def normalise_concept_name(concept: str) -> str:
    """Normalise a concept name for comparison.

    Args:
        concept: The unnormalised name.

    Returns:
        The case-folded NFC form, with one space for each run of whitespace, `-` and `_`.
    """
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", concept).casefold()).strip()


@dataclass(frozen=True)
class Labels:
    """The label of each shot and concept: 1 if present, 0 if absent and −1 if unknown.

    Use `Labels.of` to create one.

    Attributes:
        concepts: The sorted concept names.
        ids: The shot ids.
        frames: (rows, concepts) labels in shot order, with one row per key-frame or per shot.
        counts: (shots,) the number of rows of each shot in `frames`.
        roles: `foreground` or `background`, for each concept that has a role.
    """

    concepts: tuple[str, ...]
    ids: tuple[str, ...]
    frames: Int8Array
    counts: NDArray[np.int64]
    roles: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        concepts: Sequence[str],
        marks: Mapping[str, ArrayLike],
        roles: Mapping[str, str] | None = None,
    ) -> Labels:
        """Create labels from one array per shot.

        Args:
            concepts: The unique concept names, in the column order of `marks`.
            marks: The (concepts,) or (key-frames, concepts) labels of each shot, by id.
            roles: `foreground` or `background`, by concept name.

        Returns:
            The labels, with the concepts sorted by name.

        Raises:
            CbenchError: A concept is repeated, or a shape, a label or a role is invalid.
        """
        concept_count = len(concepts)
        if len(set(concepts)) < concept_count or not 0 < concept_count <= MAX_CONCEPT_COUNT:
            raise CbenchError(
                f"Labels have {concept_count:,} concepts with {len(set(concepts)):,} unique names; "
                f"expected 1 to {MAX_CONCEPT_COUNT:,} concepts with unique names."
            )
        matrices = [np.atleast_2d(value) for value in marks.values()]
        frames = _stack_labels(matrices, concept_count)
        roles = roles or {}
        if invalid_roles := set(roles.values()) - set(ROLES):
            raise CbenchError(
                f"Invalid role {format_names(invalid_roles)}; expected foreground or background."
            )
        order = sorted(range(concept_count), key=concepts.__getitem__)
        return cls(
            tuple(sorted(concepts)),
            tuple(marks),
            frames[:, order].astype(np.int8),
            np.array([len(matrix) for matrix in matrices]),
            {name: role for name, role in roles.items() if name in concepts},
        )

    @cached_property
    def shots(self) -> Int8Array:
        """(shots, concepts) labels: present if present in any row, absent if absent in all."""
        starts = np.cumsum(self.counts) - self.counts
        is_present = np.maximum.reduceat(self.frames, starts) == PRESENT
        return np.where(is_present, np.int8(PRESENT), np.minimum.reduceat(self.frames, starts))

    def select_shots(self, ids: Sequence[str]) -> Labels:
        """Select a subset of the shots.

        Args:
            ids: The ids of the shots.

        Returns:
            A copy of their labels, in the order of `ids`.
        """
        index_by_id = {item: index for index, item in enumerate(self.ids)}
        indices = np.array([index_by_id[item] for item in ids], np.int64)
        counts = self.counts[indices]
        offsets = np.cumsum(self.counts)[indices] - np.cumsum(counts)
        rows = np.repeat(offsets, counts) + np.arange(counts.sum())
        return Labels(self.concepts, tuple(ids), self.frames[rows], counts, dict(self.roles))

    def drop_absent_concepts(self) -> Labels:
        """Remove the concepts that are not present in any shot.

        Returns:
            A copy with the remaining concepts.
        """
        present_mask = (self.frames == PRESENT).any(axis=0)
        concepts = tuple(self.concepts[column] for column in np.flatnonzero(present_mask))
        roles = {name: role for name, role in self.roles.items() if name in concepts}
        return replace(self, concepts=concepts, frames=self.frames[:, present_mask], roles=roles)

    def get_concept_names(self, shot_index: int) -> list[str]:
        """Get the concepts of one shot.

        Args:
            shot_index: An index into `ids`.

        Returns:
            The names of the concepts that are present.
        """
        columns = np.flatnonzero(self.shots[shot_index] == PRESENT)
        return [self.concepts[column] for column in columns]

    @cached_property
    def _present_indicators(self) -> Float32Array:
        return np.asarray(self.shots == PRESENT, np.float32)

    @cached_property
    def _possible_indicators(self) -> Float32Array:
        return np.asarray(self.shots != ABSENT, np.float32)

    def count_shared_concepts(self, label_matrix: Int8Array, exact: bool) -> Int16Array:
        """Count the concepts that each row of `label_matrix` shares with each shot.

        Args:
            label_matrix: (rows, concepts) labels.
            exact: If False, a pair that shares a known concept has that lower bound as its count,
                even if it may share unknown concepts too.

        Returns:
            (rows, shots) counts, with −1 where unknown labels leave the count undetermined.
        """
        min_counts = (label_matrix == PRESENT).astype(np.float32) @ self._present_indicators.T
        gains: Int16Array = min_counts.astype(np.int16)
        if (label_matrix == UNKNOWN).any() or (self.shots == UNKNOWN).any():
            max_counts = (label_matrix != ABSENT).astype(np.float32) @ self._possible_indicators.T
            is_undetermined = max_counts > min_counts
            gains[is_undetermined if exact else is_undetermined & (gains == 0)] = -1
        return gains

    def iter_gain_blocks(self) -> Iterator[tuple[int, Int16Array]]:
        """Count the shared concepts of all pairs of shots, one block of rows at a time.

        Yields:
            The index of the block's first row, and its (rows, shots) counts as returned by
            `count_shared_concepts` with `exact=False`. The count of a shot with itself is 0.
        """
        block_size = max(1, MAX_BLOCK_PAIRS // len(self.ids))
        for start in range(0, len(self.ids), block_size):
            gains = self.count_shared_concepts(self.shots[start : start + block_size], exact=False)
            np.fill_diagonal(gains[:, start:], 0)
            yield start, gains

    @cached_property
    def related_counts(self) -> NDArray[np.int64]:
        """(shots,) the number of other shots with which each shot shares a concept."""
        return np.concatenate(
            [np.count_nonzero(gains > 0, axis=1) for _, gains in self.iter_gain_blocks()]
        )

    def compute_digest(self) -> str:
        """Hash the labels.

        Returns:
            A digest of all the attributes.
        """
        frames_digest = hashlib.sha256(self.frames.tobytes()).hexdigest()
        return hash_json(
            [self.concepts, self.ids, frames_digest, self.counts.tolist(), dict(self.roles)]
        )


def _stack_labels(
    matrices: Sequence[NDArray[np.generic]], column_count: int
) -> NDArray[np.generic]:
    """Stack the label `matrices` of all shots, or raise CbenchError if one is invalid."""
    if matrices and all(len(matrix) and matrix.shape[1:] == (column_count,) for matrix in matrices):
        frames = np.vstack(matrices)
        if np.isin(frames, (PRESENT, ABSENT, UNKNOWN)).all():
            return frames
    raise CbenchError(f"A shot's labels must be rows of {column_count} values, each 1, 0 or -1.")
