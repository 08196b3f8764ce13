"""Updating features that decoder version 1 extracted."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbench
from cbench.video.decoder_changes import differs_from_version_1
from cbench.video.decoding import Video
from cbench.video.item_directory import ItemDirectory
from tests.support.video_streams import insert_stream_rotation, write_two_streams
from tests.support.videos import generate_scene, write_video

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def convert_to_version_1(item_directory):
    """Remove the decoder version, and zero the features so that a new extraction is detectable."""
    source_path = item_directory / "source.json"
    record = json.loads(source_path.read_text())
    del record["decoder"]
    source_path.write_text(json.dumps(record))
    for path in item_directory.glob("*.npy"):
        np.save(path, np.zeros_like(np.load(path)))


def test_only_entries_that_decode_differently_are_extracted_again(model_options):
    unrotated_path = write_video(Path("in/plain.mp4"), generate_scene(0, 20))
    write_video(Path("in/container-rotation.mp4"), generate_scene(0, 20), rotation=90)
    insert_stream_rotation(unrotated_path, "in/stream-rotation.mp4", 90)
    insert_stream_rotation(unrotated_path, "in/zero-rotation.mp4", 0)
    write_two_streams("in/first-stream.mkv", (20, 20), default_index=0)
    write_two_streams("in/second-stream.mkv", (20, 20), default_index=1)
    Image.fromarray(next(generate_scene(0, 1))).save("in/still.png")
    cbench.extract("in", "out", **model_options)
    for item_directory in Path("out/feature").iterdir():
        convert_to_version_1(item_directory)

    result = cbench.extract("in", "out")
    assert result.extracted == ["second-stream", "stream-rotation"]
    assert len(result.unchanged) == 5
    for path in Path("out").glob("feature/*/*.npy"):
        assert np.load(path).any() == (path.parent.name in result.extracted)
    source_paths = Path("out").glob("feature/*/source.json")
    assert [json.loads(path.read_text())["decoder"] for path in source_paths] == [2] * 7
    assert cbench.extract("in", "out").extracted == []


def test_rotation_that_starts_mid_stream_is_detected():
    unrotated_path = write_video(Path("plain.ts"), generate_scene(0, 20))
    insert_stream_rotation(unrotated_path, "rotated.ts", 180)
    Path("joined.ts").write_bytes(unrotated_path.read_bytes() + Path("rotated.ts").read_bytes())
    assert differs_from_version_1(Path("joined.ts"))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.mkv", "libx265"), ("a.webm", "libvpx-vp9")],
)
def test_video_without_orientation_message_is_checked_by_decoding_one_frame(
    monkeypatch, name, codec
):
    path = write_video(Path(name), generate_scene(0, 20), codec=codec)
    decoded_frames = []
    iter_frames = Video.iter_frames

    def record_frames(video):
        for frame in iter_frames(video):
            decoded_frames.append(frame)
            yield frame

    monkeypatch.setattr(Video, "iter_frames", record_frames)
    assert not differs_from_version_1(path)
    assert len(decoded_frames) == 1


@pytest.mark.parametrize(
    ("fixture_name", "expected_version"), [("extraction-format-2", 1), ("source-decoder-2", 2)]
)
def test_stored_decoder_versions_are_read(fixture_name, expected_version):
    source = ItemDirectory(FIXTURE_DIRECTORY / fixture_name, "v0").read_source()
    assert source.decoder_version == expected_version
