"""Recomputation of a stored result."""

import json
from pathlib import Path

import pytest

import cbench


def get_difference_names(reproduction):
    return {(difference.kind, difference.name) for difference in reproduction.differences}


def read_results_directory():
    return {path: path.read_bytes() for path in Path("results").iterdir()}


def test_result_is_reproduced_without_modifying_results_directory(data_directory, run_learner):
    options = {"params": {"C": 0.2}, "seed": 4, "split": "test", "fit_on": "train+val"}
    stored_run = run_learner("omks", kernel="rbf+cosine", metrics=["mrr"], **options)
    original_files = read_results_directory()
    reproduction = cbench.reproduce(stored_run.path, data=data_directory)
    assert reproduction.reproduced is True
    assert reproduction.differences == []
    assert reproduction.result.metrics == stored_run.metrics
    assert read_results_directory() == original_files


def test_modified_feature_is_reported_with_changed_metrics(data_directory, run_learner, catalogue):
    stored_run = run_learner("raw", metrics=["map"])
    catalogue.features["visual"]["v070"] *= -1
    reproduction = cbench.reproduce(stored_run.path, data=catalogue.write_directory(data_directory))
    assert not reproduction.reproduced
    assert get_difference_names(reproduction) == {
        ("numbers", "map"),
        ("numbers", "values"),
        ("data", "feature visual"),
    }


def test_command_reports_different_metrics_code_libraries_and_device(
    data_directory, run_learner, cli
):
    result_path = run_learner("raw").path
    record = json.loads(result_path.read_text())
    record["metrics"]["map"] = 0.125
    record["code"]["cbench_kernels"] = "old"
    record["versions"]["torch"] = "1.0"
    record["device"] = "cuda"
    result_path.write_text(json.dumps(record))
    process = cli("reproduce", result_path, "--data", data_directory, "--device", "cpu")
    assert process.returncode == 1
    assert "map: 0.125," in process.stdout
    assert "cbench_kernels: old," in process.stdout
    assert "torch: 1.0," in process.stdout
    assert "cuda, now cpu" in process.stdout
    assert "data: the same" in process.stdout


def test_submission_is_compared_line_by_line(data_directory, run_learner):
    (data_directory / "relevance_test.csv").unlink()
    stored_run = run_learner("raw", kernel="rbf", split="test")
    assert cbench.reproduce(stored_run.path, data=data_directory).reproduced
    reproduction = cbench.reproduce(
        stored_run.path, data=data_directory, params={"scaling": "none"}
    )
    assert get_difference_names(reproduction) == {
        ("numbers", "submission"),
        ("settings", "raw.scaling"),
    }


def test_missing_data_option_is_reported(run_learner):
    with pytest.raises(cbench.CbenchError, match="needs --data"):
        cbench.reproduce(run_learner("random").path)
