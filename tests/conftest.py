"""The configuration and fixtures of the whole test suite."""

import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import cbench
from cbench.cli import app, terminal
from tests.support.catalogue import Catalogue
from tests.support.command_runner import CommandRunner
from tests.support.shots import Shots
from tests.support.videos import save_tiny_models

REAL_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
# The model hub's transport, httpcore2 2.19, overflows on a timeout above 2³¹ ms.
MAX_HUB_TIMEOUT_SECONDS = 2_000_000


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Use one worker per core for the whole suite, and run explicitly named files serially."""
    return None if config.args_source == config.ArgsSource.TESTPATHS else 0


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"
    if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > MAX_HUB_TIMEOUT_SECONDS:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_HUB_TIMEOUT_SECONDS)


def pytest_collection_modifyitems(items):
    """Schedule the longest test first, so that no worker is idle at the end."""
    items.sort(key=lambda item: item.path.name != "test_tutorial.py")


@pytest.fixture(autouse=True)
def _isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CBENCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def find_real_data():
    """Return a function that returns a real dataset's directory, or skips the test."""

    def find_directory(name):
        if not (REAL_DATA_DIRECTORY / name).is_dir():
            pytest.skip(f"{name} may not be redistributed, and is not in ../shared/data")
        return REAL_DATA_DIRECTORY / name

    return find_directory


@pytest.fixture
def catalogue():
    return Catalogue.create_clustered()


@pytest.fixture
def data_directory(catalogue, tmp_path):
    return catalogue.write_directory(tmp_path / "data")


@pytest.fixture
def shots():
    return Shots.create_random()


@pytest.fixture
def labelled_directory(shots, tmp_path):
    return shots.write_directory(tmp_path / "labelled")


@pytest.fixture
def run_learner(data_directory):
    """Return a function that calls `cbench.run` on the small catalogue."""

    def run_on_catalogue(learner, *plugins, **options):
        return cbench.run(learner, **{"data": data_directory, "plugins": plugins, **options})

    return run_on_catalogue


@pytest.fixture
def cli(tmp_path, request):
    is_benchmark = request.path.parent.name == "benchmarks"
    return CommandRunner(tmp_path / "site", use_new_interpreter=is_benchmark)


@pytest.fixture
def invoke_command(monkeypatch, capsys):
    """Return a function that runs a command in this process, and returns its stdout."""
    monkeypatch.setattr(terminal, "reserve_stdout", lambda: nullcontext(sys.stdout))

    def invoke_in_process(*arguments):
        app(list(arguments), standalone_mode=False)
        return capsys.readouterr().out

    return invoke_in_process


@pytest.fixture(scope="session")
def model_options(tmp_path_factory):
    return save_tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture
def browser_page():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("chromium is not installed")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium_path, chromium_sandbox=not is_root
        )
        yield browser.new_page()
        browser.close()
