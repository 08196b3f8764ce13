"""File system access: paths, atomic writes and content-addressed attachments."""

import errno
import hashlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

lazy import numpy as np
lazy from numpy.typing import NDArray

from cbench.errors import CbenchError


class WriteError(CbenchError, OSError):
    """A file could not be written."""


def expand_path(path: str | Path) -> Path:
    """Expand `~` in `path`. Unlike `Path.expanduser`, leave the `~name` of an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def get_relative_path(path: Path, base_directory: Path) -> str:
    """Express a path relative to a directory, after resolving the symlinks of both.

    Args:
        path: The path to express.
        base_directory: The directory that the result is relative to.

    Returns:
        The path with forward slashes. It is absolute if the two are on different Windows drives.
    """
    path = path.resolve()
    base_directory = base_directory.resolve()
    if path.drive != base_directory.drive:
        return path.as_posix()
    return Path(os.path.relpath(path, base_directory)).as_posix()


def iter_files(root: Path) -> Iterator[Path]:
    """Walk the directory `root` recursively, following symlinks.

    Hidden directories, `__pycache__` and the `._*` metadata files of macOS are skipped. Other
    hidden files and dangling symlinks are included, so that the caller can report them.

    Args:
        root: The directory to walk. Any other existing path, or dangling symlink, yields itself.

    Yields:
        The path of each entry that is not a directory, in arbitrary order.
    """
    if os.path.lexists(root) and not root.is_dir():
        yield root
    for directory, subdirectory_names, file_names in root.walk(follow_symlinks=True):
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".") and name != "__pycache__"
        ]
        yield from (directory / name for name in file_names if not name.startswith("._"))


def validate_writable_directory(directory: Path, option: str) -> None:
    """Check that files can be created in a directory, before a computation starts.

    Args:
        directory: The directory. If it does not exist, its nearest existing ancestor is tested.
        option: The command-line option that names it, for the error message.

    Raises:
        CbenchError: The directory is not writable.
    """
    try:
        ancestors = (directory, *directory.absolute().parents)
        existing_directory = next(path for path in ancestors if path.exists())
        tempfile.TemporaryFile(dir=existing_directory).close()
    except OSError as error:
        raise CbenchError(
            f"Cannot write into {directory}: {error.strerror}. "
            f"Set {option} to a writable directory."
        ) from None


def validate_format_version(path: Path, kind: str, version: int, max_version: int) -> None:
    """Reject a file that a later release stored in a newer format.

    Args:
        path: The file or directory, for the error message.
        kind: The name of the format, such as "model".
        version: The format version that the file declares.
        max_version: The newest supported version.

    Raises:
        CbenchError: `version` exceeds `max_version`.
    """
    if version > max_version:
        raise CbenchError(
            f"{path} has the {kind} format {version}, but the newest supported format is "
            f"{max_version}. Upgrade cbench-video."
        )


def resolve_path(path: Path) -> Path:
    """Return `path` as an absolute path with all symlinks resolved. It need not exist."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Return whether `path` is a FIFO or a character device, which is written in place."""
    return path.is_fifo() or path.is_char_device()


def is_read_only(path: Path) -> bool:
    """Return whether `path` exists without write permission. The mode applies to root too."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


class _OutputFile(io.BufferedWriter):
    """A writer that records an OSError, since Polars re-raises it as another exception type."""

    write_error: OSError | None = None

    def write(self, buffer: Buffer, /) -> int:
        try:
            return super().write(buffer)
        except OSError as error:
            self.write_error = error
            raise


@contextmanager
def _open_output(path: Path, mode: str, permissions: int = 0o666) -> Iterator[_OutputFile]:
    raw_file = io.FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, permissions))
    with _OutputFile(raw_file) as file:
        try:
            yield file
        finally:
            if file.write_error:
                raise file.write_error


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, ACL and, if permitted, group and owner from `source` to `destination`."""
    source_stat = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, -1, source_stat.st_gid)
            os.chown(destination, source_stat.st_uid, -1)
    # File systems such as FAT have no permissions to set.
    with suppress(OSError):
        shutil.copystat(source, destination)
        os.utime(destination)


@contextmanager
def _open_replacement(target: Path, durable: bool, permissions_from: Path) -> Iterator[BinaryIO]:
    """Open a temporary file with the permissions of `permissions_from`; rename it to `target`."""
    if is_read_only(target):
        raise PermissionError(errno.EACCES, "the file is read-only")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    has_permissions_source = permissions_from.exists()
    try:
        with _open_output(temporary_path, "x", 0o600 if has_permissions_source else 0o666) as file:
            if has_permissions_source:
                _copy_permissions(permissions_from, temporary_path)
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def open_atomic(
    path: Path, durable: bool = True, permissions_from: Path | None = None
) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` atomically when the block ends without an exception.

    A symlink is written through. A FIFO or a device is written in place.

    Args:
        path: The file to create or replace.
        durable: Whether to sync the content to disk, so that a power failure cannot corrupt it.
        permissions_from: The file whose permissions to copy, if it exists. By default `path`.

    Yields:
        The binary file to write to.

    Raises:
        WriteError: `path` is read-only, or a write failed.
    """
    try:
        with (
            _open_output(path, "w")
            if is_stream(path)
            else _open_replacement(resolve_path(path), durable, permissions_from or path)
        ) as file:
            yield file
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the free space and the permissions, or specify another path."
        ) from error


def save_array(file: BinaryIO, array: NDArray[Any]) -> None:
    """Write `array` to `file` in the .npy format, and raise OSError if the disk is full."""
    # With a real file object, numpy.save ignores a failure to write the last buffered bytes.
    np.save(SimpleNamespace(write=file.write), array)
    file.flush()


def write_atomic(path: Path, content: bytes) -> None:
    """Create or replace the file `path` with `content`, through `open_atomic`."""
    with open_atomic(path) as file:
        file.write(content)


def _hash_attachment(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def write_attachment(
    directory: Path, stem: str, suffix: str, content: bytes, permissions_from: Path | None = None
) -> str:
    """Write a file that a JSON record will reference.

    The file name contains the content's hash, so an older record's attachment is not overwritten.

    Args:
        directory: The directory of the record.
        stem: The part of the file name before the hash.
        suffix: The part of the file name after the hash, including the dot.
        content: The bytes to write.
        permissions_from: The file whose permissions to copy, if it exists.

    Returns:
        The file name.

    Raises:
        WriteError: The file cannot be written.
    """
    file_name = f"{stem}.{_hash_attachment(content)}{suffix}"
    path = directory / file_name
    if not (path.is_file() and path.read_bytes() == content):
        with open_atomic(path, permissions_from=permissions_from) as file:
            file.write(content)
    return file_name


def read_attachment(directory: Path, name: str) -> bytes:
    """Read a file that `write_attachment` wrote, and verify its hash.

    Args:
        directory: The directory of the record.
        name: The file name in the record.

    Returns:
        The file's content.

    Raises:
        CbenchError: The file is missing, or its content does not match the hash in `name`.
    """
    path = directory / Path(name).name
    content = path.read_bytes() if path.is_file() else b""
    if not path.stem.endswith(f".{_hash_attachment(content)}"):
        raise CbenchError(f"{path} is missing or corrupt. Rerun the command that created it.")
    return content
