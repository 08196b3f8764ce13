"""Concept detectors, which predict a probability for every concept in every key-frame."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import cbench
from cbench import CbenchError, Context, Formation, Items, KeyFrame, Labels, State
from cbench.models import Dropout, PretrainedModel, find_unique_rows
from cbench.runtime import Float32Array, Int8Array, Int64Array, use_deterministic_cudnn
from cbench_rif import DEFAULT_IMAGE_MODEL, cnn
from cbench_rif.asymmetric_training import (
    TrainingSchedule,
    compute_concept_frequencies,
    compute_training_weights,
    train_network,
)
from cbench_rif.encoder import ImageEncoder

INFERENCE_BATCH_SIZE = 256
HEAD_HIDDEN_SIZE = 512
HEAD_INPUT_DROPOUT_RATE = 0.3
HEAD_HIDDEN_DROPOUT_RATE = 0.5
DINOV2_IMAGE_SIZE = 168


class Detector(ABC):
    """The base class of the concept detectors of `rif`.

    Attributes:
        context: The context of the model.
        params: The parameters of the model.
        details: JSON values that are added to the result's details after fitting.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.params = context.params
        self.details: dict[str, Any] = {}

    @abstractmethod
    def fit(self, items: Items, labels: Labels) -> None:
        """Train the detector.

        Args:
            items: The training shots.
            labels: Their labels, in the same order.
        """

    @abstractmethod
    def __call__(self, items: Items) -> tuple[Float32Array, Int64Array]:
        """Detect concepts.

        Args:
            items: The shots.

        Returns:
            The probabilities, of shape (key-frames, concepts) and in shot order, and the number of
            key-frames of each shot.
        """

    def state(self) -> State:
        """Return the fitted state to save, like `Model.state`.

        Raises:
            CbenchError: The subclass does not support saving.
        """
        raise CbenchError(
            f"{type(self).__name__} cannot be saved. Implement its state and restore methods."
        )

    def restore(self, state: State) -> None:
        """Load a saved detector, like `Model.restore`.

        Args:
            state: An output of the `state` method.

        Raises:
            NotImplementedError: The subclass does not support saving.
        """
        raise NotImplementedError


class PriorDetector(Detector):
    """Predicts the training frequency of each concept for every shot."""

    def fit(self, items: Items, labels: Labels) -> None:
        """Compute the concept frequencies in `labels`."""
        self.frequencies = compute_concept_frequencies(labels.frames).astype(np.float32)

    def __call__(self, items: Items) -> tuple[Float32Array, Int64Array]:
        """Return one row of frequencies for each of `items`."""
        return np.tile(self.frequencies, (len(items), 1)), np.ones(len(items), np.int64)

    def state(self) -> State:
        """Return the frequencies."""
        return {"frequencies": self.frequencies}

    def restore(self, state: State) -> None:
        """Load the frequencies from `state`."""
        self.frequencies = state["frequencies"]


class NetworkDetector(Detector):
    """One neural network, or two whose logits are fused by a weighted mean.

    Attributes:
        default_schedule: The training settings, unless the `epochs` parameter is set.
        default_fusion: Whether to train two networks, unless the `fusion` parameter is set.
        networks: The trained networks.
        fusion_weights: The weight of each network's logits, of shape (networks, concepts).
    """

    default_schedule: TrainingSchedule
    default_fusion: bool
    networks: list[nn.Module]
    fusion_weights: Float32Array

    @abstractmethod
    def prepare_inputs(self, items: Items, is_training: bool) -> tuple[NDArray[Any], Int64Array]:
        """Convert shots to network inputs.

        Args:
            items: The shots.
            is_training: Whether to fit any preprocessing on `items` first.

        Returns:
            One row per key-frame, and the number of rows of each shot.
        """

    @abstractmethod
    def build_network(self, concept_count: int) -> nn.Sequential:
        """Build an untrained network whose last layer is linear, with `concept_count` outputs."""

    def fit(self, items: Items, labels: Labels) -> None:
        """Train one network for each group of concepts."""
        inputs, frame_counts = self.prepare_inputs(items, is_training=True)
        x = torch.from_numpy(inputs).to(self.context.device)
        label_matrix = _align_labels(labels, frame_counts)
        use_fusion = self.default_fusion if self.params.fusion is None else self.params.fusion
        epoch_count = self.params.epochs or self.default_schedule.epoch_count
        schedule = replace(self.default_schedule, epoch_count=epoch_count)
        training_weights = compute_training_weights(label_matrix, use_fusion)
        loss_weights = np.array([weights.loss_weights for weights in training_weights], np.float32)
        self.fusion_weights = loss_weights / loss_weights.sum(axis=0)
        self.networks = []
        self.details["networks"] = []
        for weights in training_weights:
            report_progress = partial(
                self.context.progress, f"Training for {weights.group_name} concepts"
            )
            untrained_network = self.build_network(len(labels.concepts))
            network, epoch_losses = train_network(
                untrained_network, x, label_matrix, weights, schedule, report_progress
            )
            self.networks.append(network)
            group_columns = np.flatnonzero(weights.loss_weights == 1)
            concepts = [labels.concepts[column] for column in group_columns]
            self.details["networks"].append(
                {"name": weights.group_name, "concepts": concepts, "loss": epoch_losses}
            )

    def __call__(self, items: Items) -> tuple[Float32Array, Int64Array]:
        """Return the sigmoid of the fused logits, and the key-frame counts of `items`."""
        inputs, frame_counts = self.prepare_inputs(items, is_training=False)
        # Identical key-frames must get identical scores, regardless of their index in a batch.
        unique_inputs, inverse_indices = find_unique_rows(inputs)
        device = self.context.device
        fusion_weights = torch.from_numpy(self.fusion_weights).to(device)
        probabilities = []
        with torch.no_grad(), use_deterministic_cudnn(device):
            for x in torch.from_numpy(unique_inputs).split(INFERENCE_BATCH_SIZE):
                logits = torch.stack([network(x.to(device)) for network in self.networks], dim=1)
                probabilities.append((logits * fusion_weights).sum(dim=1).sigmoid().cpu().numpy())
        return np.vstack(probabilities)[inverse_indices], frame_counts

    def state(self) -> State:
        """Return the fusion weights and network weights, under the keys of the model format."""
        state_dicts = [dict(network.state_dict()) for network in self.networks]
        return {"shares": self.fusion_weights, "networks": state_dicts}

    def restore(self, state: State) -> None:
        """Rebuild the networks from `state`."""
        self.fusion_weights = state["shares"]
        self.networks = []
        for state_dict in state["networks"]:
            # The initial weights are discarded, so they must not advance the caller's generator.
            with torch.random.fork_rng([]):
                network = self.build_network(self.fusion_weights.shape[1])
            network.load_state_dict(state_dict)
            self.networks.append(network.to(self.context.device).eval())


def _align_labels(labels: Labels, frame_counts: Int64Array) -> Int8Array:
    """Return one row of labels per input row.

    A shot uses its key-frame labels if their number equals its entry in `frame_counts`. Otherwise
    its shot labels are repeated.
    """
    label_matrix = np.repeat(labels.shots, frame_counts, axis=0)
    has_frame_labels = frame_counts == labels.counts
    frame_labels = labels.frames[np.repeat(has_frame_labels, labels.counts)]
    label_matrix[np.repeat(has_frame_labels, frame_counts)] = frame_labels
    return label_matrix


def _flatten_keyframes(items: Items) -> tuple[list[KeyFrame], Int64Array]:
    """Return the key-frames of `items` in one list, and the key-frame count of each shot."""
    shots = items.keyframes()
    return [frame for shot in shots for frame in shot], np.array([len(shot) for shot in shots])


class CnnDetector(NetworkDetector):
    """The paper's convolutional network, on small greyscale images."""

    default_schedule = TrainingSchedule(
        epoch_count=40,
        learning_rate=5e-4,
        min_steps_per_epoch=12,
        min_batch_size=8,
        max_batch_size=64,
    )
    default_fusion = True

    def prepare_inputs(self, items: Items, is_training: bool) -> tuple[NDArray[Any], Int64Array]:
        """Return the greyscale pixels and the key-frame counts of `items`."""
        frames, frame_counts = _flatten_keyframes(items)
        return cbench.pixels(frames, cnn.INPUT_WIDTH, cnn.INPUT_HEIGHT, "L"), frame_counts

    def build_network(self, concept_count: int) -> nn.Sequential:
        """Build the convolutional network."""
        return cnn.build_network(concept_count)


class FeatureDetector(NetworkDetector):
    """A classification head on the dataset's features. Each row of a sequence is a key-frame.

    Attributes:
        formation: The feature scaling, fitted on the training shots.
    """

    default_schedule = TrainingSchedule(
        epoch_count=20,
        learning_rate=1e-3,
        min_steps_per_epoch=32,
        min_batch_size=128,
        max_batch_size=128,
    )
    default_fusion = False
    formation: Formation

    def load_vectors(
        self, items: Items, is_training: bool
    ) -> tuple[dict[str, Float32Array], Int64Array]:
        """Load the unscaled vectors. A single vector is repeated for every key-frame of its shot.

        Args:
            items: The shots.
            is_training: Whether `items` are the training shots, which define the features.

        Returns:
            An array of shape (key-frames, dimensions) for each feature name, and the number of
            key-frames of each shot.

        Raises:
            CbenchError: The features do not match those of training, or the sequences of a shot
                differ in length.
        """
        if not is_training:
            self.formation.validate_items(items)
        feature_names = items.features if is_training else self.formation.feature_widths
        sequences = {name: list(items.frames(name)) for name in feature_names}
        # `sequence_lengths` has the shape (features, shots).
        sequence_lengths = np.array([list(map(len, feature)) for feature in sequences.values()])
        frame_counts = sequence_lengths.max(axis=0)
        mismatch_mask = ((sequence_lengths != frame_counts) & (sequence_lengths != 1)).any(axis=0)
        if mismatch_mask.any():
            shot_index = mismatch_mask.argmax()
            raise CbenchError(
                f"The features of {items.ids[shot_index]!r} have different frame counts: "
                f"{sequence_lengths[:, shot_index].tolist()}. "
                "Select features of equal length with --set features."
            )
        vectors = {}
        for name, feature_lengths in zip(sequences, sequence_lengths, strict=True):
            repeat_counts = np.repeat(frame_counts // feature_lengths, feature_lengths)
            vectors[name] = np.repeat(np.vstack(sequences[name]), repeat_counts, axis=0)
        return vectors, frame_counts

    def prepare_inputs(self, items: Items, is_training: bool) -> tuple[NDArray[Any], Int64Array]:
        """Return the scaled, concatenated vectors and the key-frame counts of `items`."""
        vectors, frame_counts = self.load_vectors(items, is_training)
        if is_training:
            self.formation = Formation.from_samples(self.params, vectors.items())
        scaled_vectors = [
            self.formation.scale_vectors(name, vectors[name])
            for name in self.formation.feature_widths
        ]
        return np.hstack(scaled_vectors), frame_counts

    def build_network(self, concept_count: int) -> nn.Sequential:
        """Build a perceptron with one hidden layer."""
        return nn.Sequential(
            Dropout(HEAD_INPUT_DROPOUT_RATE),
            nn.Linear(sum(self.formation.feature_widths.values()), HEAD_HIDDEN_SIZE),
            nn.ReLU(),
            Dropout(HEAD_HIDDEN_DROPOUT_RATE),
            nn.Linear(HEAD_HIDDEN_SIZE, concept_count),
        )

    def state(self) -> State:
        """Return the networks and the feature scaling."""
        return {**super().state(), "formation": self.formation.state}

    def restore(self, state: State) -> None:
        """Load the feature scaling and the networks from `state`."""
        self.formation = Formation(self.params, state["formation"])
        super().restore(state)


class PretrainedDetector(FeatureDetector):
    """The head of `FeatureDetector` on the vectors of a frozen, pretrained image model."""

    def _load_encoder(self, revision: str | None, size: int | None, vector_format: int) -> None:
        checkpoint = PretrainedModel.from_name(self.params.model or DEFAULT_IMAGE_MODEL, revision)
        self.encoder = ImageEncoder(checkpoint, size, self.context.device, vector_format)
        self.vector_format = vector_format
        self.details |= {"revision": checkpoint.revision, "size": self.encoder.size}

    def load_vectors(
        self, items: Items, is_training: bool
    ) -> tuple[dict[str, Float32Array], Int64Array]:
        """Encode the key-frames of `items`."""
        if is_training:
            is_default_model = self.params.model in (None, DEFAULT_IMAGE_MODEL)
            default_size = DINOV2_IMAGE_SIZE if is_default_model else None
            self._load_encoder(None, self.params.size or default_size, ImageEncoder.FORMAT)
        frames, frame_counts = _flatten_keyframes(items)
        return {"encoded": self.encoder.encode_frames(frames, self.context.progress)}, frame_counts

    def state(self) -> State:
        """Return the head, and the settings that identify the encoder."""
        return {
            **super().state(),
            "revision": self.details["revision"],
            "size": self.encoder.size,
            "vector_format": self.vector_format,
        }

    def restore(self, state: State) -> None:
        """Load the recorded revision of the encoder, and the head, from `state`."""
        self._load_encoder(state["revision"], state["size"], state.get("vector_format", 1))
        super().restore(state)


DETECTOR_CLASSES: dict[str, type[Detector]] = {
    "cnn": CnnDetector,
    "dinov2": PretrainedDetector,
    "features": FeatureDetector,
    "prior": PriorDetector,
}
