"""Decodes the frames of a video, and converts them to the images that a player displays."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cbench.errors import CbenchError
from cbench.video.colour_conversion import PixelFormat, convert_to_rgb
from cbench.video.timeline import Timeline

# Playlist formats are excluded, because they would make FFmpeg open other files and URLs.
ALLOWED_FORMATS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegvideo,mpegts,ogg,mxf,yuv4mpegpipe,dv,gif,h264,hevc"
)
# Matroska rounds timestamps to milliseconds, which shifts them by up to 0.5 ms.
TIMESTAMP_TOLERANCE_SECONDS = 6e-4
# Scaling to an even size causes this pixel aspect ratio error. A correction would only add blur.
ASPECT_RATIO_TOLERANCE = 0.02
MAX_DURATION_HOURS = 24


class DecodedFrame(NamedTuple):
    """A frame and its presentation metadata.

    Attributes:
        seconds: The time since the first frame.
        frame: The decoder's output.
        display_matrix: The 2 × 2 matrix that orients the frame, if one applies.
    """

    seconds: float
    frame: av.VideoFrame
    display_matrix: NDArray[np.int32] | None

    @property
    def rotation_degrees(self) -> int:
        """The anticlockwise angle by which the display matrix rotates the x axis."""
        if self.display_matrix is None:
            return 0
        radians = math.atan2(self.display_matrix[0, 1], self.display_matrix[0, 0])
        return round(-math.degrees(radians))

    @property
    def is_mirrored(self) -> bool:
        """Whether the display matrix includes a reflection."""
        return self.display_matrix is not None and bool(np.linalg.det(self.display_matrix) < 0)


@dataclass(frozen=True)
class Video:
    """A video file whose packets have been validated without decoding them.

    Attributes:
        path: The file.
        timeline: The frame times of its default video stream.
        pixel_aspect_ratio: The width of a pixel divided by its height.
        reformatter: The scaler, which caches its state between frames.
    """

    path: Path
    timeline: Timeline
    pixel_aspect_ratio: float
    reformatter: VideoReformatter

    @classmethod
    def open(cls, path: Path) -> Video:
        """Read the packets of the file `path`.

        Raises:
            CbenchError: The file has no video stream, or is corrupt, truncated or too long.
        """
        with open_video_stream(path) as (container, stream):
            timeline = Timeline.from_packets(path, container, stream)
            pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        if timeline.duration_seconds > MAX_DURATION_HOURS * 3600:
            raise CbenchError(
                f"{path} is longer than {MAX_DURATION_HOURS} hours: its duration is "
                f"{timeline.duration_seconds:,.0f} s. Split it into shorter files."
            )
        return cls(path, timeline, pixel_aspect_ratio, VideoReformatter())

    def iter_frames(
        self, is_required: Callable[[float], bool] | None = None
    ) -> Iterator[DecodedFrame]:
        """Decode the video.

        Args:
            is_required: A predicate on the values of `timeline.frame_times`. A frame for which it
                is false may be skipped. By default every frame is decoded.

        Yields:
            The frames in presentation order.

        Raises:
            CbenchError: A frame is corrupt, or no frame is decodable.
        """
        frame_times = self.timeline.frame_times
        is_indexed = self.timeline.is_indexed
        first_timestamp = None
        frame_count = 0
        seconds = 0.0
        display_matrix = None
        with open_video_stream(self.path) as (container, stream):
            decoder = stream.codec_context
            decoder.thread_type = "AUTO"
            packets = container.demux(stream)
            if not is_indexed:
                packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
            for packet in packets:
                if is_required and is_indexed and packet.pts is not None:
                    # A frame that is not a reference for other frames need not be decoded.
                    packet_time = packet.pts * float(packet.time_base or 0)
                    decoder.skip_frame = "DEFAULT" if is_required(packet_time) else "NONREF"
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:
                    raise ValueError(f"it is corrupt at {seconds:.1f} s") from None
                for frame in frames:
                    # Without an index, the timestamps may be in decoding order.
                    timestamp = frame.time if is_indexed else None
                    if timestamp is None:
                        timestamp = float(frame_times[min(frame_count, len(frame_times) - 1)])
                    if first_timestamp is None:
                        first_timestamp = timestamp
                    frame_count += 1
                    seconds = max(seconds, timestamp - first_timestamp)
                    if frame.is_corrupt:
                        raise ValueError(f"it is corrupt at {seconds:.1f} s")
                    # An in-stream orientation is attached to one frame, and persists after it.
                    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
                        coefficients = np.frombuffer(bytes(side_data), np.int32)
                        display_matrix = coefficients.reshape(3, 3)[:2, :2]
                    yield DecodedFrame(seconds, frame, display_matrix)
            if not frame_count:
                raise ValueError("it has no decodable frames")

    def sample_images(self, sample_times: Sequence[float]) -> Iterator[tuple[range, Image.Image]]:
        """Decode the images that are displayed at `sample_times`.

        Args:
            sample_times: Ascending times, in seconds since the first frame.

        Yields:
            A range of indices into `sample_times`, and the image displayed at those times.

        Raises:
            CbenchError: A frame is corrupt, or cannot be converted.
        """
        frame_times = self.timeline.frame_times
        time_limits = np.add(sample_times, TIMESTAMP_TOLERANCE_SECONDS)
        frame_indices = np.searchsorted(frame_times - frame_times[0], time_limits, "right") - 1
        required_times = {frame_times[0], *frame_times[frame_indices]}
        start = 0
        previous_frame = None
        for frame in self.iter_frames(required_times.__contains__):
            stop = int(np.searchsorted(time_limits, frame.seconds))
            if previous_frame is not None and stop > start:
                yield range(start, stop), self.convert_to_image(previous_frame)
                start = stop
            previous_frame = frame
        if previous_frame is not None and start < len(sample_times):
            yield range(start, len(sample_times)), self.convert_to_image(previous_frame)

    def convert_to_pixels(
        self, frame: av.VideoFrame, pixel_format: PixelFormat, size: tuple[int, int] | None = None
    ) -> NDArray[np.uint8]:
        """Convert a frame to an array, without applying its orientation.

        Args:
            frame: A frame of this video.
            pixel_format: The channel order of the output.
            size: The (width, height) of the output, by default that of `frame`.

        Returns:
            An array of shape (height, width, 3).

        Raises:
            CbenchError: The colour format of `frame` is not supported.
        """
        with _wrap_read_errors(self.path):
            return convert_to_rgb(frame, self.reformatter, pixel_format, size)

    def convert_to_image(self, decoded_frame: DecodedFrame) -> Image.Image:
        """Convert `decoded_frame` to an upright RGB image with square pixels."""
        image = Image.fromarray(self.convert_to_pixels(decoded_frame.frame, "rgb24"))
        if abs(self.pixel_aspect_ratio - 1) > ASPECT_RATIO_TOLERANCE:
            width = max(1, round(image.width * self.pixel_aspect_ratio))
            image = image.resize((width, image.height))
        # The angle is that of the x axis, so a reflection flips the y axis before the rotation.
        if decoded_frame.is_mirrored:
            image = ImageOps.flip(image)
        if degrees := decoded_frame.rotation_degrees:
            image = image.rotate(degrees, expand=True)
        return image


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams of `container`, except for cover art."""
    streams = container.streams.video
    return [stream for stream in streams if not stream.disposition & Disposition.attached_pic]


@contextmanager
def open_video_stream(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open a video file.

    Args:
        path: The file.

    Yields:
        The container and its default video stream.

    Raises:
        CbenchError: The file has no decodable video stream, or reading it fails inside the block.
    """
    container_options = {"format_whitelist": ALLOWED_FORMATS, "protocol_whitelist": "file"}
    with (
        _wrap_read_errors(path),
        av.open(str(path.absolute()), container_options=container_options) as container,
    ):
        streams = list_video_streams(container)
        if not streams:
            raise ValueError("it has no video stream")
        # FFmpeg prefers the stream with the default flag, and then a stream of several frames.
        best_stream = container.streams.best("video")
        stream = next((candidate for candidate in streams if candidate is best_stream), streams[0])
        if stream.codec_context is None:
            raise ValueError("FFmpeg has no decoder for it")
        yield container, stream


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert a read or decoding error to a CbenchError that names `path`."""
    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CbenchError(
            f"{path} is not a readable video ({cause}). Replace or remove it."
        ) from None
