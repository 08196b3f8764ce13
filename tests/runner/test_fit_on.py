"""Runs that are fitted on the train and val splits together."""

import numpy as np
import pytest

import cbench
from tests.support.catalogue import Plugin


def test_learner_receives_train_and_val_items_without_links_to_test(
    catalogue, run_learner, data_directory
):
    fit_arguments = []

    class SpyModel(cbench.Model):
        def fit(self, training):
            fit_arguments.append(training)

        def score(self, queries, candidates):
            return np.zeros((len(queries), len(candidates)))

    relevance_lists = catalogue.lists["train"] | catalogue.lists["val"]
    expected_links = {
        (query_id, item_id) for query_id, ids in relevance_lists.items() for item_id in ids
    }
    catalogue.lists["val"]["v060"].append("v090")
    catalogue.write_directory(data_directory)
    result = run_learner("spy", Plugin(cbench.Learner("spy", SpyModel)), fit_on="train+val").result

    (training,) = fit_arguments
    item_ids = list(training.items.ids)
    assert item_ids == catalogue.splits["train"] + catalogue.splits["val"]
    actual_links = {
        (item_ids[query_index], item_ids[item_index]) for query_index, item_index in training.links
    }
    assert actual_links == expected_links
    assert result.split == "test"


def test_result_has_separate_leaderboard_row_and_no_new_item_metric(run_learner):
    train_run = run_learner("ridge", split="test")
    train_val_run = run_learner("ridge", fit_on="train+val")
    leaderboard = cbench.leaderboard()
    assert leaderboard.count("## ") == 1
    assert "| ridge (rbf), train+val |  |" in leaderboard
    assert "| ridge (rbf) |  |" in leaderboard
    assert set(train_run.metrics) - set(train_val_run.metrics) == {"recall@100:new"}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"fit_on": "train+val", "split": "val"}, "Use --split test"),
        ({"fit_on": "train+val", "metrics": ["map:new"]}, "not new"),
        ({"fit_on": "train+test"}, r"train\+val"),
    ],
)
def test_options_that_leak_ground_truth_are_rejected(run_learner, options, expected_message):
    with pytest.raises(cbench.CbenchError, match=expected_message):
        run_learner("ridge", **options)
