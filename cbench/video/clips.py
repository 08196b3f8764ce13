"""Selects the key-frames of an image or a video clip, and caches those of clips."""

import json
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cbench.data.keyframes import KeyFrame
from cbench.errors import CbenchError
from cbench.runtime import files
from cbench.runtime.cache_directories import get_cache_directory
from cbench.runtime.digests import hash_file, hash_json, hash_path
from cbench.video import cuts
from cbench.video.keyframe_files import iter_jpegs
from cbench.video.media import is_video, require_video_extra

MAX_SHOT_COUNT = 16
MANIFEST_NAME = "order.json"
# The key-frames depend on these modules and libraries, so they are part of the cache key.
CACHE_KEY_MODULES = (
    "clips",
    "colour_conversion",
    "cuts",
    "cut_detector",
    "decoding",
    "keyframe_files",
    "timeline",
)
CACHE_KEY_LIBRARIES = ("av", "scenedetect-headless", "pillow")


def keyframes_of(path: Path, source: str = "") -> list[KeyFrame]:
    """Return the key-frames of an image or a video clip.

    Args:
        path: An image or video file.
        source: The location that lists `path`, such as a file and line, for error messages.

    Returns:
        For an image, the image itself. For a clip, the key-frames of up to 16 evenly spaced shots.

    Raises:
        CbenchError: The clip is not readable, or the video extra is not installed.
    """
    if not is_video(path):
        return [KeyFrame(path, source)]
    require_video_extra()
    cache_directory = (
        get_cache_directory() / f"keyframes-{_hash_code()[:32]}" / hash_file(path)[:32]
    )
    with suppress(OSError, ValueError):
        file_names = json.loads((cache_directory / MANIFEST_NAME).read_bytes())
        if all((cache_directory / name).is_file() for name in file_names):
            return [KeyFrame(cache_directory / name, source) for name in file_names]
    try:
        file_names = _cache_keyframes(path, cache_directory)
    except CbenchError as error:
        raise CbenchError(f"{source}: {error}" if source else str(error)) from None
    return [KeyFrame(cache_directory / name, source) for name in file_names]


def _cache_keyframes(video_path: Path, cache_directory: Path) -> list[str]:
    """Write the key-frames of `video_path` into `cache_directory`, and return their file names."""
    shots = cuts.shots(video_path)
    shot_indices = np.linspace(0, len(shots) - 1, min(len(shots), MAX_SHOT_COUNT), dtype=int)
    name_by_frame_index = {
        frame_index: f"{frame_index}.jpg"
        for shot_index in shot_indices
        for frame_index in shots[shot_index].keyframes
    }
    for frame_index, jpeg in iter_jpegs(video_path, name_by_frame_index):
        files.write_atomic(cache_directory / name_by_frame_index[frame_index], jpeg)
    file_names = list(name_by_frame_index.values())
    files.write_atomic(cache_directory / MANIFEST_NAME, json.dumps(file_names).encode())
    return file_names


@cache
def _hash_code() -> str:
    module_hashes = [hash_path(Path(__file__).with_stem(name)) for name in CACHE_KEY_MODULES]
    return hash_json([module_hashes, [version(name) for name in CACHE_KEY_LIBRARIES]])
