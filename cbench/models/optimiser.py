"""The AdamW optimiser with a running average of the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from cbench.errors import CbenchError

# With this value, the mean age of the averaged weights is about a third of the step count.
RECENCY_BIAS = 2
# A loss on unit vectors stays finite for weights of any magnitude, so divergence is also detected
# in the weights: when the largest magnitude exceeds this multiple of its initial value.
MAX_WEIGHT_GROWTH = 100
DIVERGENCE_CHECK_INTERVAL = 8


def _update_average(
    averages: Sequence[Tensor], weights: Sequence[Tensor], step_count: Tensor | int
) -> None:
    """Apply w̄ ← w̄ + (w − w̄) · r / (r + t) in place, for r = RECENCY_BIAS and t = `step_count`."""
    interpolation_weight = RECENCY_BIAS / (RECENCY_BIAS + int(step_count))
    for average, weight in zip(averages, weights, strict=True):
        average.lerp_(weight, interpolation_weight)


class AveragedAdam:
    """Trains a network with AdamW, and maintains a copy with a running average of its weights.

    Averaging has the effect of a decaying learning rate, but does not require the final step count.

    Args:
        network: The network to train. It is switched to training mode.
        learning_rate: The learning rate of AdamW.
        weight_decay: The decoupled weight decay of AdamW.
        max_gradient_norm: The norm to which gradients are clipped, or None for no clipping.

    Attributes:
        network: The network with which to compute the loss.
        averaged_network: The network with which to score. It is in evaluation mode, and has the
            averaged weights and the latest buffers of `network`.
    """

    def __init__(
        self,
        network: nn.Module,
        learning_rate: float,
        weight_decay: float = 0,
        max_gradient_norm: float | None = None,
    ) -> None:
        self.network = network.train()
        self._max_gradient_norm = max_gradient_norm
        self._step_count = 0
        self._averager = AveragedModel(network, multi_avg_fn=_update_average)
        # The first update only copies the weights, so the average starts at the initial weights.
        self._averager.update_parameters(network)
        self.averaged_network: nn.Module = self._averager.module.eval().requires_grad_(False)
        for module in self.averaged_network.modules():
            if isinstance(module, nn.RNNBase):
                # A deep copy loses the contiguous weight layout that cuDNN requires.
                module.flatten_parameters()
        self._weights = list(network.parameters())
        self._magnitude_limit = MAX_WEIGHT_GROWTH * max(self._compute_max_magnitude(), 1)
        self._adam = torch.optim.AdamW(
            self._weights, learning_rate, weight_decay=weight_decay, fused=True
        )

    def apply_step(self, loss: Tensor) -> float:
        """Backpropagate a loss, and update the weights and their average.

        Args:
            loss: A scalar loss that was computed with `network`.

        Returns:
            The value of `loss`.

        Raises:
            CbenchError: The weights have diverged.
        """
        self._adam.zero_grad()
        loss.backward()
        if self._max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self._weights, self._max_gradient_norm)
        self._adam.step()
        self._averager.update_parameters(self.network)
        self._step_count += 1
        if self._step_count % DIVERGENCE_CHECK_INTERVAL == 0:
            max_magnitude = self._compute_max_magnitude()
            if max_magnitude > self._magnitude_limit:
                raise CbenchError(
                    f"Training diverged: the weight magnitude {max_magnitude:.3g} exceeds the "
                    f"limit {self._magnitude_limit:.3g}. Nothing was stored. Lower learning_rate."
                )
        return loss.item()

    def _compute_max_magnitude(self) -> float:
        """Return the largest absolute value among the weights of `network`."""
        return max(float(weight.detach().abs().max()) for weight in self._weights if weight.numel())
