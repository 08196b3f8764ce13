"""A read-only install with no home directory still compiles and caches."""

import errno
import runpy
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from cbench.runtime import get_cache_directory

MODULE_SOURCE = """
from cbench.runtime import jit_compile

@jit_compile()
def double_value(value):
    return 2 * value
"""


def load_compiled_function():
    Path("module.py").write_text(MODULE_SOURCE)
    return runpy.run_path(str(Path("module.py").absolute()))["double_value"]


@pytest.fixture
def read_only_install(monkeypatch, tmp_path):
    """Block the cache directories with regular files, because root ignores permissions."""
    Path("__pycache__").touch()
    Path("home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")


def test_machine_code_is_stored_in_the_cbench_cache(read_only_install):
    assert load_compiled_function()(21) == 42
    assert list(Path("cache/numba").rglob("*.nbc"))


def test_temporary_directory_replaces_an_unwritable_cache(read_only_install, monkeypatch):
    monkeypatch.delenv("CBENCH_CACHE")
    assert load_compiled_function()(21) == 42
    assert get_cache_directory().stat().st_mode & 0o777 == 0o700


def test_full_disk_does_not_fail_compilation(monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert load_compiled_function()(21) == 42
