"""The models of the learners `random`, `popularity` and `raw`."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cbench import Formation, Items, Model, Points, State, Training
from cbench.models import find_unique_rows, gather_columns


class Random(Model):
    """Scores all candidates equally, so that the runner's seeded tie-breaking orders them."""

    def score(self, queries: Items, candidates: Items) -> NDArray[np.float32]:
        """Return zeros with shape (queries, candidates)."""
        return np.zeros((len(queries), len(candidates)), np.float32)

    def state(self) -> State:
        """Return an empty state, because the model learns nothing."""
        return {}

    def restore(self, state: State) -> None:
        """Ignore `state`, which is empty."""


class Popularity(Model):
    """Scores a candidate by the number of training lists that contain it, for every query."""

    def fit(self, training: Training) -> None:
        """Count the lists in `training` that contain each training item."""
        ids = training.items.ids
        list_counts = training.count_incoming_links()
        self.count_by_id = Counter(dict(zip(ids, list_counts.tolist(), strict=True)))

    def index(self, candidates: Items) -> NDArray[np.float32]:
        """Return the list count of each of `candidates`, which is 0 for a new item."""
        return np.array([self.count_by_id[item_id] for item_id in candidates.ids], np.float32)

    def score(self, queries: Items, candidates: NDArray[np.float32]) -> NDArray[np.float32]:
        """Repeat the list counts `candidates` for each of `queries`."""
        return np.tile(candidates, (len(queries), 1))

    def state(self) -> State:
        """Return the list counts by item id."""
        return {"counts": dict(self.count_by_id)}

    def restore(self, state: State) -> None:
        """Load the list counts from `state`."""
        self.count_by_id = Counter(state["counts"])


class Raw(Model):
    """Scores a pair by the kernel of its formed vectors, without using the training lists."""

    def fit(self, training: Training) -> None:
        """Fit the scaling and the kernel on the features of the training items."""
        self.formation = Formation.fit(self.params, training.items)
        self.kernel = self.context.kernel()
        self.kernel.fit(self._to_tensor(self.formation(training.items)))

    def _to_tensor(self, array: NDArray[Any]) -> Tensor:
        """Return `array` as a tensor on the run's device."""
        return torch.from_numpy(array).to(self.context.device)

    def index(self, candidates: Items) -> tuple[Points, Tensor]:
        """Return the points of the unique `candidates`, and each candidate's index among them."""
        vectors, inverse_indices = find_unique_rows(self.formation(candidates))
        points = self.kernel.prepare_points(self._to_tensor(vectors))
        return points, self._to_tensor(inverse_indices)

    def score(self, queries: Items, candidates: tuple[Points, Tensor]) -> Tensor:
        """Return the kernel's rank scores with shape (queries, candidates)."""
        candidate_points, inverse_indices = candidates
        query_points = self.kernel.prepare_points(self._to_tensor(self.formation(queries)))
        scores = self.kernel.compute_rank_scores(query_points, candidate_points)
        return gather_columns(scores, inverse_indices)

    def state(self) -> State:
        """Return the states of the formation and the kernel."""
        return {"formation": self.formation.state, "kernel": self.kernel.state}

    def restore(self, state: State) -> None:
        """Rebuild the formation and the kernel from `state`."""
        self.formation = Formation(self.params, state["formation"])
        self.kernel = self.context.kernel()
        self.kernel.state = state["kernel"]
