"""Tests bulk feature reading, and the caching of digests and summaries between runs."""

import hashlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cbench
from cbench.data import FileReader, features
from cbench.formats import feature_files
from cbench.models import formation
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runner.plan import resolve_config
from cbench.runner.run_data import load_run_data
from cbench.runner.task_cache import TaskCache
from tests.support.catalogue import Plugin

CACHE_ENTRY_DIRECTORY = Path("cache/entries")
requires_ctime = pytest.mark.skipif(sys.platform == "win32", reason="files have no change time")


@pytest.fixture
def data_directory(catalogue, tmp_path):
    return catalogue.add_frames().write_directory(tmp_path / "data", per_video=True)


@pytest.fixture
def cache_new_files(monkeypatch):
    """Make feature files cacheable immediately after they are written."""
    monkeypatch.setattr(feature_files, "TIMESTAMP_RESOLUTION_NS", 0)


@pytest.fixture
def loaded_paths(monkeypatch):
    """The path of each feature file that has been read, with repeats."""
    paths = []
    load_array = feature_files._load_item_array

    def load_and_record_path(path):
        paths.append(path)
        return load_array(path)

    monkeypatch.setattr(feature_files, "_load_item_array", load_and_record_path)
    return paths


def load_features(data_directory, task_cache=None, **params):
    """Return the feature hashes of a run, and the vectors of its candidates."""
    config = RunConfig(
        "raw", data_directory=data_directory, split="test", params={"scaling": "none", **params}
    )
    plan = resolve_config(config, Registry())
    run_data = load_run_data(plan, task_cache or TaskCache())
    form_vectors = cbench.Formation.fit(plan.learner_spec.params, run_data.training.items)
    return run_data.feature_hashes, form_vectors(run_data.candidates).tolist()


def compute_expected_features(catalogue):
    """Compute the result of `load_features` directly from the arrays in `catalogue`."""
    hashes = {}
    for name, values in catalogue.features.items():
        digest = hashlib.sha256()
        for item, value in values.items():
            digest.update(repr((item, value.shape)).encode() + value.astype("f4").tobytes())
        hashes[name] = digest.hexdigest()
    rows = [
        [*frames.astype("f8").mean(axis=0), *catalogue.features["visual"][item]]
        for item, frames in catalogue.features["frames"].items()
    ]
    return hashes, np.array(rows, "f4").tolist()


def modify_feature_file(catalogue, data_directory):
    """Change one file in place, preserving its size and its modification time."""
    path = data_directory / "feature" / "v070" / "v070-frames.npy"
    original_stat = path.stat()
    catalogue.features["frames"]["v070"] += 1
    while path.stat().st_ctime_ns == original_stat.st_ctime_ns:
        np.save(path, catalogue.features["frames"]["v070"])
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


@pytest.mark.parametrize("per_video", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8"])
def test_reader_accepts_any_float_layout_and_ignores_macos_metadata(
    catalogue, tmp_path, dtype, per_video
):
    for values in catalogue.add_frames().features.values():
        values |= {item: value.astype("f2") for item, value in values.items()}
    data_directory = catalogue.write_directory(tmp_path / "data", per_video)
    for path in list(data_directory.rglob("*.npy")):
        np.save(path, np.asfortranarray(np.load(path), dtype))
    for path in list(data_directory.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        path.with_name(".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    assert load_features(data_directory) == compute_expected_features(catalogue)


@requires_ctime
@pytest.mark.usefixtures("cache_new_files")
def test_each_file_is_read_once_across_runs(catalogue, data_directory, loaded_paths):
    expected = compute_expected_features(catalogue)
    assert load_features(data_directory) == expected
    # Each run also reads the first item of each feature, for its shape.
    assert len(loaded_paths) == 200 + 2
    assert load_features(data_directory) == expected
    assert len(loaded_paths) == 200 + 4


@requires_ctime
@pytest.mark.usefixtures("cache_new_files")
def test_each_summary_has_a_separate_cache_entry(data_directory, loaded_paths):
    param_sets = [{}, {"statistics": "all"}, {"deltas": True}, {"pool": 2}, {"pool": 3}]
    uncached_results = [load_features(data_directory, **params) for params in param_sets]
    loaded_paths.clear()
    assert [load_features(data_directory, **params) for params in param_sets] == uncached_results
    assert len(loaded_paths) == 2 * len(param_sets)
    assert [len(vectors[0]) - 12 for _, vectors in uncached_results] == [6, 42, 18, 3, 2]


@pytest.mark.usefixtures("cache_new_files")
def test_modified_file_invalidates_task_cache_and_disk_cache(catalogue, data_directory):
    task_cache = TaskCache()
    load_features(data_directory, task_cache)
    modify_feature_file(catalogue, data_directory)
    expected = compute_expected_features(catalogue)
    assert load_features(data_directory, task_cache) == expected
    assert load_features(data_directory) == expected


def test_files_newer_than_the_timestamp_resolution_are_not_cached(
    data_directory, loaded_paths, monkeypatch
):
    monkeypatch.setattr(feature_files, "TIMESTAMP_RESOLUTION_NS", 3600 * 10**9)
    assert load_features(data_directory) == load_features(data_directory)
    assert len(loaded_paths) == 2 * 202


@pytest.mark.usefixtures("cache_new_files")
@pytest.mark.parametrize(
    ("module", "hash_name"),
    [(features, "_CODE_VERSION"), (feature_files, "_SOURCE_HASH"), (formation, "_SOURCE_HASH")],
)
def test_changed_source_hash_invalidates_the_cache(
    data_directory, loaded_paths, monkeypatch, module, hash_name
):
    load_features(data_directory, pool=2)
    loaded_paths.clear()
    monkeypatch.setattr(module, hash_name, "changed")
    load_features(data_directory, pool=2)
    assert len(loaded_paths) > 100


@pytest.mark.usefixtures("cache_new_files")
def test_wrapped_reader_does_not_use_cache_entries_of_the_original(data_directory):
    task = cbench.load_task(data_directory)
    feature = task.features["frames"]
    doubled_feature = replace(feature, read=lambda item: 2 * feature.read(item))
    vectors = cbench.Items.of(task.train, {"frames": feature}).vectors("frames")
    doubled_vectors = cbench.Items.of(task.train, {"frames": doubled_feature}).vectors("frames")
    assert np.array_equal(doubled_vectors, 2 * vectors)


@pytest.mark.usefixtures("cache_new_files")
@pytest.mark.parametrize(
    "corrupt_content",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-8], id="truncated"),
        pytest.param(lambda content: bytes([content[0] ^ 1]) + content[1:], id="flipped bit"),
    ],
)
def test_corrupt_cache_entry_is_recomputed(catalogue, data_directory, corrupt_content):
    load_features(data_directory)
    for path in CACHE_ENTRY_DIRECTORY.glob("*"):
        path.write_bytes(corrupt_content(path.read_bytes()))
    assert load_features(data_directory) == compute_expected_features(catalogue)


@pytest.mark.usefixtures("cache_new_files")
def test_concurrent_runs_share_the_cache(catalogue, data_directory):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load_features, [data_directory] * 4))
    assert results == [compute_expected_features(catalogue)] * 4


@pytest.mark.usefixtures("cache_new_files")
def test_unwritable_cache_is_skipped(catalogue, data_directory):
    Path("cache").write_text("not a directory")
    assert load_features(data_directory) == compute_expected_features(catalogue)


@pytest.mark.usefixtures("cache_new_files")
def test_run_fails_if_a_file_is_modified_but_not_if_it_is_touched(catalogue, data_directory):
    def run_with_side_effect(side_effect):
        class SideEffectModel(cbench.Model):
            def score(self, queries, candidates):
                side_effect()
                return np.zeros((len(queries), len(candidates)))

        plugin = Plugin(cbench.Learner("custom", SideEffectModel))
        return cbench.run("custom", data=data_directory, plugins=[plugin])

    with pytest.raises(cbench.CbenchError, match="'frames' were changed during the run"):
        run_with_side_effect(lambda: modify_feature_file(catalogue, data_directory))
    assert not cbench.load_results()
    feature_path = data_directory / "feature" / "v070" / "v070-frames.npy"
    assert run_with_side_effect(feature_path.touch).metrics


@requires_ctime
@pytest.mark.usefixtures("cache_new_files")
def test_multi_file_shots_are_cached_until_a_file_or_the_grouping_changes(
    labelled_directory, loaded_paths
):
    vectors = np.load(labelled_directory / "features" / "visual.npy")
    file_ids = (labelled_directory / "features" / "ids.txt").read_text().split()
    shutil.rmtree(labelled_directory / "features")
    paths = [labelled_directory / "feature" / item / f"{item}-visual.npy" for item in file_ids]
    for path, vector in zip(paths, vectors, strict=True):
        path.parent.mkdir(parents=True)
        np.save(path, vector)
    original_hashes, original_vectors = load_features(labelled_directory)
    loaded_paths.clear()
    assert load_features(labelled_directory) == (original_hashes, original_vectors)
    assert len(loaded_paths) <= 3

    np.save(paths[0], -vectors[0])
    _, modified_vectors = load_features(labelled_directory)
    assert modified_vectors != original_vectors

    labels_path = labelled_directory / "labels.csv"
    text = labels_path.read_text()
    row = next(row for row in text.splitlines() if ".1.png,train" in row)
    labels_path.write_text(text.replace(row, row.rpartition(",")[0] + ",train0"))
    _, regrouped_vectors = load_features(labelled_directory)
    assert regrouped_vectors != modified_vectors


def test_cache_key_covers_feature_name_and_ids():
    class ConstantSignatureReader(FileReader):
        def __init__(self, sign):
            self.sign = sign

        def __call__(self, item):
            return np.array([self.sign * int(item)])

        def compute_signature(self, ids):
            return "constant"

    features_by_name = {
        "positive": cbench.Feature(ConstantSignatureReader(1)),
        "negative": cbench.Feature(ConstantSignatureReader(-1)),
    }
    for ids, name, expected in [
        (["1", "2"], "positive", [1, 2]),
        (["1", "2"], "negative", [-1, -2]),
        (["2", "1"], "positive", [2, 1]),
    ]:
        assert cbench.Items.of(ids, features_by_name).vectors(name).ravel().tolist() == expected
