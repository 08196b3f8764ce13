"""One item that a saved model can rank, with the location of its content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cbench.data.features import Feature
from cbench.data.keyframes import KeyFrame
from cbench.video.item_directory import THUMBNAIL_NAME, ItemDirectory


@dataclass(frozen=True)
class CatalogueItem:
    """An item of a catalogue.

    Attributes:
        id: The item id.
        features: The features that contain the item's values, by name.
        keyframes: The item's key-frames, if it has any.
        data_directory: The dataset directory, in which an extraction may have stored the item's
            source record and thumbnail.
        media_path: The video or image file, for an item that was added as a file.
    """

    id: str
    features: Mapping[str, Feature]
    keyframes: Sequence[KeyFrame] = ()
    data_directory: Path | None = None
    media_path: Path | None = None

    def read_source_digest(self) -> str | None:
        """Return the SHA-256 of the file that the item was extracted from, or None if unknown."""
        if self.data_directory is None:
            return None
        source = ItemDirectory(self.data_directory, self.id).read_source()
        return source.sha256 if source else None

    def find_thumbnail(self) -> KeyFrame | None:
        """Return the stored thumbnail, or else the first key-frame, or else None."""
        if self.data_directory is not None:
            thumbnail_path = ItemDirectory(self.data_directory, self.id).path / THUMBNAIL_NAME
            if thumbnail_path.is_file():
                return KeyFrame(thumbnail_path)
        return next(iter(self.keyframes), None)
