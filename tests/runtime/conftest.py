from contextlib import contextmanager

import pytest

import cbench


@pytest.fixture
def expect_write_failure():
    """Return a context manager that limits file sizes and requires its block to fail on a write."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def limit_file_size(max_bytes):
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        with pytest.raises(cbench.CbenchError, match=r"Cannot write .*: File too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
            try:
                yield
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))

    return limit_file_size
