"""Selects writable cache directories, even for a user without a home directory."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from cbench.errors import CbenchError
from cbench.runtime.files import expand_path


def get_configured_directory(variable: str = "CBENCH_CACHE", name: str = "cbench") -> Path:
    """Return the configured cache directory, without creating it.

    Args:
        variable: The environment variable that configures the directory.
        name: The directory's name under `~/.cache`, used if `variable` is unset.

    Returns:
        The path in `variable`, or `~/.cache/<name>`.

    Raises:
        FileNotFoundError: The variable is unset and the user has no home directory.
    """
    if configured_path := os.environ.get(variable):
        return expand_path(configured_path)
    try:
        return Path.home() / ".cache" / name
    except RuntimeError as error:
        raise FileNotFoundError(str(error)) from error


def get_cache_directory(variable: str = "CBENCH_CACHE", name: str = "cbench") -> Path:
    """Return an existing, writable directory for data that can be recomputed.

    Args:
        variable: The environment variable that configures the directory.
        name: The directory's name under `~/.cache`, used if `variable` is unset.

    Returns:
        The configured directory or, if it is not writable, a private temporary directory that is
        removed when the process exits.

    Raises:
        CbenchError: No temporary directory is writable either.
    """
    try:
        directory = get_configured_directory(variable, name)
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return _create_temporary_directory(variable, name)
    return directory


@cache
def _create_temporary_directory(variable: str, name: str) -> Path:
    try:
        directory = tempfile.mkdtemp(prefix=f"{name}-")
    except OSError as error:
        raise CbenchError(
            f"Cannot create a cache directory: {error.strerror}. "
            f"Set {variable} or TMPDIR to a writable directory."
        ) from error
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
