"""Partitions candidates into training items and new items.

A predicted list has entries only for training items, so the two kinds are scored differently.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cbench import Formation, Items
from cbench.models import find_training_rows, find_unique_rows

CANDIDATE_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class CandidatePartition:
    """The training candidates, followed by the distinct new candidates.

    Attributes:
        training_rows: The training row of each candidate that is a training item.
        new_vector_blocks: The distinct formed vectors of the new candidates, in blocks.
        inverse_indices: (candidates,) each candidate's index in `training_rows` followed by the
            rows of `new_vector_blocks`.
    """

    training_rows: Tensor
    new_vector_blocks: tuple[Tensor, ...]
    inverse_indices: Tensor

    @classmethod
    def from_items(
        cls,
        candidates: Items,
        training_ids: Sequence[str],
        formation: Formation,
        device: str,
        bytes_per_candidate: int,
    ) -> CandidatePartition:
        """Partition candidates by id.

        Args:
            candidates: The items to partition.
            training_ids: The ids that a predicted list has entries for, in order.
            formation: Forms the vectors of the new candidates.
            device: The device of the returned tensors.
            bytes_per_candidate: The size of one candidate in the caller's index.

        Returns:
            The partition.

        Raises:
            CbenchError: If the index would exceed the free memory, or the candidates' features do
                not match `formation`.
        """
        rows = find_training_rows(candidates, training_ids, bytes_per_candidate, device)
        formation.validate_items(candidates)
        training_mask = rows >= 0
        new_indices = np.flatnonzero(rows < 0)
        inverse_indices = training_mask.cumsum(0) - 1
        new_vector_blocks: tuple[Tensor, ...] = ()
        if len(new_indices):
            vectors, vector_indices = find_unique_rows(formation(candidates[new_indices]))
            inverse_indices[new_indices] = training_mask.sum() + torch.from_numpy(vector_indices)
            new_vector_blocks = torch.from_numpy(vectors).to(device).split(CANDIDATE_BLOCK_SIZE)
        return cls(rows[training_mask].to(device), new_vector_blocks, inverse_indices.to(device))
