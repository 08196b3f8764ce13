"""Data augmentation: samples perturbed copies of the training videos' formed vectors."""

import math

import numpy as np
import torch
from torch import Tensor

from cbench import Formation, Items
from cbench.data import average_frames
from cbench.runtime import Float32Array, check_memory


def compute_strided_means(frames: Float32Array, stride: int) -> Float32Array:
    """Average all frames, and every `stride`-th frame at each offset.

    Args:
        frames: (frames, d) the frames of one video.
        stride: The step between the averaged frames.

    Returns:
        (1 + stride, d) the mean of all frames, followed by the mean for each offset. An offset
        beyond the last frame wraps around.
    """
    subsequences = [frames[offset % len(frames) :: stride] for offset in range(stride)]
    return np.stack([average_frames(sequence) for sequence in [frames, *subsequences]])


class StrideAugmentation:
    """Augments a sequence feature by sampling one row of `compute_strided_means` per video.

    Args:
        items: The training items.
        feature_name: The name of a sequence feature.
        formation: The fitted scaling of the feature.
        stride: The step between the averaged frames.
        device: The torch device that stores the means.

    Raises:
        CbenchError: The means exceed the free memory of `device`.
    """

    def __init__(
        self, items: Items, feature_name: str, formation: Formation, stride: int, device: str
    ) -> None:
        shape = (len(items), 1 + stride, formation.feature_widths[feature_name])
        operation = f"Storing {1 + stride} means per video of the feature {feature_name!r}"
        check_memory(4 * math.prod(shape), operation, "Lower stride.", device)
        self._means = torch.empty(shape, device=device)
        for row, frames in enumerate(items.frames(feature_name)):
            means = compute_strided_means(frames, stride)
            self._means[row] = torch.from_numpy(formation.scale_vectors(feature_name, means))

    def __call__(self, rows: Tensor) -> Tensor:
        """Return one random mean for each of the training `rows`, with shape (rows, d)."""
        return self._means[rows, torch.randint_like(rows, self._means.shape[1])]


class NoiseAugmentation:
    """Augments a vector feature by adding Gaussian noise to each dimension with probability 0.5.

    Args:
        vectors: (items, d) the feature's formed vectors of the training items.
        noise_scale: The standard deviation of the noise, relative to that of each dimension.
    """

    def __init__(self, vectors: Tensor, noise_scale: float) -> None:
        self._vectors = vectors
        self._noise_deviation = noise_scale * vectors.std(dim=0, correction=0)

    def __call__(self, rows: Tensor) -> Tensor:
        """Return a noisy vector for each of the training `rows`, with shape (rows, d)."""
        x = self._vectors[rows]
        noise = torch.randn_like(x) * self._noise_deviation
        noise_mask = torch.rand_like(x) < 0.5
        return x + noise * noise_mask
