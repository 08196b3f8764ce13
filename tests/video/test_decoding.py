"""Frame sampling, stream selection and orientation."""

from pathlib import Path

import av
import numpy as np
import pytest

from cbench.video.decoding import Video
from tests.support.video_streams import (
    count_frames,
    create_grey_frames,
    decode_frame_indices,
    decode_images,
    insert_stream_rotation,
    write_two_streams,
)
from tests.support.videos import generate_scene, write_video


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv", "a.avi", "a.ts", "a:b.flv"])
def test_sampling_returns_the_frame_displayed_at_each_time(tmp_path, name):
    path = write_video(tmp_path / name, create_grey_frames(50), crf="1")
    assert Video.open(path).timeline.duration_seconds == pytest.approx(5, abs=0.01)
    sample_times = [0, 0.05, 0.1, 1, 2.39, 4.9, 4.99]
    assert decode_frame_indices(path, sample_times) == [0, 0, 1, 10, 23, 49, 49]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate_is_sampled_by_time(tmp_path, name):
    timestamps_ms = [0, 20, 40, 60, 2500, 2600, 2990, 3010, 4000]
    path = write_video(tmp_path / name, create_grey_frames(9), timestamps_ms=timestamps_ms, crf="1")
    assert decode_frame_indices(path, [0, 1, 2, 3, 4]) == [0, 3, 3, 6, 8]


def test_skipping_non_reference_frames_does_not_change_sampled_images(tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_scene(0, 120), bf="4", b_strategy="0", g="50")
    with av.open(str(path)) as container:
        all_images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(list(Video.open(path).iter_frames(lambda time: False))) < 100
    sampled_images = decode_images(path, [index / 10 for index in range(0, 120, 7)])
    np.testing.assert_array_equal(sampled_images, all_images[::7])


@pytest.mark.parametrize("frame_counts", [(1, 20), (30, 20)])
def test_default_stream_is_decoded(frame_counts):
    write_two_streams("a.mkv", frame_counts, default_index=1)
    assert count_frames("a.mkv") == 20


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_container_rotation_is_applied(tmp_path, quarter_turns):
    (upright_image,) = generate_scene(0, 1)
    # The display matrix rotates an image anticlockwise, like `rot90`.
    frames = [np.rot90(upright_image, -quarter_turns)]
    path = write_video(tmp_path / "a.mp4", frames, rotation=90 * quarter_turns)
    (image,) = decode_images(path, [0])
    assert np.abs(image - upright_image).mean() < 6


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_in_stream_rotation_applies_to_every_frame(quarter_turns):
    (upright_image,) = generate_scene(0, 1)
    write_video(Path("plain.mp4"), [np.rot90(upright_image, -quarter_turns)] * 20)
    insert_stream_rotation("plain.mp4", "a.mp4", 90 * quarter_turns)
    images = decode_images("a.mp4", [0, 1, 1.9])
    assert len(images) == 3
    assert np.abs(np.array(images) - upright_image).mean() < 6
