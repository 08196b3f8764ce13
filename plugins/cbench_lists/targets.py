"""The regression targets: the smoothed training lists and their principal components."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cbench import Training
from cbench.runtime import check_memory, map_in_threads
from cbench_lists import TargetParams

# The exponent is below 1, so that a target grows sublinearly with the number of paths to an item.
TARGET_EXPONENT = 0.7
ROW_BLOCK_SIZE = 2048
# A block of this many columns of a dense operand stays in the CPU cache.
COLUMN_BLOCK_SIZE = 128
POWER_ITERATION_COUNT = 3
PEAK_BYTES_PER_ENTRY = 16


def build_targets(training: Training, params: TargetParams) -> sparse.csr_array:
    """Smooth the training lists with self-links and two-hop paths.

    Args:
        training: The N training items and their links.
        params: The weights of the three kinds of path.

    Returns:
        T (N, N), where T[i, j] is the relevance of item j to item i.

    Raises:
        CbenchError: If T would exceed the free memory.
    """
    item_count = len(training.items)
    link_count = len(training.links)
    coordinates = tuple(training.links.T.astype(np.int32))
    link_values = np.ones(link_count, np.float32)
    Y = sparse.csr_array((link_values, coordinates), shape=(item_count, item_count))
    P = _normalise_rows(Y)
    first_hop = _normalise_rows(Y + params.reverse * Y.T).tocsr()
    list_lengths = np.diff(Y.indptr).astype(float)
    max_entry_count = np.minimum(first_hop.astype(bool) @ list_lengths, item_count).sum()
    check_memory(
        int(PEAK_BYTES_PER_ENTRY * max_entry_count),
        f"Smoothing the lists of {item_count:,} training items",
        "Use shorter lists, or fewer items.",
    )
    self_link_weight = params.itself * item_count / link_count
    direct_links = (P + self_link_weight * sparse.eye_array(item_count)).tocsr()

    def smooth_rows(start: int) -> sparse.csr_array:
        rows = slice(start, start + ROW_BLOCK_SIZE)
        path_weights = direct_links[rows] + params.two_hop * (first_hop[rows] @ P)
        return (path_weights / (1 + params.two_hop)).power(TARGET_EXPONENT).astype(np.float32)

    block_starts = range(0, item_count, ROW_BLOCK_SIZE)
    blocks = map_in_threads(smooth_rows, block_starts, torch.get_num_threads())
    return sparse.vstack(blocks, format="csr")


def multiply_sparse(T: sparse.csr_array, X: Tensor) -> Tensor:
    """Return the product of the sparse `T` (n, N) and the dense `X` (N, d), on X's device."""
    column_indices, row_offsets, values = (
        torch.from_numpy(array).to(X.device) for array in (T.indices, T.indptr[:-1], T.data)
    )
    product_blocks = [
        torch.nn.functional.embedding_bag(
            column_indices, block.contiguous(), row_offsets, mode="sum", per_sample_weights=values
        )
        for block in X.split(COLUMN_BLOCK_SIZE, dim=1)
    ]
    return torch.cat(product_blocks, dim=1)


def compute_factors(T: sparse.csr_array, factor_count: int, device: str) -> Tensor:
    """Compute the principal components of the rows of T, with popular columns scaled down.

    A randomised range finder avoids forming the dense centred and scaled matrix M.

    Args:
        T: (N, N) the target lists.
        factor_count: The maximum number of components.
        device: The device to compute on.

    Returns:
        E (N, min(factor_count, N)), the coordinates of each row.
    """
    Tt = T.T.tocsr()
    item_count = T.shape[0]
    column_means = multiply_sparse(Tt, torch.full((item_count, 1), 1 / item_count, device=device))
    column_scales = (column_means + column_means.mean()).rsqrt()

    def find_range(X: Tensor) -> Tensor:
        """Return an orthonormal basis of M·X."""
        scaled_X = column_scales * X
        Q: Tensor = torch.linalg.qr(multiply_sparse(T, scaled_X) - column_means.T @ scaled_X).Q
        return Q

    def multiply_transposed(Q: Tensor) -> Tensor:
        """Return Mᵀ·Q."""
        return column_scales * (multiply_sparse(Tt, Q) - column_means * Q.sum(dim=0))

    Q = find_range(torch.randn(item_count, min(factor_count, item_count), device=device))
    for _ in range(POWER_ITERATION_COUNT):
        Q = find_range(torch.linalg.qr(multiply_transposed(Q)).Q)
    _, singular_values, Vt = torch.linalg.svd(multiply_transposed(Q), full_matrices=False)
    E: Tensor = Q @ Vt.T * singular_values
    return E


def _normalise_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Divide each nonzero row of `matrix` by its sum."""
    row_sums = matrix.sum(axis=1)
    return sparse.diags_array(1 / np.where(row_sums > 0, row_sums, 1)) @ matrix
