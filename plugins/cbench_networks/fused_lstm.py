"""FusedLSTM (CBVRP paper, section 4.2).

The names of the submodules (`branches`, `lstm` and `dense`) are keys in saved models.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cbench import CbenchError, Formation, Items, State, TripletNetwork
from cbench.models import Dropout
from cbench.runtime import Float32Array, Int64Array
from cbench_networks.video_batches import VideoBatch

MIN_DEFAULT_HIDDEN_SIZE = 64
MAX_DEFAULT_HIDDEN_SIZE = 512
# The scaling is fitted on approximately this many frames in total, evenly spaced within each video.
SCALING_SAMPLE_SIZE = 20_000
# The LSTM processes buckets of videos of similar length, with this limit of values per bucket.
# Small buckets require less padding, and large buckets improve GPU utilisation.
MAX_BUCKET_VALUES = {"cpu": 1 << 22, "cuda": 1 << 25}
# If the activations of a step exceed this size, the backward pass rereads and recomputes them.
MAX_ACTIVATION_BYTES = {"cpu": 1 << 30, "cuda": 1 << 32}
# The initial time constants of the LSTM's units range from about 2 frames to this frame count.
MAX_TIME_CONSTANT = 100


class LstmEncoder(nn.Module):
    """One LSTM layer that encodes a video as the output at its last frame.

    Args:
        feature_name: The name of the sequence feature to read.
        input_size: The number of dimensions of a frame.
        hidden_size: The number of LSTM units.
        dropout: The probability of zeroing an input dimension in all frames of a video.
    """

    def __init__(
        self, feature_name: str, input_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.feature_name = feature_name
        self.dropout = Dropout(dropout)
        self.lstm = nn.LSTM(input_size, hidden_size)
        # With zero biases, the last output would depend on only the last few frames. These biases
        # initialise the units as moving averages with different time constants (the chrono
        # initialisation of Tallec and Ollivier).
        forget_bias = (torch.rand(hidden_size) * np.log(MAX_TIME_CONSTANT)).float()
        bias = torch.cat([-forget_bias, forget_bias, torch.zeros(2 * hidden_size)])
        self.lstm.load_state_dict({"bias_ih_l0": bias, "bias_hh_l0": 0 * bias}, strict=False)

    def forward(self, videos: VideoBatch) -> Tensor:
        """Return the last LSTM output of each of `videos`, with shape (videos, hidden size)."""
        frame_counts = videos.frame_counts[self.feature_name]
        device_type = videos.vectors.device.type
        input_size = self.lstm.input_size
        hidden_size = self.lstm.hidden_size
        activation_bytes = 4 * (2 * input_size + 10 * hidden_size) * int(frame_counts.sum())
        encode_bucket = self._encode_bucket
        if torch.is_grad_enabled() and activation_bytes > MAX_ACTIVATION_BYTES[device_type]:
            encode_bucket = partial(checkpoint, self._encode_bucket, use_reentrant=False)
        # The mask is sampled outside the checkpoint, so that recomputation uses the same mask.
        dropout_mask = self.dropout(videos.vectors.new_ones(len(videos), input_size))
        sort_order = np.argsort(-frame_counts, kind="stable")
        max_frame_count = MAX_BUCKET_VALUES[device_type] // (input_size + 4 * hidden_size)
        buckets = _iter_buckets(sort_order, frame_counts, max_frame_count)
        outputs = [encode_bucket(videos[indices], dropout_mask[indices]) for indices in buckets]
        return torch.cat(outputs)[np.argsort(sort_order)]

    def _encode_bucket(self, videos: VideoBatch, dropout_mask: Tensor) -> Tensor:
        """Return the last outputs for `videos`, after multiplying the frames by `dropout_mask`."""
        frames = videos.read_padded_frames(self.feature_name).mul_(dropout_mask)
        # The LSTM is unidirectional, so padding cannot affect the output of an earlier frame.
        outputs: Tensor = self.lstm(frames)[0]
        return outputs[videos.frame_counts[self.feature_name] - 1, np.arange(len(videos))]


def _iter_buckets(
    sort_order: Int64Array, frame_counts: Int64Array, max_frame_count: int
) -> Iterator[Int64Array]:
    """Split `sort_order`, which lists the longest video first, into consecutive buckets.

    A bucket has at most `max_frame_count` frames after padding, unless it is a single video.
    """
    while len(sort_order):
        video_count = max(max_frame_count // frame_counts[sort_order[0]], 1)
        yield sort_order[:video_count]
        sort_order = sort_order[video_count:]


class FusionNetwork(nn.Module):
    """Computes h = W·[LSTM(f₁ … f_T), v] + b, for the frames f and the video vector v.

    Args:
        branches: One encoder for each sequence feature.
        vector_size: The number of dimensions of v.
        embedding_size: The number of dimensions of h.
        dropout: The probability of zeroing a dimension of v.
    """

    def __init__(
        self, branches: list[LstmEncoder], vector_size: int, embedding_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.dropout = Dropout(dropout)
        lstm_output_size = sum(branch.lstm.hidden_size for branch in branches)
        self.dense = nn.Linear(lstm_output_size + vector_size, embedding_size)

    def forward(self, videos: VideoBatch) -> Tensor:
        """Return h for `videos`, with shape (videos, embedding size)."""
        lstm_outputs = [branch(videos) for branch in self.branches]  # each (videos, hidden size)
        v = self.dropout(videos.vectors)  # (videos, vector size)
        h: Tensor = self.dense(torch.cat([*lstm_outputs, v], dim=1))
        return h


class FusedLstm(TripletNetwork):
    """A triplet network that encodes each sequence feature with an LSTM.

    Attributes:
        sequence_names: The names of the features that are sequences in the training items.
    """

    def fit_formation(self, items: Items) -> Formation:
        """Record the sequence features of `items`, and fit the scaling on sampled frames."""
        self.sequence_names = [name for name in items.features if items.is_sequence(name)]
        # The mean frames are unsuitable: they can be nearly constant although the frames vary.
        samples = ((name, _sample_frames(items, name)) for name in items.features)
        return Formation.from_samples(self.params, samples)

    def layers(self, sizes: dict[str, int]) -> nn.Module:
        """Return a `FusionNetwork` for features with the widths in `sizes`."""
        params = self.params
        branches = []
        for name in self.sequence_names:
            default_size = min(max(sizes[name], MIN_DEFAULT_HIDDEN_SIZE), MAX_DEFAULT_HIDDEN_SIZE)
            hidden_size = params.hidden or default_size
            branches.append(LstmEncoder(name, sizes[name], hidden_size, params.dropout))
        vector_size = sum(size for name, size in sizes.items() if name not in self.sequence_names)
        return FusionNetwork(branches, vector_size, params.size, params.dropout)

    def prepare_inputs(self, items: Items) -> tuple[VideoBatch, Int64Array]:
        """Validate the features of `items`, and return the unique videos and inverse indices."""
        self.formation.validate_items(items)
        for name in self.sequence_names:
            if not items.is_sequence(name):
                raise CbenchError(
                    f"The model was fitted on frames of {name!r}, but these items have one vector "
                    "each. Provide arrays of shape (frames, dimensions), or refit the model."
                )
        return VideoBatch.from_items(
            items, self.formation, self.sequence_names, self.context.device
        )

    def state(self) -> State:
        """Return the network's state and the names of the sequence features."""
        return {**super().state(), "sequences": self.sequence_names}

    def restore(self, state: State) -> None:
        """Load the names of the sequence features from `state`, and rebuild the network."""
        self.sequence_names = state["sequences"]
        super().restore(state)


def _sample_frames(items: Items, feature_name: str) -> Float32Array:
    """Return evenly spaced frames of `feature_name` from each of `items`, as (n, dimensions)."""
    frames_per_video = max(SCALING_SAMPLE_SIZE // len(items), 1)
    relative_times = (np.arange(frames_per_video) + 0.5) / frames_per_video
    samples = []
    for frames in items.frames(feature_name):
        frame_indices = np.unique((relative_times * len(frames)).astype(int))
        samples.append(frames[frame_indices])
    return np.vstack(samples)
