"""Hashes of values, files and parameters."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from cbench.runtime.files import iter_files


def hash_json(value: Any) -> str:
    """Hash a value by its JSON serialisation.

    Args:
        value: A JSON-serialisable value. The order of dictionary keys is ignored.

    Returns:
        The hexadecimal SHA-256 digest.
    """
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def list_visible_files(root: Path) -> list[Path]:
    """Return the regular, non-hidden files of `iter_files(root)`, or `root` if it is a file."""
    if root.is_file():
        return [root]
    return [path for path in iter_files(root) if not path.name.startswith(".") and path.is_file()]


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the content of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(root: Path, paths: Iterable[Path]) -> str:
    """Return one digest of the contents of `paths` and their names relative to `root`."""
    return hash_json({path.relative_to(root).as_posix(): hash_file(path) for path in paths})


def hash_path(root: Path) -> str:
    """Hash the content of a file, or the relative paths and contents of a directory's files.

    Args:
        root: A file or a directory. Hidden files and bytecode in a directory are ignored.

    Returns:
        The hexadecimal SHA-256 digest, which does not depend on the location of `root`.
    """
    return hash_files(root, list_visible_files(root))


def serialise_params(value: Any) -> Any:
    """Convert parameters to the JSON value that a result records.

    Args:
        value: A `Params` instance, or the value of one parameter.

    Returns:
        A JSON value in which sets are sorted, and each path is `<name>#<content hash>`.
    """
    if isinstance(value, Path):
        content_hash = hash_path(value)[:16] if value.exists() else "absent"
        return f"{value.name}#{content_hash}"
    if isinstance(value, dict | BaseModel):
        return {str(key): serialise_params(item) for key, item in dict(value).items()}
    if isinstance(value, set | frozenset):
        return sorted(map(serialise_params, value), key=repr)
    if isinstance(value, list | tuple):
        return [serialise_params(item) for item in value]
    return to_jsonable_python(value)
