import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import cbench
from cbench.store.model_files import SavedModel
from cbench_rif import cnn
from tests.support.catalogue import Plugin, create_scoring_plugin

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def create_stateful_plugin(state):
    class StatefulModel(cbench.Model):
        def score(self, queries, candidates):
            return np.zeros((len(queries), len(candidates)))

        def state(self):
            return state

        def restore(self, state):
            self.restored_state = state

    return Plugin(cbench.Learner("stateful", StatefulModel))


@pytest.mark.parametrize(
    ("learner", "kernel"),
    [("random", None), ("popularity", None), ("raw", "softmax"), ("omks", "softmax+cosine")],
)
def test_loaded_model_reproduces_run_metrics(catalogue, run_learner, monkeypatch, learner, kernel):
    original_run = run_learner(learner, kernel=kernel, save="model")
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "load", None)
        patch.setattr(pickle, "loads", None)
        model = cbench.load_model("model")
    scores = model.score(
        catalogue.build_items("val"), model.index(catalogue.build_items("train", "val"))
    )
    replayed_run = run_learner("custom", create_scoring_plugin(lambda queries, candidates: scores))
    assert replayed_run.metrics == original_run.metrics


def test_nested_state_round_trips(run_learner):
    tensor = torch.arange(6.0).view(2, 3)
    plugin = create_stateful_plugin(
        {"a": [tensor, tensor.T], 3: np.arange(3)[::-1], "tensor": np.float32(1.5)}
    )
    run_learner("stateful", plugin, save="model")
    state = cbench.load_model("model", device="cpu", plugins=[plugin]).restored_state
    assert torch.equal(state["a"][1], tensor.T)
    assert state[3].tolist() == [2, 1, 0]
    assert state["tensor"] == 1.5


def test_state_that_requires_pickling_is_rejected(run_learner):
    with pytest.raises(cbench.CbenchError, match="cannot be saved"):
        run_learner("stateful", create_stateful_plugin({"code": object()}), save="model")
    assert not Path("model").exists()


def test_saving_bypasses_stored_result_and_replaces_previous_model(run_learner):
    run_learner("raw")
    assert not run_learner("raw", save="model").cached
    run_learner("omks", save="model")
    assert sorted(path.suffix for path in Path("model").iterdir()) == [".json", ".safetensors"]


def test_unrelated_model_json_is_not_overwritten(run_learner):
    Path("model.json").write_text('{"unrelated": 1}')
    with pytest.raises(cbench.CbenchError, match="not from cbench"):
        run_learner("raw", save=".")
    assert Path("model.json").read_text() == '{"unrelated": 1}'


def test_learner_without_state_is_rejected_before_fitting(run_learner):
    with pytest.raises(cbench.CbenchError, match="Remove --save"):
        run_learner(
            "custom", create_scoring_plugin(lambda queries, candidates: 1 / 0), save="model"
        )


def test_corrupt_tensor_file_is_reported(run_learner):
    run_learner("raw", save="model")
    next(Path("model").glob("*.safetensors")).write_bytes(b"truncated")
    with pytest.raises(cbench.CbenchError, match="safetensors is missing or corrupt"):
        cbench.load_model("model")


def test_record_uses_the_keys_of_the_model_format(run_learner):
    run_learner("raw", save="model")
    record = json.loads(Path("model/model.json").read_text())
    fixture_record = json.loads((FIXTURE_DIRECTORY / "model-format-6/model/model.json").read_text())
    assert record.keys() == fixture_record.keys()
    assert record["origin"].keys() == fixture_record["origin"].keys()
    assert dict(record["probes"]["dict"]).keys() == dict(fixture_record["probes"]["dict"]).keys()
    assert record["origin"]["data"] == "../data"


def test_format_1_loads():
    (result,) = cbench.load_results(FIXTURE_DIRECTORY / "format-1" / "results")
    model = cbench.load_model(FIXTURE_DIRECTORY / "format-1" / "model")
    fixture_arrays = np.load(FIXTURE_DIRECTORY / "format-1" / "scores.npz")
    items = cbench.Items.of(
        list("012345"),
        {"visual": cbench.Feature(lambda item_id: fixture_arrays["x"][int(item_id)])},
    )
    assert (result.format, result.method) == (1, "omks (rbf+softmax)")
    np.testing.assert_allclose(
        model.score(items, model.index(items)).cpu(), fixture_arrays["scores"], atol=1e-5
    )


def test_format_2_loads_with_every_learner():
    (result,) = cbench.load_results(FIXTURE_DIRECTORY / "format-2" / "results")
    model = cbench.load_model(FIXTURE_DIRECTORY / "format-2" / "model")
    fixture_arrays = np.load(FIXTURE_DIRECTORY / "format-2" / "scores.npz")
    ids = fixture_arrays["ids"].tolist()
    features = {}
    for name in ("visual", "frames"):
        arrays_by_id = dict(zip(ids, fixture_arrays[name], strict=True))
        features[name] = cbench.Feature(arrays_by_id.get)
    items = cbench.Items.of(ids, features)
    assert (result.format, result.method, len(model.members)) == (2, "ensemble, train+val", 8)
    for name, member in {"ensemble": model, **model.members}.items():
        np.testing.assert_allclose(
            member.score(items, member.index(items)), fixture_arrays[name], atol=1e-4
        )


def test_format_3_loads_with_concept_index():
    (result,) = cbench.load_results(FIXTURE_DIRECTORY / "format-3" / "results")
    model_directory = FIXTURE_DIRECTORY / "format-3" / "model"
    model = cbench.load_model(model_directory)
    fixture_arrays = np.load(FIXTURE_DIRECTORY / "format-3" / "scores.npz")
    vectors = dict(zip(fixture_arrays["ids"], fixture_arrays["visual"], strict=True))
    items = cbench.Items.of(fixture_arrays["ids"].tolist(), {"visual": cbench.Feature(vectors.get)})
    assert result.counts["concept-map"] == 4
    np.testing.assert_allclose(
        model.score(items, model.index(items)).cpu(), fixture_arrays["scores"], atol=1e-5
    )
    matches = cbench.search(model_directory, "boat", top=3)
    assert [match.id for match in matches] == fixture_arrays["best"].tolist()


def test_cnn_layers_match_format_3():
    """Only the shapes are compared, because the weights are too large for a fixture."""
    expected_shapes = {
        "1.0": (40, 1, 6, 6),
        "2.0": (80, 40, 6, 6),
        "5": (512, 1600),
        "8": (36, 512),
    }
    weights = cnn.build_network(36).state_dict()
    assert {name: weights[f"{name}.weight"].shape for name in expected_shapes} == expected_shapes
    assert len(weights) == 2 * len(expected_shapes)


def test_format_6_loads_with_extraction_config():
    directory = FIXTURE_DIRECTORY / "model-format-6"
    predictions = cbench.predict(directory / "model", top=3)
    expected_predictions = pl.read_csv(directory / "predictions.csv")
    assert predictions.drop("score").rows() == expected_predictions.drop("score").rows()
    np.testing.assert_allclose(predictions["score"], expected_predictions["score"], atol=1e-5)
    (config,) = SavedModel.from_directory(directory / "model").origin.extraction_configs.values()
    assert (config.model, config.clip_length) == ("microsoft/xclip-base-patch32", 8)
    assert not config.format_1
