"""The packages that `cbench plugin new` generates."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import cbench
from cbench.cli.scaffold import get_setup_commands

NAME_BY_KIND = {
    "learner": "my-learner",
    "kernel": "my_kernel",
    "dataset": "video",
    "metric": "4rbp",
}
INVALID_NAMES = ("Example", "../parent", "a b", "", "end-", "a" * 61)


@pytest.fixture(scope="module")
def plugins_directory(tmp_path_factory):
    """A directory with a project of each kind, all installed by pip into its `site` directory."""
    directory = tmp_path_factory.mktemp("plugins")
    project_directories = [
        cbench.new_plugin(name, kind=kind, folder=directory / kind)
        for kind, name in NAME_BY_KIND.items()
    ]
    pip_command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index"]
    pip_command += ["--no-build-isolation", "--target", directory / "site"]
    subprocess.run([*pip_command, *project_directories], check=True)
    # Moving the sources ensures that only the installed files can be imported.
    for project_directory in project_directories:
        (project_directory / "src").rename(project_directory / "moved_src")
    return directory


@pytest.fixture
def cli(cli, plugins_directory, monkeypatch):
    """The `cli` fixture, with the generated plugins on the import path of both processes."""
    cli.env["PYTHONPATH"] = str(plugins_directory / "site")
    monkeypatch.syspath_prepend(plugins_directory / "site")
    return cli


def test_generated_packages_pass_their_tests(cli, plugins_directory):
    command = [sys.executable, "-m", "pytest", "-q", *NAME_BY_KIND]
    process = subprocess.run(
        command, cwd=plugins_directory, env=cli.env, capture_output=True, text=True
    )
    assert "8 passed" in process.stdout, process.stdout


@pytest.mark.parametrize("kind", NAME_BY_KIND)
def test_suggested_commands_add_plugin_to_leaderboard(cli, invoke_command, kind):
    *_, run_command, leaderboard_command = get_setup_commands(NAME_BY_KIND[kind], kind, Path())
    run_arguments = run_command.split()[1:]
    if kind != "learner":
        run_arguments += ["--set", "triplets=20000"]
    result = json.loads(invoke_command(*run_arguments, "--json"))
    assert result["dataset"] == ("video" if kind == "dataset" else "demo")
    markdown = invoke_command(*leaderboard_command.split()[1:]).replace("\\", "")
    assert NAME_BY_KIND[kind] in markdown
    metric_name = "4rbp" if kind == "metric" else "recall@100"
    assert f"{result['metrics'][metric_name]:.4f}" in markdown


@pytest.mark.parametrize(
    ("learner", "params"), [("omks", {"triplets": 20_000}), ("fusedlstm", {"epochs": 3})]
)
def test_third_party_kernel_needs_no_keops_formula(cli, catalogue, tmp_path, learner, params):
    kernel_path = Path(cli.env["PYTHONPATH"]) / "cbench_plugin_my_kernel/kernel.py"
    assert "formula" not in kernel_path.read_text()
    data_directory = catalogue.add_frames().write_directory(tmp_path / "data")
    result = cbench.run(learner, kernel="my_kernel", data=data_directory, params=params).result
    assert result.kernels == ["my_kernel"]
    assert result.metrics["map"] > 2.5 * result.chance["map"]


def test_install_command_does_not_resolve_plugin_name_on_pypi(cli):
    process = cli("plugin", "new", "numpy")
    assert "pip install -e ./numpy pytest" in process.stdout
    project = tomllib.loads(Path("numpy/pyproject.toml").read_text())["project"]
    assert project["name"] == "cbench-plugin-numpy"
    assert project["dependencies"] == []


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        *((name, {}, "not a valid name") for name in INVALID_NAMES),
        ("rbf", {}, "already has the kernel 'rbf'"),
        ("example", {"kind": "lerner"}, "Did you mean 'learner'"),
        ("existing", {}, "not an empty directory"),
        ("example", {"folder": "existing/notes"}, "not an empty directory"),
        ("example", {"folder": "existing/notes/child"}, "--dir"),
    ],
)
def test_invalid_arguments_write_no_files(name, options, expected_message):
    Path("existing").mkdir()
    Path("existing/notes").write_text("content")
    with pytest.raises(cbench.CbenchError, match=expected_message):
        cbench.new_plugin(name, **options)
    assert sorted(Path().rglob("*")) == [Path("existing"), Path("existing/notes")]
