"""Runs the command in a fork of a process that has imported the slow libraries, but not cbench."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

IS_AVAILABLE = "forkserver" in multiprocessing.get_all_start_methods()


def run_forked(arguments, env):
    """Run `python -m cbench` like `subprocess.run`, with stdout and stderr captured as text."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.preloaded_modules"])
    with tempfile.TemporaryDirectory() as directory:
        stream_paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = context.Process(target=_run_child, args=(arguments, env, stream_paths))
        process.start()
        process.join()
        outputs = [path.read_text() for path in stream_paths]
    return subprocess.CompletedProcess(arguments, process.exitcode, *outputs)


def _run_child(arguments, env, stream_paths):
    for descriptor, path in enumerate(stream_paths, start=1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [str(Path.cwd()), *env["PYTHONPATH"].split(os.pathsep)]
    sys.dont_write_bytecode = True
    sys.argv[1:] = arguments
    runpy.run_module("cbench", run_name="__main__", alter_sys=True)
