"""The `rif` learner: filtering, refinement, detectors and concept search."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import cbench
from cbench.models import PretrainedModel
from cbench_rif import RIF, asymmetric_training, cnn, cooccurrence, filtering
from cbench_rif.detectors import PriorDetector
from cbench_rif.encoder import ImageEncoder
from cbench_rif.model import Rif
from tests.support.catalogue import Plugin, create_scoring_plugin
from tests.support.shots import Shots
from tests.support.videos import IMAGENET_NORMALISATION

# The concepts are those of the paper's figure 4. The scores are synthetic.
FIGURE_4_SCORES = [
    {"Crowd": 0.5, "Vegetation": 0.6, "People": 0.95, "Airplane": 0.9, "Sky": 0.6},
    {"Airplane": 0.6, "Sky": 0.9, "Mountain": 0.7, "Vegetation": 0.5},
    {"Car": 0.7, "Road": 0.8, "People": 0.95, "Sky": 0.9, "Airplane": 0.6},
]
# These are columns of the labels of `Shots`.
SKY_COLUMN = 2
WATER_COLUMN = 3


@pytest.fixture(scope="module")
def checkpoint_directory(tmp_path_factory):
    """A tiny DINOv2 checkpoint with random weights."""
    directory = tmp_path_factory.mktemp("checkpoint")
    config = transformers.Dinov2Config(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=28,
        initializer_range=0.2,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.Dinov2Model(config).save_pretrained(directory)
    processor = transformers.BitImageProcessorPil(
        size={"shortest_edge": 28}, crop_size=28, **IMAGENET_NORMALISATION
    )
    processor.save_pretrained(directory)
    return directory


class TestFiltering:
    def test_intersection_reproduces_figure_4(self):
        concept_names = sorted(set().union(*FIGURE_4_SCORES))
        P = np.array(
            [[scores.get(name, 0) for name in concept_names] for scores in FIGURE_4_SCORES]
        )
        weights = filtering.intersect_concepts(P, P > 0)
        nonzero_weights = {
            concept_names[column]: weights[column] for column in np.flatnonzero(weights)
        }
        assert nonzero_weights == pytest.approx({"Sky": 0.8, "Airplane": 0.7})

    @pytest.mark.parametrize(
        ("combine", "expected_weights"),
        [
            ("intersection", [0.6, 0, 0]),
            ("union", [0.6, 0.3, 0]),
            ("mean", [0, 0, 0.7]),
            ("first", [0, 0.9, 0]),
        ],
    )
    def test_each_rule_handles_an_empty_intersection(self, combine, expected_weights):
        P = np.array([[0.0, 0.9, 0.7], [0.9, 0.0, 0.7], [0.9, 0.0, 0.7]])
        assert filtering.compute_query_weights(P, 1, combine) == pytest.approx(expected_weights)

    def test_intersection_of_disjoint_frames_is_their_union(self):
        P = np.array([[0.8, 0.2, 0.1], [0.2, 0.6, 0.1]])
        assert filtering.compute_query_weights(P, 1, "intersection") == pytest.approx([0.5, 0.4, 0])


class TestRefinement:
    @pytest.fixture
    def labels(self):
        labels_by_id = {
            "a": [1, 0, 1],
            "b": [1, 0, 1],
            "c": [1, 1, 0],
            "d": [1, 0, -1],
            "e": [0, 1, 0],
        }
        roles = {"boat": "foreground", "car": "foreground", "water": "background"}
        return cbench.Labels.of(["boat", "car", "water"], labels_by_id, roles)

    def test_only_background_scores_are_refined_by_foreground_scores(self, labels):
        M = cooccurrence.compute_fdccm(labels, None)
        np.testing.assert_allclose(M, [[np.nan, np.nan, 2 / 3], [np.nan, np.nan, 0], [np.nan] * 3])
        P = np.array([[1, 0, 0], [0, 0.5, 0.8], [0, 0, 0.8]], np.float32)
        expected = [[1, 0, 1 / 3], [0, 0.5, 0.6], [0, 0, 0.8]]
        np.testing.assert_allclose(cooccurrence.refine_scores(P, M, 0.5), expected, rtol=1e-6)
        np.testing.assert_array_equal(cooccurrence.refine_scores(P, M, 0), P)

    def test_global_matrix_is_averaged_by_concept_name(self, labels):
        labels_by_id = {"a": [1, 1, 0], "b": [1, 0, 1]}
        auxiliary_labels = cbench.Labels.of(["Boat", "WATER", "x"], labels_by_id)
        M = cooccurrence.compute_fdccm(labels, auxiliary_labels)
        np.testing.assert_allclose(M[:2, 2], [(2 / 3 + 1 / 2) / 2, 0])

    def test_cooccurrence_dataset_changes_the_fitted_matrix(self, labelled_directory, tmp_path):
        def fit_matrix(**params):
            cbench.run(
                "rif", data=labelled_directory, params={"detector": "prior", **params}, save="model"
            )
            return cbench.load_model("model").fdccm

        auxiliary_directory = Shots.create_random(seed=1).write_directory(tmp_path / "auxiliary")
        assert np.nanmax(abs(fit_matrix() - fit_matrix(cooccurrence=auxiliary_directory))) > 0.01


class TestNetworks:
    def test_first_block_matches_the_paper(self):
        first_block = cnn.build_network(36)[1]
        convolution = first_block[0]
        x = torch.randn(2, 1, 72, 88)
        assert first_block(x).shape == (2, 40, 17, 21)
        expected = torch.conv2d(x, convolution.weight, convolution.bias, stride=2)
        torch.testing.assert_close(convolution(x), expected)

    def test_threshold_is_the_midpoint_of_the_group_means(self):
        # A threshold at the overall mean, 25, would classify 30 as strong.
        positive_counts = np.array([0, 0, 0, 0, 30, 120.0])
        assert asymmetric_training.compute_global_threshold(positive_counts) == (6 + 120) / 2
        assert asymmetric_training.compute_global_threshold(np.array([4, 4.0])) == 4

    def test_weak_network_oversamples_weak_concepts(self):
        label_matrix = np.array([[1, 0]] * 9 + [[1, 1]], np.int8)
        strong_weights, weak_weights = asymmetric_training.compute_training_weights(
            label_matrix, use_fusion=True
        )
        assert strong_weights.loss_weights.argmax() == 0
        assert weak_weights.loss_weights.argmax() == 1
        assert strong_weights.sampling_probabilities[-1] == pytest.approx(0.1)
        assert weak_weights.sampling_probabilities[-1] == pytest.approx(0.55)

    def test_unknown_label_is_not_a_negative(self):
        shots = Shots.create_random(200, 20)
        for shot_id in shots.get_ids("train")[40:]:
            shots.label_matrices[shot_id][shots.label_matrices[shot_id] == 1] = -1
        reference_shots = Shots.create_random(200, 20)
        shots.compute_vectors = reference_shots.compute_vectors
        shots.run_learner("rif", params={"refinement": 0}, save="model")
        test_ids = reference_shots.get_ids("test")
        scores = cbench.load_model("model").detect(
            cbench.Items.of(test_ids, shots.build_task().features)
        )
        positive_mask = np.array(
            [reference_shots.label_matrices[shot_id][0] == 1 for shot_id in test_ids]
        )
        assert scores[positive_mask].mean() > 0.6


@pytest.mark.parametrize(
    ("detector", "network_count"), [("cnn", 2), ("dinov2", 1), ("features", 1)]
)
def test_detector_exceeds_chance_and_reloads_with_equal_scores(
    shots, labelled_directory, checkpoint_directory, detector, network_count
):
    params = {"detector": detector, "epochs": 8}
    if detector == "dinov2":
        params["model"] = checkpoint_directory
    learner_run = cbench.run("rif", data=labelled_directory, params=params, save="model")
    assert learner_run.metrics["concept-map"] > learner_run.result.chance["concept-map"] + 0.2
    assert len(learner_run.result.details["networks"]) == network_count
    assert str(checkpoint_directory.parent) not in learner_run.path.read_text()

    task = cbench.load_task(labelled_directory)
    model = cbench.load_model("model")
    training_items = cbench.Items.of(shots.get_ids("train"), task.features, task.keyframes)
    test_items = cbench.Items.of(shots.get_ids("test"), task.features, task.keyframes)
    scores = model.score(test_items, model.index(training_items))
    plugin = create_scoring_plugin(lambda queries, candidates: scores)
    reloaded_run = cbench.run("custom", data=labelled_directory, plugins=[plugin])
    assert reloaded_run.metrics.items() <= learner_run.metrics.items()


def test_result_key_depends_on_images_and_ranking_ignores_test_labels(shots, labelled_directory):
    def run_rif(**options):
        return cbench.run(
            "rif", data=labelled_directory, params={"epochs": 1, "fusion": False}, **options
        )

    run_rif(export="first")
    assert run_rif().cached
    shutil.copy(
        labelled_directory / "images" / "train1.0.png",
        labelled_directory / "images" / "test0.0.png",
    )
    assert not run_rif().cached
    shots.write_directory(labelled_directory)
    labels_path = labelled_directory / "labels.csv"
    labels_path.write_text(labels_path.read_text().replace(",test,", ",test,boat|unseen|"))
    run_rif(export="second")
    assert Path("first/ranking.csv").read_text() == Path("second/ranking.csv").read_text()


class TestPretrainedDetector:
    def test_vectors_match_the_model_regardless_of_the_cache(
        self, labelled_directory, checkpoint_directory, monkeypatch
    ):
        checkpoint = PretrainedModel.from_name(checkpoint_directory)
        frames = [
            cbench.KeyFrame(path) for path in sorted(labelled_directory.glob("images/*"))[:20]
        ]

        def create_encoder(size=None):
            return ImageEncoder(checkpoint, size, "cpu")

        with torch.autocast("cpu"):
            create_encoder().encode_frames(frames[3:8])
        vectors = create_encoder().encode_frames(frames)
        x = torch.tensor(cbench.pixels(frames, 28, 28, "RGB")).permute(0, 2, 3, 1) / 255
        x = (x - torch.tensor(IMAGENET_NORMALISATION["image_mean"])) / torch.tensor(
            IMAGENET_NORMALISATION["image_std"]
        )
        reference_model = transformers.AutoModel.from_pretrained(checkpoint_directory)
        expected = reference_model(x.permute(0, 3, 1, 2)).pooler_output
        np.testing.assert_allclose(vectors[:, :32], expected.detach(), atol=1e-4)

        progress_calls = []
        create_encoder().encode_frames(frames, lambda *arguments: progress_calls.append(arguments))
        assert not progress_calls
        assert (create_encoder(size=42).encode_frames(frames) != vectors).any()
        monkeypatch.setenv("CBENCH_CACHE", "empty")
        np.testing.assert_array_equal(create_encoder().encode_frames(frames), vectors)

    def test_new_hub_revision_invalidates_results_but_not_saved_models(
        self, labelled_directory, checkpoint_directory, monkeypatch
    ):
        def download_snapshot(name, revision, **options):
            snapshot_directory = revision or latest_revision
            return shutil.copytree(checkpoint_directory, snapshot_directory, dirs_exist_ok=True)

        monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
        options = {"data": labelled_directory, "params": {"model": "some/model", "epochs": 1}}
        latest_revision = "aaa"
        assert cbench.run("rif", save="model", **options).result.versions["some/model"] == "aaa"
        assert cbench.run("rif", **options).cached
        latest_revision = "bbb"
        assert not cbench.run("rif", **options).cached
        assert cbench.load_model("model").detector.details["revision"] == "aaa"

    def test_changed_or_incomplete_checkpoint_is_rejected(
        self, labelled_directory, checkpoint_directory
    ):
        shutil.copytree(checkpoint_directory, "local")
        options = {"data": labelled_directory, "params": {"model": "local", "epochs": 1}}
        cbench.run("rif", save="model", **options)
        config_path = Path("local/config.json")
        config = json.loads(config_path.read_text())
        config_path.write_text(json.dumps(config | {"num_hidden_layers": 2}))
        with pytest.raises(cbench.CbenchError, match="has changed since"):
            cbench.load_model("model")
        with pytest.raises(cbench.CbenchError, match="does not work as an image model"):
            cbench.run("rif", **options)


def test_leaderboard_row_shows_indexing_by_labels(labelled_directory):
    for index in ("predicted", "labels"):
        cbench.run("rif", data=labelled_directory, params={"detector": "prior", "index": index})
    rows = [line for line in cbench.leaderboard().splitlines() if "| rif |" in line]
    assert ["index=labels" in row for row in rows] == [True, False]


def test_parameter_of_another_detector_is_rejected(labelled_directory):
    with pytest.raises(cbench.CbenchError, match="size applies only to detector=dinov2"):
        cbench.run("rif", data=labelled_directory, params={"detector": "cnn", "size": 100})


def test_subclass_can_replace_the_detector(shots):
    class PriorRif(Rif):
        def new_detector(self):
            return PriorDetector(self.context)

    learner = replace(RIF, name="prior-rif", target=PriorRif)
    expected_metrics = shots.run_learner("rif", params={"detector": "prior"}).metrics
    assert shots.run_learner("prior-rif", Plugin(learner)).metrics == expected_metrics


def test_default_dataset_is_the_demo_and_runs_offline(cli):
    result = cli.run_json("run", "--learner", "rif", "--set", "epochs=4", HF_HUB_OFFLINE="1")
    assert result["dataset"] == "demo-concepts"
    assert result["synthetic"] is True
    assert result["details"]["detector"] == "cnn"
    assert result["metrics"]["concept-map"] > 1.5 * result["chance"]["concept-map"]


def select_sky_and_water_shots(shots, shot_ids):
    return {
        shot_id
        for shot_id in shot_ids
        if shots.get_label(shot_id, SKY_COLUMN) and shots.get_label(shot_id, WATER_COLUMN)
    }


class TestSearch:
    @pytest.fixture(autouse=True)
    def save_model(self, labelled_directory):
        cbench.run("rif", data=labelled_directory, params={"detector": "features"}, save="model")

    def test_shots_with_all_query_concepts_rank_first(self, shots, labelled_directory, cli):
        expected_ids = select_sky_and_water_shots(shots, shots.get_ids("train"))
        shutil.rmtree(labelled_directory)
        matches = cli.run_json("search", "model", "SKY", "water", "--top", len(expected_ids))[
            "matches"
        ]
        assert {match["id"] for match in matches} == expected_ids
        assert matches[0]["score"] == pytest.approx(np.prod([*matches[0]["concepts"].values()]))

    def test_search_accepts_another_dataset(self, shots, labelled_directory):
        expected_ids = select_sky_and_water_shots(shots, shots.label_matrices)
        matches = cbench.search(
            "model", "sky, water", top=len(expected_ids), data=labelled_directory
        )
        assert {match.id for match in matches} == expected_ids

    def test_search_accepts_a_directory_of_images(self, shots, labelled_directory):
        cbench.run(
            "rif", data=labelled_directory, params={"epochs": 8, "fusion": False}, save="model"
        )
        matches = cbench.search("model", "water", top=5, data=labelled_directory / "images")
        assert all(shots.get_label(match.id.partition(".")[0], WATER_COLUMN) for match in matches)

    def test_unknown_concept_and_model_without_detector_are_rejected(self, run_learner):
        with pytest.raises(cbench.CbenchError, match="Did you mean 'water'"):
            cbench.search("model", "watr")
        run_learner("random", save="random-model")
        with pytest.raises(cbench.CbenchError, match="detects no concepts"):
            cbench.search("random-model", "sky")
