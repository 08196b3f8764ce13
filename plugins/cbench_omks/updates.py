"""Equation 1, applied to runs of triplets in order. The module `solver` defines A, B, D and S."""

import numpy as np

from cbench.runtime import Float32Array, Int64Array, jit_compile

# Updates are queued, because reading eight rows of K at once is faster than two at a time.
QUEUE_SIZE = 4
# A squared distance below this fraction of κ(p⁺, p⁺) + κ(p⁻, p⁻) is float32 rounding error.
MIN_RELATIVE_DISTANCE = 1e-6


@jit_compile()
def compute_tau(loss: float, K: Float32Array, p: int, plus: int, minus: int, C: float) -> float:
    """Evaluate equation 1: τ = min(C, ℓ / (κ(p, p) [κ(p⁺, p⁺) − 2κ(p⁺, p⁻) + κ(p⁻, p⁻)])).

    Args:
        loss: The triplet's hinge loss ℓ = margin − S(p, p⁺) + S(p, p⁻), which must be positive.
        K: (N, N) κ between the training items.
        p: The index of the anchor.
        plus: The index of the positive p⁺.
        minus: The index of the negative p⁻.
        C: The maximum step size.

    Returns:
        τ, or 0 if the denominator is 0 to within rounding error.
    """
    squared_norm_sum = float(K[plus, plus]) + float(K[minus, minus])
    squared_distance = squared_norm_sum - 2 * float(K[plus, minus])
    if squared_distance <= MIN_RELATIVE_DISTANCE * squared_norm_sum or K[p, p] <= 0:
        return 0.0
    return min(C, loss / (float(K[p, p]) * squared_distance))


@jit_compile(fastmath={"contract"})
def _flush_full_queue(
    d: Float32Array,
    K: Float32Array,
    positives: Int64Array,
    negatives: Int64Array,
    tau: Float32Array,
    queue: Int64Array,
) -> None:
    """Add Σ τ (K[p⁺] − K[p⁻]) over the four triplets in `queue` to `d` (N,), in one pass."""
    K_plus_0 = K[positives[queue[0]]]
    K_plus_1 = K[positives[queue[1]]]
    K_plus_2 = K[positives[queue[2]]]
    K_plus_3 = K[positives[queue[3]]]
    K_minus_0 = K[negatives[queue[0]]]
    K_minus_1 = K[negatives[queue[1]]]
    K_minus_2 = K[negatives[queue[2]]]
    K_minus_3 = K[negatives[queue[3]]]
    tau_0 = tau[queue[0]]
    tau_1 = tau[queue[1]]
    tau_2 = tau[queue[2]]
    tau_3 = tau[queue[3]]
    for x in range(len(d)):
        d[x] += (
            tau_0 * (K_plus_0[x] - K_minus_0[x])
            + tau_1 * (K_plus_1[x] - K_minus_1[x])
            + tau_2 * (K_plus_2[x] - K_minus_2[x])
            + tau_3 * (K_plus_3[x] - K_minus_3[x])
        )


@jit_compile(nogil=True, fastmath={"contract"})
def apply_runs(
    K: Float32Array,
    A: Float32Array,
    S: Float32Array,
    D: Float32Array,
    anchors: Int64Array,
    positives: Int64Array,
    negatives: Int64Array,
    C: float,
    margin: float,
    taus: Float32Array,
    gaps: Float32Array,
) -> None:
    """Apply the updates of consecutive runs of triplets, in order.

    Args:
        K: (N, N) the Gram matrix.
        A: (N, N) the coefficients, updated in place.
        S: (runs, N) the anchors' scores before these runs. It is overwritten.
        D: (runs, N) zeros; receives each run's change to its anchor's row of B.
        anchors: (runs,) the index of each run's p.
        positives: (runs, run length) the indices of p⁺.
        negatives: (runs, run length) the indices of p⁻.
        C: The maximum step size.
        margin: The margin of the hinge loss.
        taus: (runs, run length) zeros; receives each triplet's τ.
        gaps: (runs, run length) receives S(p, p⁺) − S(p, p⁻) before each triplet's update.
    """
    queue = np.zeros(QUEUE_SIZE, np.int64)
    for run in range(len(anchors)):
        p = anchors[run]
        s = S[run]
        d = D[run]
        run_positives = positives[run]
        run_negatives = negatives[run]
        tau = taus[run]
        for earlier_run in range(run):
            weight = K[p, anchors[earlier_run]]
            earlier_d = D[earlier_run]
            for x in range(len(s)):
                s[x] += weight * earlier_d[x]

        queue_length = 0
        for t in range(len(tau)):
            plus = run_positives[t]
            minus = run_negatives[t]
            # This run's earlier triplets are either in d or still queued.
            gap_change = d[plus] - d[minus]
            for queue_index in range(queue_length):
                u = queue[queue_index]
                u_plus = run_positives[u]
                u_minus = run_negatives[u]
                gap_change += tau[u] * (
                    (K[u_plus, plus] - K[u_minus, plus]) - (K[u_plus, minus] - K[u_minus, minus])
                )
            gap = s[plus] - s[minus] + K[p, p] * gap_change
            gaps[run, t] = gap
            if gap < margin:
                tau[t] = compute_tau(margin - gap, K, p, plus, minus, C)
                A[p, plus] += tau[t]
                A[p, minus] -= tau[t]
                queue[queue_length] = t
                queue_length += 1
                if queue_length == QUEUE_SIZE:
                    _flush_full_queue(d, K, run_positives, run_negatives, tau, queue)
                    queue_length = 0

        for queue_index in range(queue_length):
            u = queue[queue_index]
            tau_u = tau[u]
            K_plus = K[run_positives[u]]
            K_minus = K[run_negatives[u]]
            for x in range(len(d)):
                d[x] += tau_u * (K_plus[x] - K_minus[x])
