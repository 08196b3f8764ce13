"""Tests of the partition of the training items into holdout folds."""

import numpy as np
import pytest

import cbench
from cbench.models import Holdout


def test_folds_partition_the_items_and_exclude_links_of_held_out_items(catalogue):
    relevance = catalogue.lists["train"]
    held_out_ids = []
    for fold in Holdout.iter_folds(catalogue.build_training(), fold_count=4, seed=0):
        ids = fold.training.items.ids
        links = {(ids[query_row], ids[item_row]) for query_row, item_row in fold.training.links}
        expected_links = {
            (query_id, item_id)
            for query_id in ids
            for item_id in relevance[query_id]
            if item_id in ids
        }
        assert links == expected_links
        expected_relevance = {query_id: set(relevance[query_id]) for query_id in fold.queries.ids}
        assert fold.ground_truth.relevance == expected_relevance
        assert sorted(ids + fold.queries.ids) == catalogue.splits["train"]
        held_out_ids += fold.queries.ids
    assert sorted(held_out_ids) == catalogue.splits["train"]


def test_training_data_with_a_single_link_is_rejected(catalogue):
    training = cbench.Training(catalogue.build_items("train"), np.array([[0, 5]]))
    with pytest.raises(cbench.CbenchError, match="too short"):
        next(Holdout.iter_folds(training, fold_count=4, seed=0))
