"""Variants of a dataset's files produce the same result, and invalid files are rejected."""

import re

import numpy as np
import pytest

import cbench
from tests.support.catalogue import Catalogue

FORMAT_VARIANTS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces around cells": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "title and header": lambda text: "My catalogue\n\nquery,first,second\n" + text,
    "trailing cells and rows": lambda text: text.replace("\n", ",,\n") + ",,\n\n",
    "quotes": lambda text: "".join('"' + row.replace(",", '","') + '"\n' for row in text.split()),
}


@pytest.mark.parametrize("transform", FORMAT_VARIANTS.values(), ids=FORMAT_VARIANTS)
def test_format_variants_reuse_the_cached_result(run_learner, data_directory, transform):
    run_learner("popularity")
    for path in data_directory.rglob("*.csv"):
        path.write_bytes(transform(path.read_text()).encode())
    assert run_learner("popularity").cached


def append_text(path, text):
    path.write_text(path.read_text() + text)


def transform_matrix(directory, transform):
    np.save(
        directory / "features/visual.npy", transform(np.load(directory / "features/visual.npy"))
    )


def insert_nan(matrix):
    matrix[63, 2] = np.nan
    return matrix


CORRUPTION_BY_ERROR_PATTERN = {
    r"relevance_val.csv is missing\. Add it": lambda directory: (
        directory / "relevance_val.csv"
    ).unlink(),
    r"train.csv is missing\. Add it": lambda directory: (directory / "split/train.csv").unlink(),
    r"shape \(99, 12\), but ids.txt lists 100.*Save": lambda directory: transform_matrix(
        directory, lambda matrix: matrix[1:]
    ),
    r"'v063'.*row 63\) contains NaN\. Extract": lambda directory: transform_matrix(
        directory, insert_nan
    ),
    r"val.csv, line 21: the id 'v003' is also in .*train.csv, line 4\. Keep": lambda directory: (
        append_text(directory / "split/val.csv", "v003\n")
    ),
    "no row for 'v999'": lambda directory: append_text(directory / "split/val.csv", "v999\n"),
    "line 21: a second row for 'v060'": lambda directory: append_text(
        directory / "relevance_val.csv", "v060,v001\n"
    ),
    "'v001' is not in this file's split": lambda directory: append_text(
        directory / "relevance_val.csv", "v001,v002\n"
    ),
    "If it refers to 'v001'": lambda directory: (directory / "relevance_val.csv").write_text(
        "v060,V001\n"
    ),
    "If it pads the row": lambda directory: (directory / "relevance_val.csv").write_text(
        "v060,v001,nan\n"
    ),
    "no query with a relevant item": lambda directory: (directory / "relevance_val.csv").write_text(
        "v060,\n"
    ),
    "not UTF-8": lambda directory: (directory / "split/val.csv").write_text("v060\n", "utf-16"),
    "not a readable array": lambda directory: transform_matrix(
        directory, lambda matrix: matrix.astype(object)
    ),
}


@pytest.mark.parametrize("expected_message", CORRUPTION_BY_ERROR_PATTERN)
def test_invalid_dataset_error_names_its_cause_and_stores_nothing(
    cli, data_directory, tmp_path, expected_message
):
    CORRUPTION_BY_ERROR_PATTERN[expected_message](data_directory)
    assert re.search(
        expected_message, cli.expect_error("run", "--learner", "omks", "--data", data_directory)
    )
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [(np.ones(11), r"shape \(11,\)"), (np.ones((2, 2, 12)), "shape"), (None, "is missing")],
)
def test_error_names_the_invalid_feature_file(
    catalogue, run_learner, tmp_path, value, expected_message
):
    directory = catalogue.write_directory(tmp_path / "files", per_video=True)
    path = directory / "feature/v070/v070-visual.npy"
    if value is None:
        path.unlink()
    else:
        np.save(path, value)
    with pytest.raises(cbench.CbenchError, match=f"v070-visual.npy.* {expected_message}"):
        run_learner("raw", data=directory)


def replace_pattern(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text(), flags=re.MULTILINE))


@pytest.mark.parametrize(
    ("relative_path", "pattern", "replacement", "expected_message"),
    [
        ("relevance_val.csv", r",(v\d+)", r",\1.mp4", "If it refers to"),
        ("relevance_val.csv", r",(v\d+)", r",\1,0.9", "If it is a score"),
        ("relevance_val.csv", r",v001", ",7.23457E+18", "save the ids as text"),
        ("relevance_val.csv", r"^(v\d+),", r"\1,My film,", "column 2"),
        ("relevance_val.csv", r"\n", ",v000,v000\n", "If it pads the row"),
        ("relevance_val.csv", r",v001", ",v001;v002", "exactly one id in each cell"),
        ("relevance_train.csv", r"(?s).*", "", "Check the training lists"),
        ("split/val.csv", r"\A", "v998\nv999\n", "no row for 'v998'"),
        ("split/val.csv", "v060", "V060", "If it refers to|not in this file's split"),
    ],
)
def test_corruption_that_would_lower_a_metric_is_rejected(
    run_learner, data_directory, relative_path, pattern, replacement, expected_message
):
    replace_pattern(data_directory / relative_path, pattern, replacement)
    with pytest.raises(cbench.CbenchError, match=expected_message):
        run_learner("omks")


def test_misnamed_split_files_are_rejected(run_learner, data_directory):
    (data_directory / "split/val.csv").rename(data_directory / "split/valid.csv")
    (data_directory / "relevance_val.csv").rename(data_directory / "relevance_valid.csv")
    with pytest.raises(cbench.CbenchError, match=r"Rename \w*valid.csv"):
        run_learner("random")


def test_headers_with_numbers_are_skipped_among_numeric_ids(run_learner, tmp_path):
    lists = {"train": {"1": ["2"], "2": ["007"]}, "val": {"7": ["3", "007"]}}
    splits = {"train": ["1", "2", "3", "007"], "val": ["7"]}
    features = {"x": {item_id: np.ones(2) for item_id in ("1", "2", "3", "007", "7")}}
    directory = Catalogue(splits, lists, features).write_directory(tmp_path / "numeric")
    assert run_learner("popularity", data=directory).result.candidates == 5
    replace_pattern(directory / "split/train.csv", r"\A", "Track 1 shows\n")
    replace_pattern(directory / "relevance_val.csv", r"\A", "query,1,2,3\n")
    assert run_learner("popularity", data=directory).cached
