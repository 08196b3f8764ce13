"""The `ensemble` learner and its score standardisation."""

import numpy as np
import pytest
from scipy.stats import rankdata

import cbench
from cbench_ensemble.standardisation import standardise_scores
from cbench_lists.listwise import Listwise
from tests.support.catalogue import Catalogue, Plugin, create_scoring_plugin

PLUGIN_SOURCE = """
import cbench

class DotProductModel(cbench.Model):
    def score(self, queries, candidates):
        return SIGN * queries.vectors("visual") @ candidates.vectors("visual").T

@cbench.hookimpl
def cbench_learners():
    return [cbench.Learner("dot", DotProductModel)]
"""


def parse_item_numbers(item_ids):
    return np.array([int(item_id[1:]) for item_id in item_ids])


def score_by_cluster(query_ids, candidate_ids):
    return parse_item_numbers(query_ids)[:, None] % 5 == parse_item_numbers(candidate_ids) % 5


def score_with_noise(query_ids, candidate_ids):
    phases = parse_item_numbers(query_ids)[:, None] * 1e3 * parse_item_numbers(candidate_ids)
    return 1e6 * np.sin(phases)


def score_with_nan(query_ids, candidate_ids):
    return np.full((len(query_ids), len(candidate_ids)), np.nan)


def get_weights(learner_run, key="weight"):
    return {member["name"]: member[key] for member in learner_run.result.details["members"]}


def test_informative_member_outweighs_large_scale_noise(run_learner, tmp_path):
    data_directory = Catalogue.create_clustered((120, 20, 20)).write_directory(tmp_path / "larger")
    plugins = (
        create_scoring_plugin(score_by_cluster, "oracle"),
        create_scoring_plugin(score_with_noise, "noise"),
    )
    params = {"learners": "oracle+noise"}
    learner_run = run_learner(
        "ensemble", *plugins, data=data_directory, params=params, metrics=["recall@27"]
    )
    weights = get_weights(learner_run)
    assert weights["oracle"] > 10 * weights["noise"]
    assert learner_run.metrics["recall@27"] == 1


def test_member_that_is_noise_on_new_candidates_has_a_low_weight_for_them(run_learner, tmp_path):
    class MemorisingModel(cbench.Model):
        def fit(self, training):
            self.training_ids = training.items.ids

        def score(self, queries, candidates):
            return np.where(
                np.isin(candidates.ids, self.training_ids),
                score_by_cluster(queries.ids, candidates.ids),
                score_with_noise(queries.ids, candidates.ids) > 6e5,
            )

    plugin = Plugin(cbench.Learner("memorising", MemorisingModel))
    data_directory = Catalogue.create_clustered((300, 20, 20)).write_directory(tmp_path / "larger")
    params = {"learners": "memorising+raw"}
    learner_run = run_learner("ensemble", plugin, data=data_directory, params=params)
    training_weights = get_weights(learner_run)
    new_weights = get_weights(learner_run, "weight_new")
    assert training_weights["memorising"] > training_weights["raw"]
    assert new_weights["memorising"] < 0.2 * new_weights["raw"]

    params["objective"] = "recall@10:new"
    training_weights = get_weights(
        run_learner("ensemble", plugin, data=data_directory, params=params)
    )
    assert training_weights["memorising"] < 0.2 * training_weights["raw"]


def test_weights_are_learned_on_held_out_queries(catalogue, run_learner):
    fit_calls = []

    class SpyModel(cbench.Model):
        def fit(self, training):
            self.query_ids = set()
            fit_calls.append((set(training.items.ids), self.query_ids))

        def score(self, queries, candidates):
            self.query_ids.update(queries.ids)
            return score_by_cluster(queries.ids, candidates.ids)

    run_learner("ensemble", Plugin(cbench.Learner("spy", SpyModel)), params={"learners": "spy"})
    *fold_calls, final_call = fit_calls
    training_ids = set(catalogue.splits["train"])
    assert len(fold_calls) == 4
    for fitted_ids, query_ids in fold_calls:
        assert fitted_ids | query_ids == training_ids
        assert fitted_ids.isdisjoint(query_ids)
    assert final_call == (training_ids, set(catalogue.splits["val"]))


def test_listwise_selects_its_epoch_count_once_and_its_folds_reuse_it(run_learner, monkeypatch):
    fit_calls = []
    original_fit = Listwise.fit

    def record_fit(self, training):
        original_fit(self, training)
        fit_calls.append((len(training.items), self.details["epochs"], "search" in self.details))

    monkeypatch.setattr(Listwise, "fit", record_fit)
    run_learner("ensemble", params={"learners": "listwise", "hidden": 16})
    final_call, *fold_calls = fit_calls
    epoch_count = final_call[1]
    assert final_call == (60, epoch_count, True)
    assert fold_calls == [(45, epoch_count, False)] * 4


def test_parameters_apply_to_all_members_or_to_one_by_label(run_learner):
    params = {"learners": "ridge+ridge:cosine", "own": 0.2, "ridge:cosine.penalty": 3}
    result = run_learner("ensemble", params=params).result
    assert result.params["ridge"]["own"] == 0.2
    assert result.params["ridge:cosine"]["own"] == 0.2
    assert result.params["ridge"]["penalty"] is None
    assert result.details["members"][1]["details"]["penalty"] == 3


def test_change_in_member_code_invalidates_the_cached_result(cli, data_directory):
    command = (
        "run",
        "--learner",
        "ensemble",
        "--data",
        data_directory,
        "--set",
        "learners=dot+random",
    )
    cli.install_plugin("dot_plugin", PLUGIN_SOURCE.replace("SIGN", "1"))
    original_map = cli.run_json(*command)["metrics"]["map"]
    assert cli.run_json(*command)["cached"]
    cli.install_plugin("dot_plugin", PLUGIN_SOURCE.replace("SIGN", "-1"))
    assert cli.run_json(*command)["metrics"]["map"] < 0.5 * original_map


@pytest.mark.parametrize(
    ("learners", "expected_message"),
    [
        ("ridge+ensemble", "cannot be a member"),
        ("ridg", "ridge"),
        ("ridge+fusedlstm", "'fusedlstm' needs sequences"),
        ("oasis:rbf", "takes no kernel"),
        ("raw+all-nan", "'all-nan' scored .* as NaN"),
    ],
)
def test_invalid_member_is_rejected_and_no_result_is_stored(
    run_learner, learners, expected_message
):
    with pytest.raises(cbench.CbenchError, match=expected_message):
        run_learner(
            "ensemble",
            create_scoring_plugin(score_with_nan, "all-nan"),
            params={"learners": learners},
        )
    assert not cbench.load_results()


@pytest.mark.parametrize(
    "scores",
    [
        [3, 1, 2, 2],
        [1e300, -1e300, 0, 1e299],
        [3e-300, 1e-300, 2e-300, 0],
        [1e30, 1, 2, 3],
        [1, 1e-310, 2e-310, 0],
        [np.inf, 1, -np.inf, 2],
        [0, -np.inf, -np.inf, 0],
        [1, 0, 0, 0],
        [5, 5, 5, 5],
        [7],
    ],
)
def test_standardisation_preserves_order_and_ties(scores):
    (z,) = standardise_scores(np.array([scores], float))
    assert np.isfinite(z).all()
    assert rankdata(z).tolist() == rankdata(scores).tolist()


def test_standardisation_is_asinh_of_z_scores_that_exclude_the_maximum():
    scores = np.random.default_rng(0).normal(5, 3, (7, 100_001)).astype("f4")
    trimmed_scores = np.sort(scores.astype(float))[:, :-1]
    means = trimmed_scores.mean(axis=1, keepdims=True)
    standard_deviations = trimmed_scores.std(axis=1, keepdims=True)
    expected = np.arcsinh((scores - means) / standard_deviations)
    np.testing.assert_allclose(standardise_scores(scores), expected, atol=1e-10)


def test_outlying_maximum_does_not_affect_the_scale():
    z = standardise_scores(np.array([[1.0, 3, 1e9], [10, 30, 31]]))
    np.testing.assert_allclose(np.sinh(z[:, :2]), [[-1, 1], [-1, 1]])
