"""The inputs of FusedLSTM: scaled frames that are streamed from the dataset, and video vectors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cbench import Formation, Items
from cbench.models import find_unique_keys
from cbench.runtime import Int64Array

# Frames that do not fit in this cache are read again on every access.
MAX_CACHE_BYTES = 1 << 29


class FrameReader:
    """Reads and scales frames, and caches them up to MAX_CACHE_BYTES.

    Args:
        items: The videos to read.
        formation: The fitted scaling of the frames.
    """

    def __init__(self, items: Items, formation: Formation) -> None:
        self._items = items
        self._formation = formation
        self._cached_frames: dict[tuple[str, int], Tensor] = {}
        self._free_bytes = MAX_CACHE_BYTES

    def read_frames(self, feature_name: str, row: int) -> Tensor:
        """Read the frames of one video.

        Args:
            feature_name: The name of a sequence feature.
            row: The index of the video in the items.

        Returns:
            (frames, dimensions) the scaled frames, on the CPU.
        """
        frames = self._cached_frames.get((feature_name, row))
        if frames is None:
            (raw_frames,) = self._items[row : row + 1].frames(feature_name)
            frames = torch.from_numpy(self._formation.scale_vectors(feature_name, raw_frames))
            if frames.nbytes <= self._free_bytes:
                self._cached_frames[feature_name, row] = frames
                self._free_bytes -= frames.nbytes
        return frames


@dataclass(frozen=True)
class VideoBatch:
    """A set of videos whose frames are read on demand. `len` and indexing apply to the videos.

    Attributes:
        reader: The source of the frames.
        rows: (videos,) the row of each video in `reader`.
        frame_counts: By sequence feature, the number of frames of each video, (videos,).
        vectors: (videos, dimensions) the formed vectors of the other features. It has no columns
            if every feature is a sequence.
    """

    reader: FrameReader
    rows: Int64Array
    frame_counts: dict[str, Int64Array]
    vectors: Tensor

    @classmethod
    def from_items(
        cls, items: Items, formation: Formation, sequence_names: Sequence[str], device: str
    ) -> tuple[VideoBatch, Int64Array]:
        """Create a batch of the videos in `items`, deduplicated by their feature values.

        Args:
            items: The videos.
            formation: The fitted scaling of all features.
            sequence_names: The names of the features to read as frames.
            device: The torch device of the batch.

        Returns:
            The unique videos, and each item's index among them, with shape (items,).
        """
        vector_names = [name for name in formation.feature_widths if name not in sequence_names]
        if vector_names:
            vectors = formation.select_features(*vector_names)(items)
        else:
            vectors = np.empty((len(items), 0), np.float32)
        reader = FrameReader(items, formation)
        frame_counts = {name: np.empty(len(items), np.int64) for name in sequence_names}
        digests = []
        for row in range(len(items)):
            hasher = hashlib.sha256(vectors[row].tobytes())
            for name in sequence_names:
                frames = reader.read_frames(name, row).numpy()
                frame_counts[name][row] = len(frames)
                hasher.update(repr(frames.shape).encode())
                hasher.update(frames.data)
            digests.append(hasher.hexdigest())
        first_indices, inverse_indices = find_unique_keys(digests)
        all_rows = np.arange(len(items))
        all_videos = cls(reader, all_rows, frame_counts, torch.from_numpy(vectors).to(device))
        return all_videos[first_indices], inverse_indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Int64Array) -> VideoBatch:
        frame_counts = {name: counts[indices] for name, counts in self.frame_counts.items()}
        return replace(
            self, rows=self.rows[indices], frame_counts=frame_counts, vectors=self.vectors[indices]
        )

    def read_padded_frames(self, feature_name: str) -> Tensor:
        """Read the frames of all videos in the batch into one tensor.

        Args:
            feature_name: The name of a sequence feature.

        Returns:
            (maximum frame count, videos, dimensions) the frames, padded with zeros at the end.
        """
        sequences = [self.reader.read_frames(feature_name, row) for row in self.rows.tolist()]
        return pad_sequence(sequences).to(self.vectors.device)
