"""Directory traversal, and atomic writes that preserve symlinks and permissions."""

import os
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cbench
from cbench.runtime import files


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("target_exists", [True, False])
def test_symlink_is_written_through(target_exists):
    if target_exists:
        Path("target").write_text("old")
    Path("link").symlink_to("target")
    files.write_atomic(Path("link"), b"new")
    assert Path("link").is_symlink()
    assert Path("target").read_text() == "new"


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o750])
def test_replacement_and_its_temporary_file_preserve_the_mode(mode):
    path = Path("private")
    path.write_text("old")
    path.chmod(mode)
    with files.open_atomic(path):
        assert [get_mode(temporary_path) for temporary_path in Path().glob(".*.partial")] == [mode]
    assert get_mode(path) == mode


def test_new_file_mode_respects_the_umask():
    Path("reference").touch()
    files.write_atomic(Path("new"), b"")
    assert get_mode(Path("new")) == get_mode(Path("reference"))


def test_fifo_is_written_in_place():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_atomic(Path("pipe"), b"rows")
        assert reader.read() == b"rows"
    assert Path("pipe").is_fifo()


def test_read_only_file_is_not_replaced():
    path = Path("final")
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(cbench.CbenchError, match="read-only"):
        files.write_atomic(path, b"new")
    assert path.read_text() == "old"


@pytest.mark.parametrize("row_count", [10, 200_000])
@pytest.mark.parametrize("method_name", ["write_parquet", "write_csv"])
def test_failed_polars_write_is_a_user_error(expect_write_failure, method_name, row_count):
    table = pl.DataFrame({"score": np.random.default_rng(0).random(row_count)})
    Path("table").write_text("old")
    with expect_write_failure(max_bytes=64), files.open_atomic(Path("table")) as file:
        getattr(table, method_name)(file)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_replaced_model_preserves_its_permissions(run_learner):
    run_learner("raw", save="model")
    for path in Path("model").iterdir():
        path.chmod(0o600)
    run_learner("ridge", save="model")
    assert [get_mode(path) for path in Path("model").iterdir()] == [0o600, 0o600]


def test_iter_files_includes_hidden_files_and_dangling_symlinks():
    expected_names = ["root/clip.mp4", "root/.hidden.mp4", "root/nested/clip.mp4"]
    skipped_names = ["root/._clip.mp4", "root/.git/config", "root/__pycache__/module.pyc"]
    for path in map(Path, [*expected_names, *skipped_names, "external/linked.mp4"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("root/dangling.mp4").symlink_to("missing.mp4")
    Path("root/link").symlink_to("../external")
    expected_names += ["root/dangling.mp4", "root/link/linked.mp4"]
    assert sorted(files.iter_files(Path("root"))) == sorted(map(Path, expected_names))


def test_iter_files_yields_a_file_root_and_nothing_for_a_missing_root():
    Path("clip.mp4").touch()
    assert list(files.iter_files(Path("clip.mp4"))) == [Path("clip.mp4")]
    assert list(files.iter_files(Path("missing"))) == []
