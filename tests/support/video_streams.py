"""Builds videos with specific stream layouts, and decodes them."""

from pathlib import Path

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.stream import Disposition

import cbench
from cbench.video.decoding import Video
from tests.support.videos import generate_scene


def decode_images(path, times):
    return [np.asarray(image, int) for _, image in Video.open(Path(path)).sample_images(times)]


def count_frames(path):
    return cbench.shots(path)[-1].stop


def create_grey_frames(frame_count):
    """Return frames whose grey level encodes their index as 10 + 4 * index."""
    return (np.full((48, 64, 3), 10 + 4 * index, np.uint8) for index in range(frame_count))


def decode_frame_indices(path, times):
    """Return the index of the frame at each of `times`, in a video of `create_grey_frames`."""
    frame_indices = []
    for time_indices, image in Video.open(Path(path)).sample_images(times):
        frame_indices += [round((np.mean(image) - 10) / 4)] * len(time_indices)
    return frame_indices


def add_video_stream(container, codec="libx264"):
    stream = container.add_stream(codec, 10)
    stream.codec_context.width = 64
    stream.codec_context.height = 48
    return stream


def encode_frames(container, stream, frames):
    for pixels in frames:
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
    container.mux(stream.encode())


def write_two_streams(path, frame_counts, default_index):
    """Write two video streams, and set the default flag on the stream at `default_index`."""
    with av.open(str(path), "w") as container:
        streams = [add_video_stream(container), add_video_stream(container)]
        streams[default_index].disposition = Disposition.default
        for stream, frame_count in zip(streams, frame_counts, strict=True):
            encode_frames(container, stream, generate_scene(0, frame_count))


def insert_stream_rotation(input_path, output_path, degrees):
    """Copy an H.264 video, and add a display orientation message to its bitstream."""
    description = f"h264_metadata=display_orientation=insert:rotate={degrees}"
    with av.open(str(input_path)) as reader, av.open(str(output_path), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        bitstream_filter = BitStreamFilterContext(description, reader.streams.video[0], stream)
        for packet in reader.demux():
            for filtered_packet in bitstream_filter.filter(packet if packet.size else None):
                filtered_packet.stream = stream
                writer.mux(filtered_packet)
