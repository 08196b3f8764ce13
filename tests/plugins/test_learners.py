"""Tests of the properties that are common to the trained learners."""

import json
from pathlib import Path

import numpy as np
import pytest

import cbench
from tests.support.catalogue import Catalogue, create_scoring_plugin

FAST_PARAMS = {"epochs": 3, "patience": 1}
PARAMS_BY_LEARNER = {
    **dict.fromkeys(["baseline", "mlp", "oasis", "relearn", "listwise"], FAST_PARAMS),
    "fusedlstm": {**FAST_PARAMS, "hidden": 8},
    "ridge": {},
    "ensemble": {"epochs": 1, "patience": 0, "triplets": 2000},
}
parametrize_learners = pytest.mark.parametrize("learner", PARAMS_BY_LEARNER)


@pytest.fixture
def catalogue():
    return Catalogue.create_clustered().add_frames()


@parametrize_learners
def test_learner_outperforms_chance_reports_progress_and_reloads(catalogue, run_learner, learner):
    progress_labels = set()

    def record_progress(label, completed_count, total_count):
        progress_labels.add(label)

    params = PARAMS_BY_LEARNER[learner]
    learner_run = run_learner(learner, params=params, progress=record_progress, save="model")
    curve = learner_run.result.details["curve"]
    assert learner_run.metrics["map"] > 2.5 * learner_run.result.chance["map"]
    assert curve
    assert all(np.isfinite(point["loss"]) for point in curve)
    assert progress_labels > {"Reading", "Scoring"}

    model = cbench.load_model("model")
    scores = model.score(
        catalogue.build_items("val"), model.index(catalogue.build_items("train", "val"))
    )
    plugin = create_scoring_plugin(lambda query_ids, candidate_ids: scores)
    assert run_learner("custom", plugin).metrics == learner_run.metrics


@parametrize_learners
def test_fitted_model_is_independent_of_data_outside_the_training_split(
    catalogue, run_learner, data_directory, learner
):
    def fit_and_read_model_metadata():
        details = run_learner(
            learner, params=PARAMS_BY_LEARNER[learner], save="model"
        ).result.details
        return details, json.loads(Path("model/model.json").read_text())["tensors"]

    expected = fit_and_read_model_metadata()
    for item_id in catalogue.splits["val"]:
        catalogue.lists["val"][item_id] = ["v003"]
        for values_by_id in catalogue.features.values():
            values_by_id[item_id] = 3 - values_by_id[item_id]
    catalogue.lists["train"]["v001"].insert(0, "v070")
    catalogue.write_directory(data_directory)
    assert fit_and_read_model_metadata() == expected


@parametrize_learners
def test_new_videos_with_equal_features_have_equal_scores(catalogue, run_learner, learner):
    run_learner(learner, params=PARAMS_BY_LEARNER[learner], save="model")
    for values_by_id in catalogue.features.values():
        values_by_id["v079"] = values_by_id["v062"]
    model = cbench.load_model("model")
    scores = model.score(
        catalogue.build_items("test"), model.index(catalogue.build_items("train", "val"))
    )
    assert (scores[:, 62] == scores[:, 79]).all()


@pytest.mark.parametrize(
    ("learner", "defect"),
    [(name, "no_positives") for name in PARAMS_BY_LEARNER]
    + [(name, "no_negatives") for name in PARAMS_BY_LEARNER if name not in ("ridge", "listwise")],
)
def test_training_lists_without_valid_triplets_are_rejected(
    catalogue, run_learner, data_directory, learner, defect
):
    training_ids = catalogue.splits["train"]
    catalogue.lists["train"] = {
        query_id: training_ids if defect == "no_negatives" else [query_id, "v070"]
        for query_id in training_ids
    }
    catalogue.write_directory(data_directory)
    with pytest.raises(cbench.CbenchError, match="training list"):
        run_learner(learner, params=PARAMS_BY_LEARNER[learner], save="model")
    assert not cbench.load_results()
    assert not Path("model").exists()


@pytest.mark.parametrize("learner", ["baseline", "mlp", "fusedlstm", "relearn", "listwise"])
@pytest.mark.parametrize("learning_rate", [100, 1e30])
def test_divergence_raises_an_error_and_stores_nothing(run_learner, learner, learning_rate):
    params = {**PARAMS_BY_LEARNER[learner], "learning_rate": learning_rate}
    with pytest.raises(cbench.CbenchError, match=r"diverged.*Lower learning_rate"):
        run_learner(learner, params=params, save="model")
    assert not cbench.load_results()
    assert not Path("model").exists()


@parametrize_learners
def test_loaded_model_rejects_missing_resized_and_modified_features(
    catalogue, run_learner, learner
):
    run_learner(learner, params=PARAMS_BY_LEARNER[learner], save="model")
    model = cbench.load_model("model")
    vector_by_id = catalogue.features.pop("visual")
    with pytest.raises(cbench.CbenchError, match="fitted on the feature 'visual'"):
        model.index(catalogue.build_items("train"))
    catalogue.features["visual"] = {item_id: x[:5] for item_id, x in vector_by_id.items()}
    with pytest.raises(cbench.CbenchError, match="5 dimensions"):
        model.index(catalogue.build_items("test"))
    catalogue.features["visual"] = {item_id: x[::-1] for item_id, x in vector_by_id.items()}
    with pytest.raises(cbench.CbenchError, match="not the one that the model was fitted on"):
        model.index(catalogue.build_items("train", "val"))


@parametrize_learners
def test_map_is_nearly_invariant_to_a_constant_feature_offset(
    catalogue, run_learner, data_directory, learner
):
    params = PARAMS_BY_LEARNER[learner]
    expected_map = run_learner(learner, params=params).metrics["map"]
    catalogue.features["visual"] = {
        item_id: vector + 50 for item_id, vector in catalogue.features["visual"].items()
    }
    catalogue.write_directory(data_directory)
    assert run_learner(learner, params=params).metrics["map"] == pytest.approx(
        expected_map, abs=0.02
    )
