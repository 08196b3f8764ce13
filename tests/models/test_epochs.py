"""Tests of early stopping and divergence detection in `EpochModel`."""

import numpy as np
import pytest

import cbench
from tests.support.catalogue import Plugin


def get_cluster_indices(items):
    return np.array([int(item_id[1:]) % 5 for item_id in items.ids])


def create_scripted_plugin(best_epoch, losses=None):
    """Create a learner that ranks by cluster only after exactly `best_epoch` one-step epochs.

    Returns:
        The plugin, and a list to which each call of `start` appends its training item count.
    """
    training_sizes = []

    class ScriptedModel(cbench.EpochModel):
        def start(self, training):
            training_sizes.append(len(training.items))
            self.step_count = 0
            return 1

        def step(self):
            self.step_count += 1
            return losses[self.step_count - 1] if losses else 1 / self.step_count

        def score(self, queries, candidates):
            if self.step_count != best_epoch:
                return np.zeros((len(queries), len(candidates)), bool)
            return get_cluster_indices(queries)[:, None] == get_cluster_indices(candidates)

    learner = cbench.Learner("scripted", ScriptedModel, params=cbench.EpochParams)
    return Plugin(learner), training_sizes


def test_model_is_retrained_on_all_items_for_the_best_epoch_count(run_learner):
    plugin, training_sizes = create_scripted_plugin(best_epoch=3)
    scripted_run = run_learner("scripted", plugin, params={"patience": 4}, metrics=["recall@15"])
    details = scripted_run.result.details
    assert training_sizes == [48, 60]
    assert [point["epoch"] for point in details["search"]] == [1, 2, 3, 4, 5, 6, 7]
    assert [point["loss"] for point in details["curve"]] == [1, 1 / 2, 1 / 3]
    assert scripted_run.metrics["recall@15"] == 1


def test_disabled_early_stopping_trains_once_for_all_epochs(run_learner):
    plugin, training_sizes = create_scripted_plugin(best_epoch=3)
    result = run_learner("scripted", plugin, params={"patience": 0, "epochs": 5}).result
    assert result.details["epochs"] == 5
    assert training_sizes == [60]


@pytest.mark.parametrize("final_loss", [np.nan, np.inf, 1e4])
def test_diverging_loss_raises_an_error_and_stores_no_result(run_learner, final_loss):
    plugin, _ = create_scripted_plugin(best_epoch=1, losses=[2, 1, final_loss])
    with pytest.raises(cbench.CbenchError, match=r"diverged.*epoch 3"):
        run_learner("scripted", plugin)
    assert not cbench.load_results()


def test_unknown_objective_is_rejected_before_training(run_learner):
    plugin, training_sizes = create_scripted_plugin(best_epoch=1)
    with pytest.raises(cbench.CbenchError, match="recall"):
        run_learner("scripted", plugin, params={"objective": "recal@10"})
    assert not training_sizes


def test_constant_objective_is_logged(run_learner, caplog):
    plugin, _ = create_scripted_plugin(best_epoch=2)
    with caplog.at_level("INFO", "cbench"):
        run_learner("scripted", plugin, params={"objective": "recall@100"})
    assert "recall@100 was the same after every epoch" in caplog.text
