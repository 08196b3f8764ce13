"""The reporting of I/O errors, depending on whether the core or a plugin raised them."""

from pathlib import Path

import pytest

PLUGIN_SOURCE = """
import cbench
import numpy

def load_task(data_directory, params):
    {statement}

@cbench.hookimpl
def cbench_datasets():
    return [cbench.Dataset("example", load_task, needs_data=False)]
"""
RUN_ARGUMENTS = ("run", "--learner", "raw", "--dataset", "example")


@pytest.mark.parametrize("statement", ["open('weights.bin')", "numpy.load('weights.bin')"])
@pytest.mark.parametrize("is_installed", [True, False])
def test_os_error_in_plugin_prints_traceback(cli, statement, is_installed):
    source = PLUGIN_SOURCE.format(statement=statement)
    if is_installed:
        cli.install_plugin("example", source)
        process = cli(*RUN_ARGUMENTS)
    else:
        Path("example.py").write_text(source)
        process = cli(*RUN_ARGUMENTS, "--plugin", "example.py")
    assert process.returncode == 1
    assert 'example.py", line 6, in load_task' in process.stderr


def test_os_error_in_core_is_user_error(cli, data_directory):
    (data_directory / "feature").mkdir(exist_ok=True)
    (data_directory / "feature/loop").symlink_to("loop")
    message = cli.expect_error("run", "--learner", "raw", "--data", data_directory)
    assert "loop: Too many levels of symbolic links" in message
