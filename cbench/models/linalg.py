"""Matrix products and distances, which dominate the running time."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

# ‖x‖² + ‖y‖² − 2⟨x, y⟩ suffers catastrophic cancellation below this fraction of ‖x‖² + ‖y‖².
CANCELLATION_THRESHOLD = 1e-2
# Exact distances are computed from at most this many coordinate differences at a time.
MAX_DIFFERENCE_COUNT = 1 << 22
# A wide product is computed in blocks of this many columns, so that each block is transposed
# within the CPU cache.
COLUMN_BLOCK_SIZE = 4096
MIN_CONVOLUTION_ROW_COUNT = 16


def inner(x: Tensor, y: Tensor) -> Tensor:
    """Compute the inner products of all pairs of rows, `x @ y.T`, with a fast path for the CPU.

    Args:
        x: (n, d) vectors.
        y: (m, d) vectors.

    Returns:
        (n, m) the inner products. The tensor may be a non-contiguous, transposed view.
    """
    requires_grad = x.requires_grad or y.requires_grad
    is_small = min(len(x), len(y)) < MIN_CONVOLUTION_ROW_COUNT
    if x.is_cuda or requires_grad or x.dtype != torch.float32 or is_small:
        return x @ y.T
    if len(x) < COLUMN_BLOCK_SIZE < len(y) // 4:
        product = x.new_empty(len(x), len(y))
        product_blocks = product.split(COLUMN_BLOCK_SIZE, dim=1)
        for product_block, y_block in zip(product_blocks, y.split(COLUMN_BLOCK_SIZE), strict=True):
            product_block.copy_(inner(x, y_block))
        return product
    if len(x) < len(y):
        return inner(y, x).T
    # A 1 × 1 convolution runs through oneDNN in full float32 precision, up to twice as fast as `@`.
    # oneDNN repacks only the filters, so the smaller operand is used as the filters.
    image = x.contiguous().view(1, 1, len(x), -1).permute(0, 3, 1, 2)
    return torch.conv2d(image, y[:, :, None, None])[0, :, 0].T


def gather_columns(scores: Tensor, column_indices: ArrayLike) -> Tensor:
    """Compute `scores[:, column_indices]`, to expand scores of unique vectors to all candidates.

    Args:
        scores: (n, m) a matrix, which may be a transposed view.
        column_indices: (candidates,) the columns, such as the inverse indices from
            `find_unique_rows`.

    Returns:
        (n, candidates) the selected columns, or `scores` itself if the indices are 0 to m − 1.
    """
    indices = torch.as_tensor(column_indices, device=scores.device)
    if torch.equal(indices, torch.arange(scores.shape[1], device=scores.device)):
        return scores
    if scores.is_contiguous():
        return scores.gather(1, indices.expand(len(scores), -1))
    return scores.T.index_select(0, indices).T


def distances(x: Tensor, y: Tensor) -> Tensor:
    """Compute the Euclidean distances between all pairs of rows.

    Args:
        x: (n, d) vectors.
        y: (m, d) vectors.

    Returns:
        (n, m) the distances. The distance between equal rows is exactly 0, with a zero gradient.
    """
    if len(x) < len(y):
        return distances(y, x).T
    squared_norm_sums = x.norm(dim=1).square()[:, None] + y.norm(dim=1).square()
    squared_distances = torch.add(squared_norm_sums, inner(x, y), alpha=-2)
    close_pairs = (squared_distances <= squared_norm_sums.mul_(CANCELLATION_THRESHOLD)).nonzero()
    close_indices = (close_pairs[:, 0], close_pairs[:, 1])
    # These entries are recomputed below. The placeholder keeps the square root's gradient finite.
    squared_distances[close_indices] = 1
    # Unlike indexing, `embedding` sums the gradients of a repeated row in a deterministic order.
    exact_distances = [
        (torch.embedding(x, pairs[:, 0]) - torch.embedding(y, pairs[:, 1])).norm(dim=1)
        for pairs in close_pairs.split(max(1, MAX_DIFFERENCE_COUNT // x.shape[1]))
    ]
    distance_matrix = squared_distances.sqrt_()
    if distance_matrix.requires_grad:
        return distance_matrix.index_put(close_indices, torch.cat(exact_distances))
    return distance_matrix.index_put_(close_indices, torch.cat(exact_distances))
