"""A least-recently-used disk cache that persists between runs. Its I/O errors never fail a run."""

import os
import shutil
import zlib
from collections.abc import Buffer, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cbench.runtime.cache_directories import get_configured_directory
from cbench.runtime.digests import hash_json
from cbench.runtime.files import open_atomic

MAX_CACHE_BYTES = 4 * 10**9
# Each entry counts as at least this size, which also bounds the number of entries.
MIN_ENTRY_BYTES = 10**6
CHECKSUM_BYTES = 4


def load_entry(key: object) -> memoryview | None:
    """Read a cache entry, and mark it as recently used.

    Args:
        key: The JSON value that identifies the entry.

    Returns:
        The entry's content, or None if the entry is missing, unreadable or corrupt.
    """
    with suppress(OSError):
        path = _get_entry_path(key)
        file_content = np.fromfile(path, np.uint8).data
        payload = file_content[:-CHECKSUM_BYTES]
        if file_content[-CHECKSUM_BYTES:] == _compute_checksum(path, [payload]):
            with suppress(OSError):
                os.utime(path)
            return payload
    return None


def save_entry(key: object, buffers: Sequence[Buffer]) -> None:
    """Write a cache entry, and evict the least recently used entries that exceed the capacity.

    An entry larger than half of the capacity or a tenth of the free disk space is not written.

    Args:
        key: The JSON value that identifies the entry.
        buffers: The entry's content, which is their concatenation.
    """
    entry_bytes = sum(memoryview(buffer).nbytes for buffer in buffers)
    with suppress(OSError):
        path = _get_entry_path(key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Results may be written to the same disk.
        if entry_bytes <= min(MAX_CACHE_BYTES / 2, shutil.disk_usage(path.parent).free / 10):
            _evict_entries(path.parent, MAX_CACHE_BYTES - max(entry_bytes, MIN_ENTRY_BYTES))
            with open_atomic(path, durable=False) as file:
                file.writelines([*buffers, _compute_checksum(path, buffers)])


def _get_entry_path(key: object) -> Path:
    return get_configured_directory() / "entries" / hash_json(key)


def _compute_checksum(path: Path, buffers: Sequence[Buffer]) -> bytes:
    checksum = zlib.crc32(path.name.encode())
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return checksum.to_bytes(CHECKSUM_BYTES)


def _evict_entries(directory: Path, capacity_bytes: int) -> None:
    """Delete all entries of `directory` but the most recent ones that fit in `capacity_bytes`."""
    file_stats = {}
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            file_stats[path] = path.stat()
    total_bytes = 0
    for path in sorted(file_stats, key=lambda path: -file_stats[path].st_mtime_ns):
        total_bytes += max(file_stats[path].st_size, MIN_ENTRY_BYTES)
        if total_bytes > capacity_bytes:
            path.unlink(missing_ok=True)
