"""Measures the recall that landmarks cost, on real datasets small enough to be fitted exactly."""

import numpy as np
import pytest

import cbench

METRIC_NAMES = ("recall@100", "recall@100:new")
SEED_COUNT = 3
# One item per landmark is the exact method. The default is 10 at 10,000 training items, and 44 at
# 45,000.
ITEMS_PER_LANDMARK = (1, 10, 44)
# The table of docs/scale.md: the values of METRIC_NAMES for each of ITEMS_PER_LANDMARK.
PUBLISHED_RECALLS = {
    ("movie-posters", "omks"): [(0.164, 0.287), (0.139, 0.256), (0.122, 0.233)],
    ("movie-posters", "ridge"): [(0.196, 0.301), (0.154, 0.256), (0.121, 0.175)],
    ("movie-posters", "listwise"): [(0.191, 0.285), (0.162, 0.264), (0.143, 0.243)],
    ("microvideo", "omks"): [(0.177, 0.233), (0.171, 0.221), (0.169, 0.209)],
    ("microvideo", "ridge"): [(0.185, 0.245), (0.174, 0.206), (0.170, 0.189)],
    ("microvideo", "listwise"): [(0.182, 0.243), (0.175, 0.232), (0.169, 0.217)],
}
# The seeds are fixed. This allows for the table's three decimals, and for floating-point
# differences between CPUs and thread counts.
RECALL_TOLERANCE = 0.003


def compute_mean_recalls(learner, data_directory, landmark_count):
    """Return the values of `METRIC_NAMES` with `landmark_count` landmarks, averaged over seeds."""
    params = {"landmarks": landmark_count}
    recalls = []
    for seed in range(SEED_COUNT):
        result = cbench.run(learner, data=data_directory, params=params, seed=seed)
        recalls.append([result.metrics[name] for name in METRIC_NAMES])
    return np.mean(recalls, axis=0)


@pytest.mark.parametrize(("dataset_name", "learner"), list(PUBLISHED_RECALLS))
def test_landmark_recall_matches_published_table(find_real_data, dataset_name, learner):
    data_directory = find_real_data(dataset_name)
    training_count = len(cbench.load_task(data_directory).train)
    recalls = [
        compute_mean_recalls(learner, data_directory, training_count // item_count)
        for item_count in ITEMS_PER_LANDMARK
    ]
    cells = [f"{recall:.3f} ({new_item_recall:.3f})" for recall, new_item_recall in recalls]
    print(f"\n{learner} on {dataset_name}: {' | '.join(cells)}")
    expected_recalls = PUBLISHED_RECALLS[dataset_name, learner]
    np.testing.assert_allclose(recalls, expected_recalls, rtol=0, atol=RECALL_TOLERANCE)

    # One landmark per 10 items retains more than half of the exact method's gain over `raw`.
    raw_recall = cbench.run("raw", data=data_directory).metrics["recall@100"]
    exact_recall = recalls[0][0]
    landmark_recall = recalls[1][0]
    assert landmark_recall > (exact_recall + raw_recall) / 2
