"""Tests of the reference learners `random`, `popularity` and `raw`, and of the demo dataset."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import cbench
from tests.support.catalogue import create_scoring_plugin


def test_popularity_counts_the_training_lists_that_contain_a_candidate(catalogue, run_learner):
    training_lists = catalogue.lists["train"].values()

    def count_lists(query_ids, candidate_ids):
        list_counts = [
            sum(ids.count(item_id) for ids in training_lists) for item_id in candidate_ids
        ]
        return [list_counts for _ in query_ids]

    assert (
        run_learner("popularity").metrics
        == run_learner("custom", create_scoring_plugin(count_lists)).metrics
    )


def test_popularity_equals_random_on_new_items(run_learner):
    metrics = ["map:new", "recall@5:new"]
    assert (
        run_learner("popularity", metrics=metrics).metrics
        == run_learner("random", metrics=metrics).metrics
    )


@pytest.mark.parametrize(("kernel", "distance"), [(None, "cosine"), ("rbf", "euclidean")])
def test_raw_ranks_by_distance_after_standardising_with_training_statistics(
    catalogue, run_learner, kernel, distance
):
    training_vectors = catalogue.build_items("train").vectors("visual")

    def get_standardised_vectors(ids):
        vectors = np.stack([catalogue.features["visual"][item_id] for item_id in ids])
        return (vectors - training_vectors.mean(0)) / training_vectors.std(0)

    def score_by_distance(query_ids, candidate_ids):
        query_vectors = get_standardised_vectors(query_ids)
        return -cdist(query_vectors, get_standardised_vectors(candidate_ids), distance)

    expected_metrics = run_learner("custom", create_scoring_plugin(score_by_distance)).metrics
    assert run_learner("raw", kernel=kernel).metrics == pytest.approx(expected_metrics)


def test_demo_is_synthetic_and_a_trained_learner_outperforms_the_references():
    runs = {name: cbench.run(name) for name in ("random", "raw", "popularity", "omks")}
    recall_by_learner = {name: run.metrics["recall@100"] for name, run in runs.items()}
    assert runs["omks"].result.synthetic
    assert recall_by_learner["omks"] > 1.5 * max(
        recall_by_learner["raw"], recall_by_learner["popularity"]
    )
    assert (
        min(recall_by_learner["raw"], recall_by_learner["popularity"])
        > 1.5 * recall_by_learner["random"]
    )
