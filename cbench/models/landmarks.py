"""The Nyström approximation, which replaces the N × N Gram matrix by an N × m landmark matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cbench.data.items import Items
from cbench.models.kernel import Kernel, Points
from cbench.models.linalg import inner
from cbench.registry.shared_params import LandmarkParams
from cbench.runtime.memory import check_memory

# Both limits are constants, because results must not depend on the available memory.
MAX_EXACT_ITEM_COUNT = 10_000
DEFAULT_LANDMARK_COUNT = 1024
# An eigenvalue below this fraction of the largest eigenvalue is float32 rounding error.
EIGENVALUE_TOLERANCE = 1e-6
# A residual below this fraction of κ(x, x) is float32 rounding error.
RESIDUAL_TOLERANCE = 1e-4


def get_landmark_count(
    params: LandmarkParams, item_count: int, total_item_count: int = 0
) -> int | None:
    """Resolve the `landmarks` parameter for a training set.

    Args:
        params: The learner's parameters.
        item_count: The number of items to fit on.
        total_item_count: The size of the full training set, if the items are a subset of it. The
            subset then gets the same default, because it selects the final fit's hyperparameters.

    Returns:
        The number of landmarks, or None if the fit is exact.
    """
    landmark_count = params.landmarks
    if landmark_count is None:
        is_large = max(item_count, total_item_count) > MAX_EXACT_ITEM_COUNT
        landmark_count = DEFAULT_LANDMARK_COUNT if is_large else 0
    return landmark_count if 0 < landmark_count < item_count else None


def sample_landmark_rows(landmark_count: int, item_count: int, seed: int) -> Tensor:
    """Sample landmarks uniformly, without replacement.

    Args:
        landmark_count: The number of landmarks.
        item_count: The number of training items.
        seed: The random seed.

    Returns:
        (landmark_count,) rows of the training items, in ascending order.
    """
    rows = np.random.default_rng([seed, item_count]).permutation(item_count)[:landmark_count]
    return torch.from_numpy(np.sort(rows))


def find_training_rows(
    candidates: Items, training_ids: Sequence[str], bytes_per_candidate: int, device: str
) -> Tensor:
    """Find each candidate among the training items, after checking that the index fits in memory.

    Args:
        candidates: The items to index.
        training_ids: The ids of the training items, in row order.
        bytes_per_candidate: The memory that the caller's index requires for one candidate.
        device: The device that stores the index.

    Returns:
        (candidates,) each candidate's index in `training_ids`, or −1 for a new item.

    Raises:
        CbenchError: The index exceeds the free memory of `device`.
    """
    operation = f"Indexing {len(candidates):,} candidates"
    hint = "Use fewer items, or refit the model with a small positive value of landmarks."
    check_memory(bytes_per_candidate * len(candidates), operation, hint, device)
    row_by_id = {item_id: row for row, item_id in enumerate(training_ids)}
    return torch.tensor([row_by_id.get(item_id, -1) for item_id in candidates.ids])


@dataclass(frozen=True)
class Gram:
    """A kernel's values on N training items.

    Attributes:
        K: (N, m) κ between the items and the m landmarks, or (N, N) without landmarks.
        diagonal: (N,) κ(x, x) for each item.
        landmark_rows: (m,) the rows of the landmarks, or None without landmarks.
    """

    K: Tensor
    diagonal: Tensor
    landmark_rows: Tensor | None

    @classmethod
    def fit(
        cls, kernel: Kernel, vectors: Tensor, landmark_rows: Tensor | None
    ) -> tuple[Gram, Points]:
        """Fit a kernel, and evaluate it on the training vectors.

        Args:
            kernel: An unfitted, symmetric kernel. It is fitted in place.
            vectors: (N, d) the training vectors.
            landmark_rows: (m,) the rows of the landmarks, or None for the full matrix.

        Returns:
            The matrix, and the points of its columns: the landmarks, or else all items.
        """
        kernel.fit(vectors)
        points = kernel.prepare_points(vectors)
        if landmark_rows is None:
            K = kernel.compute_gram(points)
            return cls(K, K.diagonal().clone(), None), points
        landmark_points = points[landmark_rows]
        K = kernel.compute_matrix(points, landmark_points)
        return cls(K, kernel.compute_diagonal(points), landmark_rows), landmark_points

    def blend_with(self, other: Gram, weight: float) -> None:
        """Replace the values in place by (1 − weight) · self + weight · other.

        Args:
            other: A matrix of the same items and landmarks.
            weight: The interpolation weight of `other`, from 0 to 1.
        """
        self.K.lerp_(other.K, weight)
        self.diagonal.lerp_(other.diagonal, weight)


@dataclass(frozen=True)
class Nystrom:
    """The Nyström approximation K ≈ φ·φᵀ + diag(residual) of a Gram matrix K (N, N).

    It is exact on the diagonal, and in the rows and columns of the m landmarks. The residual is the
    squared length of an item's component that is treated as orthogonal to all other items. It lets
    a learner fit per-item effects, such as popularity.

    Attributes:
        whitening: (m, rank) the matrix that maps any item x to φ(x) = κ(x, landmarks) · whitening.
        phi: (N, rank) φ(x) for each training item.
        residual: (N,) κ(x, x) − ‖φ(x)‖² for each training item.
    """

    whitening: Tensor
    phi: Tensor
    residual: Tensor

    @classmethod
    def of(cls, gram: Gram) -> Nystrom:
        """Compute the approximation from the eigendecomposition of the landmarks' Gram matrix.

        Args:
            gram: The output of `Gram.fit` with landmarks.

        Returns:
            The approximation, without the components whose eigenvalues are rounding error.
        """
        eigenvalues, eigenvectors = torch.linalg.eigh(gram.K[gram.landmark_rows].double())
        component_mask = eigenvalues > EIGENVALUE_TOLERANCE * eigenvalues[-1].abs()
        # If no eigenvalue is positive, φ is one column of zeros.
        rank = max(int(component_mask.sum()), 1)
        whitening = torch.where(component_mask, eigenvectors * eigenvalues.rsqrt(), 0)
        whitening = whitening[:, -rank:].to(gram.K)
        phi = inner(gram.K, whitening.T).contiguous()
        residual = gram.diagonal - phi.norm(dim=1).square()
        residual = torch.where(residual > RESIDUAL_TOLERANCE * gram.diagonal.abs(), residual, 0)
        return cls(whitening, phi, residual)
