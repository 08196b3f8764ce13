"""Slow, literal implementations of the kernels, OMKS and OASIS, independent of cbench's code."""

import numpy as np
from scipy.spatial.distance import cdist, pdist


def create_kernel(name, training_vectors, scale=0.36):
    """Return κ as a function of two batches of vectors, fitted on `training_vectors`."""
    training_vectors = np.asarray(training_vectors, float)
    T = scale * pdist(training_vectors).mean()

    def compute_rbf(x, y):
        return np.exp(-cdist(x, y) / T)

    def compute_unscaled_softmax(x, y):
        Z_x = compute_rbf(x, training_vectors).sum(1)
        Z_y = compute_rbf(y, training_vectors).sum(1)
        return compute_rbf(x, y) / np.sqrt(np.outer(Z_x, Z_y))

    def compute_softmax(x, y):
        mean_diagonal = np.diag(compute_unscaled_softmax(training_vectors, training_vectors)).mean()
        return compute_unscaled_softmax(x, y) / mean_diagonal

    def compute_cosine(x, y):
        return 0.5 + 0.5 * (1 - cdist(x, y, "cosine"))

    return {"rbf": compute_rbf, "softmax": compute_softmax, "cosine": compute_cosine}[name]


def compute_nystrom(K, rows):
    """Return the Nyström approximation of K with the landmarks `rows`, and K's exact diagonal."""
    approximation = K[:, rows] @ np.linalg.pinv(K[np.ix_(rows, rows)], 1e-10) @ K[rows]
    np.fill_diagonal(approximation, K.diagonal())
    return approximation


def compute_omks_steps(K, triplets, C, margin):
    """Return the τ of equation 1 for each triplet, and the number of misordered triplets."""
    P, PLUS, MINUS = np.array(triplets).T
    taus = np.zeros(len(triplets))
    misordered_count = 0

    def compute_similarity(q, x):
        return K[q, x] + np.sum(taus * K[q, P] * (K[PLUS, x] - K[MINUS, x]))

    for index, (p, plus, minus) in enumerate(triplets):
        positive_score = compute_similarity(p, plus)
        negative_score = compute_similarity(p, minus)
        misordered_count += positive_score <= negative_score
        loss = max(0, margin - positive_score + negative_score)
        denominator = K[p, p] * (K[plus, plus] - 2 * K[plus, minus] + K[minus, minus])
        taus[index] = min(C, loss / denominator)
    return taus, misordered_count


def compute_omks_scores(kernel, training_vectors, triplets, taus, queries, candidates):
    """Return equation 2: S(q, x) = κ(q, x) + Σ τ κ(q, p) (κ(p⁺, x) − κ(p⁻, x))."""
    scores = kernel(queries, candidates)
    query_kernel = kernel(queries, training_vectors)
    candidate_kernel = kernel(training_vectors, candidates)
    for (p, plus, minus), tau in zip(triplets, taus, strict=True):
        difference = candidate_kernel[plus] - candidate_kernel[minus]
        scores += tau * np.outer(query_kernel[:, p], difference)
    return scores


def flatten_triplets(blocks):
    """Return (p, p⁺, p⁻) for each triplet of `blocks`, in order."""
    return [
        (p, plus, minus)
        for block in blocks
        for p, positives, negatives in zip(
            block.anchors, block.positives, block.negatives, strict=True
        )
        for plus, minus in zip(positives, negatives, strict=True)
    ]


def train_oasis(x, triplets, C):
    """Return W after the OASIS updates on the vectors x, with a margin of 1."""
    W = np.eye(x.shape[1], dtype=x.dtype)
    for p, plus, minus in triplets:
        difference = x[plus] - x[minus]
        loss = 1 - x[p] @ W @ difference
        if loss > 0:
            tau = min(C, loss / ((x[p] @ x[p]) * (difference @ difference)))
            W += np.outer(tau * x[p], difference)
    return W
