"""The CBVRP tracks and the `folder` dataset."""

import weakref

import numpy as np
import pytest

import cbench
from cbench.formats import feature_files
from tests.support.catalogue import Catalogue, create_scoring_plugin


@pytest.fixture
def track_catalogue():
    """A synthetic catalogue with an empty list, a self-link and an unknown id, like CBVRP's."""
    rng = np.random.default_rng(0)
    item_ids = [str(number) for number in rng.permutation(520)]
    splits = {"train": item_ids[:300], "val": item_ids[300:320], "test": item_ids[320:]}
    lists = {name: dict.fromkeys(splits[name], item_ids[:3]) for name in ("train", "val")}
    lists["val"][item_ids[300]] = []
    lists["val"][item_ids[301]] = [item_ids[301], "9999", item_ids[0]]
    features = {
        "inception-pool3": {
            item_id: rng.random((rng.integers(1, 9), 6), "f4") for item_id in item_ids
        },
        "c3d-pool5": {item_id: rng.random(4, "f4") for item_id in item_ids},
    }
    return Catalogue(splits, lists, features)


@pytest.fixture
def track_directory(track_catalogue, tmp_path):
    """The directory of `track_catalogue`, with CBVRP's layout and CRLF line endings."""
    directory = track_catalogue.write_directory(tmp_path / "hulu" / "track_1_shows", per_video=True)
    for path in directory.rglob("*.csv"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return directory


def test_track_is_detected_from_its_directory_or_parent(track_directory):
    track_run = cbench.run("omks", data=track_directory, params={"triplets": 5000})
    result = track_run.result
    assert (result.dataset, result.split) == ("cbvrp-shows", "val")
    assert (result.queries, result.left_out, result.candidates) == (19, 1, 320)
    assert list(result.features) == ["c3d-pool5", "inception-pool3"]
    # One list contains its query and an unknown id. Both are relevant, and neither is retrievable.
    assert track_run.metrics["recall@500"] == pytest.approx((18 + 1 / 3) / 19)
    assert cbench.run("omks", data=track_directory.parent, params={"triplets": 5000}).cached


def test_mismatched_or_ambiguous_track_is_rejected(track_directory):
    with pytest.raises(cbench.CbenchError, match="contains track_1_shows, not track_2_movies"):
        cbench.run("random", dataset="cbvrp-movies", data=track_directory)
    parent_directory = track_directory.parent
    (parent_directory / "track_2_movies").symlink_to(track_directory)
    with pytest.raises(cbench.CbenchError, match="layouts cbvrp-movies and cbvrp-shows"):
        cbench.run("random", data=parent_directory)
    assert cbench.run("random", dataset="cbvrp-movies", data=parent_directory).result.queries == 19


def test_test_split_writes_submission_in_split_order(track_catalogue, track_directory):
    def score_by_ascending_id(query_ids, candidate_ids):
        scores = [-int(candidate_id) for candidate_id in candidate_ids]
        return [scores for _ in query_ids]

    plugin = create_scoring_plugin(score_by_ascending_id)
    test_run = cbench.run("custom", data=track_directory, split="test", plugins=[plugin])
    rows = [line.split(",") for line in test_run.file("submission").read_text().splitlines()]
    expected_rows = []
    for query_id in track_catalogue.splits["test"]:
        candidate_ids = [str(number) for number in range(520) if str(number) != query_id]
        expected_rows.append([query_id, *candidate_ids[:500]])
    assert rows == expected_rows
    assert test_run.metrics == {}
    with pytest.raises(cbench.CbenchError, match="no ground truth"):
        cbench.run("random", data=track_directory, split="test", metrics=["map"])


def test_number_of_frame_sequences_in_memory_is_bounded(track_directory, monkeypatch):
    array_references = []
    live_sequence_counts = []
    load_array = feature_files._load_item_array

    def load_and_track_array(path):
        array = load_array(path)
        array_references.append(weakref.ref(array))
        live_count = sum(np.ndim(reference()) == 2 for reference in array_references)
        live_sequence_counts.append(live_count)
        return array

    monkeypatch.setattr(feature_files, "_load_item_array", load_and_track_array)
    cbench.run("raw", data=track_directory, params={"statistics": "all"})
    assert max(live_sequence_counts) <= 8 * 16 < len(array_references) / 4


def test_both_feature_layouts_have_same_fingerprint(catalogue, run_learner, tmp_path):
    run_learner("raw")
    assert run_learner(
        "raw", data=catalogue.write_directory(tmp_path / "per_video", per_video=True)
    ).cached


def test_default_split_is_test_without_val(catalogue, run_learner, tmp_path):
    del catalogue.splits["val"]
    del catalogue.lists["val"]
    result = run_learner("random", data=catalogue.write_directory(tmp_path / "two_splits")).result
    assert (result.split, result.candidates) == ("test", 80)
