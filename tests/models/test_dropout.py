"""Tests of the dropout layer."""

import pytest
import torch

from cbench.models import Dropout


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_zeroes_the_expected_fraction_and_preserves_the_mean(probability):
    torch.manual_seed(0)
    outputs = Dropout(probability)(torch.ones(301, 333))
    assert (outputs == 0).float().mean() == pytest.approx(probability, abs=0.01)
    assert outputs.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_is_the_identity_in_evaluation_mode(probability):
    assert Dropout(probability).eval()(torch.ones(9)).eq(1).all()
