"""Compares `extract` with a reference script, on real and synthetic videos with default models."""

import subprocess
import sys
import time
from itertools import batched
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
import torch
import transformers

import cbench
from cbench.runtime.devices import resolve_device
from cbench.video.extraction_config import (
    DEFAULT_FRAME_MODEL,
    DEFAULT_MOTION_MODEL,
    ExtractionConfig,
)
from cbench.video.networks import has_fast_bfloat16
from tests.benchmarks.measurement import subtract_noise_margin, time_call
from tests.support.videos import generate_scene, write_video

# The target applies to a GPU, and to a CPU that is faster in bfloat16.
TARGET_SPEEDUP = 2
# Regression baselines for other CPUs, where float32 matrix products dominate both times.
BASELINE_FLOAT32_SPEEDUPS = {"clips": 1.0, "360p": 1.2, "1080p": 1.1}
SYNTHETIC_VIDEO_SETS = {
    "360p": {"frame_size": (640, 360), "video_count": 4, "duration_seconds": 40},
    "1080p": {"frame_size": (1920, 1080), "video_count": 2, "duration_seconds": 30},
}
FRAME_RATE = 30
FRAMES_PER_CLIP = 8


def compute_frame_indices(config, stream):
    """Return the indices of the frames that `config` samples from the video `stream`."""
    frame_rate = float(stream.average_rate)
    sample_times = config.compute_sample_times(stream.frames / frame_rate)
    return [int((sample_time + 1e-6) * frame_rate) for sample_time in sample_times]


def decode_samples(path, frame_config, motion_config):
    """Return the RGB frames that `frame_config` and `motion_config` sample from the video `path`.

    Every frame is decoded, but only the sampled frames are converted to RGB.
    """
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        frame_indices = compute_frame_indices(frame_config, stream)
        motion_indices = compute_frame_indices(motion_config, stream)
        images = {
            index: frame.to_ndarray(format="rgb24")
            for index, frame in enumerate(container.decode(stream))
            if index in frame_indices or index in motion_indices
        }
    return [images[index] for index in frame_indices], [images[index] for index in motion_indices]


@torch.no_grad()
def extract_reference_features(paths):
    """Extract the videos `paths` sequentially in float32, and return {id: {feature: tensor}}."""
    frame_model = transformers.AutoModel.from_pretrained(DEFAULT_FRAME_MODEL)
    motion_model = transformers.AutoModel.from_pretrained(DEFAULT_MOTION_MODEL)
    frame_processor = transformers.BitImageProcessorPil.from_pretrained(DEFAULT_FRAME_MODEL)
    motion_processor = transformers.VideoMAEImageProcessorPil.from_pretrained(DEFAULT_MOTION_MODEL)
    frame_config = ExtractionConfig.from_model(DEFAULT_FRAME_MODEL, 1)
    motion_config = ExtractionConfig.from_model(DEFAULT_MOTION_MODEL, None)
    features = {}
    for path in paths:
        frames, motion_frames = decode_samples(path, frame_config, motion_config)
        clips = [list(clip) for clip in batched(motion_frames, FRAMES_PER_CLIP, strict=True)]
        frame_inputs = frame_processor(frames, return_tensors="pt").pixel_values
        clip_inputs = motion_processor(clips, return_tensors="pt").pixel_values
        clip_vectors = motion_model.get_video_features(clip_inputs).pooler_output
        features[path.stem] = {
            "dinov2-small": frame_model(frame_inputs).pooler_output,
            "xclip-base-patch32": clip_vectors.mean(0),
        }
    return features


def write_synthetic_videos(directory, frame_size, video_count, duration_seconds):
    """Write `video_count` H.264 videos into `directory`, and return their paths."""
    paths = []
    for seed in range(video_count):
        frames = generate_scene(seed, FRAME_RATE * duration_seconds, frame_size)
        path = directory / f"{seed}.mp4"
        paths.append(write_video(path, frames, FRAME_RATE, crf="23", preset="veryfast"))
    return paths


def compute_min_cosine(data_directory, expected_features):
    """Return the lowest cosine between the vectors in `data_directory` and `expected_features`."""
    features, _ = cbench.read_features(data_directory)
    cosines = []
    for item_id, item_features in expected_features.items():
        for feature_name, expected_vectors in item_features.items():
            vectors = torch.from_numpy(features[feature_name].read(item_id))
            cosines.append(torch.cosine_similarity(vectors, expected_vectors, dim=-1).min())
    return torch.stack(cosines).min().item()


def get_min_speedup(video_set):
    """Return the speedup that this machine must reach on `video_set`."""
    device = resolve_device("auto")
    if device == "cuda" or has_fast_bfloat16(device):
        return TARGET_SPEEDUP
    return subtract_noise_margin(BASELINE_FLOAT32_SPEEDUPS[video_set])


@pytest.mark.parametrize("video_set", ["clips", "360p", "1080p"])
def test_extract_reaches_required_speedup_over_reference_script(
    benchmark, find_real_data, tmp_path, video_set
):
    if video_set == "clips":
        paths = sorted((find_real_data("clips") / "videos").iterdir())[::5]
    else:
        paths = write_synthetic_videos(tmp_path, **SYNTHETIC_VIDEO_SETS[video_set])
    cbench.extract(paths[0], "warm-up")
    expected_features, reference_seconds = time_call(extract_reference_features, paths)
    assert not benchmark.pedantic(cbench.extract, (paths, "out")).failed
    cbench_seconds = benchmark.stats["mean"]
    speedup = reference_seconds / cbench_seconds
    min_speedup = get_min_speedup(video_set)
    min_cosine = compute_min_cosine(Path("out"), expected_features)
    print(
        f"\n{video_set}: cbench {cbench_seconds:.1f} s, script {reference_seconds:.1f} s, "
        f"{speedup:.2f}× (required {min_speedup:.2f}×), minimum cosine {min_cosine:.4f}"
    )
    assert min_cosine >= 0.99
    assert speedup >= min_speedup


def measure_extraction_memory(directory, duration_minutes):
    """Extract a video of `duration_minutes` in `directory`, and return the peak memory in bytes."""
    frame_count = 60 * duration_minutes
    video_path = write_video(
        directory / "a.mp4", generate_scene(0, frame_count, (640, 360)), 1, crf="30"
    )
    output_directory = directory / f"out{duration_minutes}"
    command = [sys.executable, "-m", "cbench", "extract", video_path, "--out", output_directory]
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.05)
    assert len(np.load(output_directory / "feature/a/a-dinov2-small.npy")) == frame_count
    return peak_bytes


def test_peak_memory_is_independent_of_video_duration(benchmark, tmp_path):
    short_video_bytes = measure_extraction_memory(tmp_path, 2)
    long_video_bytes = benchmark.pedantic(measure_extraction_memory, (tmp_path, 20))
    print(
        f"\nPeak memory: {short_video_bytes / 1e9:.2f} GB for 2 minutes, "
        f"{long_video_bytes / 1e9:.2f} GB for 20 minutes"
    )
    assert long_video_bytes < 1.1 * short_video_bytes
