"""A result's key depends on all code that can change its numbers, and on no other code."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cbench
from tests.support.catalogue import create_scoring_plugin


def append_line(path, line):
    with path.open("a") as file:
        file.write(f"{line}\n")


@pytest.fixture
def core_directory(cli):
    """A modifiable copy of the core, which `cli` imports instead of the installed one."""
    cli.use_new_interpreter = True
    return shutil.copytree(Path(cbench.__file__).parent, cli.site_directory / "cbench")


def test_change_to_plugin_or_its_import_invalidates_result(cli, plugin_run_arguments):
    original_record = cli.run_json(*plugin_run_arguments)
    assert cli.run_json(*plugin_run_arguments)["cached"]

    (cli.site_directory / "direction.py").write_text("SIGN = -1")
    negated_record = cli.run_json(*plugin_run_arguments)
    assert negated_record["metrics"]["map"] < original_record["metrics"]["map"]

    plugin_source = (cli.site_directory / "signed.py").read_text()
    cli.install_plugin("signed", plugin_source.replace("return direction", "return -direction"))
    assert cli.run_json(*plugin_run_arguments)["metrics"] == original_record["metrics"]


def test_core_change_invalidates_result_unless_it_is_presentation(
    cli, data_directory, core_directory
):
    arguments = ("run", "--learner", "random", "--data", data_directory)
    assert not cli.run_json(*arguments)["cached"]

    for subpackage in ("cli", "reporting"):
        append_line(core_directory / subpackage / "__init__.py", "lazy import pytest")
        template_directory = core_directory / subpackage / "templates"
        template_directory.mkdir(exist_ok=True)
        (template_directory / "new.html").write_text("<p></p>")
    assert cli.run_json(*arguments)["cached"]

    append_line(core_directory / "models" / "__init__.py", "CHANGED = True")
    assert not cli.run_json(*arguments)["cached"]


def test_libraries_imported_only_for_presentation_are_not_recorded(run_learner):
    library_names = set(run_learner("random").result.versions)
    assert {"numpy", "torch"} <= library_names
    assert library_names.isdisjoint({"matplotlib", "rich", "typer"})


def test_presentation_library_is_recorded_if_a_plugin_imports_it(cli, plugin_run_arguments):
    append_line(cli.site_directory / "direction.py", "\nlazy import matplotlib")
    cli.run_json(*plugin_run_arguments)
    (result,) = cbench.load_results()
    assert "matplotlib" in result.versions


def test_result_of_stale_import_is_not_stored_under_new_code(
    cli, plugin_run_arguments, run_learner, monkeypatch
):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(cli.site_directory)
    importlib.import_module("signed")
    (cli.site_directory / "direction.py").write_text("SIGN = -1")
    try:
        stale_run = run_learner("signed")
    finally:
        del sys.modules["signed"], sys.modules["direction"]
    assert cli.run_json(*plugin_run_arguments)["metrics"]["map"] < stale_run.metrics["map"]


def test_module_modified_before_cbench_import_is_detected(
    cli, plugin_run_arguments, data_directory
):
    script = (
        "import direction, pathlib, time; time.sleep(0.05)\n"
        "pathlib.Path(direction.__file__).write_text('SIGN = -1')\n"
        f"import cbench; cbench.run('signed', data={str(data_directory)!r})"
    )
    subprocess.run([sys.executable, "-c", script], env=cli.env, check=True)
    assert not cli.run_json(*plugin_run_arguments)["cached"]


def test_closures_with_identical_source_do_not_reuse_results(run_learner):
    def create_plugin(sign):
        def score_by_index(queries, candidates):
            return sign * np.tile(np.arange(len(candidates)), (len(queries), 1))

        return create_scoring_plugin(score_by_index)

    assert (
        run_learner("custom", create_plugin(1)).metrics
        != run_learner("custom", create_plugin(-1)).metrics
    )
