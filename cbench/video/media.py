"""Finds video and image files, and derives their ids."""

import logging
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

lazy from PIL import Image

from cbench.data import keyframes
from cbench.errors import CbenchError, format_names
from cbench.runtime import files
from cbench.video.item_directory import is_extracted_file

logger = logging.getLogger("cbench")

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".ogv", ".mxf", ".y4m", ".dv"),
}
AUDIO_SUFFIXES = {".mp3", ".m4a", ".aac", ".wav", ".flac", ".ogg", ".opus", ".wma", ".mka"}


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a video, or is an animated GIF."""
    if path.suffix.lower() == ".gif":
        with suppress(OSError, ValueError, EOFError), Image.open(path, formats=["GIF"]) as image:
            return bool(getattr(image, "is_animated", False))
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_media(path: Path) -> bool:
    """Return whether `path` has the suffix of a video or an image."""
    return path.suffix.lower() in VIDEO_SUFFIXES | keyframes.IMAGE_SUFFIXES


def is_still_image(path: Path) -> bool:
    """Return whether `path` has the suffix of an image, and is not an animated GIF."""
    return is_media(path) and not is_video(path)


def require_video_extra() -> None:
    """Raise CbenchError, with the installation command, if the video libraries are missing."""
    if not (find_spec("av") and find_spec("scenedetect")):
        raise CbenchError(
            "Video files need the video extra. In the checkout, run: pip install '.[video]'"
        )


def find_media(input_paths: Iterable[Path]) -> tuple[dict[str, Path], list[str]]:
    """Find videos and images.

    Args:
        input_paths: Files, and directories to search recursively. A file that is named directly
            may have any suffix.

    Returns:
        The files by id, and an error message for each unusable file.

    Raises:
        CbenchError: An input path does not exist, or two files have the same id.
    """
    path_by_id: dict[str, Path] = {}
    error_messages = []
    skipped_names = []
    for input_path in input_paths:
        if not input_path.exists():
            raise CbenchError(f"{input_path} does not exist. Check the path.")
        for path in sorted(files.iter_files(input_path)):
            is_hidden = path.name.startswith(".")
            if is_extracted_file(path) or (is_hidden and not is_media(path)):
                continue
            if path.suffix.lower() in AUDIO_SUFFIXES:
                error_messages.append(f"{path} is an audio file. Remove it from the input.")
            elif not is_media(path) and path != input_path:
                skipped_names.append(path.name)
            elif not path.is_file():
                error_messages.append(f"{path} is a broken symlink. Fix or remove it.")
            elif is_hidden:
                error_messages.append(
                    f"{path} is hidden, and an id must not start with a dot. Rename it."
                )
            else:
                first_path = path_by_id.setdefault(normalise_id(path.stem), path)
                if not path.samefile(first_path):
                    raise create_id_collision_error(first_path, path)
    if skipped_names:
        logger.info("Skipped files that are not videos or images: %s.", format_names(skipped_names))
    return {path.stem: path for path in path_by_id.values()}, error_messages


def normalise_id(item_id: str) -> str:
    """Normalise the case and the Unicode form of `item_id`, which some file systems ignore."""
    return unicodedata.normalize("NFC", item_id).casefold()


def create_id_collision_error(first_path: Path, second_path: Path) -> CbenchError:
    """Create the error that reports the same id for `first_path` and `second_path`."""
    return CbenchError(
        f"{first_path} and {second_path} have the same id {first_path.stem!r}. "
        "Rename or move one of them."
    )
