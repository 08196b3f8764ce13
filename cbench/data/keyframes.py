"""Decodes key-frames, the images of a shot, as an image viewer displays them."""

import hashlib
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cbench.errors import CbenchError
from cbench.runtime.parallel import IO_THREAD_COUNT, map_in_threads

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow supports more formats, but decodes some of them by running external programs.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
IMAGE_SUFFIXES = {f".{name.lower()}" for name in (*IMAGE_FORMATS, "JPG", "TIF", "PGM")}
CHUNK_SIZE = 64
THUMBNAIL_SIZE = 240


@dataclass(frozen=True)
class KeyFrame:
    """One image of a shot.

    Attributes:
        content: The path of an image file, or its bytes.
        source: The location that lists the image, for error messages.
    """

    content: Path | bytes
    source: str = ""

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of the file."""
        try:
            content = self.content.read_bytes() if isinstance(self.content, Path) else self.content
        except OSError as error:
            raise self._create_read_error(str(error)) from None
        return hashlib.sha256(content).digest()

    def load_image(self, min_size: int | None = None) -> Image:
        """Decode the image.

        Args:
            min_size: If set, a JPEG may be decoded at a reduced size, with at least this many
                pixels on each side.

        Returns:
            The image in sRGB, with its EXIF orientation applied and on a white background.

        Raises:
            CbenchError: The image cannot be read or decoded.
        """
        from PIL import Image, ImageOps, UnidentifiedImageError

        file = self.content if isinstance(self.content, Path) else io.BytesIO(self.content)
        try:
            with Image.open(file, formats=IMAGE_FORMATS) as image:
                if min_size:
                    image.draft(None, (min_size, min_size))
                return _convert_to_srgb(ImageOps.exif_transpose(image))
        except UnidentifiedImageError:
            raise self._create_read_error(f"expected one of {', '.join(IMAGE_FORMATS)}") from None
        except Exception as error:  # Each decoder raises different exception types.
            raise self._create_read_error(str(error)) from None

    def _create_read_error(self, reason: str) -> CbenchError:
        prefix = f"{self.source}: " if self.source else ""
        name = self.content if isinstance(self.content, Path) else "a key-frame"
        return CbenchError(
            f"{prefix}{name} is not a readable image ({reason}). "
            "Save it again as JPEG or PNG, or remove it from the labels."
        )


def _convert_to_srgb(image: Image) -> Image:
    """Convert `image` to 8-bit sRGB, and composite any transparency on white."""
    from PIL import Image, ImageCms

    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        # `convert` would clip 16-bit and floating-point greyscale values; a viewer scales them.
        intensities = np.asarray(image) * (255.0 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(intensities.clip(0, 255).round().astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGBA").convert("L" if image.mode == "LA" else "RGB")
    if profile:
        # Viewers ignore a profile that is corrupt or describes another colour space.
        with suppress(ImageCms.PyCMSError):
            profiles = (io.BytesIO(profile), ImageCms.createProfile("sRGB"))
            image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def encode_thumbnail(image: Image) -> bytes:
    """Return `image` as a JPEG without metadata, at most `THUMBNAIL_SIZE` pixels on each side."""
    thumbnail = image.copy()
    thumbnail.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    thumbnail.info.clear()
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def map_keyframes[T](function: Callable[[KeyFrame], T], frames: Sequence[KeyFrame]) -> list[T]:
    """Apply a function to key-frames in parallel. Image decoders release the GIL.

    Args:
        function: A thread-safe function of one key-frame.
        frames: The key-frames.

    Returns:
        The results, in the order of `frames`.
    """

    def process_chunk(chunk: Sequence[KeyFrame]) -> list[T]:
        return [function(frame) for frame in chunk]

    chunks = [frames[start : start + CHUNK_SIZE] for start in range(0, len(frames), CHUNK_SIZE)]
    chunk_results = map_in_threads(process_chunk, chunks, IO_THREAD_COUNT)
    return [result for results in chunk_results for result in results]


def pixels(frames: Sequence[KeyFrame], width: int, height: int, mode: str) -> NDArray[np.uint8]:
    """Decode key-frames and resize them, without cropping or preserving the aspect ratio.

    Args:
        frames: The key-frames.
        width: The output width in pixels.
        height: The output height in pixels.
        mode: `RGB` for three channels, or `L` for greyscale.

    Returns:
        A (frames, channels, height, width) array.

    Raises:
        CbenchError: An image cannot be read or decoded.
    """

    def load_pixels(frame: KeyFrame) -> NDArray[np.uint8]:
        image = frame.load_image(max(width, height)).convert(mode).resize((width, height))
        return np.atleast_3d(np.asarray(image))

    return np.stack(map_keyframes(load_pixels, frames)).transpose(0, 3, 1, 2)
