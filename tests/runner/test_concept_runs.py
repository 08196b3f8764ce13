"""Runs on datasets of shots with concept labels."""

import itertools
import shutil
from functools import cache

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from sklearn.metrics import average_precision_score

import cbench
from cbench.data.training import LabelledTraining
from cbench.evaluation import metric_accumulator
from cbench_metrics import chance, values
from tests.support.catalogue import Plugin, create_scoring_plugin
from tests.support.shots import Shots

TREC_EVAL_NAMES = {
    "precision@6": "P_6",
    "map": "map",
    "ndcg@6": "ndcg_cut_6",
    "mrr": "recip_rank",
}


def read_metric_values(run, metric):
    return dict(pl.read_parquet(run.file("values")).filter(metric=metric)["id", "value"].rows())


@cache
def get_random_score(*names):
    """Return a pseudo-random number that depends only on `names`."""
    return np.random.default_rng(list("|".join(names).encode())).random()


def build_random_scores(row_names, column_names):
    return [[get_random_score(row, column) for column in column_names] for row in row_names]


class RandomDetector(cbench.Model):
    def fit(self, training):
        self.concepts = training.labels.concepts
        self.details = {"labels": training.labels.compute_digest(), "concepts": self.concepts}

    def detect(self, items):
        return build_random_scores(items.ids, self.concepts)

    def score(self, queries, candidates):
        return np.zeros((len(queries), len(candidates)))


DETECTOR_PLUGIN = Plugin(cbench.Learner("detector", RandomDetector, needs=(), detects=True))


@pytest.mark.parametrize("unknown_fraction", [0, 0.15])
def test_gain_is_shared_concept_count_and_unjudged_pairs_are_excluded(
    monkeypatch, unknown_fraction
):
    monkeypatch.setattr(metric_accumulator, "MAX_PENDING_RANKS", 200)
    shots = Shots.create_random(200, 30, unknown_fraction)
    run = shots.run_learner(
        "custom",
        create_scoring_plugin(build_random_scores),
        metrics=[*TREC_EVAL_NAMES, "coverage@3"],
    )

    qrels = {}
    trec_run = {}
    for query_id in shots.get_ids("test"):
        gains = {
            shot_id: shots.compute_gain(query_id, shot_id) for shot_id in shots.get_ids("train")
        }
        judged_gains = {shot_id: gain for shot_id, gain in gains.items() if gain is not None}
        if any(judged_gains.values()):
            qrels[query_id] = judged_gains
            trec_run[query_id] = {
                shot_id: get_random_score(query_id, shot_id) for shot_id in judged_gains
            }
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_EVAL_NAMES.values()))
    reference_values = evaluator.evaluate(trec_run)
    for name, trec_eval_name in TREC_EVAL_NAMES.items():
        expected_values = {
            query_id: row[trec_eval_name] for query_id, row in reference_values.items()
        }
        assert read_metric_values(run, name) == pytest.approx(expected_values)
    covered_ids = set()
    for scores in trec_run.values():
        covered_ids.update(sorted(scores, key=scores.get)[-3:])
    assert run.metrics["coverage@3"] == len(covered_ids) / 200
    assert run.result.left_out == 30 - len(qrels) > 0


def create_preference_scorer(preferred_ids):
    def score_preferred(query_ids, candidate_ids):
        scores = [candidate_id in preferred_ids for candidate_id in candidate_ids]
        return [scores for _ in query_ids]

    return create_scoring_plugin(score_preferred)


def test_ranking_partially_labelled_shots_first_yields_chance_precision():
    differences = []
    # The difference varies by about 0.04 between seeds, so it is averaged over 12 seeds.
    for seed in range(12):
        rng = np.random.default_rng(seed)
        shots = Shots.create_random(600, 150)
        partially_labelled_ids = set(
            rng.choice(shots.get_ids("train"), 200, replace=False).tolist()
        )
        for shot_id in sorted(partially_labelled_ids):
            shots.label_matrices[shot_id][:, rng.random(4) < 0.5] = -1
        plugin = create_preference_scorer(partially_labelled_ids)
        result = shots.run_learner("custom", plugin, metrics=["precision@6"]).result
        differences.append(result.metrics["precision@6"] - result.chance["precision@6"])
    assert np.mean(differences) == pytest.approx(0, abs=0.04)


def test_auxiliary_dataset_excludes_evaluated_shots(labelled_directory):
    auxiliary_directory = shutil.copytree(
        labelled_directory, labelled_directory.with_name("auxiliary")
    )
    labels_path = auxiliary_directory / "labels.csv"
    lines = labels_path.read_text().replace(",test,", ",train,").splitlines()
    lines = [line.replace(",train,", ",test,") if "train0." in line else line for line in lines]
    labels_path.write_text("\n".join(lines))

    class SpyModel(RandomDetector):
        def fit(self, training):
            super().fit(training)
            self.details = {"ids": training.others[auxiliary_directory].ids}

    learner = cbench.Learner(
        "spy", SpyModel, detects=True, other_data=lambda _: (auxiliary_directory,)
    )
    result = cbench.run("spy", data=labelled_directory, plugins=[Plugin(learner)]).result
    assert set(result.details["ids"]) == {f"train{index}" for index in range(1, 40)}


def test_concept_map_includes_shots_without_concepts_and_skips_unknown_labels():
    shots = Shots.create_random(40, 60, unknown_fraction=0.15)
    run = shots.run_learner("detector", DETECTOR_PLUGIN)
    expected_values = {}
    for column, concept in enumerate(shots.concepts):
        known_ids = [
            shot_id
            for shot_id in shots.get_ids("test")
            if shots.get_label(shot_id, column) is not None
        ]
        labels = [shots.get_label(shot_id, column) for shot_id in known_ids]
        scores = [get_random_score(shot_id, concept) for shot_id in known_ids]
        expected_values[concept] = average_precision_score(labels, scores)
    assert read_metric_values(run, "concept-map") == pytest.approx(expected_values)
    assert run.metrics["concept-map"] == pytest.approx(np.mean(list(expected_values.values())))


def test_learner_without_detection_has_no_concept_map(shots):
    assert set(shots.run_learner("random").metrics) == {"precision@6", "map", "ndcg@6", "ndcg@100"}
    assert set(shots.run_learner("random", metrics=["map", "concept-map"]).metrics) == {"map"}
    with pytest.raises(cbench.CbenchError, match="detects no concepts"):
        shots.run_learner("random", metrics=["concept-map"])


def test_training_labels_are_independent_of_evaluated_labels(shots):
    original_result = shots.run_learner("detector", DETECTOR_PLUGIN).result
    shots.concepts += ("test-only",)
    for shot_id, label_matrix in shots.label_matrices.items():
        is_test = shot_id.startswith("test")
        new_labels = 1 - label_matrix if is_test else label_matrix
        shots.label_matrices[shot_id] = np.pad(
            new_labels, [(0, 0), (0, 1)], constant_values=is_test
        )
    modified_result = shots.run_learner("detector", DETECTOR_PLUGIN).result
    assert modified_result.details == original_result.details
    assert modified_result.task != original_result.task
    assert modified_result.counts["concept-map"] == 5


def test_labels_without_any_irrelevant_pair_are_rejected(shots):
    for label_matrix in shots.label_matrices.values():
        label_matrix[:, 1] = -1
    with pytest.raises(cbench.CbenchError, match="'car' is unknown"):
        shots.run_learner("random")


def test_links_join_shots_with_shared_concepts_and_negatives_are_judged():
    shots = Shots.create_random(30, 1, unknown_fraction=0.2)
    shot_ids = shots.get_ids("train")
    training = LabelledTraining(cbench.Items(shot_ids, {}), shots.build_task().labels, {})
    concept_sets = [
        {column for column in range(4) if shots.get_label(shot_id, column)} for shot_id in shot_ids
    ]
    gains = {}
    for query_index, item_index in itertools.permutations(range(30), 2):
        shared_count = len(concept_sets[query_index] & concept_sets[item_index])
        gains[query_index, item_index] = shared_count or shots.compute_gain(
            shot_ids[query_index], shot_ids[item_index]
        )
    assert [*map(tuple, training.links)] == [pair for pair, gain in gains.items() if gain]

    list_entries = sorted(
        (query_index, position, gains[query_index, item_index])
        for (query_index, item_index), position in zip(training.links, training.places, strict=True)
    )
    for (query_index, _, gain), (next_query_index, _, next_gain) in itertools.pairwise(
        list_entries
    ):
        assert query_index != next_query_index or gain >= next_gain

    (triplets,) = cbench.TripletSampler(training).draw(500, seed=0)
    negative_pairs = zip(triplets.anchors, triplets.negatives[:, 0], strict=True)
    assert {gains[pair] for pair in negative_pairs} == {0}


def test_popularity_counts_shots_with_shared_concepts(shots):
    shots.run_learner("popularity", save="model")
    train_ids = shots.get_ids("train")
    expected_counts = []
    for shot_id in train_ids:
        gains = [
            shots.compute_gain(query_id, shot_id) for query_id in train_ids if query_id != shot_id
        ]
        expected_counts.append(sum(map(bool, gains)))
    assert cbench.load_model("model").index(cbench.Items(train_ids, {})).tolist() == expected_counts


@pytest.mark.parametrize(
    ("learner", "params"),
    [
        ("omks", {"triplets": 5000}),
        ("relearn", {"epochs": 2, "size": 16}),
        ("ensemble", {"learners": "ridge+rif", "epochs": 2}),
    ],
)
def test_relevance_learners_exceed_chance_on_concept_data(shots, learner, params):
    result = shots.run_learner(learner, params=params).result
    assert result.metrics["map"] > result.chance["map"] + 0.15


def test_dataset_without_required_input_is_rejected(shots, run_learner):
    with pytest.raises(cbench.CbenchError, match="needs concepts"):
        run_learner("rif")
    with pytest.raises(cbench.CbenchError, match="needs keyframes"):
        shots.run_learner("rif", params={"detector": "cnn"})


def test_graded_chance_equals_mean_over_all_permutations():
    gains = np.array(list(itertools.permutations([3, 1, 1, 0, 0])))
    rows, columns = np.nonzero(gains)
    ones = np.ones(len(gains), int)
    ranks = cbench.Ranks(rows, columns + 1, gains[rows, columns], {3: ones, 1: 2 * ones}, 5 * ones)
    np.testing.assert_allclose(chance.compute_ndcg(ranks, 2), values.compute_ndcg(ranks, 2).mean())
