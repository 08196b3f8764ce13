"""Measures the duration of each phase of a run, and the run's peak memory."""

import ctypes
import gc
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

SAMPLE_INTERVAL_SECONDS = 0.02


def release_memory() -> None:
    """Return unused memory to the system, so that it does not count towards the next run's peak."""
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    """Release the free pages of the glibc heap, which large allocations cannot reuse."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


class ResourceMonitor:
    """A context manager that samples the process's resident memory in a background thread.

    The peak that the system records cannot be reset, so it would include previous runs.

    Attributes:
        timings: The total seconds of each phase that `time_phase` measured.
        peak_memory_bytes: The largest sampled resident set size, in bytes.
    """

    def __init__(self) -> None:
        self.timings: dict[str, float] = {}
        self._process = psutil.Process()
        self.peak_memory_bytes = self._process.memory_info().rss
        self._stop_event = threading.Event()
        self._sampler_thread = threading.Thread(target=self._sample_memory, daemon=True)

    def _sample_memory(self) -> None:
        while not self._stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            self.peak_memory_bytes = max(self.peak_memory_bytes, self._process.memory_info().rss)

    def __enter__(self) -> ResourceMonitor:
        self._sampler_thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._sampler_thread.join()

    @contextmanager
    def time_phase(self, phase: str) -> Iterator[None]:
        """Add the duration of a `with` block to `timings[phase]`."""
        start_time = time.perf_counter()
        yield
        self.timings[phase] = self.timings.get(phase, 0) + time.perf_counter() - start_time
