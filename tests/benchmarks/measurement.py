"""Measures the duration of calls, and the duration and peak memory of commands."""

import subprocess
import sys
import time
from typing import NamedTuple

# Timings vary by about a fifth between runs. A published speedup that has no target may therefore
# fall by this fraction before its benchmark reports a regression.
NOISE_MARGIN = 0.2

# A child process inherits the peak memory of its parent, so a small intermediate process starts
# the command and reports its peak.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
bytes_per_unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * bytes_per_unit)
"""


class CommandMeasurement(NamedTuple):
    """The standard output, wall-clock duration and peak resident memory of a command."""

    stdout: str
    seconds: float
    peak_bytes: int


def time_call(function, *args):
    """Call `function(*args)`, and return its result and its duration in seconds."""
    start_time = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start_time


def measure_command(*args):
    """Run `cbench` with `args` in a new process, and return its `CommandMeasurement`."""
    cbench_command = [sys.executable, "-m", "cbench", *map(str, args)]
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *cbench_command]
    output, seconds = time_call(lambda: subprocess.check_output(command, text=True))
    *stdout_lines, peak_line = output.splitlines()
    return CommandMeasurement("\n".join(stdout_lines), seconds, int(peak_line))


def subtract_noise_margin(published_speedup):
    """Return the lowest speedup that is within `NOISE_MARGIN` of `published_speedup`."""
    return published_speedup * (1 - NOISE_MARGIN)
