"""Tests of the learners `baseline` and `mlp`, and of their `TripletNetwork` training loop."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

import cbench
from tests.support.catalogue import Plugin, create_model

FAST_PARAMS = {"epochs": 3, "patience": 0}


def compute_reference_similarities(kernel, untrained_embeddings, p, plus, minus):
    """Return S(p, p⁺) and S(p, p⁻) as section 3.2 of the paper defines them."""
    if kernel == "cosine":
        return [0.5 + 0.5 * p @ x / np.linalg.norm(p) / np.linalg.norm(x) for x in (plus, minus)]
    distances = np.linalg.norm([p - plus, p - minus], axis=1)
    if kernel == "rbf":
        return np.exp(-distances / (0.36 * pdist(untrained_embeddings).mean()))
    return np.exp(-distances) / np.exp(-distances).sum()


@pytest.mark.parametrize("kernel", ["cosine", "rbf", "softmax"])
@pytest.mark.parametrize("mirror", ["none", "swap"])
def test_loss_equals_the_mean_triplet_loss_of_the_batch(catalogue, kernel, mirror):
    params = {"dropout": 0, "size": 8, "margin": 0.3, "norm_penalty": 0.01, "mirror": mirror}
    model = create_model("baseline", kernel, **params)
    training = catalogue.build_training()
    model.start(training)
    inputs = torch.from_numpy(model.formation(training.items))
    h = model.compute_embeddings(inputs).double().numpy()
    sampler = cbench.TripletSampler(training, mirror)
    triplets = next(sampler.draw(None, seed=1, runs_per_block=10))

    positive_pairs = {(query_row, item_row) for query_row, item_row in training.links.tolist()}
    if mirror == "swap":
        positive_pairs |= {(item_row, query_row) for query_row, item_row in positive_pairs}
    pool_rows = {*triplets.anchors, *triplets.negatives[:, 0]}
    batch_rows = pool_rows | set(triplets.positives[:, 0])
    expected_losses = []
    for p in pool_rows:
        positives = [row for row in batch_rows if (p, row) in positive_pairs]
        negatives = [row for row in pool_rows - {p} if (p, row) not in positive_pairs]
        for plus in positives:
            for minus in negatives:
                S_plus, S_minus = compute_reference_similarities(kernel, h, h[p], h[plus], h[minus])
                norm_sum = np.linalg.norm(h[[p, plus, minus]], axis=1).sum()
                expected_losses.append(max(0, 0.3 + S_minus - S_plus) + 0.01 * norm_sum)
    loss = model.compute_loss(model.network, triplets).item()
    assert loss == pytest.approx(np.mean(expected_losses), rel=1e-4)
    assert model.details["triplets"] == len(expected_losses)


@pytest.mark.parametrize("learner", ["baseline", "mlp"])
def test_network_trains_with_a_third_party_kernel(run_learner, learner):
    class ManhattanKernel(cbench.Kernel):
        def closeness(self, x, y):
            return -torch.cdist(x, y, p=1) / x.shape[1]

    plugin = Plugin(cbench.Similarity("manhattan", ManhattanKernel))
    curve = run_learner(learner, plugin, kernel="manhattan", params=FAST_PARAMS).result.details[
        "curve"
    ]
    assert curve[-1]["loss"] < 0.8 * curve[0]["loss"]


def test_keops_metrics_match_torch_metrics(run_learner):
    torch_metrics = run_learner("baseline", params=FAST_PARAMS, backend="torch").metrics
    keops_metrics = run_learner("baseline", params=FAST_PARAMS, backend="keops").metrics
    assert keops_metrics == pytest.approx(torch_metrics, abs=1e-3)


def test_training_for_the_selected_epoch_count_reproduces_the_early_stopping_run(run_learner):
    early_stopping_run = run_learner("baseline", params={"epochs": 4})
    epoch_count = early_stopping_run.result.details["epochs"]
    fixed_epochs_run = run_learner("baseline", params={"epochs": epoch_count, "patience": 0})
    assert fixed_epochs_run.metrics == early_stopping_run.metrics


class LinearNetwork(cbench.TripletNetwork):
    """A minimal third-party network."""

    def layers(self, sizes):
        return torch.nn.Linear(sum(sizes.values()), self.params.size)


def create_linear_plugin(**declaration_options):
    return Plugin(cbench.Learner("linear", LinearNetwork, **declaration_options))


def test_third_party_network_requires_only_the_layers_method(run_learner):
    linear_run = run_learner(
        "linear", create_linear_plugin(params=cbench.TripletParams, kernel="cosine")
    )
    assert linear_run.metrics["map"] > 2.5 * linear_run.result.chance["map"]


def test_network_without_a_default_kernel_is_rejected(run_learner):
    with pytest.raises(cbench.CbenchError, match="Declare a default kernel"):
        run_learner("linear", create_linear_plugin(params=cbench.TripletParams))


def test_network_without_triplet_params_is_rejected(run_learner):
    with pytest.raises(cbench.CbenchError, match=r"params=cbench\.TripletParams"):
        run_learner("linear", create_linear_plugin(kernel="cosine"))
