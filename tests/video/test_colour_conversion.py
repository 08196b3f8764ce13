"""Conversion of the colour matrices that FFmpeg's scaler rejects."""

import av
import numpy as np
import pytest

import cbench
from tests.support.video_streams import add_video_stream, count_frames, decode_images

RGB = (200, 100, 40)
# These are the limited-range encodings of `RGB`.
BT601_VALUES = (122, 87, 176)
BT709_VALUES = (116, 92, 175)
BT2020_VALUES = (121, 89, 174)
YCGCO_VALUES = (110, 119, 197)


def write_uniform_frame(path, plane_values, matrix_code, primaries_code=2):
    with av.open(path, "w") as container:
        stream = add_video_stream(container)
        stream.codec_context.pix_fmt = "yuv444p"
        stream.codec_context.colorspace = matrix_code
        stream.codec_context.color_primaries = primaries_code
        pixels = np.tile(np.array(plane_values, np.uint8)[:, None, None], (1, 48, 64))
        frame = av.VideoFrame.from_ndarray(pixels, "yuv444p")
        frame.colorspace = matrix_code
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(("matrix_code", "plane_values"), [(3, BT601_VALUES), (8, YCGCO_VALUES)])
def test_reserved_and_ycgco_colour_matrices_are_converted(matrix_code, plane_values):
    write_uniform_frame("a.mkv", plane_values, matrix_code)
    (image,) = decode_images("a.mkv", [0])
    assert np.abs(image - RGB).max() <= 3
    assert count_frames("a.mkv") == 1


@pytest.mark.parametrize(
    ("matrix_code", "primaries_code", "plane_values"),
    [
        (10, 9, BT2020_VALUES),
        (14, 9, BT2020_VALUES),
        (12, 9, BT2020_VALUES),
        (12, 1, BT709_VALUES),
        (12, 5, BT601_VALUES),
    ],
)
def test_nearest_supported_matrix_is_used(matrix_code, primaries_code, plane_values):
    write_uniform_frame("a.mkv", plane_values, matrix_code, primaries_code)
    (image,) = decode_images("a.mkv", [0])
    assert np.abs(image - RGB).max() <= 3
    assert count_frames("a.mkv") == 1


@pytest.mark.parametrize(
    ("matrix_code", "name"),
    [
        (11, "SMPTE ST 2085"),
        (13, "chromaticity"),
        (15, "IPT-C2"),
        (16, "YCgCo-Re"),
        (17, "YCgCo-Ro"),
    ],
)
def test_error_names_an_unsupported_matrix(matrix_code, name):
    write_uniform_frame("a.mkv", BT601_VALUES, matrix_code)
    with pytest.raises(cbench.CbenchError, match=f"a.mkv .*colour matrix {matrix_code}, {name}"):
        decode_images("a.mkv", [0])
