"""Shot detection and key-frame selection."""

from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbench
from tests.support.videos import generate_scene, write_video


@pytest.fixture
def three_shot_frames():
    return [*generate_scene(0, 30), *generate_scene(1, 10), *generate_scene(2, 30)]


def detect_cuts(frames):
    shots = cbench.shots(write_video(Path("a.mp4"), frames, 25))
    return [shot.start for shot in shots[1:]]


def test_cuts_of_real_footage_are_detected(cli, find_real_data):
    cuts = cli.run_json("shots", find_real_data("cuts") / "bikes.mp4")["cuts"]
    np.testing.assert_allclose(cuts, [30, 76, 137, 187, 242], atol=1)


def test_shots_are_detected_and_their_keyframes_written(tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        chain(generate_scene(0, 30), generate_scene(1, 24), generate_scene(2, 18)),
    )
    shots = cbench.shots(path, out="frames")
    assert [(shot.start, shot.stop) for shot in shots] == [(0, 30), (30, 54), (54, 72)]
    assert shots[1].seconds == pytest.approx(3)
    assert shots[1].keyframes == [42, 34, 50]
    assert len(list(Path("frames").iterdir())) == 9
    expected_pixels = list(generate_scene(1, 24))[12]
    assert np.abs(np.asarray(Image.open("frames/a-000042.jpg"), int) - expected_pixels).mean() < 6


def test_single_frame_video_has_one_keyframe(tmp_path):
    assert cbench.shots(write_video(tmp_path / "a.mp4", generate_scene(0, 1)))[0].keyframes == [0]


def test_cuts_are_detected_in_letterboxed_video(three_shot_frames):
    padded_frames = [np.pad(frame, ((64, 64), (0, 0), (0, 0))) for frame in three_shot_frames]
    assert detect_cuts(padded_frames) == [30, 40]


def test_flashes_are_not_cuts(three_shot_frames):
    for index in (12, 55, 56):
        three_shot_frames[index] = np.maximum(three_shot_frames[index], 240)
    assert detect_cuts(three_shot_frames) == [30, 40]


def test_motion_between_repeated_frames_is_not_a_cut():
    (image,) = generate_scene(0, 1)
    assert detect_cuts(np.roll(image, 4 * (index // 3), axis=1) for index in range(60)) == []
