"""Tests of the learner `fusedlstm`."""

import numpy as np
import pytest
import torch

import cbench
from cbench_networks import fused_lstm, video_batches
from tests.support.catalogue import Catalogue, create_model

FAST_PARAMS = {"epochs": 1, "patience": 0, "hidden": 8}


@pytest.fixture
def catalogue():
    return Catalogue.create_clustered().add_frames()


def test_padded_batch_embeddings_match_single_video_embeddings(catalogue):
    model = create_model("fusedlstm", **FAST_PARAMS, scaling="none")
    model.fit(catalogue.build_training())
    items = catalogue.build_items("train", "val")
    videos, _ = model.prepare_inputs(items)
    embeddings = model.compute_embeddings(videos)

    lstm = model.network.branches[0].lstm
    for item_id, embedding in zip(items.ids, embeddings, strict=True):
        frames = torch.tensor(catalogue.features["frames"][item_id])
        vector = torch.tensor(catalogue.features["visual"][item_id])
        _, (final_hidden_state, _) = lstm(frames)
        expected = model.network.dense(torch.cat([final_hidden_state[0], vector]))
        torch.testing.assert_close(embedding, expected, atol=1e-5, rtol=1e-5)


def test_streaming_and_checkpointing_do_not_change_the_scores(catalogue, monkeypatch):
    def fit_and_score():
        torch.manual_seed(0)
        model = create_model("fusedlstm", **FAST_PARAMS)
        model.fit(catalogue.build_training())
        items = catalogue.build_items("val")
        return model, model.score(items, model.index(items))

    monkeypatch.setitem(fused_lstm.MAX_BUCKET_VALUES, "cpu", 4000)
    _, expected_scores = fit_and_score()
    monkeypatch.setattr(video_batches, "MAX_CACHE_BYTES", 0)
    monkeypatch.setitem(fused_lstm.MAX_ACTIVATION_BYTES, "cpu", 0)
    model, scores = fit_and_score()
    torch.testing.assert_close(scores, expected_scores)
    assert not model._inputs.reader._cached_frames


def test_lstm_learns_a_frame_order_that_pooled_statistics_discard(catalogue, run_learner, tmp_path):
    """Every video has the same five shots, of equal length. Their order identifies the cluster."""
    rng = np.random.default_rng(0)
    shot_vectors = rng.normal(size=(5, 16))
    frames_by_id = {}
    for row, item_id in enumerate(catalogue.features["visual"]):
        frames = np.roll(shot_vectors, row, axis=0).repeat(rng.integers(1, 5), axis=0)
        frames = frames + 0.3 * rng.normal(size=frames.shape)
        # Without the trailing zero frames, the last frame alone would identify the order.
        frames_by_id[item_id] = np.vstack([frames, np.zeros((3, 16))])
    catalogue.features = {"frames": frames_by_id}
    options = {"data": catalogue.write_directory(tmp_path / "orders"), "metrics": ["recall@15"]}

    assert run_learner("fusedlstm", params={"epochs": 8}, **options).metrics["recall@15"] > 0.95
    assert run_learner("mlp", params={"statistics": "all"}, **options).metrics["recall@15"] < 0.35


def test_run_without_a_sequence_feature_is_rejected(run_learner):
    with pytest.raises(cbench.CbenchError, match=r"needs sequences.*\(frames, dimensions\)"):
        run_learner("fusedlstm", params={"features": "visual"})


def test_loaded_model_rejects_vectors_for_a_sequence_feature(catalogue, run_learner):
    run_learner("fusedlstm", params=FAST_PARAMS, save="model")
    catalogue.features["frames"] = {
        item_id: frames.mean(0) for item_id, frames in catalogue.features["frames"].items()
    }
    with pytest.raises(cbench.CbenchError, match="fitted on frames of 'frames'"):
        cbench.load_model("model").index(catalogue.build_items("val"))
