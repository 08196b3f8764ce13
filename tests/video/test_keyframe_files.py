"""Replacement of the key-frames that `cbench shots --out` wrote inside a dataset."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbench
from tests.support.videos import generate_scene, write_video

KEYFRAME_PATH = Path("dataset/shots/v-000010.jpg")


@pytest.fixture(autouse=True)
def export_into_dataset(tmp_path):
    video_path = write_video(tmp_path / "v.mp4", generate_scene(0, 20))
    cbench.shots(video_path, out=tmp_path / "dataset/shots")
    (tmp_path / "dataset/labels.csv").write_text(
        "file,split,concepts\nshots/v-000010.jpg,train,x\n"
    )


def test_previous_output_is_replaced_after_the_video_changes():
    cbench.shots(write_video(Path("v.mp4"), generate_scene(1, 20)), out="dataset/shots")
    expected_pixels = list(generate_scene(1, 20))[10]
    assert np.abs(np.asarray(Image.open(KEYFRAME_PATH), int) - expected_pixels).mean() < 6


def test_edited_output_is_not_replaced():
    with Image.open(KEYFRAME_PATH) as image:
        image.rotate(180).save(KEYFRAME_PATH, comment=image.info["comment"])
    edited_content = KEYFRAME_PATH.read_bytes()
    with pytest.raises(
        cbench.CbenchError, match=r"v-000010\.jpg is an existing file of the dataset"
    ):
        cbench.shots("v.mp4", out="dataset/shots")
    assert KEYFRAME_PATH.read_bytes() == edited_content


def test_cached_keyframe_has_no_signature_and_an_equal_file_is_not_rewritten():
    cached_path = cbench.keyframes_of(Path("v.mp4"))[0].content
    with Image.open(cached_path) as cached_image, Image.open(KEYFRAME_PATH) as exported_image:
        assert "comment" not in cached_image.info
        np.testing.assert_array_equal(cached_image, exported_image)
    KEYFRAME_PATH.write_bytes(cached_path.read_bytes())
    cbench.shots("v.mp4", out="dataset/shots")
    assert KEYFRAME_PATH.read_bytes() == cached_path.read_bytes()
