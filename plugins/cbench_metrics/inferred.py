"""Average precision, inferred from a sample of the pool (Yilmaz, Kanoulas and Aslam)."""

import numpy as np

from cbench import Ranks
from cbench.runtime import Float64Array

EPSILON = 1e-5


def compute_infap(ranks: Ranks, k: None) -> Float64Array:
    """Return the infAP of each query in `ranks` as trec_eval does, ignoring the strata."""
    pooled_counts, judged_counts, relevant_counts = ranks.pool.counts_above.sum(axis=2)
    expected_hits_above = (
        pooled_counts * (relevant_counts + EPSILON) / (judged_counts + 2 * EPSILON)
    )
    return ranks.total((1 + expected_hits_above) / ranks.rank) / ranks.relevant


def compute_xinfap(ranks: Ranks, k: int) -> Float64Array:
    """Return the xinfAP of each query in `ranks` as NIST's sample_eval does for result size `k`."""
    pool = ranks.pool
    # The numbers of pooled, judged and relevant items above each hit, and in total.
    d, j, r = pool.counts_above  # Each is (hits, strata).
    N, J, P = pool.totals  # Each is (queries, strata).
    stratum_weights = N / np.maximum(J, 1)
    precision = (1 + (d * (r + EPSILON) / (j + 3 * EPSILON)).sum(axis=1)) / ranks.rank
    precision_sums = ranks.total(
        stratum_weights[ranks.query, pool.stratum] * precision * (ranks.rank <= k)
    )
    return np.asarray(precision_sums / np.minimum((P * stratum_weights).sum(axis=1), k))
