"""Replaces the files of an export directory, and records which of them cbench wrote."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from cbench.errors import CbenchError
from cbench.runtime import files
from cbench.runtime.digests import hash_file

# The manifest is a hidden file, so that a results directory can contain an export.
MANIFEST_NAME = ".cbench-export.json"
MANIFEST_FORMAT = 1


def find_recorded_files(directory: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256, by name, of each file in `names` that matches the manifest.

    Args:
        directory: The export directory.
        names: The file names to check.

    Returns:
        The hashes of the unmodified files.

    Raises:
        CbenchError: The manifest is corrupt or has a newer format.
    """
    recorded_hashes = _read_manifest(directory / MANIFEST_NAME)
    recorded_names = [name for name in names if name in recorded_hashes]
    hashes = {
        name: hash_file(directory / name) for name in recorded_names if (directory / name).is_file()
    }
    return {name: sha256 for name, sha256 in hashes.items() if sha256 in recorded_hashes[name]}


def validate_replaceable_files(
    directory: Path, names: Iterable[str], verified_names: Collection[str] = ()
) -> dict[str, str]:
    """Check that cbench wrote every existing file in `names`.

    Args:
        directory: The export directory.
        names: The files that will be replaced.
        verified_names: The files that no manifest records, but that were written by cbench.

    Returns:
        The SHA-256 of each existing file, by name.

    Raises:
        CbenchError: A file exists that cbench did not record, or that was modified since.
    """
    names = list(names)
    verified_hashes = find_recorded_files(directory, names)
    verified_hashes |= {
        name: hash_file(directory / name) for name in names if name in verified_names
    }
    existing_names = [name for name in names if (directory / name).exists()]
    unrecorded_names = [name for name in existing_names if name not in verified_hashes]
    if unrecorded_names:
        raise CbenchError(
            f"--export would replace {', '.join(unrecorded_names)} in {directory}, which "
            f"no earlier export recorded in {MANIFEST_NAME} with this content. "
            "Move or delete each file, or set --export to another directory."
        )
    return verified_hashes


def replace_files(
    directory: Path,
    contents: Mapping[str, Iterable[bytes]],
    obsolete_names: Iterable[str],
    verified_names: Collection[str] = (),
) -> None:
    """Replace an earlier export. An interruption never leaves files of two exports together.

    Args:
        directory: The export directory.
        contents: The chunks of each file, by name.
        obsolete_names: Files to delete if they belong to the earlier export.
        verified_names: As in `validate_replaceable_files`.

    Raises:
        CbenchError: A file in `contents` was not written by cbench, or cannot be written.
    """
    new_hashes = {}
    with ExitStack() as pending_files:
        for name, chunks in contents.items():
            file = pending_files.enter_context(files.open_atomic(directory / name))
            checksum = hashlib.sha256()
            for chunk in chunks:
                file.write(chunk)
                checksum.update(chunk)
            file.flush()
            new_hashes[name] = checksum.hexdigest()
        old_hashes = validate_replaceable_files(directory, contents, verified_names)
        old_hashes |= find_recorded_files(directory, obsolete_names)
        # Until the last rename, a file may have either content.
        _write_manifest(directory, old_hashes, new_hashes)
        for name in old_hashes:
            files.resolve_path(directory / name).unlink()
    _write_manifest(directory, new_hashes)


def _read_manifest(path: Path) -> dict[str, set[str]]:
    if not path.exists():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        files.validate_format_version(path, "export manifest", manifest["format"], MANIFEST_FORMAT)
        return {name: set(hashes) for name, hashes in manifest["sha256"].items()}
    except ValueError, LookupError, TypeError, AttributeError:
        raise CbenchError(
            f"The export manifest {path} is corrupt. Delete it and the exported files, or set "
            "--export to another directory."
        ) from None


def _write_manifest(directory: Path, *versions: Mapping[str, str]) -> None:
    hashes: dict[str, list[str]] = {}
    for version in versions:
        for name, sha256 in version.items():
            hashes.setdefault(name, []).append(sha256)
    manifest = json.dumps({"format": MANIFEST_FORMAT, "sha256": hashes}, indent=1)
    files.write_atomic(directory / MANIFEST_NAME, f"{manifest}\n".encode())
