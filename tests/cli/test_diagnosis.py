"""The report of `cbench doctor`."""

import shutil
import sys
from importlib.metadata import PackageNotFoundError, version

import pytest
import torch

import cbench
from cbench.cli import diagnosis

PLUGIN_SOURCE = """
import cbench

@cbench.hookimpl
def cbench_learners():
    return [cbench.Learner({name!r}, {target!r})]
"""


def test_doctor_reports_versions_devices_and_plugin_errors(cli):
    cli.install_plugin("broken", "import absent_library")
    cli.install_plugin(
        "deferred", PLUGIN_SOURCE.format(name="deferred", target="absent_module:Model")
    )
    cli.install_plugin("duplicate", PLUGIN_SOURCE.format(name="random", target="cbench:Model"))
    process = cli("doctor", "--quick")
    assert process.returncode == 2
    for expected_text in (
        f"torch {version('torch')}",
        "cbench_omks (cbench-video",
        "deferred (deferred 1.0): learner deferred",
        "plugin broken (broken 1.0) failed to load: ModuleNotFoundError",
        "learner 'deferred' failed to load from absent_module:Model",
        "'random' is registered by",
        f"{torch.backends.cpu.get_cpu_capability()}, ",
    ):
        assert expected_text in process.stdout


def test_doctor_json_has_documented_keys(cli):
    expected_keys = ["versions", "missing_extras", "plugins", "faults", "devices", "keops"]
    assert list(cli.run_json("doctor", "--quick")) == expected_keys


def test_missing_library_is_reported_with_its_smallest_extra(monkeypatch):
    def get_fake_version(distribution):
        if distribution in ("optuna", "av"):
            raise PackageNotFoundError(distribution)
        return "1.0"

    monkeypatch.setattr(diagnosis, "version", get_fake_version)
    report = cbench.diagnose(quick=True)
    assert report.missing_extras == ["tune", "video"]
    assert report.versions["optuna"] is None
    assert report.faults == []
    assert report.keops == {}
    assert report.versions.keys().isdisjoint({"mypy", "faiss-cpu"})


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("g++"), reason="KeOps needs g++")
def test_keops_probe_succeeds_only_with_working_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("KEOPS_CACHE_FOLDER", str(tmp_path / "keops"))
    assert cbench.diagnose().keops["cpu"] == "compiles"
    (tmp_path / "g++").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CXX", raising=False)
    assert cbench.diagnose().keops["cpu"].startswith("KeOps cannot run")
    assert not list((tmp_path / "keops").iterdir())
