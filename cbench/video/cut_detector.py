"""Detects cuts with PySceneDetect, compensating for black bars, repeated frames and flashes."""

from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np
from scenedetect import AdaptiveDetector, FrameTimecode

from cbench.runtime.arrays import UInt8Array

# Both are on a scale of 0 to 255. Compression makes a repeated frame differ slightly.
MAX_BLACK_LEVEL = 16
MAX_REPEAT_DIFFERENCE = 2
# Animation repeats a drawing for up to three frames at 24 frames per second.
MAX_REPEAT_SECONDS = 0.12
MAX_FLASH_SECONDS = 0.25
MIN_SHOT_SECONDS = 0.3
# A portrait image between black bars covers about this fraction of a landscape frame.
MIN_CONTENT_FRACTION = 0.3


class ScaledFrame(NamedTuple):
    """A downscaled frame.

    Attributes:
        frame_index: The position in the video, from 0.
        seconds: The time since the first frame.
        pixels: BGR values of shape (height, width, 3).
    """

    frame_index: int
    seconds: float
    pixels: UInt8Array


class _Cut(NamedTuple):
    previous_frame: ScaledFrame
    first_frame: ScaledFrame


def find_cuts(frames: Iterable[ScaledFrame]) -> list[int]:
    """Return the index of the first frame after each cut in `frames`."""
    detector = AdaptiveDetector(min_scene_len=0)
    default_threshold = detector.min_content_val
    max_brightness = np.zeros((), np.uint8)
    window: deque[ScaledFrame] = deque(maxlen=detector.window_width + 2)
    # The detector counts frames, so the frame rate has no effect.
    timecodes = (FrameTimecode(number, 25.0) for number in count(1))
    cuts: list[_Cut] = []
    flash_end_index = 0
    for frame in frames:
        # Between repeated frames, ordinary motion would be an outlier, like a cut.
        if window and _is_repeat(frame, window[-1]):
            continue
        window.append(frame)
        # Black bars reduce every mean difference, so the threshold scales with the content area.
        max_brightness = np.maximum(max_brightness, cv2.cvtColor(frame.pixels, cv2.COLOR_BGR2GRAY))
        content_fraction = float((max_brightness > MAX_BLACK_LEVEL).mean())
        detector.min_content_val = default_threshold * max(MIN_CONTENT_FRACTION, content_fraction)
        later_frames = [frame]
        # The detector reports a cut `window_width` frames after it.
        if detector.process_frame(next(timecodes), frame.pixels):
            previous_frame, first_frame, *later_frames = window
            shot_seconds = first_frame.seconds - (cuts[-1].first_frame.seconds if cuts else 0)
            if shot_seconds >= MIN_SHOT_SECONDS and first_frame.frame_index > flash_end_index:
                cuts.append(_Cut(previous_frame, first_frame))
        if cuts and (flash_end := _find_flash_end(cuts[-1], later_frames)):
            flash_end_index = flash_end.frame_index
            cuts.pop()
    return [cut.first_frame.frame_index for cut in cuts]


def _is_repeat(frame: ScaledFrame, previous_frame: ScaledFrame) -> bool:
    return (
        frame.seconds - previous_frame.seconds < MAX_REPEAT_SECONDS
        and _compute_difference(frame, previous_frame) < MAX_REPEAT_DIFFERENCE
    )


def _find_flash_end(cut: _Cut, later_frames: Iterable[ScaledFrame]) -> ScaledFrame | None:
    """Return the first frame shortly after `cut` that resembles the frame before it, if any."""
    for frame in later_frames:
        if 0 < frame.seconds - cut.first_frame.seconds <= MAX_FLASH_SECONDS:
            cut_difference = _compute_difference(cut.previous_frame, cut.first_frame)
            if 2 * _compute_difference(cut.previous_frame, frame) < cut_difference:
                return frame
    return None


def _compute_difference(frame_a: ScaledFrame, frame_b: ScaledFrame) -> float:
    """Return the mean absolute difference between the pixels of two frames."""
    return cv2.norm(frame_a.pixels, frame_b.pixels, cv2.NORM_L1) / frame_a.pixels.size
