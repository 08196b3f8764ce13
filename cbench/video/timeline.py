"""Computes the presentation time of each frame of a video from its packets, without decoding."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from cbench.video import integrity

# These formats store frame timestamps and their own duration. FFmpeg estimates them otherwise.
INDEXED_FORMATS = {"mov", "matroska"}
# These formats may start at any timestamp, which jumps between concatenated recordings.
BROADCAST_FORMATS = {"mpeg", "mpegts"}
MAX_BACKWARD_JUMP_SECONDS = 1
MAX_FORWARD_JUMP_SECONDS = 10
TIMING_TOLERANCE_SECONDS = 0.5
MAX_SKIPPED_BYTES = 2048


@dataclass(frozen=True)
class Timeline:
    """The frame times of a video stream.

    Attributes:
        frame_times: The ascending presentation times, in seconds, with the file's time origin.
        duration_seconds: The duration.
        is_indexed: Whether the container stores the timestamp of every frame.
    """

    frame_times: NDArray[np.float64]
    duration_seconds: float
    is_indexed: bool

    @classmethod
    def from_packets(
        cls, path: Path, container: InputContainer, stream: av.VideoStream
    ) -> Timeline:
        """Demultiplex the whole file.

        Args:
            path: The file.
            container: The container that was opened from `path`.
            stream: A video stream of `container`.

        Returns:
            The timeline of `stream`.

        Raises:
            ValueError: The file is corrupt or truncated, or `stream` has no frames.
        """
        container_format = container.format.name.partition(",")[0]
        frame_seconds = 1 / float(stream.guessed_rate or 25)
        gap_detector = _GapDetector(path, container_format)
        frame_times: list[float] = []
        stream_end = 0.0
        container_end = 0.0
        clock_offset = 0.0
        for packet in _iter_packets(container):
            time_base = float(packet.time_base or 0)
            start_seconds = (
                stream_end if packet.pts is None else packet.pts * time_base + clock_offset
            )
            duration_seconds = (packet.duration or 0) * time_base or frame_seconds
            container_end = max(container_end, start_seconds + duration_seconds)
            gap_detector.add_byte_range(packet)
            if packet.stream_index != stream.index:
                continue
            jump_seconds = start_seconds - stream_end if frame_times else 0
            if jump_seconds > max(TIMING_TOLERANCE_SECONDS, frame_seconds):
                gap_detector.add_jump(
                    _Jump(stream_end - frame_times[0], jump_seconds, packet.is_keyframe)
                )
            gap_detector.validate_packet(packet)
            if packet.is_corrupt and container_format != "mpegts":
                raise ValueError(f"it is corrupt or truncated at {stream_end:.1f} s")
            is_continuous = -MAX_BACKWARD_JUMP_SECONDS < jump_seconds < MAX_FORWARD_JUMP_SECONDS
            if container_format in BROADCAST_FORMATS and not is_continuous:
                clock_offset -= jump_seconds
                start_seconds = stream_end
            # A trimmed file may begin with frames whose reference frames were removed.
            is_decodable = (
                start_seconds >= frame_times[0]
                if frame_times
                else packet.is_keyframe or container_format == "mov"
            )
            if is_decodable and not packet.is_discard:
                frame_times.append(start_seconds)
                stream_end = max(stream_end, start_seconds + duration_seconds)
        if not frame_times:
            raise ValueError("it has no frames")
        if stream.duration:
            declared_seconds = float(stream.duration * (stream.time_base or 0))
            _validate_end(path, container_format, stream_end, declared_seconds)
        else:
            declared_seconds = (container.duration or 0) / av.time_base
            _validate_end(path, container_format, container_end, declared_seconds)
        return cls(
            np.sort(frame_times), stream_end - frame_times[0], container_format in INDEXED_FORMATS
        )


def _iter_packets(container: InputContainer) -> Iterator[av.Packet[Any]]:
    offset = 0
    try:
        for packet in container.demux():
            offset = packet.pos or offset
            if packet.size:
                yield packet
    except BlockingIOError:
        # The transport stream demuxer reports this after 64 KiB without a sync byte.
        raise ValueError(f"it is corrupt: invalid data follows byte {offset:,}") from None


class _Jump(NamedTuple):
    """A forward jump of the timestamps."""

    start_seconds: float
    duration_seconds: float
    ends_at_keyframe: bool


class _GapDetector:
    """Distinguishes lost frames from a variable frame rate and from concatenated recordings.

    A gap is a forward jump of the timestamps where the container's bytes are invalid too.
    """

    def __init__(self, path: Path, container_format: str) -> None:
        self._path = path
        self._container_format = container_format
        self._end_offset = 0
        self._has_skipped_bytes = False
        self._pending_jump: _Jump | None = None
        # FFmpeg's parsers and reordered frames delay the jump by a few packets.
        self._recent_packets: deque[tuple[int, bool]] = deque(maxlen=6)

    def add_byte_range(self, packet: av.Packet[Any]) -> None:
        """Record the byte range of a packet of any stream."""
        offset = packet.pos or 0
        self._has_skipped_bytes |= offset - self._end_offset > MAX_SKIPPED_BYTES
        self._end_offset = max(self._end_offset, offset + packet.size)

    def add_jump(self, jump: _Jump) -> None:
        """Record `jump`, to be checked at the next packet that has a byte offset."""
        self._pending_jump = jump

    def validate_packet(self, packet: av.Packet[Any]) -> None:
        """Raise ValueError if frames were lost before a packet of the video stream."""
        if packet.pos is None:
            return
        self._recent_packets.append((packet.pos, packet.is_corrupt))
        jump = self._pending_jump
        if jump and self._has_invalid_bytes(jump):
            raise ValueError(
                f"it is corrupt: {jump.duration_seconds:.1f} s are missing "
                f"at {jump.start_seconds:.1f} s"
            )
        self._pending_jump = None
        self._has_skipped_bytes = False

    def _has_invalid_bytes(self, jump: _Jump) -> bool:
        if self._container_format not in BROADCAST_FORMATS:
            return self._container_format == "matroska" and self._has_skipped_bytes
        offsets, corrupt_flags = zip(*self._recent_packets, strict=True)
        # A transport stream's continuity counter also breaks where a new recording starts.
        is_new_recording = (
            jump.ends_at_keyframe or jump.duration_seconds >= MAX_FORWARD_JUMP_SECONDS
        )
        if any(corrupt_flags) and not is_new_recording:
            return True
        return integrity.loses_sync(self._path, self._container_format, offsets[0], offsets[-1])


def _validate_end(
    path: Path, container_format: str, actual_seconds: float, declared_seconds: float
) -> None:
    """Raise ValueError if the packets end before `declared_seconds`, or the file ends in zeros."""
    declares_duration = container_format in INDEXED_FORMATS or (
        container_format == "avi" and integrity.has_riff_size(path)
    )
    if declares_duration and actual_seconds < declared_seconds - TIMING_TOLERANCE_SECONDS:
        raise ValueError(f"it is truncated at {actual_seconds:.1f} of {declared_seconds:.1f} s")
    demuxer_ignores_zeros = container_format in {"avi", "asf", "flv", *BROADCAST_FORMATS}
    if demuxer_ignores_zeros and integrity.ends_in_zeros(path):
        raise ValueError("it ends in zeros, like an incomplete download")
