"""The `ridge` and `listwise` learners, checked against dense reference implementations."""

import numpy as np
import pytest
import torch

import cbench
from cbench.models import sample_landmark_rows
from cbench_lists.regression import search_penalty
from tests.support import reference_algorithms
from tests.support.catalogue import Plugin, create_model


def normalise_rows(matrix):
    return matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)


def compute_reference_targets(training):
    """Return T for the defaults two_hop=1.5, reverse=2 and itself=2."""
    item_count = len(training.items)
    Y = np.zeros((item_count, item_count))
    Y[tuple(training.links.T)] = 1
    path_weights = normalise_rows(Y) + 1.5 * normalise_rows(Y + 2 * Y.T) @ normalise_rows(Y)
    self_links = 2 * item_count / Y.sum() * np.eye(item_count)
    return ((path_weights + self_links) / (1 + 1.5)) ** 0.7


def compute_reference_factors(T):
    """Return E for one factor per item, up to a rotation, to which the kernels are invariant."""
    return (T - T.mean(axis=0)) / np.sqrt(T.mean(axis=0) + T.mean())


def compute_reference_prior(training):
    T = compute_reference_targets(training)
    return ((T / T.sum(axis=1, keepdims=True)).sum(axis=0) + 1 / 60) / 61


def solve_reference_weights(K, k, penalty):
    """Return Q for the kernel values `k`, from the bordered system that includes an intercept."""
    item_count = len(K)
    system = np.block(
        [[K + penalty * np.eye(item_count), np.ones((item_count, 1))], [np.ones(item_count), 0]]
    )
    return np.linalg.solve(system, np.column_stack([k, np.ones(len(k))]).T).T[:, :item_count]


def predict_by_refitting(K, E, penalty):
    """Predict each row of `E` with a regression that is fitted without that row."""
    predictions = np.empty_like(E)
    for row in range(len(E)):
        other_rows = np.delete(np.arange(len(E)), row)
        Q = solve_reference_weights(
            K[np.ix_(other_rows, other_rows)], K[[row]][:, other_rows], penalty
        )
        predictions[row] = Q @ E[other_rows]
    return predictions


def compute_reference_scores(k, T, penalty):
    """Score for the default own=0.6. The first 60 rows of `k` are the training items."""
    Q = solve_reference_weights(k[:60], k, penalty)
    candidate_weights = Q.copy()
    candidate_weights[:60] = 0.6 * np.eye(60) + 0.4 * Q[:60]
    return Q[60:] @ T @ candidate_weights.T


@pytest.mark.parametrize("kernel_name", ["rbf", "cosine", "softmax"])
@pytest.mark.parametrize("refine", [0, 0.4])
def test_ridge_scores_match_the_reference(catalogue, kernel_name, refine):
    noise = np.random.default_rng(1).normal(size=(100, 3)).astype("f4")
    catalogue.features["audio"] = dict(zip(catalogue.features["visual"], noise, strict=True))
    penalty = 0.7
    model = create_model("ridge", kernel_name, penalty=penalty, refine=refine, scaling="none")
    training = catalogue.build_training()
    model.fit(training)
    candidates = catalogue.build_items("train", "val")

    def compute_kernel_values(x):
        return reference_algorithms.create_kernel(kernel_name, x[:60])(x, x[:60])

    audio_vectors = candidates.vectors("audio")
    visual_vectors = candidates.vectors("visual")
    k = 0.5 * compute_kernel_values(np.hstack([audio_vectors, visual_vectors]))
    k += 0.25 * compute_kernel_values(audio_vectors)
    k += 0.25 * compute_kernel_values(visual_vectors)
    T = compute_reference_targets(training)
    if refine:
        E = compute_reference_factors(T)
        z = solve_reference_weights(k[:60], k, penalty) @ E
        z[:60] = predict_by_refitting(k[:60], E, penalty)
        k = 0.85 * k + 0.15 * compute_kernel_values(z)
        penalty = 2
    scores = model.score(catalogue.build_items("val"), model.index(candidates))
    np.testing.assert_allclose(scores, compute_reference_scores(k, T, penalty), atol=2e-5)


@pytest.mark.parametrize("kernel_name", ["rbf", "cosine", "softmax"])
@pytest.mark.parametrize("landmark_count", [5, 30])
def test_ridge_with_landmarks_is_exact_for_the_nystrom_kernel(
    catalogue, run_learner, kernel_name, landmark_count
):
    params = {"penalty": 0.7, "refine": 0, "scaling": "none", "landmarks": landmark_count}
    details = run_learner("ridge", kernel=kernel_name, params=params, save="model").result.details
    model = cbench.load_model("model")
    candidates = catalogue.build_items("train", "val")

    x = candidates.vectors("visual")
    exact_K = reference_algorithms.create_kernel(kernel_name, x[:60])(x, x)
    k = reference_algorithms.compute_nystrom(exact_K, sample_landmark_rows(landmark_count, 60, 0))[
        :, :60
    ]
    T = compute_reference_targets(catalogue.build_training())
    scores = model.score(catalogue.build_items("val"), model.index(candidates))
    np.testing.assert_allclose(scores, compute_reference_scores(k, T, 0.7), atol=2e-5)
    E = compute_reference_factors(T)
    squared_error = np.square(predict_by_refitting(k[:60], E, 0.7) - E).sum()
    expected_loss = squared_error / np.square(E).sum()
    assert details["curve"][0]["loss"] == pytest.approx(expected_loss, rel=1e-3)


@pytest.mark.parametrize(
    ("optimum", "expected_penalty"), [(0.13, 0.125), (1.1, 1), (30, 32), (1e9, 256)]
)
def test_penalty_search_finds_the_nearest_power_of_two_within_its_range(optimum, expected_penalty):
    def evaluate_penalty(penalty):
        return abs(np.log(penalty / optimum)), penalty

    assert search_penalty(evaluate_penalty) == expected_penalty


def test_ridge_rejects_a_kernel_that_is_falsely_declared_positive_semidefinite(run_learner):
    class NegatedKernel(cbench.Kernel):
        def closeness(self, x, y):
            return -x @ y.T

    plugin = Plugin(cbench.Similarity("negative", NegatedKernel, psd=True))
    with pytest.raises(cbench.CbenchError, match="cannot be inverted"):
        run_learner("ridge", plugin, kernel="negative")


def test_untrained_listwise_with_landmarks_scores_by_the_prior(catalogue):
    model = create_model("listwise", landmarks=10)
    training = catalogue.build_training()
    model.start(training)
    scores = model.score(
        catalogue.build_items("test"), model.index(catalogue.build_items("train", "val"))
    )

    expected_row = np.append(compute_reference_prior(training), [1 / 60] * 20)
    np.testing.assert_allclose(scores.exp() * 10 / 60, np.tile(expected_row, (20, 1)), rtol=1e-4)


def test_listwise_scores_new_candidates_by_their_predicted_lists(catalogue):
    model = create_model("listwise", epochs=2, patience=0)
    training = catalogue.build_training()
    model.fit(training)
    new_items = catalogue.build_items("val")

    Q = model.score(new_items, model.index(catalogue.build_items("train"))).exp().numpy()
    np.testing.assert_allclose(Q.sum(axis=1), 1, rtol=1e-5)
    expected_scores = torch.tensor(Q @ (Q / compute_reference_prior(training)).T / 60).log()
    scores = model.score(new_items, model.index(new_items))
    np.testing.assert_allclose(scores, expected_scores, atol=1e-5)


def test_listwise_scores_do_not_tie_for_an_outlier_query(catalogue):
    model = create_model("listwise", epochs=10, patience=0)
    model.fit(catalogue.build_training())
    catalogue.features["visual"]["v080"] *= 30
    scores = model.score(
        catalogue.build_items("test"), model.index(catalogue.build_items("train", "val"))
    )
    assert len(scores[0].unique()) == 80
