"""A dropout layer that is fast on a CPU."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """A replacement for `nn.Dropout` that samples its mask from fewer random bits.

    On a CPU, `nn.Dropout` takes longer to sample its mask than a dense layer takes to run.

    Args:
        probability: The probability of zeroing each value in training mode, in [0, 1).
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        """Apply dropout in training mode.

        Args:
            x: A tensor of any shape.

        Returns:
            A copy of `x` with random values zeroed and the others divided by 1 − `probability`.
            In evaluation mode, `x` itself.
        """
        if not self.training or not self.probability:
            return x
        # Each random 64-bit integer supplies four 16-bit samples.
        random_bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        random_bits.random_(-(2**63), None)
        samples = random_bits.view(torch.int16)[: x.numel()].view(x.shape)
        keep_mask = samples >= int(self.probability * 2**16) - 2**15
        return keep_mask.view(torch.uint8).to(x.dtype).div_(1 - self.probability).mul_(x)
