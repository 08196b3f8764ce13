"""Key-frames of the video clips in a labelled dataset."""

from itertools import chain
from pathlib import Path

import pytest

import cbench
from tests.support.videos import generate_scene, write_video


@pytest.fixture(autouse=True)
def write_labelled_clips(tmp_path):
    write_video(tmp_path / "a.mp4", chain(generate_scene(0, 20), generate_scene(1, 20)))
    write_video(tmp_path / "b.MP4", generate_scene(2, 20))
    (tmp_path / "labels.csv").write_text("file,split,concepts\na.mp4,train,x\nb.MP4,test,x\n")


def test_clip_has_the_keyframes_of_its_shots():
    keyframes = cbench.load_task(".").keyframes
    assert {item_id: len(keyframes[item_id]) for item_id in keyframes} == {"a": 6, "b": 3}


def test_changed_clip_invalidates_cached_keyframes():
    original_digest = cbench.load_task(".").keyframes["b"][0].digest
    write_video(Path("b.MP4"), generate_scene(3, 20))
    assert cbench.load_task(".").keyframes["b"][0].digest != original_digest


def test_error_names_the_line_that_lists_an_unreadable_clip():
    Path("b.MP4").write_text("not a video")
    with pytest.raises(cbench.CbenchError, match=r"labels\.csv, line 3: b\.MP4 is not a readable"):
        cbench.load_task(".")
