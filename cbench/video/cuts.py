"""Splits a video into shots at its cuts, and selects their key-frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from cbench.runtime import files
from cbench.runtime.output_paths import validate_output_directory
from cbench.video.keyframe_files import export_keyframes
from cbench.video.media import require_video_extra
lazy from cbench.video.cut_detector import ScaledFrame, find_cuts
lazy from cbench.video.decoding import Video

# This is the size in pixels at which PySceneDetect compares frames by default.
MAX_DETECTION_SIZE = 256
# The middle frame comes first, because it is the best choice if only one key-frame is used.
KEYFRAME_POSITIONS = (1 / 2, 1 / 6, 5 / 6)


@dataclass(frozen=True)
class Shot:
    """The frames between two cuts.

    Attributes:
        start: The index of the first frame, from 0.
        stop: The index after the last frame.
        seconds: The time of the first frame.
    """

    start: int
    stop: int
    seconds: float

    @property
    def keyframes(self) -> list[int]:
        """The distinct indices of the middle frames of the shot and its first and last thirds."""
        frame_count = self.stop - self.start
        indices = (self.start + int(position * frame_count) for position in KEYFRAME_POSITIONS)
        return list(dict.fromkeys(indices))


def shots(video: str | Path, *, out: str | Path | None = None) -> list[Shot]:
    """Detect the shots of a video, like `cbench shots`.

    Args:
        video: A video file.
        out: A directory into which the key-frames are written as `<id>-<frame>.jpg`.

    Returns:
        The shots in order. Together they cover every frame.

    Raises:
        CbenchError: `video` is not readable, a key-frame cannot be written into `out`, or the
            video extra is not installed.
    """
    require_video_extra()
    video_path = files.expand_path(video)
    if out is not None:
        validate_output_directory(files.expand_path(out), "--out")
    detected_shots = _detect_shots(Video.open(video_path))
    if out is not None:
        frame_indices = {index for shot in detected_shots for index in shot.keyframes}
        export_keyframes(video_path, frame_indices, files.expand_path(out))
    return detected_shots


def _detect_shots(video: Video) -> list[Shot]:
    frame_times: list[float] = []

    def iter_scaled_frames() -> Iterator[ScaledFrame]:
        # The first frame sets the size, because the resolution may change within a stream.
        size = None
        for index, (seconds, frame, _) in enumerate(video.iter_frames()):
            scale = min(1, MAX_DETECTION_SIZE / max(frame.width, frame.height))
            size = size or (max(1, round(frame.width * scale)), max(1, round(frame.height * scale)))
            frame_times.append(seconds)
            yield ScaledFrame(index, seconds, video.convert_to_pixels(frame, "bgr24", size))

    cut_indices = find_cuts(iter_scaled_frames())
    boundaries = [0, *cut_indices, len(frame_times)]
    return [Shot(start, stop, frame_times[start]) for start, stop in pairwise(boundaries)]
