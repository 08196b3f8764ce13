"""The RIF learner, which detects, refines, filters and matches concepts (figure 1)."""

import numpy as np
import torch
from torch import Tensor

from cbench import Items, Model, State, Training, inner
from cbench.models import find_unique_rows
from cbench.runtime import Float32Array, Int8Array
from cbench_rif import cooccurrence, filtering
from cbench_rif.detectors import DETECTOR_CLASSES, Detector

SHOTS_PER_BLOCK = 4096

type CandidateIndex = tuple[Tensor, Tensor | slice]
"""The unique rows of concept scores, and the index of each candidate's row."""


class Rif(Model):
    """The `rif` model. To replace a step, override `new_detector`, `refine`, `combine` or `match`.

    Attributes:
        detector: The fitted concept detector.
        fdccm: The co-occurrence matrix, of shape (concepts, concepts).
        labels_by_id: The true labels of the training shots for `index=labels`. Otherwise empty.
    """

    detector: Detector
    fdccm: Float32Array
    labels_by_id: dict[str, Int8Array]

    def new_detector(self) -> Detector:
        """Create the unfitted detector that the parameters select."""
        return DETECTOR_CLASSES[self.details["detector"]](self.context)

    def refine(self, P: Float32Array) -> Float32Array:
        """Refine the detector's output with the co-occurrence matrix.

        Args:
            P: Concept probabilities of shape (key-frames, concepts).

        Returns:
            The refined probabilities, in the same shape.
        """
        return cooccurrence.refine_scores(P, self.fdccm, self.params.refinement)

    def combine(self, P: Float32Array) -> Float32Array:
        """Combine the key-frames of one query.

        Args:
            P: The refined probabilities, of shape (key-frames, concepts).

        Returns:
            The weight of each concept, of shape (concepts,).
        """
        return filtering.compute_query_weights(P, self.params.top, self.params.combine)

    def match(self, weights: Tensor, index: Tensor) -> Tensor:
        """Score candidates by the expected number of query concepts that they have.

        Args:
            weights: The outputs of `combine`, of shape (queries, concepts).
            index: The concept scores of the candidates, of shape (candidates, concepts).

        Returns:
            Scores of shape (queries, candidates).
        """
        return inner(index, weights).T

    def fit(self, training: Training) -> None:
        """Compute the co-occurrence matrix of `training`, and train the detector."""
        labels = training.labels
        assert labels is not None
        self.concepts = list(labels.concepts)
        auxiliary_path = self.params.cooccurrence
        auxiliary_labels = training.others[auxiliary_path] if auxiliary_path else None
        self.fdccm = cooccurrence.compute_fdccm(labels, auxiliary_labels)
        self.labels_by_id = {}
        if self.params.index == "labels":
            self.labels_by_id = dict(zip(labels.ids, labels.shots, strict=True))
        self.details["detector"] = self.params.resolve_detector(training.items.has_keyframes)
        self.detector = self.new_detector()
        self.detector.fit(training.items, labels)
        self.details |= self.detector.details

    def _compute_frame_scores(self, items: Items) -> list[Float32Array]:
        """Return the refined probabilities of each shot, of shape (key-frames, concepts)."""
        frame_scores = []
        for start in range(0, len(items), SHOTS_PER_BLOCK):
            P, frame_counts = self.detector(items[start : start + SHOTS_PER_BLOCK])
            unique_rows, inverse_indices = find_unique_rows(np.asarray(P, np.float32))
            refined_scores = self.refine(unique_rows)[inverse_indices]
            frame_scores += np.split(refined_scores, np.cumsum(frame_counts)[:-1])
        return frame_scores

    def detect(self, items: Items) -> Float32Array:
        """Return the mean refined probabilities of `items`, of shape (items, concepts)."""
        return np.stack([P.mean(axis=0) for P in self._compute_frame_scores(items)])

    def index(self, candidates: Items) -> CandidateIndex:
        """Index `candidates` by their concept scores, or by their labels for `index=labels`."""
        concept_scores = self.detect(candidates)
        for row, item_id in zip(concept_scores, candidates.ids, strict=True):
            if (labels := self.labels_by_id.get(item_id)) is not None:
                known_mask = labels >= 0
                row[known_mask] = labels[known_mask]
        unique_rows, inverse_indices = find_unique_rows(concept_scores)
        has_duplicates = len(unique_rows) < len(inverse_indices)
        columns = torch.from_numpy(inverse_indices) if has_duplicates else slice(None)
        return torch.from_numpy(unique_rows).to(self.context.device), columns

    def score(self, queries: Items, candidates: CandidateIndex) -> Tensor:
        """Match the combined concepts of `queries` against `candidates`."""
        index, columns = candidates
        weights = np.stack([self.combine(P) for P in self._compute_frame_scores(queries)])
        return self.match(torch.from_numpy(weights).to(index), index)[:, columns]

    def _format_concepts(self, scores: Float32Array) -> list[str]:
        """Format the concepts that have non-zero `scores`, in descending order of score."""
        columns = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        return [
            f"{self.concepts[column]}\N{NO-BREAK SPACE}{scores[column]:.2f}" for column in columns
        ]

    def explain(self, queries: Items) -> list[dict[str, list[str]]]:
        """List the concepts of each key-frame of `queries`, and those that are searched for."""
        explanations = []
        for P in self._compute_frame_scores(queries):
            explanation = {}
            if len(P) > 1:
                detected_scores = P * filtering.select_top_concepts(P, self.params.top)
                for frame_number, scores in enumerate(detected_scores, 1):
                    explanation[f"Key-frame {frame_number}"] = self._format_concepts(scores)
            explanation["Searched for"] = self._format_concepts(self.combine(P))
            explanations.append(explanation)
        return explanations

    def state(self) -> State:
        """Serialise the model and its detector under the keys of the model format."""
        label_matrix = np.array(list(self.labels_by_id.values()), np.int8)
        return {
            "concepts": self.concepts,
            "fdccm": self.fdccm,
            "known": {"ids": list(self.labels_by_id), "marks": label_matrix},
            "name": self.details["detector"],
            "detector": self.detector.state(),
        }

    def restore(self, state: State) -> None:
        """Load the model and its detector from `state`."""
        self.concepts = state["concepts"]
        self.fdccm = state["fdccm"]
        self.labels_by_id = dict(zip(state["known"]["ids"], state["known"]["marks"], strict=True))
        self.details["detector"] = state["name"]
        self.detector = self.new_detector()
        self.detector.restore(state["detector"])
