"""A failed or interrupted write leaves no partial file, and preserves existing files."""

import os
import platform
from pathlib import Path

import numpy as np
import pytest

import cbench
from cbench.formats import feature_files
from cbench.models import keops
from cbench.video.item_directory import ItemDirectory, SourceFile


def test_feature_is_not_stored_if_its_final_write_fails(expect_write_failure):
    item_directory = ItemDirectory(Path("out"), "a")
    with expect_write_failure(max_bytes=2048):
        item_directory.write_features(
            SourceFile("a.mp4", "", []), {"video": np.ones(512, "f4")}, b"", ()
        )
    assert not list(item_directory.path.iterdir())


def test_failed_replacement_preserves_existing_matrix(expect_write_failure):
    feature_files.write_matrix(Path(), "text", {"a": np.ones(4, "f4")})
    with expect_write_failure(max_bytes=2048):
        feature_files.write_matrix(Path(), "text", dict.fromkeys("ab", np.zeros(9000, "f4")))
    assert cbench.read_features(Path())[0]["text"].read("a").tolist() == [1] * 4


def test_only_files_of_an_interrupted_keops_build_are_removed(monkeypatch, tmp_path):
    monkeypatch.setenv("KEOPS_CACHE_FOLDER", str(tmp_path))
    monkeypatch.setattr(keops, "_get_cache_lock", keops._get_cache_lock.__wrapped__)
    build_directory = tmp_path / f"{platform.system()}_host_6.1_p3.15.0"
    build_directory.mkdir()
    (tmp_path / "notes").mkdir()
    (build_directory / "complete.so").touch()
    os.utime(build_directory / "complete.so", (0, 0))
    with pytest.raises(KeyboardInterrupt), keops._guard_build():
        (build_directory / "partial.so").touch()
        (tmp_path / "notes" / "unrelated.txt").touch()
        raise KeyboardInterrupt
    monkeypatch.setattr(keops, "_PROCESS_TOKEN", "another")
    with keops._guard_build():
        assert [path.name for path in build_directory.iterdir()] == ["complete.so"]
    assert (tmp_path / "notes" / "unrelated.txt").exists()
    assert not (tmp_path / "cbench.building").exists()
