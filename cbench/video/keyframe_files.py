"""Encodes frames of a video as JPEG files."""

import hashlib
import io
from collections.abc import Collection, Iterator
from pathlib import Path

from cbench.registry.dataset_detection import create_dataset_detector
from cbench.runtime import files
from cbench.runtime.output_paths import validate_output_file
lazy from cbench.video.decoding import Video

MAX_KEYFRAME_SIZE = 640
JPEG_QUALITY = 92
# A comment may follow the start-of-image marker and the JFIF segment, which have this size.
JPEG_HEADER_SIZE = 20
JPEG_COMMENT_MARKER = b"\xff\xfe"


def iter_jpegs(video_path: Path, frame_indices: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """Encode selected frames of a video.

    Args:
        video_path: A video file.
        frame_indices: The indices of the frames to encode.

    Yields:
        The index and the JPEG data of each frame, in ascending order of index.

    Raises:
        CbenchError: The video is not readable.
    """
    video = Video.open(video_path)
    for index, decoded_frame in enumerate(video.iter_frames()):
        if index in frame_indices:
            image = video.convert_to_image(decoded_frame)
            image.thumbnail((MAX_KEYFRAME_SIZE, MAX_KEYFRAME_SIZE))
            buffer = io.BytesIO()
            image.save(buffer, "JPEG", quality=JPEG_QUALITY)
            yield index, buffer.getvalue()


def export_keyframes(
    video_path: Path, frame_indices: Collection[int], output_directory: Path
) -> None:
    """Write selected frames of a video as `<id>-<frame>.jpg`.

    Each file contains a signature, so that a later call may replace it even inside a dataset.

    Args:
        video_path: A video file.
        frame_indices: The indices of the frames to write.
        output_directory: The value of `--out`.

    Raises:
        CbenchError: The video is not readable, or an output would replace a file of a dataset.
    """
    for index, jpeg in iter_jpegs(video_path, frame_indices):
        path = output_directory / f"{video_path.stem}-{index:06}.jpg"
        signed_jpeg = _add_signature(jpeg)
        # Signing an existing, equal image would change the key of the results that use it.
        if path.is_file() and path.read_bytes() in (jpeg, signed_jpeg):
            continue
        validate_output_file(
            path,
            "--out",
            inputs=[video_path],
            is_previous_output=_has_signature,
            is_dataset=create_dataset_detector(),
        )
        files.write_atomic(path, signed_jpeg)


def _create_signature(jpeg: bytes) -> bytes:
    """Return a comment segment with the hash of `jpeg`, which any later edit invalidates."""
    comment = f"cbench shots {hashlib.sha256(jpeg).hexdigest()}".encode()
    return JPEG_COMMENT_MARKER + (len(comment) + 2).to_bytes(2) + comment


def _add_signature(jpeg: bytes) -> bytes:
    return jpeg[:JPEG_HEADER_SIZE] + _create_signature(jpeg) + jpeg[JPEG_HEADER_SIZE:]


def _has_signature(path: Path) -> bool:
    """Return whether the file `path` is an unmodified output of `export_keyframes`."""
    content = path.read_bytes()
    signature_end = JPEG_HEADER_SIZE + len(_create_signature(b""))
    return content == _add_signature(content[:JPEG_HEADER_SIZE] + content[signature_end:])
