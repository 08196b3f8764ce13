"""Sampled matrix products, which compute only the entries that a mask selects.

The module `solver` defines B, D and S.
"""

import numpy as np

from cbench.runtime import BoolArray, Float32Array, Int64Array, jit_compile


@jit_compile(nogil=True, fastmath={"contract", "reassoc"})
def _add_column_products(
    S: Float32Array, column: int, X: Float32Array, y: Float32Array, row_mask: BoolArray
) -> None:
    """Add X[row, :len(y)] · y to S[row, column] for each row in `row_mask`."""
    rows = np.flatnonzero(row_mask)
    last_index = len(rows) - 1
    # Unrolled, so that four rows use one pass over y. The last row repeats to fill its group.
    for start in range(0, len(rows), 4):
        row_0 = rows[start]
        row_1 = rows[min(start + 1, last_index)]
        row_2 = rows[min(start + 2, last_index)]
        row_3 = rows[min(start + 3, last_index)]
        x_0 = X[row_0]
        x_1 = X[row_1]
        x_2 = X[row_2]
        x_3 = X[row_3]
        sum_0 = S[row_0, column]
        sum_1 = S[row_1, column]
        sum_2 = S[row_2, column]
        sum_3 = S[row_3, column]
        for i in range(len(y)):
            sum_0 += x_0[i] * y[i]
            sum_1 += x_1[i] * y[i]
            sum_2 += x_2[i] * y[i]
            sum_3 += x_3[i] * y[i]
        S[row_0, column] = sum_0
        S[row_1, column] = sum_1
        S[row_2, column] = sum_2
        S[row_3, column] = sum_3


@jit_compile(nogil=True)
def prefetch_scores(
    Bt: Float32Array,
    anchors: Int64Array,
    Dt: Float32Array,
    S: Float32Array,
    K_p: Float32Array,
    score_mask: BoolArray,
    columns: Int64Array,
) -> None:
    """Add a finished block's changes to B, and then add K·B to an upcoming block's scores.

    Args:
        Bt: (N, N) Bᵀ, updated in place.
        anchors: (finished runs,) the anchors of the finished block.
        Dt: (N, finished runs) the finished block's changes to B.
        S: (runs, N) the upcoming block's scores, updated in place.
        K_p: (runs, N) the rows of K for the upcoming block's anchors.
        score_mask: (N, runs) the entries of Sᵀ to compute.
        columns: The columns of B and S to process. Disjoint sets can run concurrently.
    """
    for column in columns:
        for run, p in enumerate(anchors):
            Bt[column, p] += Dt[column, run]
        _add_column_products(S, column, K_p, Bt[column], score_mask[column])


@jit_compile(nogil=True)
def correct_scores(
    S: Float32Array, K_between: Float32Array, Dt: Float32Array, score_mask: BoolArray
) -> None:
    """Add K_between · D to S, for earlier runs whose changes S does not include yet.

    Args:
        S: (runs, N) the scores, updated in place.
        K_between: (runs, earlier runs) the kernel between the anchors of both sets of runs.
        Dt: (N, earlier runs or more) the changes to B. Further columns are ignored.
        score_mask: (N, runs) the entries of Sᵀ to correct.
    """
    for column in range(len(Dt)):
        column_deltas = Dt[column, : K_between.shape[1]]
        _add_column_products(S, column, K_between, column_deltas, score_mask[column])
