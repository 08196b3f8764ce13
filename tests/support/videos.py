"""Small synthetic videos, and tiny models with random weights."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

IMAGENET_NORMALISATION = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def generate_scene(seed, frame_count, size=(64, 48), colour=None):
    """Return an iterator of frames with coloured regions that move horizontally."""
    rng = np.random.default_rng(seed)
    regions = rng.integers(0, 256, (4, 6, 3), np.uint8)
    if colour is not None:
        regions = (regions * 0.3 + np.array(colour) * 0.7).astype(np.uint8)
    image = np.asarray(Image.fromarray(regions).resize(size))
    return (np.roll(image, index // 2, axis=1) for index in range(frame_count))


def write_video(
    path,
    frames,
    frame_rate=10,
    timestamps_ms=None,
    rotation=0,
    codec="libx264",
    muxer_options=None,
    **codec_options,
):
    """Encode `frames` into `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer_options or {}) as container:
        options = {"crf": "12", "threads": "1", **codec_options}
        stream = container.add_stream(codec, frame_rate, options=options)
        if timestamps_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            if timestamps_ms:
                frame.pts = timestamps_ms[index]
                frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_audio(path):
    """Write a file with one second of silence and no video stream."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def remux_video(source_path, target_path):
    """Copy the packets of a video into a file with different bytes."""
    with av.open(str(source_path)) as reader, av.open(str(target_path), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in reader.demux():
            if packet.size:
                packet.stream = stream
                writer.mux(packet)
    return target_path


def save_tiny_models(directory):
    """Save an image model and a video model, and return the `extract` options that name them."""
    import torch
    from transformers import (
        BitImageProcessorPil,
        Dinov2Config,
        Dinov2Model,
        VideoMAEImageProcessorPil,
        XCLIPConfig,
        XCLIPModel,
    )

    torch.manual_seed(0)
    dino_directory = directory / "tiny-dino"
    xclip_directory = directory / "tiny-xclip"
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(image_size=28, **sizes)).save_pretrained(dino_directory)
    vision_config = {"image_size": 32, "patch_size": 16, "num_frames": 4, "mit_hidden_size": 16}
    config = XCLIPConfig(
        text_config=sizes, vision_config=vision_config | sizes, projection_dim=16, prompt_layers=1
    )
    XCLIPModel(config).save_pretrained(xclip_directory)
    processor_options = {"size": {"shortest_edge": 32}, **IMAGENET_NORMALISATION}
    BitImageProcessorPil(crop_size=28, **processor_options).save_pretrained(dino_directory)
    VideoMAEImageProcessorPil(crop_size=32, **processor_options).save_pretrained(xclip_directory)
    return {"frames": dino_directory, "motion": xclip_directory}
