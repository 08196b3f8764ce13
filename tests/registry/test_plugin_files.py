import os
import sys
from pathlib import Path

import pytest

import cbench
from cbench.registry.plugin_registry import Registry

PLUGIN_SOURCE = '''import numpy as np

import cbench


class Params(cbench.Params):
    weight: float = 1.0
    """An example weight."""


class CustomModel(cbench.Model):
    def score(self, queries, candidates):
        return +1 * queries.vectors("visual") @ candidates.vectors("visual").T

    def state(self):
        return {}

    def restore(self, state):
        pass


@cbench.hookimpl
def cbench_learners():
    return [cbench.Learner("custom", CustomModel, params=Params)]
'''


def write_source(source=PLUGIN_SOURCE, name="custom.py"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    return path


def test_plugin_file_is_executed_only_if_specified(cli):
    write_source(f"{PLUGIN_SOURCE}\nopen('executed', 'w').close()")
    assert "--plugin FILE" in cli.expect_error("run", "--learner", "custom")
    assert not Path("executed").exists()
    assert "An example weight." in cli("list", "--plugin", "custom.py").stdout


def test_result_key_depends_on_plugin_file_content(run_learner, cli, data_directory):
    path = write_source()
    original_run = run_learner("custom", path)
    assert (original_run.cached, run_learner("custom", "custom.py").cached) == (False, True)
    assert cli.run_json(
        "run", "--learner", "custom", "--data", data_directory, "--plugin", "custom.py"
    )["cached"]
    assert str(Path.cwd()) not in original_run.path.read_text()
    assert "numpy" in original_run.result.versions

    # This edit changes neither the size nor the modification time of the file.
    original_stat = path.stat()
    write_source(PLUGIN_SOURCE.replace("+1", "-1"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    edited_run = run_learner("custom", path)
    assert not edited_run.cached
    assert edited_run.metrics["map"] < edited_run.result.chance["map"] < original_run.metrics["map"]
    assert (
        run_learner("custom", write_source(name="other_directory/copy.py")).result.key
        == original_run.result.key
    )


def test_edited_copy_supersedes_older_results(run_learner):
    older_run = run_learner("custom", write_source(), seed=1)
    newer_run = run_learner(
        "custom", write_source(PLUGIN_SOURCE.replace("+1", "-1"), "second.py"), seed=2
    )
    leaderboard = cbench.leaderboard(metrics=["map"])
    assert f"{newer_run.metrics['map']:.4f}" in leaderboard
    assert f"{older_run.metrics['map']:.4f}" not in leaderboard


def test_result_key_depends_on_imported_module(run_learner, tmp_path, monkeypatch):
    write_source("SIGN = 1", "lib/sign_module.py")
    os.utime("lib/sign_module.py", (0, 0))
    monkeypatch.syspath_prepend(tmp_path / "lib")
    path = write_source(f"import sign_module\n{PLUGIN_SOURCE}")
    assert [run_learner("custom", path).cached for _ in range(2)] == [False, True]
    write_source("SIGN = -1", "lib/sign_module.py")
    assert not run_learner("custom", path).cached


def test_file_stem_resolves_in_lazy_target_without_shadowing_a_module(run_learner):
    stdlib_module = sys.modules["random"]
    first_path = write_source(
        PLUGIN_SOURCE.replace(", CustomModel,", ', "random:CustomModel",'), "a/random.py"
    )
    second_path = write_source(
        PLUGIN_SOURCE.replace('"custom"', '"other"').replace("+1", "-1"), "b/random.py"
    )
    map_values = [
        run_learner(name, first_path, second_path, first_path).metrics["map"]
        for name in ("custom", "other")
    ]
    assert map_values[0] > 2 * map_values[1]
    assert sys.modules["random"] is stdlib_module


def test_saved_model_requires_its_plugin_file(data_directory):
    write_source()
    cbench.fit("model", learner="custom", data=data_directory, plugins="custom.py")
    assert len(cbench.similar("model", "v001", top=3, plugins="custom.py")) == 3
    with pytest.raises(cbench.CbenchError, match="--plugin FILE"):
        cbench.similar("model", "v001")


@pytest.mark.parametrize(
    "content",
    [
        PLUGIN_SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# coding: cp1252\n# é\n{PLUGIN_SOURCE}".encode("cp1252"),
    ],
    ids=["bom-crlf", "cp1252"],
)
def test_plugin_file_in_windows_encoding_loads(content):
    Path("my plugin.v2.py").write_bytes(content)
    params = Registry(["my plugin.v2.py"]).get_component(cbench.Learner, "custom").params
    assert params.model_fields["weight"].description == "An example weight."


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("\nimport absent_library", "custom.py, line 2, .*absent_library.*PYTHONPATH"),
        ("\n\ndef (", r"SyntaxError.*custom.py, line 3"),
        ("raise SystemExit('aborted')", "line 1, .*aborted"),
        ("", "has no hook"),
        (PLUGIN_SOURCE.replace("cbench_learners", "cbench_lerners"), "cbench_lerners"),
        (PLUGIN_SOURCE.replace('"custom"', '"Invalid Name"'), "line 24, .*not a valid name"),
        (
            PLUGIN_SOURCE.replace('"custom"', '"random"'),
            "registered by cbench_references .* and .*custom.py",
        ),
    ],
    ids=["import", "syntax", "exit", "empty", "hook", "name", "duplicate"],
)
def test_invalid_plugin_file_is_reported(run_learner, source, expected_message):
    with pytest.raises(cbench.CbenchError, match=expected_message):
        run_learner("random", write_source(source))


@pytest.mark.parametrize("name", ["absent.py", ".", "custom.txt"])
def test_path_that_is_not_a_python_file_is_rejected(name):
    write_source(name="custom.txt")
    with pytest.raises(cbench.CbenchError, match=r"is not a \.py file"):
        Registry([name])


def test_commands_that_load_components_forward_plugin_option(data_directory, invoke_command):
    cbench.fit("model", learner="raw", data=data_directory)
    for command in (
        "run --learner raw",
        "list",
        "paper",
        "doctor",
        "fit --learner raw --save other",
        "similar model v001",
        "predict model --out out.csv",
        "data check data",
        "data import vectors.csv --data data --name more",
    ):
        with pytest.raises(cbench.CbenchError, match="--plugin absent"):
            invoke_command(*command.split(), "--plugin", "absent.py")


def test_file_left_open_by_plugin_is_flushed_at_exit(cli):
    Path("logging_plugin.py").write_text("""
import cbench

class Log:
    def __init__(self):
        self.reference_cycle = self
        self.file = open("log.txt", "w")

log = Log()

@cbench.hookimpl
def cbench_learners():
    log.file.write("loaded")
    return []
""")
    cli.use_new_interpreter = True
    assert cli("list", "--plugin", "logging_plugin.py").returncode == 0
    assert Path("log.txt").read_text() == "loaded"
