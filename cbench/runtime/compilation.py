"""Compiles functions with numba. An unusable compilation cache never fails a run."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

from cbench.errors import CbenchError
from cbench.runtime.cache_directories import get_cache_directory


class _BestEffortCache(FunctionCache):
    """A numba cache that treats an unreadable entry as a miss, and ignores a full disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def _create_cache(function: Callable[..., Any]) -> _BestEffortCache:
    try:
        return _BestEffortCache(function)
    except RuntimeError:  # None of numba's cache directories is writable.
        vars(numba.config)["CACHE_DIR"] = str(get_cache_directory() / "numba")
        return _BestEffortCache(function)


def jit_compile[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator like `numba.njit(cache=True)` that also works in a read-only install.

    If numba has no writable cache directory, the machine code is stored in cbench's cache.

    Args:
        **options: Options of `numba.njit`, such as `nogil` and `fastmath`.

    Returns:
        A decorator that compiles a function on its first call.
    """

    def compile_function(function: F) -> F:
        dispatcher: Any = numba.njit(**options)(function)
        with suppress(RuntimeError, CbenchError):
            # Dispatcher.enable_caching makes this assignment, with a fixed cache class.
            dispatcher._cache = _create_cache(function)
        return cast(F, dispatcher)

    return compile_function
