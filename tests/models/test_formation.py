"""Tests of feature formation: summary statistics, scaling and feature selection."""

import numpy as np
import pytest

import cbench

RNG = np.random.default_rng(0)
FRAMES_BY_ID = {
    str(frame_count): RNG.normal(size=(frame_count, 5)) for frame_count in (1, 2, 3, 10)
}
VECTOR_BY_ID = {item_id: RNG.normal(size=3) for item_id in FRAMES_BY_ID}
ITEMS = cbench.Items.of(
    list(FRAMES_BY_ID),
    {"frames": cbench.Feature(FRAMES_BY_ID.get), "video": cbench.Feature(VECTOR_BY_ID.get)},
)


def form_vectors(**params):
    return cbench.Formation.fit(cbench.FormationParams(**params), ITEMS)(ITEMS)


def compute_reference_statistics(frames):
    return [frames.mean(0), *np.quantile(frames, [0, 0.25, 0.5, 0.75, 1], axis=0), frames.std(0)]


def test_mean_frame_is_concatenated_with_the_video_vector():
    expected = [
        [*frames.mean(0), *VECTOR_BY_ID[item_id]] for item_id, frames in FRAMES_BY_ID.items()
    ]
    np.testing.assert_allclose(form_vectors(scaling="none"), expected, atol=1e-6)


def test_statistics_with_deltas_and_pooling_match_numpy():
    expected = []
    for item_id, frames in FRAMES_BY_ID.items():
        statistics = []
        for order in range(3):
            differences = (
                np.diff(frames, order, axis=0) if len(frames) > order else np.zeros((1, 5))
            )
            statistics += compute_reference_statistics(differences)
        pooled_statistics = [[row[:2].mean(), row[2:4].mean(), row[4]] for row in statistics]
        expected.append([*np.ravel(pooled_statistics), *VECTOR_BY_ID[item_id]])
    vectors = form_vectors(scaling="none", statistics="all", deltas=True, pool=2)
    np.testing.assert_allclose(vectors, expected, atol=1e-6)


def test_default_scaling_produces_zero_mean_and_unit_variance():
    vectors = form_vectors()
    np.testing.assert_allclose(vectors.mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(vectors.std(0), 1, atol=1e-6)


def test_unit_scaling_normalises_each_feature_separately():
    frame_vectors = form_vectors(scaling="unit")[:, :5]
    np.testing.assert_allclose(np.linalg.norm(frame_vectors, axis=1), 1, atol=1e-6)


def test_features_parameter_selects_features_by_name(catalogue, run_learner, data_directory):
    expected_metrics = run_learner("raw").metrics
    catalogue.features["invalid"] = dict.fromkeys(catalogue.features["visual"], np.full(2, np.nan))
    catalogue.write_directory(data_directory)
    assert run_learner("raw", params={"features": "visual"}).metrics == expected_metrics
    with pytest.raises(cbench.CbenchError, match="Did you mean 'visual'"):
        run_learner("raw", params={"features": "visuel"})
