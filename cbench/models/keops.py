"""The KeOps backend: compiles a kernel's formula, and evaluates it on lazy tensors."""

import atexit
import os
import platform
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from cbench.errors import CbenchError
from cbench.runtime.cache_directories import get_cache_directory

_compiled_signatures: set[tuple[Any, ...]] = set()
_PROCESS_TOKEN = uuid.uuid4().hex


def _create_keops_error(cause: str, hint: str) -> CbenchError:
    """Return an error that states `cause` and `hint`, and suggests the torch backend."""
    return CbenchError(f"KeOps cannot run: {cause}. {hint}, or use --backend torch.")


def get_formula_cache_directory() -> Path:
    """Return the cache directory of compiled formulas, creating it if necessary.

    Raises:
        CbenchError: The path contains a space, which KeOps does not support.
    """
    cache_directory = get_cache_directory("KEOPS_CACHE_FOLDER", "cbench-keops")
    if " " in str(cache_directory):
        raise _create_keops_error(
            f"the path of its cache directory, {cache_directory}, contains a space",
            "Set KEOPS_CACHE_FOLDER to a path without spaces",
        )
    return cache_directory


@cache
def _get_cache_lock() -> FileLock:
    """Configure the cache directory and return its lock. KeOps itself does no locking."""
    cache_directory = get_formula_cache_directory()
    os.environ["KEOPS_CACHE_FOLDER"] = str(cache_directory)
    return FileLock(cache_directory / "cbench.lock")


def _find_build_files(pattern: str) -> list[Path]:
    """Return the files that match `pattern` in KeOps's platform-specific build directories."""
    paths = get_formula_cache_directory().glob(f"{platform.system()}_*_p3.*/{pattern}")
    return [path for path in paths if path.is_file()]


@contextmanager
def _guard_build() -> Iterator[None]:
    """Lock the cache for a build, after deleting the output of any interrupted build.

    KeOps assumes that every existing file is complete. A marker file therefore exists for the
    duration of a build, and remains if the build is interrupted.
    """
    marker_path = get_formula_cache_directory() / "cbench.building"
    with _get_cache_lock():
        if marker_path.exists() and marker_path.read_text() != _PROCESS_TOKEN:
            build_start_ns = marker_path.stat().st_mtime_ns
            for path in _find_build_files("*"):
                if path.stat().st_mtime_ns >= build_start_ns:
                    path.unlink()
            marker_path.unlink()
        if not marker_path.exists():
            marker_path.write_text(_PROCESS_TOKEN)
        yield
        marker_path.unlink()


@cache
def _import_lazy_tensor() -> Any:
    """Import KeOps and return its `LazyTensor` class, or raise CbenchError if it cannot run."""
    if sys.platform == "win32":
        raise _create_keops_error("it does not support Windows", "Run under WSL")
    if not any(shutil.which(name) for name in (os.environ.get("CXX", ""), "g++", "clang++")):
        raise _create_keops_error(
            "no C++ compiler was found", "Install g++ or set CXX to a compiler"
        )
    os.environ["KEOPS_VERBOSE"] = "0"
    os.environ["PYKEOPS_VERBOSE"] = "0"
    lock = _get_cache_lock()
    # KeOps rewrites its index in an exit handler. Exit handlers run in reverse order of
    # registration, so the two handlers registered here hold the lock while it does.
    atexit.register(lock.release)
    try:
        with _guard_build():
            # A truncated index makes the import fail, and KeOps finds its formulas without one.
            for index_path in _find_build_files("*_cache.pkl"):
                index_path.unlink()
            from pykeops.torch import LazyTensor
    except Exception as error:
        raise _create_keops_error(
            f"its import failed ({error})", "Check the C++ compiler and reinstall pykeops"
        ) from error
    finally:
        atexit.register(lock.acquire)
    return LazyTensor


def create_variables(x: Tensor, y: Tensor) -> tuple[Any, Any]:
    """Wrap two sets of vectors in lazy tensors for a pairwise formula.

    KeOps computes only reductions. Here `x` varies along a batch axis and `y` along the output
    axis, so the reduced axis has length 1 and the result contains the value of every pair.

    Args:
        x: (n, d) vectors.
        y: (m, d) vectors.

    Returns:
        The lazy tensors of `x` and `y`.

    Raises:
        CbenchError: KeOps cannot be imported.
    """
    create_lazy_tensor = _import_lazy_tensor()
    lazy_x = create_lazy_tensor(x.contiguous()[:, None, None, :])
    lazy_y = create_lazy_tensor(y.contiguous()[None, :, None, :])
    return lazy_x, lazy_y


def evaluate_formula(formula: Any) -> Tensor:
    """Evaluate a formula for all pairs, compiling it on first use.

    Args:
        formula: A scalar formula of lazy tensors from `create_variables`.

    Returns:
        (n, m) the value of each pair.

    Raises:
        CbenchError: The formula does not compile.
    """
    reduction = formula.sum(dim=2, call=False)
    variable = formula.variables[0]
    signature = (reduction.formula, variable.dtype, variable.device)
    if signature in _compiled_signatures:
        return torch.as_tensor(reduction()[..., 0])
    with _guard_build():
        try:
            values = reduction()
        except Exception as error:
            raise _create_keops_error(
                f"a formula did not compile ({type(error).__name__}: {error})",
                "Install a working C++ compiler, the Python headers and, for a GPU, the CUDA "
                "toolkit",
            ) from error
    _compiled_signatures.add(signature)
    return torch.as_tensor(values[..., 0])


def validate_installation(device: str) -> None:
    """Compile and evaluate a trivial formula, because KeOps imports even if it cannot compile.

    Args:
        device: The torch device on which to evaluate the formula.

    Raises:
        CbenchError: KeOps cannot be imported, cannot compile, or computes incorrect values.
    """
    ones = torch.ones(2, 1, device=device)
    x, y = create_variables(ones, ones)
    if not evaluate_formula(x + y).eq(2).all():
        raise _create_keops_error("the test formula 1 + 1 did not return 2", "Reinstall pykeops")
