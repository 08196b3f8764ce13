"""Tests of when landmarks are used and reported. The plugins' tests check the numerical results."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cbench
from cbench.models import get_landmark_count, landmarks

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-5"


@pytest.fixture
def set_max_exact_count(monkeypatch):
    """Return a setter of the exact solver's item limit, above which 10 landmarks are used.

    The catalogue has 60 training items, and 100 items in total.
    """
    monkeypatch.setattr(landmarks, "DEFAULT_LANDMARK_COUNT", 10)
    return lambda item_count: monkeypatch.setattr(landmarks, "MAX_EXACT_ITEM_COUNT", item_count)


def test_large_catalogue_uses_landmarks_and_reports_their_count(
    run_learner, data_directory, set_max_exact_count
):
    set_max_exact_count(59)
    assert run_learner("ridge").result.details["landmarks"] == 10
    assert run_learner("ridge", params={"landmarks": 0}).result.details["landmarks"] is None
    assert "10 landmarks" in cbench.leaderboard("results")
    assert "10 landmarks" in cbench.fit("model", learner="ridge", data=data_directory).settings


def test_exact_result_is_refitted_exactly_above_the_item_limit(
    run_learner, data_directory, set_max_exact_count
):
    set_max_exact_count(60)
    result_path = run_learner("ridge").path
    assert "landmarks=0" in cbench.fit("model", row=result_path, data=data_directory).settings
    assert cbench.load_model("model").embedder.T.shape == (100, 100)
    settings = cbench.fit(
        "model", row=result_path, data=data_directory, params={"landmarks": 5}
    ).settings
    assert "landmarks=5" in settings


def test_result_without_a_landmarks_parameter_reproduces_exactly(
    run_learner, data_directory, set_max_exact_count
):
    result_path = run_learner("ridge").path
    record = json.loads(result_path.read_text())
    del record["params"]["ridge"]["landmarks"]
    del record["details"]["landmarks"]
    result_path.write_text(json.dumps(record))
    set_max_exact_count(59)
    assert cbench.reproduce(result_path, data=data_directory).reproduced


def test_holdout_fits_use_landmarks_if_the_final_fit_does(
    run_learner, set_max_exact_count, monkeypatch
):
    set_max_exact_count(59)
    landmark_counts = []

    def record_landmark_count(*args):
        landmark_counts.append(get_landmark_count(*args))
        return landmark_counts[-1]

    monkeypatch.setattr("cbench_lists.listwise.get_landmark_count", record_landmark_count)
    run_learner("ensemble", params={"learners": "listwise+raw", "epochs": 1})
    assert len(landmark_counts) > 4
    assert set(landmark_counts) == {10}


def test_format_5_model_with_landmarks_reproduces_its_predictions():
    predictions = cbench.predict(FIXTURE_DIRECTORY / "model", top=3)
    expected = pl.read_csv(FIXTURE_DIRECTORY / "predictions.csv")
    assert predictions.drop("score").rows() == expected.drop("score").rows()
    np.testing.assert_allclose(predictions["score"], expected["score"], atol=1e-3)
