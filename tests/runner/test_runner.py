"""The runner's rules 1 to 4, tested with invalid plugins. The store's tests cover rules 5 and 6."""

import gc
import random
import types

import numba
import numpy as np
import pytest
import torch

import cbench
from tests.support.catalogue import Catalogue, Plugin, create_scoring_plugin


def score_zeros(query_ids, candidate_ids):
    return np.zeros((len(query_ids), len(candidate_ids)))


def create_pairwise_scorer(score_pair):
    """Return a plugin whose learner "custom" calls `score_pair(query_id, candidate_id)`."""

    def score_all_pairs(query_ids, candidate_ids):
        return [
            [score_pair(query_id, candidate_id) for candidate_id in candidate_ids]
            for query_id in query_ids
        ]

    return create_scoring_plugin(score_all_pairs)


def find_reachable_strings(*roots):
    """Return every string reachable from `roots` through attributes, containers and closures."""
    visited_by_id = {}
    pending_objects = list(roots)
    while pending_objects:
        value = pending_objects.pop()
        if id(value) in visited_by_id or isinstance(value, type | types.ModuleType):
            continue
        visited_by_id[id(value)] = value
        if isinstance(value, types.FunctionType):
            pending_objects += value.__closure__ or ()
        else:
            pending_objects += gc.get_referents(value)
        if isinstance(value, dict):
            pending_objects += value.keys()
    return {value for value in visited_by_id.values() if isinstance(value, str)}


class TestGroundTruthIsolation:
    def test_ground_truth_is_unreachable_from_learner_arguments(
        self, catalogue, run_learner, data_directory
    ):
        catalogue.lists["val"]["v060"].append("only-in-ground-truth")
        catalogue.write_directory(data_directory)
        reachable_strings = set()

        class InspectingModel(cbench.Model):
            def fit(self, training):
                reachable_strings.update(find_reachable_strings(self, training))

            def score(self, queries, candidates):
                reachable_strings.update(find_reachable_strings(self, queries, candidates))
                return score_zeros(queries, candidates)

        run_learner("inspecting", Plugin(cbench.Learner("inspecting", InspectingModel)))
        assert "v060" in reachable_strings
        assert "only-in-ground-truth" not in reachable_strings

    def test_training_links_exclude_items_of_evaluated_split(
        self, catalogue, run_learner, data_directory
    ):
        expected_training = catalogue.build_training()
        for query_id, relevant_ids in catalogue.lists["val"].items():
            for train_id in set(relevant_ids) & set(catalogue.splits["train"]):
                catalogue.lists["train"][train_id].append(query_id)
        catalogue.write_directory(data_directory)
        fit_arguments = []

        class SpyModel(cbench.Model):
            def fit(self, training):
                fit_arguments.append(training)

            def score(self, queries, candidates):
                return score_zeros(queries, candidates)

        run_learner("spy", Plugin(cbench.Learner("spy", SpyModel)))
        assert fit_arguments[0].items.ids == expected_training.items.ids
        assert np.array_equal(fit_arguments[0].links, expected_training.links)

    def test_learner_scores_queries_without_relevant_items(
        self, catalogue, run_learner, data_directory
    ):
        catalogue.lists["val"]["v060"] = []
        catalogue.write_directory(data_directory)
        scored_ids = []

        def record_queries(query_ids, candidate_ids):
            scored_ids.extend(query_ids)
            return score_zeros(query_ids, candidate_ids)

        run_learner("custom", create_scoring_plugin(record_queries))
        assert scored_ids == catalogue.splits["val"]

    def test_saved_model_is_independent_of_evaluated_items(
        self, catalogue, run_learner, data_directory, tmp_path
    ):
        run_learner("omks", kernel="rbf+softmax", save="original")
        for item_id in catalogue.splits["val"]:
            catalogue.features["visual"][item_id] *= 50
            catalogue.lists["val"][item_id] = ["v000"]
        catalogue.write_directory(data_directory)
        run_learner("omks", kernel="rbf+softmax", save="modified")
        original_record = (tmp_path / "original" / "model.json").read_text()
        assert (tmp_path / "modified" / "model.json").read_text() == original_record

    def test_dataset_that_evaluates_training_items_is_rejected(self):
        split = cbench.Split(["a"], ["a", "b"], {"a": ["b"]})
        task = cbench.Task("leaky", {}, ["a", "b"], {"a": ["b"]}, {"val": split})
        plugin = Plugin(cbench.Dataset("leaky", lambda data, params: task, needs_data=False))
        with pytest.raises(cbench.CbenchError, match="in both train and val"):
            cbench.run("popularity", dataset="leaky", plugins=[plugin])


def score_with_one_nan(query_ids, candidate_ids):
    scores = score_zeros(query_ids, candidate_ids)
    scores[:, candidate_ids.index("v007")] = np.nan
    return scores


class TestRanking:
    @pytest.mark.parametrize("self_score", [np.inf, 0.5, -np.inf])
    def test_query_is_removed_from_its_ranking_at_any_score(
        self, catalogue, run_learner, self_score
    ):
        def score_pair(query_id, candidate_id):
            if candidate_id == query_id:
                return self_score
            return candidate_id in catalogue.lists["val"][query_id]

        oracle = create_pairwise_scorer(score_pair)
        metrics = run_learner("custom", oracle, metrics=["hit@1", "map", "map:new"]).metrics
        assert set(metrics.values()) == {1}

    def test_short_submission_rows_are_not_padded(self, catalogue, run_learner, data_directory):
        (data_directory / "relevance_test.csv").unlink()
        for line in run_learner("random", split="test").file("submission").read_text().splitlines():
            assert sorted(line.split(",")) == sorted(catalogue.features["visual"])

    @pytest.mark.parametrize(
        ("score_function", "expected_message"),
        [
            (score_with_one_nan, "v007"),
            (lambda queries, candidates: score_zeros(candidates, queries), r"shape \(80, 20\)"),
            (lambda queries, candidates: score_zeros(queries, range(10)), r"shape \(20, 10\)"),
            (lambda queries, candidates: [list(candidates) for _ in queries], "one number"),
            (
                lambda queries, candidates: [[0] * length for length in range(len(queries))],
                "one number",
            ),
            (lambda queries, candidates: None, "one number"),
        ],
    )
    def test_invalid_scores_fail_the_run(
        self, run_learner, tmp_path, score_function, expected_message
    ):
        with pytest.raises(cbench.CbenchError, match=expected_message):
            run_learner("custom", create_scoring_plugin(score_function))
        assert not (tmp_path / "results").exists()

    def test_float64_scores_are_not_rounded_into_ties(self, catalogue, run_learner):
        def score_pair(query_id, candidate_id):
            return 1 + 1e-12 if candidate_id in catalogue.lists["val"][query_id] else 1.0

        assert run_learner("custom", create_pairwise_scorer(score_pair)).metrics["map"] == 1

    def test_learner_cannot_mutate_stored_features(self, catalogue, run_learner):
        class MutatingModel(cbench.Model):
            def score(self, queries, candidates):
                candidates.vectors("visual")[:] = 0
                next(candidates.frames("visual"))[:] = 0
                return queries.vectors("visual") @ candidates.vectors("visual").T

        vectors = catalogue.features["visual"]
        reference_plugin = create_pairwise_scorer(
            lambda query_id, candidate_id: vectors[query_id] @ vectors[candidate_id]
        )
        mutating_plugin = Plugin(cbench.Learner("mutating", MutatingModel))
        assert (
            run_learner("mutating", mutating_plugin).metrics
            == run_learner("custom", reference_plugin).metrics
        )


def reverse_mapping(mapping):
    return dict(reversed(mapping.items()))


class TestTieBreaking:
    def test_constant_scores_yield_chance_recall_when_lowest_ids_are_relevant(
        self, run_learner, tmp_path
    ):
        catalogue = Catalogue.create_clustered((100, 800, 1))
        lowest_ids = catalogue.splits["train"][:30]
        catalogue.lists["val"] = dict.fromkeys(catalogue.splits["val"], lowest_ids)
        data_directory = catalogue.write_directory(tmp_path / "biased")
        recall = run_learner(
            "custom", create_scoring_plugin(score_zeros), data=data_directory
        ).metrics["recall@100"]
        assert recall == pytest.approx(100 / 899, abs=0.008)

    def test_row_order_of_dataset_files_does_not_change_metrics(
        self, catalogue, run_learner, tmp_path
    ):
        reversed_lists = {}
        for split, lists in catalogue.lists.items():
            reversed_lists[split] = {
                query_id: ids[::-1] for query_id, ids in reversed(lists.items())
            }
        reversed_directory = Catalogue(
            {split: ids[::-1] for split, ids in catalogue.splits.items()},
            reversed_lists,
            {"visual": reverse_mapping(catalogue.features["visual"])},
        ).write_directory(tmp_path / "reversed")
        for learner in ("popularity", "omks"):
            assert (
                run_learner(learner).metrics
                == run_learner(learner, data=reversed_directory, force=True).metrics
            )

    def test_ties_depend_on_seed_and_not_on_ground_truth(
        self, catalogue, run_learner, data_directory
    ):
        rankings = []

        def record_rankings(top, k):
            rankings.append(top.rankings)
            return 0

        plugin = Plugin(cbench.Evaluator("spy", record_rankings, input="top", unit="run"))
        run_learner("random", plugin, metrics=["spy@10"])
        catalogue.lists["val"] = {query_id: ["v001"] for query_id in catalogue.splits["val"]}
        catalogue.write_directory(data_directory)
        run_learner("random", plugin, metrics=["spy@10"])
        run_learner("random", plugin, metrics=["spy@10"], seed=1)
        assert rankings[0] == rankings[1] != rankings[2]
        assert len(set(rankings[0])) == 20

    @pytest.mark.parametrize("suffix", ["", ":new"])
    def test_top_k_and_ranks_break_ties_identically(self, run_learner, suffix):
        def compute_recall(top, k):
            pairs = zip(top.rankings, top.relevant, strict=True)
            return [len(relevant.intersection(ids)) / len(relevant) for ids, relevant in pairs]

        metric_plugin = Plugin(cbench.Evaluator("top-recall", compute_recall, input="top"))
        learner_plugin = create_pairwise_scorer(
            lambda query_id, candidate_id: (int(query_id[1:]) * int(candidate_id[1:])) % 3
        )
        for k in (1, 7, 30, 1000):
            metric_names = [f"top-recall@{k}{suffix}", f"recall@{k}{suffix}"]
            metrics = run_learner(
                "custom", metric_plugin, learner_plugin, metrics=metric_names
            ).metrics
            assert metrics[metric_names[0]] == metrics[metric_names[1]]


@numba.njit
def generate_numba_random_values(shape):
    return np.random.random(shape)


def score_with_global_generators(query_ids, candidate_ids):
    shape = (len(query_ids), len(candidate_ids))
    scores = np.random.rand(*shape) * random.random() + generate_numba_random_values(shape)
    return torch.rand(shape).numpy() + scores


class TestSeeding:
    def test_randomly_split_dataset_is_identical_for_every_seed(self):
        def build_random_task(data, params):
            ids = np.random.permutation(30).astype(str).tolist()
            split = cbench.Split(ids[20:], ids, dict.fromkeys(ids[20:], ids[:3]))
            return cbench.Task("shuffled", {}, ids[:20], None, {"val": split})

        plugins = [Plugin(cbench.Dataset("shuffled", build_random_task, needs_data=False))]
        seed_0_run = cbench.run("random", dataset="shuffled", seed=0, plugins=plugins)
        seed_1_run = cbench.run("random", dataset="shuffled", seed=1, plugins=plugins)
        assert seed_0_run.result.task == seed_1_run.result.task

    def test_run_ignores_and_restores_default_torch_device(self, run_learner):
        torch.set_default_device("meta")
        try:
            metrics = run_learner("omks").metrics
            assert torch.get_default_device().type == "meta"
        finally:
            torch.set_default_device(None)
        assert metrics == run_learner("omks", force=True).metrics

    def test_global_generators_are_seeded_regardless_of_previous_state(self, run_learner):
        plugin = create_scoring_plugin(score_with_global_generators)
        first_run = run_learner("custom", plugin)
        score_with_global_generators(range(4), range(5))
        run_learner("omks", seed=5)
        second_run = run_learner("custom", plugin)
        assert not second_run.cached
        assert (
            first_run.metrics == second_run.metrics != run_learner("custom", plugin, seed=1).metrics
        )

    def test_scoring_continues_random_sequence_of_fitting(self, run_learner):
        random_values = []

        class SamplingModel(cbench.Model):
            def fit(self, training):
                random_values.append(np.random.rand())

            def score(self, queries, candidates):
                random_values.append(np.random.rand())
                return score_zeros(queries, candidates)

        run_learner("sampling", Plugin(cbench.Learner("sampling", SamplingModel)), seed=3)
        assert random_values == np.random.RandomState(3).rand(2).tolist()

    def test_global_state_is_restored_after_plugin_modifies_it(self, run_learner):
        def modify_global_state(query_ids, candidate_ids):
            torch.set_default_dtype(torch.float64)
            torch.set_float32_matmul_precision("medium")
            torch.set_grad_enabled(False)
            np.random.seed(1)
            return score_zeros(query_ids, candidate_ids)

        np.random.seed(7)
        run_learner("custom", create_scoring_plugin(modify_global_state))
        assert np.random.rand() == np.random.RandomState(7).rand()
        assert torch.get_default_dtype() == torch.float32
        assert torch.get_float32_matmul_precision() == "highest"
        assert torch.is_grad_enabled()

    def test_separate_process_computes_identical_metrics(self, cli, run_learner, data_directory):
        arguments = (
            "run",
            "--learner",
            "omks",
            "--data",
            data_directory,
            "--results",
            "subprocess-results",
        )
        assert (
            cli.run_json(*arguments, PYTHONHASHSEED="1")["metrics"] == run_learner("omks").metrics
        )


@pytest.mark.parametrize("metric_values", [[np.nan] * 20, [1.0], 1])
def test_invalid_metric_values_fail_the_run(run_learner, metric_values):
    plugin = Plugin(cbench.Evaluator("invalid", lambda ranks, k: metric_values))
    with pytest.raises(cbench.CbenchError, match="one finite value for each query"):
        run_learner("random", plugin, metrics=["invalid@1"])


def test_metric_cannot_mutate_shared_ranks(run_learner):
    plugin = Plugin(cbench.Evaluator("mutating", lambda ranks, k: ranks.rank.fill(1)))
    with pytest.raises(ValueError, match="read-only"):
        run_learner("random", plugin, metrics=["mutating@1", "map"])


@pytest.mark.parametrize(
    ("relevant_ids", "expected_message"),
    [([1], "Make each id a str"), ("12", "a str"), (["x"], "is a candidate")],
)
def test_ground_truth_that_matches_no_candidate_is_rejected(relevant_ids, expected_message):
    split = cbench.Split(["3"], ["1", "2", "12", "3"], {"3": relevant_ids})
    task = cbench.Task("invalid", {}, ["1", "2", "12"], None, {"val": split})
    plugin = Plugin(cbench.Dataset("invalid", lambda data, params: task, needs_data=False))
    with pytest.raises(cbench.CbenchError, match=expected_message):
        cbench.run("random", dataset="invalid", plugins=[plugin])
