"""Features of shots that consist of several files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbench import CbenchError, Feature
from cbench.data import FileReader

# This is part of the cache signature, so that a change to this module invalidates cached values.
_MODULE_SOURCE = Path(__file__).read_bytes()


def stack_feature(feature: Feature, file_ids: Mapping[str, list[str]]) -> Feature:
    """Convert a feature of files to a feature of shots.

    Args:
        feature: The feature, by file id.
        file_ids: The ids of the files of each shot.

    Returns:
        A feature whose value for a shot is the sequence of the vectors of its files.
    """
    reader_type = _StackingFileReader if isinstance(feature.read, FileReader) else _StackingReader
    return Feature(reader_type(feature, file_ids))


@dataclass(frozen=True)
class _StackingReader:
    """A reader that concatenates the values of `feature` for the `file_ids` of a shot."""

    feature: Feature
    file_ids: Mapping[str, list[str]]

    def __call__(self, shot_id: str) -> np.ndarray:
        """Return the (frames, dimensions) sequence of `shot_id`."""
        arrays = [np.atleast_2d(self.feature.read(file_id)) for file_id in self.file_ids[shot_id]]
        vector_shapes = {array.shape[1:] for array in arrays}
        if len(vector_shapes) > 1:
            raise CbenchError(
                f"The feature vectors of the shot {shot_id!r} have the shapes "
                f"{sorted(vector_shapes)}; expected one shape. Extract them again."
            )
        return np.vstack(arrays)


class _StackingFileReader(_StackingReader, FileReader):
    """A stacking reader for a file-backed feature, whose values can be cached."""

    def compute_signature(self, ids: Sequence[str]) -> str | None:
        """Return a signature of the files of the shots `ids` and of their grouping, or None."""
        assert isinstance(self.feature.read, FileReader)
        id_groups = [self.file_ids[shot_id] for shot_id in ids]
        flat_ids = [file_id for group in id_groups for file_id in group]
        file_signature = self.feature.read.compute_signature(flat_ids)
        return file_signature and repr((file_signature, id_groups, _MODULE_SOURCE))
