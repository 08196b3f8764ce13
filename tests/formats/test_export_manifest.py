"""`--export` replaces or deletes only the files that its manifest records."""

import hashlib
import json
from itertools import count
from pathlib import Path

import pytest

import cbench
from cbench.formats.export_manifest import replace_files

MANIFEST = Path("out/.cbench-export.json")


def read_export():
    return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}


def write_export(content):
    replace_files(Path("out"), {"run.txt": [content], "qrels.txt": [content]}, ())


@pytest.fixture
def withheld_test_truth(data_directory):
    (data_directory / "relevance_test.csv").unlink(missing_ok=True)


def test_export_without_truth_preserves_user_qrels(run_learner, withheld_test_truth):
    run_learner("raw", split="test", export="out")
    Path("out/qrels.txt").write_text("user content")
    run_learner("random", split="test", export="out")
    assert Path("out/qrels.txt").read_text() == "user content"


def test_obsolete_truth_is_deleted_unless_edited(run_learner, withheld_test_truth):
    run_learner("raw", export="out")
    Path("out/qrels.txt").write_text("edited")
    run_learner("raw", split="test", export="out")
    assert read_export().keys() == {"run.txt", "ranking.csv", "qrels.txt"}


@pytest.mark.parametrize("name", ["run.txt", "qrels.txt", "ranking.csv", "relevance.csv"])
def test_edited_file_is_rejected_before_fitting(run_learner, name):
    run_learner("raw", export="out")
    with Path("out", name).open("a") as file:
        file.write("edited\n")
    expected_files = read_export()
    progress_labels = []
    with pytest.raises(cbench.CbenchError, match=f"would replace {name} in"):
        run_learner(
            "random", export="out", progress=lambda label, *counts: progress_labels.append(label)
        )
    assert read_export() == expected_files
    assert "Scoring" not in progress_labels


def test_unedited_export_without_a_manifest_is_replaced(run_learner):
    run_learner("random", export="out")
    expected_files = read_export()
    run_learner("raw", export="out")
    MANIFEST.unlink()
    run_learner("random", export="out")
    assert read_export() == expected_files


@pytest.mark.parametrize("name", ["run.txt", "qrels.txt", "ranking.csv", "relevance.csv"])
def test_edited_export_without_a_manifest_is_not_replaced(run_learner, name):
    run_learner("raw", export="out")
    MANIFEST.unlink()
    with Path("out", name).open("a") as file:
        file.write("edited\n")
    expected_files = read_export()
    with pytest.raises(cbench.CbenchError, match=f"would replace .*{name}.* Move or delete"):
        run_learner("random", export="out")
    assert read_export() == expected_files


def test_format_1_manifest_is_read():
    Path("out").mkdir()
    Path("out/run.txt").write_bytes(b"old")
    hashes = {"run.txt": [hashlib.sha256(b"old").hexdigest()]}
    MANIFEST.write_text(json.dumps({"format": 1, "sha256": hashes}))
    write_export(b"new")
    assert read_export() == {"run.txt": b"new", "qrels.txt": b"new"}


@pytest.mark.parametrize(("text", "message"), [("[", "corrupt"), ('{"format": 2}', "format 2")])
def test_unreadable_manifest_is_an_error(text, message):
    write_export(b"old")
    MANIFEST.write_text(text)
    with pytest.raises(cbench.CbenchError, match=message):
        write_export(b"new")
    assert set(read_export().values()) == {b"old"}


@pytest.mark.parametrize("rename_index", range(4))
def test_interrupted_export_is_consistent_and_replaceable(monkeypatch, rename_index):
    write_export(b"old")
    rename_counter = count()
    replace = Path.replace

    def replace_or_interrupt(source, target):
        if next(rename_counter) == rename_index:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_export(b"new")
    assert len(set(read_export().values())) <= 1
    write_export(b"last")
    assert read_export() == {"run.txt": b"last", "qrels.txt": b"last"}


def test_export_preserves_symlinks_and_permissions():
    write_export(b"old")
    Path("out/run.txt").rename("target.txt")
    Path("out/run.txt").symlink_to("../target.txt")
    Path("out/qrels.txt").chmod(0o600)
    write_export(b"new")
    assert Path("target.txt").read_bytes() == b"new"
    assert Path("out/qrels.txt").stat().st_mode & 0o777 == 0o600
