"""Accumulates the update counts and the loss curve of one member."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from cbench.models import SolverUpdates

CURVE_POINT_COUNT = 20


class TrainingStats:
    """Running statistics of a solver's updates.

    Args:
        triplet_count: The total number of triplets that will be applied.
        margin: The margin of the hinge loss.

    Attributes:
        applied_count: The number of triplets applied so far.
    """

    def __init__(self, triplet_count: int, margin: float) -> None:
        self._triplet_count = triplet_count
        self._margin = margin
        self.applied_count = 0
        self._active_count = 0
        self._misordered_count = 0
        self._total_loss = 0.0
        # The cumulative triplet count and loss at each point of the curve.
        self._totals_by_point = {0: (0, 0.0)}

    def add_updates(self, updates: SolverUpdates) -> None:
        """Add one block of `updates` to the statistics."""
        self.applied_count += updates.tau.size
        self._active_count += int(np.count_nonzero(updates.tau))
        self._misordered_count += int(np.count_nonzero(updates.gap <= 0))
        self._total_loss += updates.sum_hinge_loss(self._margin)
        point_index = math.ceil(CURVE_POINT_COUNT * self.applied_count / self._triplet_count)
        self._totals_by_point[point_index] = (self.applied_count, self._total_loss)

    def to_details(self) -> dict[str, Any]:
        """Serialise the counts, and the mean loss between consecutive points of the curve."""
        curve = []
        for start_totals, end_totals in pairwise(self._totals_by_point.values()):
            start_count, start_loss = start_totals
            end_count, end_loss = end_totals
            mean_loss = (end_loss - start_loss) / (end_count - start_count)
            curve.append({"triplets": end_count, "loss": mean_loss})
        return {
            "applied": self.applied_count,
            "active": self._active_count,
            "mistakes": self._misordered_count,
            "curve": curve,
        }
