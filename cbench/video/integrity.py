"""Checks a container's bytes for corruption that FFmpeg's demuxers skip silently."""

import mmap
import os
from pathlib import Path

TS_SYNC_BYTE = 0x47
# These are the sizes of a plain packet, one with a timecode (M2TS) and one with error correction.
TS_PACKET_SIZES = (188, 192, 204)
PS_START_CODE = b"\x00\x00\x01"
PS_END_CODE = 0xB9
PS_PACK_CODE = 0xBA
# A writer that cannot seek stores one of these values as the RIFF size.
UNKNOWN_RIFF_SIZES = (b"\xff\xff\xff\xff", b"\x00\x00\x00\x00")


def ends_in_zeros(path: Path) -> bool:
    """Return whether the last tenth of the file `path` (4 KiB to 1 MiB) is all zeros."""
    size = path.stat().st_size
    tail_size = min(size, max(4096, min(size // 10, 1 << 20)))
    with path.open("rb") as file:
        file.seek(-tail_size, os.SEEK_END)
        return not file.read().strip(b"\0")


def has_riff_size(path: Path) -> bool:
    """Return whether the AVI file `path` declares its size, which piped output does not."""
    with path.open("rb") as file:
        return file.read(8)[4:] not in UNKNOWN_RIFF_SIZES


def loses_sync(path: Path, container_format: str, start: int, stop: int) -> bool:
    """Return whether the bytes between two packets are not a sequence of complete packets.

    Args:
        path: An MPEG transport stream or program stream.
        container_format: `mpegts` or `mpeg`.
        start: The byte offset of a packet.
        stop: The byte offset of a later packet.

    Returns:
        True if a packet in the range has an invalid header or length.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if container_format == "mpegts":
            return not any(_has_sync_bytes(content, start, stop, size) for size in TS_PACKET_SIZES)
        return not _has_program_packets(content, start, stop)


def _has_sync_bytes(content: mmap.mmap, start: int, stop: int, packet_size: int) -> bool:
    # FFmpeg reports the offset that lies `packet_size` before the end of the 188 standard bytes.
    first_sync_offset = start + packet_size - TS_PACKET_SIZES[0]
    sync_bytes = content[first_sync_offset:stop:packet_size]
    return (stop - start) % packet_size == 0 and set(sync_bytes) <= {TS_SYNC_BYTE}


def _has_program_packets(content: mmap.mmap, start: int, stop: int) -> bool:
    offset = start
    while offset < stop:
        header = content[offset : offset + 14].ljust(14, b"\0")
        if not header.startswith(PS_START_CODE) or header[3] < PS_END_CODE:
            return False
        if header[3] == PS_END_CODE:
            offset += 4
        elif header[3] == PS_PACK_CODE:
            is_mpeg2 = header[4] >> 6 == 1
            offset += 14 + (header[13] & 7) if is_mpeg2 else 12
        else:
            offset += 6 + int.from_bytes(header[4:6])
    return offset == stop
