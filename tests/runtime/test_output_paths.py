"""No output replaces an input, or a file of a dataset, model or result."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import cbench
from cbench.formats.dataset_paths import TABLE_SUFFIXES
from cbench.runtime.output_paths import validate_output_file

PLUGIN_SOURCE = """
import cbench

@cbench.hookimpl
def cbench_datasets():
    return [cbench.Dataset("custom", "a:b", recognises=lambda data: (data / "CUSTOM").exists())]
"""


def read_tree(directory="."):
    paths = Path(directory).rglob("*")
    return {
        path: path.read_bytes() for path in paths if path.is_file() and "cache" not in path.parts
    }


@pytest.fixture
def stored_run(run_learner):
    return run_learner("raw", save="model")


def write_predictions(path, **options):
    return cbench.predict("model", path, **options)


def write_leaderboard(path):
    return cbench.write_leaderboard(path)


def assert_rejected(write_output, path, expected_message, **options):
    files_before = read_tree()
    with pytest.raises(cbench.CbenchError, match=expected_message):
        write_output(path, **options)
    assert read_tree() == files_before


@pytest.mark.parametrize("write_output", [write_predictions, write_leaderboard])
def test_dataset_layout_is_protected_under_every_alias(stored_run, data_directory, write_output):
    shutil.copytree(data_directory, "unused")
    Path("link.csv").symlink_to("unused/relevance_val.csv")
    Path("dangling.csv").symlink_to("unused/labels.csv")
    Path("splits").symlink_to("unused/split")
    for path in (
        "data/relevance_val.csv",
        "unused/relevance_train.csv",
        "unused/split/val.csv",
        "unused/Relevance_VAL.CSV",
        "unused/split/valid.csv",
        "unused/labels.csv",
        "unused/features/new.csv",
        "model/../unused/relevance_val.csv",
        "missing/../unused/relevance_val.csv",
        "link.csv",
        "dangling.csv",
        "splits/test.csv",
        "splits/../relevance_val.csv",
    ):
        assert_rejected(write_output, path, "of the dataset")


def test_link_targets_of_an_input_dataset_are_protected(stored_run, data_directory):
    os.link(data_directory / "relevance_train.csv", "hard.csv")
    assert_rejected(write_predictions, "hard.csv", "input directory")
    (data_directory / "relevance_val.csv").rename("truth.csv")
    (data_directory / "relevance_val.csv").symlink_to("../truth.csv")
    assert_rejected(write_predictions, "truth.csv", "relevance_val.csv of the dataset")
    (data_directory / "split").rename("shared")
    (data_directory / "split").symlink_to("../shared")
    assert_rejected(write_predictions, "shared/dev.csv", "split of the dataset")


@pytest.mark.parametrize("option", ["queries", "candidates"])
def test_input_file_is_not_replaced(stored_run, option):
    Path("ids.csv").write_text("v001\nv002\n")
    assert_rejected(
        write_predictions, "./ids.csv", "would replace the input", **{option: "ids.csv"}
    )


@pytest.mark.parametrize("write_output", [write_predictions, write_leaderboard])
def test_files_of_models_and_results_are_protected(stored_run, write_output):
    targets = [stored_run.path, stored_run.file("values"), *Path("model").iterdir()]
    for index, target in enumerate(targets):
        link = Path(f"link{index}.csv")
        link.symlink_to(target)
        assert_rejected(write_output, link, "stored model or result|expected a file path")
    assert_rejected(write_predictions, stored_run.file("values"), "stored model or result")


def test_dataset_of_a_plugin_is_protected(stored_run):
    Path("custom.py").write_text(PLUGIN_SOURCE)
    Path("custom_dataset/tables").mkdir(parents=True)
    Path("custom_dataset/CUSTOM").touch()
    Path("custom_dataset/tables/truth.csv").write_text("a,b\n")
    assert_rejected(
        write_predictions,
        "custom_dataset/tables/truth.csv",
        "of the dataset",
        plugins=["custom.py"],
    )


def test_output_directory_inside_a_dataset_layout_is_rejected(run_learner, data_directory):
    for option in ("save", "export", "results"):
        assert_rejected(
            lambda path, option=option: run_learner("raw", **{option: path}),
            data_directory / "split",
            f"--{option}",
        )
    assert_rejected(
        lambda path: run_learner("raw", sheet=path), data_directory / "split/val.html", "--sheet"
    )
    assert_rejected(
        lambda path: cbench.new_plugin("example", folder=path), data_directory / "split/x", "--dir"
    )


def test_input_log_is_not_replaced_by_derived_lists():
    Path("out").mkdir()
    Path("out/relevance_train.csv").write_text("user,item\n1,2\n")
    with pytest.raises(cbench.CbenchError, match="would replace the input"):
        cbench.from_log("out/relevance_train.csv", "out", force=True)


def test_previous_output_inside_a_dataset_is_overwritten(stored_run, run_learner, data_directory):
    for top in (1, 2):
        write_predictions(data_directory / "related.csv", top=top)
        write_predictions(data_directory / "related.parquet", top=top)
        cbench.similar("model", "v001", top=top, page=data_directory / "page.html")
        run_learner(
            "random",
            seed=top,
            export=data_directory,
            save=data_directory / "model",
            sheet=data_directory / "page.html",
        )
        for suffix in ("md", "html", "csv", "tex"):
            assert data_directory.resolve() / f"board.{suffix}" in write_leaderboard(
                data_directory / f"board.{suffix}"
            )
    assert pl.read_csv(data_directory / "related.csv")["rank"].max() == 2
    assert pl.read_parquet(data_directory / "related.parquet")["rank"].max() == 2


def test_read_only_file_is_rejected(stored_run):
    Path("final.csv").write_text("final")
    Path("final.csv").chmod(0o444)
    assert_rejected(write_predictions, "final.csv", "read-only")


def test_descriptor_redirected_to_a_file_is_rejected(stored_run):
    with Path("log.txt").open("a") as log_file:
        assert_rejected(write_leaderboard, f"/dev/fd/{log_file.fileno()}", "file descriptor")


def test_symlink_loop_is_rejected(stored_run):
    Path("loop.csv").symlink_to("loop.csv")
    assert_rejected(write_predictions, "loop.csv", "symlink loop")


def test_leaderboard_preserves_an_unrelated_file_matching_the_plot_name_pattern(stored_run):
    Path("board.0123abcd.recall.svg").write_text("<svg/>")
    write_leaderboard("board.md")
    assert Path("board.0123abcd.recall.svg").read_text() == "<svg/>"


def test_second_label_table_is_rejected(stored_run, labelled_directory):
    label_path = labelled_directory / "labels.csv"
    pl.read_csv(label_path).write_csv(labelled_directory / "labels.tsv", separator="\t")
    label_path.unlink()
    assert_rejected(
        write_predictions, labelled_directory / "labels.parquet", "labels.parquet of the dataset"
    )


@pytest.mark.parametrize("stem", ["labels", "relevance_train"])
@pytest.mark.parametrize("suffix", [".csv", *TABLE_SUFFIXES])
def test_table_is_protected_in_every_container(stem, suffix):
    path = Path(stem + suffix)
    path.write_text("rows")
    with pytest.raises(cbench.CbenchError, match=f"{path} of the dataset"):
        validate_output_file(path, "--out")


@pytest.mark.parametrize("name", ["labels.py", "labels.png"])
def test_non_table_named_labels_does_not_trigger_dataset_detection(stored_run, name):
    Path("project").mkdir()
    Path("project", name).write_text("not a table")
    for path in ("project/items.parquet", "project/labels.parquet"):
        write_predictions(path, top=2)
        assert pl.read_parquet(path)["rank"].max() == 2


@pytest.mark.parametrize("name", ["reports/board.md", "board.tex", "board.HTML", "labels.md"])
def test_document_inside_a_dataset_is_replaced(stored_run, labelled_directory, name):
    path = labelled_directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("placeholder text")
    write_leaderboard(path)
    assert "raw (cosine)" in path.read_text()


def test_document_symlink_to_a_dataset_file_is_rejected(stored_run, labelled_directory):
    (labelled_directory / "clip.mp4").write_bytes(b"video")
    Path("board.md").symlink_to(labelled_directory / "clip.mp4")
    assert_rejected(write_leaderboard, "board.md", "existing file of the dataset")


def test_empty_placeholder_inside_a_dataset_is_replaced(stored_run, data_directory):
    (data_directory / "related.csv").touch()
    write_predictions(data_directory / "related.csv", top=2)
    assert pl.read_csv(data_directory / "related.csv")["rank"].max() == 2


@pytest.mark.parametrize("name", ["relevance_test.csv", "split/test.csv"])
def test_empty_file_of_a_dataset_layout_is_protected(stored_run, data_directory, name):
    (data_directory / name).write_text("")
    assert_rejected(write_predictions, data_directory / name, "of the dataset")
