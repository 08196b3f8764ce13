"""Tasks, items and ground truth."""

lazy from cbench.data.features import FileReader, average_frames
lazy from cbench.data.labels import normalise_concept_name

__all__ = [
    "FileReader",
    "average_frames",
    "normalise_concept_name",
]
