"""Validates output paths: no output replaces an input, or a file of a dataset, model or result."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cbench.errors import CbenchError
from cbench.runtime import files

PathPredicate = Callable[[Path], bool]

# Matches the suffix of each container that a dataset's table can have.
_TABLE_SUFFIX = r"\.((csv|tsv|jsonl|ndjson|json)(\.gz)?|parquet|xlsx)"
# The entries of a dataset directory whose creation or replacement changes what is read.
DATASET_ENTRY_PATTERN = re.compile(
    rf"split|features?|(relevance_(train|val|dev|test).*|labels|concepts){_TABLE_SUFFIX}"
    r"|relevance_.*\.csv|(items|interactions)\.parquet|extraction\.json|.*\.(arff|ann|xml)",
    re.IGNORECASE,
)
# A directory is a dataset if the name of an entry matches the pattern, or if a glob has a match.
DATASET_MARKER_PATTERN = re.compile(
    rf"(relevance_(train|val|test)|labels){_TABLE_SUFFIX}|extraction\.json|.*\.(arff|ann)",
    re.IGNORECASE,
)
DATASET_MARKER_GLOBS = ("split/train.*", "features/*ids.txt", "feature/*/*.npy")
# No dataset layout reads a file that has one of these suffixes.
DOCUMENT_SUFFIXES = (".md", ".tex", ".html", ".htm")
# Matches the names that `files.write_attachment` generates for models and results.
ATTACHMENT_PATTERN = re.compile(r"(tensors|.*-[0-9a-f]{16})\.[0-9a-f]{12}\.\w+", re.IGNORECASE)
# The number of parent directories of an existing file that are tested with `is_dataset`.
DATASET_SEARCH_DEPTH = 3


def validate_output_file(
    path: Path,
    option: str,
    *,
    inputs: Iterable[object] = (),
    is_previous_output: PathPredicate = lambda path: False,
    is_dataset: PathPredicate = lambda directory: False,
) -> None:
    """Check that a command may create or replace the file `path`.

    Args:
        path: The output file.
        option: The command-line option that names it, for error messages.
        inputs: The files and directories that the command reads. A value that is not an existing
            path is ignored.
        is_previous_output: Whether an existing file is an output of the same kind. Such a file may
            be replaced inside a dataset or an input directory.
        is_dataset: Whether a plugin recognises a directory as a dataset.

    Raises:
        CbenchError: `path` is not writable, is an input, or belongs to a dataset, model or result.
    """
    with _convert_rejection_error(path, option):
        input_paths = _find_existing_paths(inputs)
        _validate_replaceable_file(path, input_paths)
        replaces_previous_output = path.is_file() and is_previous_output(path)
        _validate_not_dataset_entry(path, input_paths, replaces_previous_output)
        _validate_not_stored_file(path)
        # An empty file is a placeholder, such as one that `mktemp` creates.
        if path.is_file() and path.stat().st_size > 0 and not replaces_previous_output:
            _validate_not_in_dataset(path, input_paths, is_dataset)
    if not files.is_stream(path):
        files.validate_writable_directory(files.resolve_path(path).parent, option)


def validate_output_directory(
    directory: Path,
    option: str,
    *,
    inputs: Iterable[object] = (),
    replaced_files: Iterable[Path] = (),
) -> None:
    """Check that a command may write into `directory`, which need not exist.

    Args:
        directory: The output directory.
        option: The command-line option that names it, for error messages.
        inputs: The files and directories that the command reads.
        replaced_files: The dataset or model files that the command is intended to replace.

    Raises:
        CbenchError: `directory` is not writable or is part of a dataset's layout, or one of
            `replaced_files` is read-only or an input.
    """
    files.validate_writable_directory(directory, option)
    input_paths = _find_existing_paths(inputs)
    with _convert_rejection_error(directory, option):
        _validate_not_dataset_entry(directory, input_paths, replaces_previous_output=False)
    for path in replaced_files:
        with _convert_rejection_error(path, option):
            _validate_replaceable_file(path, input_paths)


def has_prefix(path: Path, *prefixes: bytes) -> bool:
    """Return whether the content of the file `path` starts with one of `prefixes`."""
    with path.open("rb") as file:
        return file.read(max(map(len, prefixes))).startswith(prefixes)


class _RejectedPathError(Exception):
    """An invalid output path. The message completes a sentence whose subject is the path."""


@contextmanager
def _convert_rejection_error(path: Path, option: str) -> Iterator[None]:
    try:
        yield
    except _RejectedPathError as reason:
        raise CbenchError(f"{option}: {path} {reason}. Set {option} to another path.") from None


def _find_existing_paths(values: Iterable[object]) -> list[Path]:
    paths = (
        files.expand_path(value) for value in values if value and isinstance(value, str | Path)
    )
    return [path for path in paths if path.exists()]


def _is_same_file(path: Path, other_path: Path) -> bool:
    try:
        return path.samefile(other_path)
    except OSError:
        return False


def _iter_link_chain(path: Path) -> Iterator[Path]:
    """Yield `path` and each successive symlink target, as absolute paths without `..`."""
    visited_paths = set()
    path = path.absolute()
    while True:
        if ".." not in path.parts:
            yield path
        path = Path(os.path.normpath(files.resolve_path(path.parent) / path.name))
        if path in visited_paths:
            raise _RejectedPathError("is a symlink loop")
        visited_paths.add(path)
        yield path
        if not path.is_symlink():
            return
        path = path.parent / path.readlink()


def _validate_replaceable_file(path: Path, input_paths: list[Path]) -> None:
    # /dev/stdout may resolve to a file that the shell opened for appending.
    if any(_is_same_file(link.parent, Path("/dev/fd")) for link in _iter_link_chain(path)):
        raise _RejectedPathError("is a file descriptor, not a file")
    if path.is_dir():
        raise _RejectedPathError("is a directory")
    for input_path in input_paths:
        if _is_same_file(path, input_path):
            raise _RejectedPathError(f"would replace the input {input_path}")
    if files.is_read_only(path):
        raise _RejectedPathError("is read-only")


def _iter_dataset_markers(directory: Path) -> Iterator[Path]:
    yield from (path for path in directory.glob("*") if DATASET_MARKER_PATTERN.fullmatch(path.name))
    for pattern in DATASET_MARKER_GLOBS:
        yield from directory.glob(pattern, case_sensitive=False)


def _has_dataset_marker(directory: Path, ignored_file: Path | None = None) -> bool:
    return any(
        ignored_file is None or not _is_same_file(marker, ignored_file)
        for marker in _iter_dataset_markers(directory)
    )


def _validate_not_dataset_entry(
    path: Path, input_paths: list[Path], replaces_previous_output: bool
) -> None:
    """Reject `path` if it is part of a dataset's layout, whether or not it exists."""
    resolved_path = files.resolve_path(path)
    # The deepest files of a layout are feature/<id>/<file>.
    entries: set[Path] = set()
    for alias in _iter_link_chain(path):
        entries.update([alias, *alias.parents[:2]])
    # An entry of an input dataset may be a symlink to a directory that contains `path`.
    for directory in filter(Path.is_dir, input_paths):
        symlinks = filter(Path.is_symlink, directory.iterdir())
        entries.update(
            link for link in symlinks if resolved_path.is_relative_to(files.resolve_path(link))
        )
    for entry in sorted(entries):
        if DATASET_ENTRY_PATTERN.fullmatch(entry.name) and _has_dataset_marker(
            entry.parent, path if replaces_previous_output else None
        ):
            raise _RejectedPathError(f"would change {entry.name} of the dataset {entry.parent}")


def _validate_not_stored_file(path: Path) -> None:
    target = files.resolve_path(path)
    if not target.is_file():
        return
    if ATTACHMENT_PATTERN.fullmatch(target.name) or _is_stored_record(target):
        raise _RejectedPathError("is a file of a stored model or result")


def _is_stored_record(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if has_prefix(path, b"{"):
            return {"format", "learner"}.issubset(json.loads(path.read_bytes()))
    return False


def _exclude_documents(paths: Iterable[Path]) -> Iterator[Path]:
    return (path for path in paths if path.suffix.lower() not in DOCUMENT_SUFFIXES)


def _validate_not_in_dataset(
    path: Path, input_paths: list[Path], is_dataset: PathPredicate
) -> None:
    """Reject the existing file `path` if a dataset's plugin might read it."""
    reason_template = "is an existing file of the {} {}, and not an earlier output"
    for directory in filter(Path.is_dir, input_paths):
        input_files = _exclude_documents(files.iter_files(directory))
        if any(_is_same_file(path, input_file) for input_file in input_files):
            raise _RejectedPathError(reason_template.format("input directory", directory))
    parent_directories = {
        parent
        for alias in _exclude_documents(_iter_link_chain(path))
        for parent in alias.parents[:DATASET_SEARCH_DEPTH]
    }
    for directory in sorted(parent_directories):
        if os.access(directory, os.R_OK) and is_dataset(directory):
            raise _RejectedPathError(reason_template.format("dataset", directory))
