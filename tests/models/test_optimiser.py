"""Tests of the weight averaging in `AveragedAdam`."""

import torch
from torch import nn

from cbench.models import AveragedAdam


def test_averaged_weights_are_the_linearly_weighted_mean_of_all_iterates():
    torch.manual_seed(0)
    network = nn.Linear(3, 2)
    optimiser = AveragedAdam(network, learning_rate=0.1)
    iterates = [network.weight.detach().clone()]
    for _ in range(5):
        optimiser.apply_step(network(torch.randn(4, 3)).square().mean())
        iterates.append(network.weight.detach().clone())

    # Interpolating by 2 / (2 + t) at step t weights the iterate t in proportion to t + 1.
    expected = sum((t + 1) * weight for t, weight in enumerate(iterates)) / sum(range(1, 7))
    torch.testing.assert_close(optimiser.averaged_network.weight, expected)


def test_averaged_network_is_in_evaluation_mode_and_has_the_latest_buffers():
    torch.manual_seed(0)
    network = nn.BatchNorm1d(3)
    optimiser = AveragedAdam(network, learning_rate=0.1)
    for _ in range(3):
        optimiser.apply_step(network(torch.randn(4, 3) + 5).square().mean())

    assert not optimiser.averaged_network.training
    assert network.running_mean.min() > 0
    assert torch.equal(optimiser.averaged_network.running_mean, network.running_mean)
