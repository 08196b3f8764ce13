"""The training data and the settings of `cbench.fit`."""

from collections import Counter

import pytest

import cbench


def test_fit_uses_all_lists_and_skips_split_without_lists(catalogue, data_directory):
    (data_directory / "relevance_test.csv").unlink()
    assert cbench.fit("model", learner="popularity", data=data_directory).items == 80
    link_counts = Counter()
    for split in ("train", "val"):
        for relevant_ids in catalogue.lists[split].values():
            link_counts.update(relevant_ids)
    expected_scores = {f"v{index:03}": link_counts[f"v{index:03}"] for index in range(99)}
    neighbours = cbench.similar("model", "v099", top=500)
    assert {neighbour.id: neighbour.score for neighbour in neighbours} == expected_scores


def test_row_determines_settings_and_features(catalogue, data_directory, run_learner):
    run_learner("random", metrics=["map"])
    best_run = run_learner("raw", kernel="rbf", params={"scale": 0.5}, metrics=["map"])
    catalogue.features["added_later"] = catalogue.features["visual"]
    catalogue.write_directory(data_directory)
    for row in (1, best_run.path):
        result = cbench.fit("model", row=row, data=data_directory)
        assert (result.learner, result.kernels, result.features) == ("raw", ["rbf"], ["visual"])
        assert "scale=0.5" in result.settings
    assert (
        "scale=2.0" in cbench.fit("model", row=1, data=data_directory, params={"scale": 2}).settings
    )
    assert cbench.fit("model", row="2", data=data_directory).learner == "random"
    with pytest.raises(cbench.CbenchError, match="from 1 to 2"):
        cbench.fit("model", row=3, data=data_directory)


def test_row_is_rejected_if_its_feature_values_changed(catalogue, data_directory, run_learner):
    run_learner("raw")
    catalogue.features["visual"]["v000"] += 1
    catalogue.write_directory(data_directory)
    with pytest.raises(cbench.CbenchError, match="other values of 'visual'"):
        cbench.fit("model", row=1, data=data_directory)


def test_row_retains_dataset_parameters():
    split_sizes = {"train": 60, "val": 20, "test": 20}
    stored_run = cbench.run("raw", params=split_sizes)
    assert cbench.fit("model", row=stored_run.path).items == 100
    assert cbench.fit("model", row=1, params=split_sizes).items == 100


def test_ensemble_row_with_featureless_member_can_be_refitted(clips_directory, model_options):
    cbench.extract(clips_directory / "videos", clips_directory, **model_options)
    params = {"learners": "rif+raw", "detector": "prior"}
    cbench.run("ensemble", data=clips_directory, params=params)
    assert "detector=prior" in cbench.fit("model", row=1, data=clips_directory).settings
    result = cbench.fit("model", row=1, data=clips_directory, params={"learners": "raw+popularity"})
    assert "detector=prior" not in result.settings
