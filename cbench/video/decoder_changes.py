"""Detects the videos whose frames differ between decoder version 1 (cbench 0.4.0) and version 2.

Version 1 read the first video stream instead of the default stream, and applied an in-stream
orientation only to the frame that contains it. It also accepted some corrupt files.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from cbench.errors import CbenchError
from cbench.video.decoding import DecodedFrame, Video, list_video_streams, open_video_stream

# The values are the type and the header size of a NAL unit with SEI (supplemental) messages.
SEI_UNIT_BY_CODEC = {"h264": (6, 1), "hevc": (39, 2)}
DISPLAY_ORIENTATION_PAYLOAD_TYPE = 47


def differs_from_version_1(path: Path) -> bool:
    """Check whether features that decoder version 1 extracted from a video are outdated.

    Only the first frame is decoded, unless the stream contains an orientation message.

    Args:
        path: A video file.

    Returns:
        Whether the current decoder returns different images from version 1, or rejects the file.
    """
    try:
        with open_video_stream(path) as (container, stream):
            if stream.index != list_video_streams(container)[0].index:
                return True
            frame_limit = None if _has_orientation_message(container, stream) else 1
        frames = islice(Video.open(path).iter_frames(), frame_limit)
        return any(map(_is_oriented_differently, frames))
    except CbenchError:
        return True


def _is_oriented_differently(decoded_frame: DecodedFrame) -> bool:
    frame = decoded_frame.frame
    if frame.side_data.get("DISPLAYMATRIX") is None:
        return decoded_frame.is_mirrored or decoded_frame.rotation_degrees != 0
    return (decoded_frame.rotation_degrees - frame.rotation) % 360 != 0


def _has_orientation_message(container: InputContainer, stream: av.VideoStream) -> bool:
    """Search the packets of `stream` for a display orientation message, without decoding them."""
    if stream.codec_context.name not in SEI_UNIT_BY_CODEC:
        return False
    unit_type, header_size = SEI_UNIT_BY_CODEC[stream.codec_context.name]
    sei_filter = BitStreamFilterContext(f"filter_units=pass_types={unit_type}", stream)
    try:
        for packet in container.demux(stream):
            # The filter separates its output units with start codes in every container format.
            content = b"".join(map(bytes, sei_filter.filter(packet)))
            for unit in content.split(b"\x00\x00\x01")[1:]:
                if DISPLAY_ORIENTATION_PAYLOAD_TYPE in _iter_payload_types(unit[header_size:]):
                    return True
    except av.InvalidDataError:
        # The filter is stricter than the decoder, so the frames must be decoded instead.
        return True
    return False


def _iter_payload_types(unit_body: bytes) -> Iterator[int]:
    """Yield the type of each message in the body of an SEI unit (H.264, section 7.3.2.3)."""
    body = unit_body.replace(b"\x00\x00\x03", b"\x00\x00")
    offset = 0
    while offset < len(body):
        payload_type, offset = _read_sei_integer(body, offset)
        payload_size, offset = _read_sei_integer(body, offset)
        offset += payload_size
        yield payload_type


def _read_sei_integer(body: bytes, start: int) -> tuple[int, int]:
    """Return the sum of the bytes from `start` up to the first below 255, and the next offset."""
    stop = start + 1
    while body[stop - 1 : stop] == b"\xff":
        stop += 1
    return sum(body[start:stop]), stop
