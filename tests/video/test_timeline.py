"""Corrupt, truncated and concatenated containers."""

from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

import cbench
from tests.support.video_streams import (
    add_video_stream,
    count_frames,
    create_grey_frames,
    decode_frame_indices,
    decode_images,
    encode_frames,
)
from tests.support.videos import generate_scene, write_audio, write_video

pytestmark = pytest.mark.filterwarnings("ignore:The mpeg2video encoder did not use")

TS_PACKET_SIZE = 188
BROADCAST_CODECS = {
    "a.ts": "libx264",
    "a.m2ts": "libx264",
    "a.mpg": "mpeg2video",
    "a.vob": "mpeg2video",
}


def write_broadcast_video(name, **options):
    codec = BROADCAST_CODECS[name]
    return write_video(Path(name), generate_scene(0, 500), 25, codec=codec, g="10", **options)


def write_grey_transport_stream():
    """Return the bytes of 5 s of video with a keyframe every 10 frames."""
    frames = create_grey_frames(50)
    return write_video(Path("a.ts"), frames, crf="1", g="10", sc_threshold="0").read_bytes()


def test_error_names_the_unreadable_file_and_the_cause(tmp_path):
    for name, muxer_options in {
        "truncated.mp4": {"movflags": "faststart"},
        "truncated.mkv": {},
    }.items():
        path = write_video(
            tmp_path / name, generate_scene(0, 300), muxer_options=muxer_options, g="5"
        )
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    write_audio(tmp_path / "audio.mp4")
    Path("empty.mp4").touch()
    write_video(tmp_path / "listed.mp4", generate_scene(0, 3))
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile listed.mp4\n")
    expected_causes = {
        "truncated.mp4": "truncated",
        "truncated.mkv": "truncated",
        "audio.mp4": "no video stream",
    }
    for name in (*expected_causes, "empty.mp4", "playlist.mp4", "missing.mp4"):
        expected_message = f"{name} is not a readable video .*{expected_causes.get(name, '')}"
        with pytest.raises(cbench.CbenchError, match=expected_message):
            cbench.shots(name)


@pytest.mark.parametrize(("name", "stop_fraction"), [("a.mkv", 0.6), ("a.mp4", 0.6), ("a.flv", 1)])
def test_zeroed_byte_range_is_reported(tmp_path, name, stop_fraction):
    path = write_video(tmp_path / name, generate_scene(0, 300), g="5")
    content = np.fromfile(path, np.uint8)
    content[int(0.4 * len(content)) : int(stop_fraction * len(content))] = 0
    content.tofile(path)
    with pytest.raises(cbench.CbenchError, match="not a readable video"):
        decode_images(path, range(30))


def test_avi_written_to_a_pipe_is_read():
    with Path("a.avi").open("wb") as file:
        pipe = SimpleNamespace(write=file.write)
        with av.open(pipe, "w", format="avi") as container:
            encode_frames(container, add_video_stream(container, "mpeg4"), generate_scene(0, 50))
    assert Path("a.avi").read_bytes()[4:8] == b"\xff" * 4
    assert count_frames("a.avi") == 50


@pytest.mark.parametrize("name", BROADCAST_CODECS)
@pytest.mark.parametrize("replacement", ["zeros", "noise", "nothing"])
@pytest.mark.parametrize("stop_fraction", [0.45, 0.9])
def test_gap_in_a_broadcast_stream_is_reported(name, replacement, stop_fraction):
    path = write_broadcast_video(name)
    content = path.read_bytes()
    start = int(0.3 * len(content))
    # Removing complete packets may be an edit, and an odd length is never a multiple of a packet.
    stop = start + (int(stop_fraction * len(content)) - start | 1)
    noise = np.random.default_rng(0).bytes(stop - start)
    replacement_bytes = {"zeros": bytes(stop - start), "noise": noise, "nothing": b""}[replacement]
    path.write_bytes(content[:start] + replacement_bytes + content[stop:])
    with pytest.raises(cbench.CbenchError, match="it is corrupt"):
        cbench.shots(path)


def test_transport_packets_lost_between_keyframes_are_reported():
    path = write_broadcast_video("a.ts")
    content = path.read_bytes()
    path.write_bytes(content[: TS_PACKET_SIZE * 200] + content[TS_PACKET_SIZE * 301 :])
    with pytest.raises(cbench.CbenchError, match=r"[\d.]+ s are missing at [\d.]+ s"):
        cbench.shots(path)


@pytest.mark.parametrize("name", BROADCAST_CODECS)
def test_concatenated_recordings_are_not_a_gap(name):
    first_recording = write_broadcast_video(name).read_bytes()
    second_recording = write_broadcast_video(
        name, muxer_options={"output_ts_offset": "100"}
    ).read_bytes()
    Path(name).write_bytes(first_recording + second_recording)
    assert count_frames(name) == 1000


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
@pytest.mark.parametrize("pause_seconds", [0.7, 4, 9])
def test_short_pause_between_concatenated_recordings_is_not_a_gap(name, pause_seconds):
    first_recording = write_broadcast_video(name).read_bytes()
    muxer_options = {"output_ts_offset": str(20 + pause_seconds)}
    second_recording = write_broadcast_video(name, muxer_options=muxer_options).read_bytes()
    Path(name).write_bytes(first_recording + second_recording)
    assert count_frames(name) == 1000


def test_timestamps_continue_across_concatenated_recordings():
    Path("twice.ts").write_bytes(write_grey_transport_stream() * 2)
    assert decode_frame_indices("twice.ts", [0, 4, 5, 9]) == [0, 40, 0, 40]


def test_recording_that_starts_between_keyframes_begins_at_the_next_keyframe():
    content = write_grey_transport_stream()
    skipped_packet_count = len(content) // TS_PACKET_SIZE * 3 // 10
    Path("late.ts").write_bytes(content[skipped_packet_count * TS_PACKET_SIZE :])
    assert decode_frame_indices("late.ts", [0, 1]) == [20, 30]


def test_variable_frame_rate_in_a_padded_transport_stream_is_not_a_gap():
    timestamps_ms = [0, 40, 80, 3000, 3040, 7000]
    write_video(
        Path("a.ts"),
        generate_scene(0, 6),
        timestamps_ms=timestamps_ms,
        muxer_options={"muxrate": "500000"},
    )
    assert count_frames("a.ts") == 6
