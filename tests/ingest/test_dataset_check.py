"""Tests `check_data` on synthetic datasets with injected errors."""

import json

import numpy as np

import cbench
from cbench.ingest import duplicates


def test_popularity_statistic_equals_reference_learner_and_stores_nothing(data_directory, tmp_path):
    original_paths = set(tmp_path.rglob("*"))
    report = cbench.check_data(data_directory)
    assert set(tmp_path.rglob("*")) == original_paths
    result = cbench.run("popularity", data=data_directory).result
    assert report.popularity == {"split": "val", "metrics": result.metrics, "chance": result.chance}
    sizes = {name: (split.items, split.candidates) for name, split in report.splits.items()}
    assert sizes == {"train": (60, 60), "val": (20, 80), "test": (20, 100)}
    assert report.faults == []
    assert report.features["visual"].near_duplicates == []


def test_popularity_statistic_equals_reference_learner_on_concept_data(labelled_directory):
    result = cbench.run("popularity", data=labelled_directory).result
    expected = {"split": result.split, "metrics": result.metrics, "chance": result.chance}
    assert cbench.check_data(labelled_directory).popularity == expected


def test_training_lists_without_training_items_are_an_error(catalogue, tmp_path):
    catalogue.lists["train"] = {item: ["v060"] for item in catalogue.splits["train"]}
    report = cbench.check_data(catalogue.write_directory(tmp_path / "data"))
    assert report.popularity is None
    (message,) = report.faults
    assert "is relevant to another training item" in message


def test_empty_lists_and_unknown_ids_are_counted(catalogue, tmp_path, cli):
    lists = catalogue.lists["val"]
    lists["v060"] = []
    lists["v061"] = []
    lists["v062"] += ["v900", "v099", "v062"]
    del catalogue.lists["test"]
    splits = cli.run_json("data", "check", catalogue.write_directory(tmp_path / "data"))["splits"]
    assert splits["val"]["empty_lists"] == 2
    assert splits["val"]["unknown_ids"] == ["v900"]
    assert splits["val"]["unreachable_links"] == 3
    assert splits["test"]["empty_lists"] is None


def test_every_invalid_feature_value_is_reported_with_exit_code_2(catalogue, tmp_path, cli):
    values = catalogue.features["visual"]
    del values["v003"], values["v099"]
    values["v010"][0] = np.nan
    values["v070"][5] = np.inf
    values["v000"] = values["v000"][:5]
    data_directory = catalogue.write_directory(tmp_path / "data", per_video=True)
    process = cli("data", "check", data_directory, "--json")
    assert process.returncode == 2
    assert json.loads(process.stdout)["features"]["visual"] == {
        "dimensions": 12,
        "missing": ["v003", "v099"],
        "non_finite": ["v010", "v070"],
        "misshapen": ["v000"],
        "near_duplicates": [],
    }
    assert "visual, non-finite: 2 ('v010', 'v070')" in cli("data", "check", data_directory).stdout


def test_near_duplicates_span_splits_and_ignore_a_common_offset(catalogue, tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_BLOCK_PAIRS", 700)
    values = catalogue.features["visual"]
    values["v079"] = values["v004"] + 0.01
    values["v095"] = values["v061"]
    # These two pairs are each within one split.
    values["v001"] = values["v002"]
    values["v063"] = values["v064"]
    catalogue.features["visual"] = {item: value + 100 for item, value in values.items()}
    report = cbench.check_data(catalogue.write_directory(tmp_path / "data")).features["visual"]
    pairs = [(duplicate.item, duplicate.earlier) for duplicate in report.near_duplicates]
    assert pairs == [("v079", "v004"), ("v095", "v061")]


def test_duplicated_and_corrupt_keyframes_are_reported(labelled_directory):
    task = cbench.load_task(labelled_directory)
    query = next(iter(task.splits.values())).queries[0]
    original_path = task.keyframes[task.train[0]][0].content
    task.keyframes[query][0].content.write_bytes(original_path.read_bytes())
    corrupt_path = task.keyframes[task.train[1]][0].content
    corrupt_path.write_bytes(b"not an image")

    report = cbench.check_data(labelled_directory)

    keyframe_report = report.features["key-frames"]
    assert keyframe_report.missing == [task.train[1]]
    pairs = [(duplicate.item, duplicate.earlier) for duplicate in keyframe_report.near_duplicates]
    assert (query, task.train[0]) in pairs
    assert corrupt_path.name in report.faults[0]
