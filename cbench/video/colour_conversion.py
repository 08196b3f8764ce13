"""Converts decoded frames to RGB, including the colour matrices that FFmpeg's scaler rejects."""

from typing import Literal

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

PixelFormat = Literal["rgb24", "bgr24"]

# ITU-T H.273 assigns these codes to the matrix coefficients.
BT709 = 1
UNSPECIFIED = 2
RESERVED = 3
BT601 = 6
YCGCO = 8
BT2020 = 9
BT2020_CONSTANT_LUMINANCE = 10
CHROMATICITY_DERIVED = 12
ICTCP = 14
MAX_ASSIGNED_CODE = 17
UNSUPPORTED_MATRIX_NAMES = {
    11: "SMPTE ST 2085",
    13: "chromaticity-derived constant luminance",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
# The keys are H.273 codes of colour primaries. Other primaries, such as P3, map to BT.709.
MATRIX_BY_PRIMARIES = {4: BT601, 5: BT601, 9: BT2020}
FULL_RANGE_CODE = 2
# Rows are Y, Cg and Co. Columns are R, G and B.
YCGCO_TO_RGB = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]], np.float32)


def convert_to_rgb(
    frame: av.VideoFrame,
    reformatter: VideoReformatter,
    pixel_format: PixelFormat,
    size: tuple[int, int] | None = None,
) -> NDArray[np.uint8]:
    """Convert a frame to RGB, using the nearest colour matrix that the scaler supports.

    Args:
        frame: A decoded frame.
        reformatter: The scaler, which caches its state between frames.
        pixel_format: The order of the output's channels.
        size: The output's (width, height), by default the frame's.

    Returns:
        An array of shape (height, width, 3).

    Raises:
        ValueError: No supported matrix approximates that of `frame`.
    """
    width, height = size or (frame.width, frame.height)
    if frame.colorspace == YCGCO:
        rgb = _convert_ycgco(frame, reformatter, width, height)
        return rgb if pixel_format == "rgb24" else np.ascontiguousarray(rgb[..., ::-1])
    frame.colorspace = _find_nearest_matrix(frame)
    try:
        return np.asarray(reformatter.reformat(frame, width, height, pixel_format).to_ndarray())
    except av.FFmpegError:
        if matrix_name := UNSUPPORTED_MATRIX_NAMES.get(frame.colorspace):
            raise ValueError(
                f"its colour matrix {frame.colorspace}, {matrix_name}, is not supported"
            ) from None
        raise


def _find_nearest_matrix(frame: av.VideoFrame) -> int:
    """Return the code of the colour matrix to use for `frame`."""
    matrix_code = frame.colorspace
    if matrix_code == RESERVED or matrix_code > MAX_ASSIGNED_CODE:
        return UNSPECIFIED
    if matrix_code in (BT2020_CONSTANT_LUMINANCE, ICTCP):
        return BT2020
    if matrix_code == CHROMATICITY_DERIVED:
        return MATRIX_BY_PRIMARIES.get(frame.color_primaries, BT709)
    return matrix_code


def _convert_ycgco(
    frame: av.VideoFrame, reformatter: VideoReformatter, width: int, height: int
) -> NDArray[np.uint8]:
    # The scaler only resamples the planes here, so it needs no matrix.
    frame.colorspace = UNSPECIFIED
    planes = reformatter.reformat(frame, width, height, "yuv444p").to_ndarray()
    frame.colorspace = YCGCO
    is_full_range = frame.color_range == FULL_RANGE_CODE
    offsets = np.array([0 if is_full_range else 16, 128, 128], np.float32)
    scale = 1 if is_full_range else 255 / 219
    rgb = (np.moveaxis(planes, 0, -1) - offsets) @ (YCGCO_TO_RGB * scale)
    return np.ascontiguousarray(rgb.round().clip(0, 255), np.uint8)
