"""Reads and writes `feature/<id>/`, the directory of one item's extracted features."""

import errno
import json
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cbench.runtime import files
from cbench.runtime.arrays import Float32Array
from cbench.runtime.digests import hash_file

SOURCE_RECORD_NAME = "source.json"
THUMBNAIL_NAME = "thumbnail.jpg"
MAX_FILE_NAME_BYTES = 255
# Increment this when a change to decoding alters the frames of any video.
DECODER_VERSION = 2


def is_extracted_file(path: Path) -> bool:
    """Return whether `path` is an output of an extraction, and therefore not an input."""
    has_output_name = path.name in (SOURCE_RECORD_NAME, THUMBNAIL_NAME) or path.suffix == ".npy"
    return has_output_name and path.absolute().parent.parent.name == "feature"


@dataclass(frozen=True)
class SourceFile:
    """The file from which an item's features were extracted.

    Attributes:
        relative_path: The path of the file, relative to the data directory.
        sha256: The hash of its content.
        stat_signature: Its size, mtime and ctime. The file is hashed again only if they change.
        decoder_version: The version of the decoder whose frames the features represent.
    """

    relative_path: str
    sha256: str
    stat_signature: list[int]
    decoder_version: int = DECODER_VERSION

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> SourceFile:
        """Parse `record`, the content of source.json.

        Raises:
            KeyError: A field is missing.
        """
        # Records of decoder version 1 have no `decoder` key.
        return cls(record["file"], record["sha256"], record["stamp"], record.get("decoder", 1))

    def to_record(self) -> dict[str, Any]:
        """Return the content of source.json."""
        return {
            "file": self.relative_path,
            "sha256": self.sha256,
            "stamp": self.stat_signature,
            "decoder": self.decoder_version,
        }


@dataclass(frozen=True)
class ItemDirectory:
    """The extracted files of one item.

    Attributes:
        data_directory: The root of the dataset.
        item_id: The id of the item.
    """

    data_directory: Path
    item_id: str

    @property
    def path(self) -> Path:
        """The directory, which may not exist yet."""
        return self.data_directory / "feature" / self.item_id

    def is_same_directory(self, path: Path) -> bool:
        """Return whether this directory exists, and `path` refers to it."""
        return self.path.exists() and path.samefile(self.path)

    def get_feature_path(self, feature_name: str) -> Path:
        """Return the path of the array file of `feature_name`."""
        return self.path / f"{self.item_id}-{feature_name}.npy"

    def get_stored_features(self, feature_names: Iterable[str]) -> set[str]:
        """Return the subset of `feature_names` that have a non-empty file.

        Raises:
            OSError: The id is too long to form the file name of a feature.
        """
        paths = {name: self.get_feature_path(name) for name in feature_names}
        if any(len(os.fsencode(path.name)) > MAX_FILE_NAME_BYTES for path in paths.values()):
            raise OSError(
                errno.ENAMETOOLONG,
                "its name is too long to append a feature name "
                f"(the limit is {MAX_FILE_NAME_BYTES} bytes)",
            )
        return {name for name, path in paths.items() if path.is_file() and path.stat().st_size}

    def read_source(self) -> SourceFile | None:
        """Return the recorded source file, or None if source.json is missing or corrupt."""
        try:
            return SourceFile.from_record(json.loads((self.path / SOURCE_RECORD_NAME).read_bytes()))
        except OSError, ValueError, KeyError, TypeError:
            return None

    def describe_source(self, path: Path, stored_source: SourceFile | None) -> SourceFile:
        """Describe the current state of a source file.

        Args:
            path: The video or image file.
            stored_source: The recorded source. Its hash is reused if the file has not changed.

        Returns:
            The record to store with features that are extracted from `path`.

        Raises:
            OSError: `path` is not readable.
        """
        file_stat = path.stat()
        stat_signature = [file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns]
        relative_path = files.get_relative_path(path, self.data_directory)
        if (
            stored_source
            and stored_source.relative_path == relative_path
            and stored_source.stat_signature == stat_signature
        ):
            return SourceFile(relative_path, stored_source.sha256, stat_signature)
        return SourceFile(relative_path, hash_file(path), stat_signature)

    def write_source(self, source: SourceFile) -> None:
        """Record that the stored features were extracted from `source`."""
        files.write_atomic(self.path / SOURCE_RECORD_NAME, json.dumps(source.to_record()).encode())

    def write_features(
        self,
        source: SourceFile,
        features: Mapping[str, Float32Array],
        thumbnail: bytes,
        stale_features: Collection[str],
    ) -> None:
        """Store the output of an extraction.

        Stale features are deleted first and source.json is written last, so an interruption never
        leaves features of two versions of the file.

        Args:
            source: The file from which `features` were extracted.
            features: The arrays to write, by feature name.
            thumbnail: JPEG data.
            stale_features: The names of the features to delete.

        Raises:
            CbenchError: A file cannot be written.
        """
        if stale_features:
            (self.path / SOURCE_RECORD_NAME).unlink(missing_ok=True)
        for path in (*map(self.get_feature_path, stale_features), *self.path.glob(".*.partial")):
            path.unlink(missing_ok=True)
        for name, values in features.items():
            with files.open_atomic(self.get_feature_path(name)) as file:
                files.save_array(file, values)
        files.write_atomic(self.path / THUMBNAIL_NAME, thumbnail)
        self.write_source(source)
