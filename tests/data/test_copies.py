"""Tests the count of evaluated items that are exact copies of training items."""

import csv
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cbench
from cbench.runner import run_data
from tests.support.catalogue import Plugin


def copy_features(catalogue, sources, *names):
    """Copy the features `names`. `sources` maps the id of each copy to that of its original."""
    for name in names:
        values = catalogue.features[name]
        values |= {item: values[source].copy() for item, source in sources.items()}


def run_task(task, learner, *components):
    dataset = cbench.Dataset("custom", lambda *_: task, needs_data=False)
    return cbench.run(learner, dataset="custom", plugins=[Plugin(dataset, *components)]).result


@pytest.mark.parametrize("per_video", [False, True])
def test_only_exact_copies_of_training_items_are_counted(catalogue, tmp_path, per_video):
    sources = {"v060": "v000", "v061": "v000", "v062": "v001", "v063": "v002", "v064": "v065"}
    copy_features(catalogue, sources, "visual")
    near_copy = catalogue.features["visual"]["v063"]
    near_copy[0] = np.nextafter(near_copy[0], np.inf)
    data_directory = catalogue.write_directory(tmp_path / "data", per_video)
    assert cbench.run("raw", data=data_directory).result.copies == 3
    assert cbench.run("ridge", data=data_directory).result.copies == 3


def test_count_is_zero_without_copies_and_none_without_features(run_learner):
    assert run_learner("raw").result.copies == 0
    assert run_learner("popularity").result.copies is None


def test_copy_must_equal_one_training_item_in_every_selected_feature(catalogue, tmp_path):
    copy_features(catalogue.add_frames(), {"v060": "v000", "v061": "v001"}, "visual")
    copy_features(catalogue, {"v060": "v000", "v061": "v002", "v062": "v003"}, "frames")
    data_directory = catalogue.write_directory(tmp_path / "data", per_video=True)

    all_features_result = cbench.run("raw", data=data_directory).result
    visual_result = cbench.run("raw", data=data_directory, params={"features": "visual"}).result

    assert all_features_result.describe_copies().startswith(
        "1 of 20 queries is an exact copy of train items (identical frames+visual)"
    )
    assert visual_result.describe_copies().startswith(
        "2 of 20 queries are exact copies of train items (identical visual)"
    )


def test_reversed_frames_are_not_a_copy(catalogue, tmp_path):
    frames = np.arange(18, dtype="f4").reshape(3, 6)
    catalogue.add_frames().features["frames"] |= {"v000": frames, "v060": frames[::-1]}
    data_directory = catalogue.write_directory(tmp_path / "data", per_video=True)
    assert cbench.run("raw", data=data_directory, params={"features": "frames"}).result.copies == 0


def test_copies_of_val_items_count_only_when_fitted_on_val(catalogue, tmp_path):
    copy_features(catalogue, {"v080": "v000", "v081": "v060"}, "visual")
    data_directory = catalogue.write_directory(tmp_path / "data")
    assert cbench.run("raw", data=data_directory, split="test").result.copies == 1
    assert cbench.run("raw", data=data_directory, fit_on="train+val").result.copies == 2


def test_query_without_relevant_items_is_not_counted(catalogue, tmp_path):
    copy_features(catalogue, {"v060": "v000", "v061": "v001"}, "visual")
    catalogue.lists["val"]["v060"] = []
    result = cbench.run("raw", data=catalogue.write_directory(tmp_path / "data")).result
    assert (result.copies, result.queries) == (1, 19)


def test_shot_is_a_copy_if_all_its_keyframes_are_training_keyframes(shots):
    class ConstantModel(cbench.Model):
        def score(self, queries, candidates):
            return np.zeros((len(queries), len(candidates)))

    task = shots.build_task()
    (split,) = task.splits.values()
    keyframes = {
        item: [cbench.KeyFrame(b"P5 2 1 255 " + bytes([index, frame])) for frame in range(2)]
        for index, item in enumerate([*task.train, *split.queries])
    }
    original_frames = keyframes[task.train[0]]
    keyframes[split.queries[0]] = original_frames
    keyframes[split.queries[1]] = original_frames[:1]
    keyframes[split.queries[2]][0] = original_frames[0]
    lists = dict.fromkeys(split.queries, task.train[:1])
    splits = {"test": replace(split, relevance=lists)}
    task = replace(task, keyframes=keyframes, labels=None, splits=splits)

    result = run_task(
        task, "constant", cbench.Learner("constant", ConstantModel, needs=("keyframes",))
    )

    assert result.copies == 2


def test_counting_copies_does_not_reread_features(catalogue, data_directory):
    read_counts = Counter()
    values = catalogue.add_frames().features["frames"]

    def read_frames(item):
        read_counts[item] += 1
        return values[item]

    task = replace(
        cbench.load_task(data_directory), features={"frames": cbench.Feature(read_frames)}
    )
    assert run_task(task, "raw").copies == 0
    # The first item is also read for its shape.
    assert read_counts == Counter(["v000", *catalogue.splits["train"], *catalogue.splits["val"]])


def test_run_prints_copy_count_and_cached_run_does_not_recompute_it(
    catalogue, invoke_command, monkeypatch
):
    copy_features(catalogue, {"v060": "v000", "v061": "v001"}, "visual")
    arguments = ["run", "--learner", "raw", "--data", str(catalogue.write_directory(Path("data")))]
    assert "2 of 20 queries are exact copies" in invoke_command(*arguments)
    monkeypatch.delattr(run_data, "find_copies")
    assert "2 of 20 queries are exact copies" in invoke_command(*arguments)


@pytest.fixture
def results_with_copies(catalogue, tmp_path):
    copy_features(catalogue, {"v060": "v000", "v061": "v001"}, "visual")
    data_directory = catalogue.write_directory(tmp_path / "data")
    for learner in ("raw", "ridge", "popularity"):
        cbench.run(learner, data=data_directory, metrics=["map"])


@pytest.mark.parametrize("output_format", ["markdown", "html", "latex"])
def test_leaderboard_shows_the_count_once_for_any_selected_rows(results_with_copies, output_format):
    for rows in ([], ["popularity"]):
        document = cbench.leaderboard(format=output_format, rows=rows)
        assert document.count("2 of 20 queries are exact copies") == 1


def test_csv_leaderboard_has_the_count_of_each_row(results_with_copies):
    rows = csv.DictReader(cbench.leaderboard(format="csv").splitlines())
    counts = {row["method"].split()[0]: row["copies"] for row in rows}
    assert counts == {"raw": "2", "ridge": "2", "popularity": ""}


def test_leaderboard_omits_copy_count_when_it_is_zero(run_learner):
    run_learner("raw")
    assert "copies" not in cbench.leaderboard() + cbench.leaderboard(format="csv")
