"""Trains one network for all concepts, or one each for the strong and the weak concepts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cbench import CbenchError
from cbench.models import AveragedAdam
from cbench.runtime import Float64Array, Int8Array

WEIGHT_DECAY = 0.05
# This weight applies to the other group's concepts, both in a network's loss and in the fusion.
OTHER_GROUP_WEIGHT = 0.25


@dataclass(frozen=True)
class TrainingSchedule:
    """The optimisation settings of a detector's networks.

    Attributes:
        epoch_count: The number of epochs.
        learning_rate: The learning rate of AdamW.
        min_steps_per_epoch: The minimum number of batches in an epoch. On a small training set,
            the batch size decreases to `min_batch_size`, and then an epoch repeats key-frames.
        min_batch_size: The lower limit of the batch size.
        max_batch_size: The batch size for a large training set.
    """

    epoch_count: int
    learning_rate: float
    min_steps_per_epoch: int
    min_batch_size: int
    max_batch_size: int


@dataclass(frozen=True)
class TrainingWeights:
    """The weights that specialise one network for a group of concepts.

    Attributes:
        group_name: `all`, `strong` or `weak`.
        loss_weights: The weight of each concept in the loss, of shape (concepts,).
        sampling_probabilities: The probability of sampling each key-frame, of shape (key-frames,).
    """

    group_name: str
    loss_weights: Float64Array
    sampling_probabilities: Float64Array


def compute_global_threshold(positive_counts: Float64Array) -> float:
    """Return the threshold that splits `positive_counts` at the midpoint of its group means."""
    threshold = float(positive_counts.mean())
    previous_threshold = None
    while threshold != previous_threshold:
        upper_mask = positive_counts > threshold
        if not upper_mask.any():
            break
        previous_threshold = threshold
        threshold = (
            float(positive_counts[upper_mask].mean() + positive_counts[~upper_mask].mean()) / 2
        )
    return threshold


def compute_concept_frequencies(label_matrix: Int8Array) -> Float64Array:
    """Estimate the frequency of each concept.

    Args:
        label_matrix: Labels of shape (key-frames, concepts): 1 present, 0 absent or -1 unknown.

    Returns:
        The smoothed fraction of positive labels among the known labels, of shape (concepts,).
    """
    positive_counts = (label_matrix == 1).sum(axis=0)
    known_counts = (label_matrix >= 0).sum(axis=0)
    return np.asarray((positive_counts + 0.5) / (known_counts + 1))


def compute_training_weights(label_matrix: Int8Array, use_fusion: bool) -> list[TrainingWeights]:
    """Split the concepts into groups by their frequency.

    Half of the weak network's samples are uniform. The other half is divided equally among the
    weak concepts.

    Args:
        label_matrix: Labels of shape (key-frames, concepts).
        use_fusion: Whether to train separate networks for the strong and the weak concepts.

    Returns:
        The weights of each network. There is only one if all concepts are equally frequent.
    """
    positive_counts = (label_matrix == 1).sum(axis=0).astype(np.float64)
    uniform_probabilities = np.full(len(label_matrix), 1 / len(label_matrix))
    strong_mask = positive_counts > compute_global_threshold(positive_counts)
    if not use_fusion or not strong_mask.any():
        return [TrainingWeights("all", np.ones_like(positive_counts), uniform_probabilities)]
    inverse_frequencies = ((label_matrix == 1) / np.maximum(positive_counts, 1))[
        :, ~strong_mask
    ].sum(axis=1)
    weak_probabilities = (
        uniform_probabilities + inverse_frequencies / inverse_frequencies.sum()
    ) / 2
    strong_loss_weights = np.where(strong_mask, 1, OTHER_GROUP_WEIGHT)
    weak_loss_weights = np.where(strong_mask, OTHER_GROUP_WEIGHT, 1)
    return [
        TrainingWeights("strong", strong_loss_weights, uniform_probabilities),
        TrainingWeights("weak", weak_loss_weights, weak_probabilities),
    ]


def train_network(
    network: nn.Sequential,
    inputs: Tensor,
    label_matrix: Int8Array,
    weights: TrainingWeights,
    schedule: TrainingSchedule,
    report_progress: Callable[[int, int], None],
) -> tuple[nn.Module, list[float]]:
    """Minimise the weighted binary cross-entropy. Unknown labels do not contribute to the loss.

    Args:
        network: An untrained network whose last layer is linear, with one logit per concept.
        inputs: One row per key-frame, on the training device.
        label_matrix: Labels of shape (key-frames, concepts).
        weights: The loss weights and the sampling probabilities.
        schedule: The optimisation settings.
        report_progress: A callback that receives the completed and the total number of epochs.

    Returns:
        The network with averaged weights, and the mean loss of each epoch.

    Raises:
        CbenchError: The loss is not finite.
    """
    initial_bias = torch.from_numpy(compute_concept_frequencies(label_matrix)).logit()
    network[-1].load_state_dict({"bias": initial_bias}, strict=False)
    optimiser = AveragedAdam(network.to(inputs.device), schedule.learning_rate, WEIGHT_DECAY)
    targets = torch.from_numpy(label_matrix == 1).to(inputs.device, torch.float32)
    label_weights = torch.from_numpy((label_matrix >= 0) * weights.loss_weights).to(targets)
    probabilities = torch.from_numpy(weights.sampling_probabilities)
    frame_count = len(label_matrix)
    batch_size = frame_count // schedule.min_steps_per_epoch
    batch_size = min(max(batch_size, schedule.min_batch_size), schedule.max_batch_size)
    step_count = max(math.ceil(frame_count / batch_size), schedule.min_steps_per_epoch)
    epoch_losses = []
    for epoch in range(schedule.epoch_count):
        total_loss = 0.0
        sampled_rows = probabilities.multinomial(step_count * batch_size, replacement=True)
        for rows in sampled_rows.to(inputs.device).split(batch_size):
            loss = nn.functional.binary_cross_entropy_with_logits(
                network(inputs[rows]), targets[rows], label_weights[rows], reduction="sum"
            )
            total_loss += optimiser.apply_step(loss / batch_size)
        if not math.isfinite(total_loss):
            raise CbenchError(
                f"Training diverged: the loss reached {total_loss} in epoch {epoch + 1}. "
                "Nothing was stored. Use --set scaling=standard."
            )
        epoch_losses.append(total_loss / step_count)
        report_progress(epoch + 1, schedule.epoch_count)
    return optimiser.averaged_network, epoch_losses
