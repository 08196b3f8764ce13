"""The hyperparameter search, and its isolation from the reported split."""

from typing import Annotated

import numpy as np
import pytest

import cbench
from cbench.experiments.tuning import get_search_space
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runner.plan import resolve_config
from tests.support.catalogue import Plugin


class NoisyParams(cbench.Params):
    noise: Annotated[float, cbench.Range(0.01, 100.0, log=True)] = 100.0
    sign: Annotated[int, cbench.Choice(-1, 1)] = -1


def create_noisy_plugin(recorded_ids=None, should_fail=lambda params: False):
    """Return a plugin whose learner "noisy" is best with `sign=1` and a low `noise`.

    Each run appends its training, query and candidate ids to `recorded_ids`.
    """

    class NoisyModel(cbench.Model):
        def fit(self, training):
            if should_fail(self.params):
                raise ArithmeticError("diverged")
            self.train_ids = set(training.items.ids)

        def score(self, queries, candidates):
            if recorded_ids is not None:
                recorded_ids.append((self.train_ids, set(queries.ids), set(candidates.ids)))
            scores = self.params.sign * queries.vectors("visual") @ candidates.vectors("visual").T
            return scores + self.params.noise * np.random.normal(size=scores.shape)

    return Plugin(cbench.Learner("noisy", NoisyModel, params=NoisyParams))


def test_search_improves_on_defaults_and_runs_best_params(data_directory, run_learner):
    plugin = create_noisy_plugin()
    result = cbench.tune("noisy", data=data_directory, trials=12, plugins=[plugin]).result
    best_params = result.params["noisy"]
    assert best_params["sign"] == 1
    assert result.metrics["map"] > 1.5 * run_learner("noisy", plugin).metrics["map"]
    assert result.metrics == run_learner("noisy", plugin, params=best_params).metrics
    assert result.tuning["trials"] == 12
    assert result.tuning["objective"] == "map"
    assert result.tuning["seconds"] > 0


@pytest.mark.parametrize("split", ["val", "test"])
def test_trials_exclude_items_of_reported_split(data_directory, catalogue, split):
    train_ids = set(catalogue.splits["train"])
    val_ids = set(catalogue.splits["val"])
    recorded_ids = []
    plugin = create_noisy_plugin(recorded_ids)
    cbench.tune("noisy", data=data_directory, split=split, trials=3, plugins=[plugin])

    final_train_ids, final_query_ids, _ = recorded_ids.pop()
    assert final_train_ids == train_ids
    assert final_query_ids == set(catalogue.splits[split])
    assert len(recorded_ids) == 3
    expected_ids = train_ids if split == "val" else train_ids | val_ids
    for trial_train_ids, query_ids, candidate_ids in recorded_ids:
        assert not trial_train_ids & query_ids
        assert trial_train_ids | query_ids == candidate_ids == expected_ids


def test_search_is_independent_of_reported_ground_truth(data_directory, catalogue, tmp_path):
    val_lists = catalogue.lists["val"]
    catalogue.lists["val"] = dict(zip(val_lists, reversed(val_lists.values()), strict=True))
    catalogue.lists["train"]["v000"].append("v070")
    modified_directory = catalogue.write_directory(tmp_path / "modified")
    original_result = cbench.tune("ridge", data=data_directory, trials=3).result
    modified_result = cbench.tune("ridge", data=modified_directory, trials=3).result
    assert original_result.metrics != modified_result.metrics
    assert original_result.params == modified_result.params
    assert original_result.tuning["value"] == modified_result.tuning["value"]


def test_tuned_and_untuned_results_are_cached_separately(data_directory, run_learner):
    tuned_run = cbench.tune("raw", kernel="rbf", data=data_directory, trials=1)
    untuned_run = run_learner("raw", kernel="rbf")
    assert not untuned_run.cached
    assert untuned_run.result.tuning is None
    assert untuned_run.metrics == tuned_run.metrics

    repeated_run = cbench.tune("raw", kernel="rbf", data=data_directory, trials=1)
    assert repeated_run.cached
    assert repeated_run.path == tuned_run.path
    assert repeated_run.result.tuning == tuned_run.result.tuning
    assert not cbench.tune("raw", kernel="rbf", data=data_directory, trials=2).cached
    assert len(cbench.load_results()) == 3


def test_explicit_param_is_fixed_and_failed_trials_are_counted(data_directory):
    plugin = create_noisy_plugin(should_fail=lambda params: params.noise < 100)
    result = cbench.tune(
        "noisy", data=data_directory, trials=4, params={"sign": 1}, plugins=[plugin]
    ).result
    assert result.params["noisy"] == {"noise": 100, "sign": 1}
    assert result.tuning["failed"] == 3


def test_search_on_concept_data_uses_held_out_training_shots(labelled_directory):
    result = cbench.tune(
        "rif", data=labelled_directory, trials=2, params={"detector": "prior"}
    ).result
    assert result.split == "test"
    assert result.tuning["on"] == "held-out training items"


def test_empty_search_space_is_rejected(data_directory):
    with pytest.raises(cbench.CbenchError, match="declares a range"):
        cbench.tune("random", data=data_directory)


def test_every_trained_learner_declares_valid_search_ranges():
    registry = Registry()
    registrations = registry.get_registrations(cbench.Learner)
    learners = {registration.component.name for registration in registrations}
    for learner in learners - {"random", "popularity", "raw"}:
        search_space = get_search_space(resolve_config(RunConfig(learner), registry))
        assert search_space, learner
        for key, domain in search_space.items():
            is_choice = isinstance(domain, cbench.Choice)
            values = domain.values if is_choice else (domain.low, domain.high)
            for value in values:
                plan = resolve_config(RunConfig(learner, params={key: value}), registry)
                assert get_search_space(plan).keys() == search_space.keys() - {key}
