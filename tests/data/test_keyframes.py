"""Tests the decoding of key-frames."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import cbench

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def round_trip_image(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return np.asarray(cbench.KeyFrame(buffer.getvalue()).load_image()).astype(int)


def create_palette_image():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 9, 200, 9])
    return image


@pytest.mark.parametrize(
    ("image", "options", "expected_colour"),
    [
        (Image.new("L", (8, 8), 90), {"format": "JPEG"}, (90, 90, 90)),
        (Image.new("1", (8, 8), 1), {}, (255, 255, 255)),
        (Image.new("I;16", (8, 8), 100 * 257), {}, (100, 100, 100)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {"format": "JPEG"}, (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {}, (255, 255, 255)),
        (
            Image.new("RGBA", (8, 8), (255, 0, 0, 128)),
            {"icc_profile": SRGB_PROFILE},
            (255, 127, 127),
        ),
        (Image.new("LA", (8, 8), (0, 51)), {}, (204, 204, 204)),
        (Image.new("RGB", (8, 8), (1, 2, 3)), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        (Image.new("RGB", (8, 8), (9, 80, 9)), {"icc_profile": b"corrupt"}, (9, 80, 9)),
        (create_palette_image(), {}, (9, 200, 9)),
        (create_palette_image(), {"format": "GIF", "transparency": 1}, (255, 255, 255)),
    ],
)
def test_image_is_converted_to_srgb_and_composited_on_white(image, options, expected_colour):
    assert np.abs(round_trip_image(image, **options) - expected_colour).max() <= 2


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, -1), (3, 2), (8, 1)])
def test_exif_rotation_is_applied(orientation, quarter_turns):
    stored_pixels = np.zeros((16, 32), "u1")
    stored_pixels[:8, :8] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    loaded_pixels = round_trip_image(Image.fromarray(stored_pixels), "JPEG", exif=exif)
    assert np.abs(loaded_pixels[..., 0] - np.rot90(stored_pixels, quarter_turns)).max() < 10


@pytest.mark.parametrize(
    "corrupt_content", [lambda png: png[:60], lambda png: b"", lambda png: b"<html>"]
)
def test_corrupt_image_error_names_file_and_line_before_training(
    labelled_directory, corrupt_content
):
    path = labelled_directory / "images" / "test3.0.png"
    path.write_bytes(corrupt_content(path.read_bytes()))
    rows = (labelled_directory / "labels.csv").read_text().splitlines()
    line_number = next(number for number, row in enumerate(rows, 1) if "test3.0" in row)
    message = rf"labels.csv, line {line_number}: .*test3.0.png is not a readable image"
    progress_labels = set()
    with pytest.raises(cbench.CbenchError, match=message):
        cbench.run(
            "rif", data=labelled_directory, progress=lambda label, *_: progress_labels.add(label)
        )
    assert progress_labels == {"Reading"}
