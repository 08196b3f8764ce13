"""The paper's convolutional network (section 3.1)."""

import torch
from torch import Tensor, nn

from cbench.models import Dropout

INPUT_WIDTH = 88
INPUT_HEIGHT = 72
MAX_SHIFT_PIXELS = 6
# The paper specifies only the first layer. These values are cbench's choice.
SECOND_FILTER_COUNT = 80
HIDDEN_SIZE = 512
DROPOUT_RATE = 0.1


class InputTransform(nn.Module):
    """Normalises 8-bit pixels. In training, it also shifts every image and mirrors half of them."""

    def forward(self, pixels: Tensor) -> Tensor:
        """Transform `pixels`, of shape (frames, 1, height, width)."""
        x = (pixels / 255 - 0.45) / 0.25
        if not self.training:
            return x
        padded_images = nn.functional.pad(x, (MAX_SHIFT_PIXELS,) * 4, mode="reflect")
        offsets = torch.randint(2 * MAX_SHIFT_PIXELS + 1, (len(x), 2)).tolist()
        crops = [
            image[:, top : top + INPUT_HEIGHT, left : left + INPUT_WIDTH]
            for image, (top, left) in zip(padded_images, offsets, strict=True)
        ]
        x = torch.stack(crops)
        x[::2] = x[::2].flip(3)
        return x


class ContrastNorm(nn.Module):
    """Normalises the channels at each position to mean 0 and standard deviation 1."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`, of shape (frames, channels, height, width)."""
        return nn.functional.layer_norm(x.permute(0, 2, 3, 1), (x.shape[1],)).permute(0, 3, 1, 2)


class FirstConvolution(nn.Conv2d):
    """A convolution of one channel with 40 filters of 6 × 6 and stride 2.

    It treats each 2 × 2 block of pixels as four channels, which computes the same sums in less
    than half the time on a CPU.
    """

    def __init__(self) -> None:
        super().__init__(1, 40, 6, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x`, of shape (frames, 1, height, width)."""
        return torch.conv2d(_unshuffle_pixels(x), _unshuffle_pixels(self.weight), self.bias)


def _unshuffle_pixels(x: Tensor) -> Tensor:
    return nn.functional.pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last)


def _build_block(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.MaxPool2d(2), ContrastNorm(), nn.ReLU())


def build_network(concept_count: int) -> nn.Sequential:
    """Build an untrained network from shape (frames, 1, 72, 88) to `concept_count` logits."""
    return nn.Sequential(
        InputTransform(),
        _build_block(FirstConvolution()),  # (frames, 40, 17, 21)
        _build_block(nn.Conv2d(40, SECOND_FILTER_COUNT, 6, stride=2, padding=2)),
        nn.Flatten(),  # (frames, 80, 4, 5) to (frames, 1600)
        Dropout(DROPOUT_RATE),
        nn.Linear(SECOND_FILTER_COUNT * 4 * 5, HIDDEN_SIZE),
        nn.ReLU(),
        Dropout(DROPOUT_RATE),
        nn.Linear(HIDDEN_SIZE, concept_count),
    )
