"""The base class of kernels, and their evaluation on the torch and KeOps backends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cbench.errors import CbenchError
from cbench.models import keops
from cbench.models.linalg import inner

# Matrices are computed in tiles of at most this many values, which bounds temporary memory.
CHUNK_SIZE = 1 << 21
MIN_TILE_WIDTH = 1024
GRAM_BLOCK_SIZE = 512
DIAGONAL_BLOCK_SIZE = 256


@dataclass(frozen=True)
class Points:
    """Vectors after a kernel's per-item preprocessing. `len` and indexing apply to the rows.

    Attributes:
        vectors: (n, d) the output of `Kernel.embed`.
        offsets: (n,) the output of `Kernel.offset`, or None if the kernel has no offset.
    """

    vectors: Tensor
    offsets: Tensor | None

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: slice | Tensor) -> Points:
        return Points(self.vectors[rows], None if self.offsets is None else self.offsets[rows])

    def to_float64(self) -> Points:
        """Return the points with `vectors` converted to float64."""
        return Points(self.vectors.double(), self.offsets)


class Kernel(ABC):
    """The base class of similarity functions. A higher value means a more similar pair.

    κ(x, y) = link(closeness(embed(x), embed(y)) + offset(x) + offset(y))

    A subclass must implement `closeness`, and may override `fit`, `embed`, `offset`, `link` and
    `formula`. Learners evaluate a kernel by calling it, or with the `compute_*` methods.

    Args:
        params: An instance of the `params` class of the kernel's `Similarity` declaration.
        backend: "torch" to evaluate `closeness`, or "keops" to evaluate `formula`.

    Attributes:
        params: The kernel's parameters.
        backend: The name of the backend.
        state: The tensors that `fit` learns. A saved model stores only these.
        margin: The default triplet margin. It should suit the range of `compute_triplet_scores`.
    """

    margin = 0.1

    def __init__(self, params: Any, backend: str = "torch") -> None:
        self.params = params
        self.backend = backend
        self.state: dict[str, Tensor] = {}

    def fit(self, x: Tensor) -> None:  # noqa: B027 (optional)
        """Learn values such as a bandwidth, and store them in `state`. The default learns none.

        Args:
            x: (n, d) the training vectors.
        """

    def embed(self, x: Tensor) -> Tensor:
        """Transform each vector independently of the others.

        Args:
            x: (n, d) input vectors.

        Returns:
            The n embedded vectors. The default returns `x`.
        """
        return x

    def offset(self, x: Tensor) -> Tensor | None:
        """Compute a per-item term that is added to `closeness`.

        Args:
            x: (n, d) embedded vectors.

        Returns:
            (n,) the offsets, or None (the default) for no offset.
        """
        return None

    @abstractmethod
    def closeness(self, x: Tensor, y: Tensor) -> Tensor:
        """Compare all pairs of embedded vectors.

        Args:
            x: (n, d) embedded vectors.
            y: (m, d) embedded vectors.

        Returns:
            (n, m) values that are higher for more similar pairs.
        """

    def formula(self, x: Any, y: Any) -> Any:
        """Express `closeness` as a KeOps formula. Only `--backend keops` requires this method.

        Args:
            x: A KeOps lazy tensor of embedded vectors.
            y: A second KeOps lazy tensor of embedded vectors.

        Returns:
            A scalar formula of `x` and `y`.

        Raises:
            CbenchError: The subclass does not override this method.
        """
        raise CbenchError(f"{type(self).__name__} has no KeOps formula. Use --backend torch.")

    def link(self, closeness: Any) -> Any:
        """Apply an increasing function elementwise. Ranking omits it, so it must preserve order.

        Args:
            closeness: The sum of `closeness` and the offsets, as a tensor or a KeOps lazy tensor.

        Returns:
            The values of κ, of the same type. The default returns `closeness`.
        """
        return closeness

    def get_triplet_kernel(self) -> Kernel:
        """Return the unfitted kernel that a `TripletNetwork` uses. The default is `self`."""
        return self

    def compute_triplet_scores(self, plus: Tensor, minus: Tensor) -> tuple[Tensor, Tensor]:
        """Convert rank scores to the similarities that the triplet loss compares.

        Args:
            plus: The output of `compute_rank_scores` for the pairs (p, p⁺).
            minus: The output for the pairs (p, p⁻). It must broadcast with `plus`.

        Returns:
            S(p, p⁺) and S(p, p⁻). The default applies `link` to each argument.
        """
        return self.link(plus), self.link(minus)

    def prepare_points(self, x: Tensor) -> Points:
        """Apply `embed` and `offset`, so that they run once per item.

        Args:
            x: (n, d) input vectors.

        Returns:
            The points that the `compute_*` methods accept.
        """
        embedded_vectors = self.embed(x)
        return Points(embedded_vectors, self.offset(embedded_vectors))

    def export_state(self, points: Points) -> dict[str, Any]:
        """Serialise the fitted kernel together with a set of points.

        Args:
            points: The points to save, usually those of the training items or landmarks.

        Returns:
            A dict to include in `Model.state`.
        """
        return {"kernel_state": self.state, "vectors": points.vectors, "offsets": points.offsets}

    def restore_state(self, saved_state: dict[str, Any]) -> Points:
        """Load a saved state instead of calling `fit`.

        Args:
            saved_state: The output of `export_state`.

        Returns:
            The points that were saved with the kernel.
        """
        self.state = saved_state["kernel_state"]
        return Points(saved_state["vectors"], saved_state["offsets"])

    def compute_matrix(self, x: Points, y: Points) -> Tensor:
        """Compute κ for all pairs of points.

        Args:
            x: n points.
            y: m points.

        Returns:
            (n, m) the values of κ.
        """
        return self._compute_pairwise(x, y, apply_link=True)

    def compute_gram(self, x: Points) -> Tensor:
        """Compute `compute_matrix(x, x)` at half the cost. The kernel must be symmetric.

        Args:
            x: n points.

        Returns:
            (n, n) the Gram matrix.
        """
        K = x.vectors.new_empty(len(x), len(x))
        for start in range(0, len(x), GRAM_BLOCK_SIZE):
            rows = slice(start, start + GRAM_BLOCK_SIZE)
            block = self.compute_matrix(x[start:], x[rows])
            K[start:, rows] = block
            K[rows, start:] = block.T
        return K

    def compute_diagonal(self, x: Points) -> Tensor:
        """Compute the diagonal of the Gram matrix.

        Args:
            x: n points.

        Returns:
            (n,) κ(x, x) for each point.
        """
        block_starts = range(0, len(x), DIAGONAL_BLOCK_SIZE)
        blocks = (x[start : start + DIAGONAL_BLOCK_SIZE] for start in block_starts)
        return torch.cat([self.compute_matrix(block, block).diagonal() for block in blocks])

    def compute_rank_scores(self, x: Points, y: Points) -> Tensor:
        """Compute scores in the same order as κ. They omit `link`, so they do not underflow.

        Args:
            x: n points.
            y: m points.

        Returns:
            (n, m) the sum of `closeness` and the offsets.
        """
        return self._compute_pairwise(x, y, apply_link=False)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute κ for all pairs of input vectors.

        Args:
            x: (n, d) input vectors.
            y: (m, d) input vectors.

        Returns:
            (n, m) the values of κ.
        """
        return self.compute_matrix(self.prepare_points(x), self.prepare_points(y))

    def _compute_pairwise(self, x: Points, y: Points, apply_link: bool) -> Tensor:
        """Return the (n, m) values of `_compute_tile` for `x` and `y`, one tile at a time."""
        # Tiles are wider when there are few queries and many candidates.
        tile_width = min(len(y), max(MIN_TILE_WIDTH, CHUNK_SIZE // (4 * len(x) or 1)))
        tile_height = CHUNK_SIZE // tile_width
        if len(x) <= tile_height and len(y) == tile_width and x.vectors.requires_grad:
            return self._compute_tile(x, y, apply_link)
        matrix = x.vectors.new_empty(len(x), len(y))
        for row_start in range(0, len(x), tile_height):
            rows = slice(row_start, row_start + tile_height)
            for column_start in range(0, len(y), tile_width):
                columns = slice(column_start, column_start + tile_width)
                matrix[rows, columns] = self._compute_tile(x[rows], y[columns], apply_link)
        return matrix

    def _compute_tile(self, x: Points, y: Points, apply_link: bool) -> Tensor:
        """Return closeness(x, y) + offset(x) + offset(y), with `link` applied if `apply_link`."""
        uses_keops = self.backend == "keops"
        if uses_keops:
            values = self.formula(*keops.create_variables(x.vectors, y.vectors))
        else:
            values = self.closeness(x.vectors, y.vectors)
        if x.offsets is not None and y.offsets is not None:
            x_offsets = x.offsets[:, None].to(x.vectors)
            y_offsets = y.offsets[:, None].to(x.vectors)
            if uses_keops:
                x_offsets, y_offsets = keops.create_variables(x_offsets, y_offsets)
            else:
                y_offsets = y_offsets.T
            values = values + x_offsets + y_offsets
        if apply_link:
            values = self.link(values)
        return keops.evaluate_formula(values) if uses_keops else torch.as_tensor(values)


class NormalisedDotProduct(Kernel):
    """The kernel κ(x, y) = ⟨x, y⟩ / (‖x‖·‖y‖). It is 0 if either vector is zero."""

    def embed(self, x: Tensor) -> Tensor:
        """Scale each nonzero row of `x` (n, d) to unit norm."""
        norms = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=torch.float64)
        return x / torch.where(norms > 0, norms, 1).to(x.dtype)

    def closeness(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the (n, m) inner products of `x` (n, d) and `y` (m, d)."""
        return inner(x, y)

    def formula(self, x: Any, y: Any) -> Any:
        """Return the inner product of the lazy tensors `x` and `y`."""
        return x | y
