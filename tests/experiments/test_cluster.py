"""Sweeps on a local Dask cluster, and on a scheduler with separate workers."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from distributed import Client

import cbench
from cbench.experiments import cluster
from tests.support.catalogue import Catalogue

# The learner records its process id and blocks while a file exists, so that a test can inspect or
# kill a worker during a run.
BLOCKING_PLUGIN_SOURCE = """
    import os, pathlib, time
    import cbench

    class BlockingModel(cbench.Model):
        def fit(self, training):
            sync_directory = pathlib.Path(os.environ["SYNC_DIRECTORY"])
            (sync_directory / f"{os.getpid()}.pid").touch()
            while (sync_directory / "blocked").exists():
                time.sleep(0.05)

        def score(self, queries, candidates):
            return queries.vectors("visual") @ candidates.vectors("visual").T

    @cbench.hookimpl
    def cbench_learners():
        return [cbench.Learner("blocking", BlockingModel)]
"""
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def start_dask_process(cli):
    """Provide a function that starts a `dask` command on the loopback interface."""
    processes = []

    def start_process(*arguments, cwd=None, **environment):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK_OPTIONS]
        processes.append(subprocess.Popen(command, cwd=cwd, env=cli.env | environment))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def scheduler_address(start_dask_process, tmp_path):
    info_path = tmp_path / "scheduler.json"
    start_dask_process("scheduler", "--port", 0, "--scheduler-file", info_path)
    wait_until(lambda: info_path.exists() and info_path.read_text().rstrip().endswith("}"))
    return json.loads(info_path.read_text())["address"]


@pytest.fixture
def start_worker(start_dask_process, scheduler_address, tmp_path):
    """Provide a function that starts a worker in the working directory `tmp_path / name`."""

    def start_process(name, **environment):
        working_directory = tmp_path / name
        working_directory.mkdir(exist_ok=True)
        arguments = ("worker", scheduler_address, "--no-nanny", "--nthreads", 2)
        return start_dask_process(*arguments, cwd=working_directory, **environment)

    return start_process


def assert_listens_only_on_loopback(worker_pid):
    sweep_process = psutil.Process(worker_pid).parent()
    hosts = set()
    for process in (sweep_process, *sweep_process.children()):
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.status == "LISTEN":
                    hosts.add(connection.laddr.ip)
    assert hosts == {"127.0.0.1"}


def test_local_cluster_restores_thread_environment_variables(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    with cluster.start_local_cluster(1):
        pass
    assert cluster.get_threads_per_worker(2) == 6
    assert "MKL_NUM_THREADS" not in os.environ


def test_gpus_are_assigned_to_workers_in_round_robin_order(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    environments = cluster.build_worker_environments(3, gpu_count=2)
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == ["4", "7", "4"]


def test_results_are_identical_in_process_on_local_cluster_and_after_worker_crash(
    cli, data_directory, scheduler_address, start_worker, tmp_path
):
    cli.install_plugin("blocking", BLOCKING_PLUGIN_SOURCE)
    sync_directory = tmp_path / "sync"
    sync_directory.mkdir()
    cli.env["SYNC_DIRECTORY"] = str(sync_directory)
    workers = [start_worker("worker-1"), start_worker("worker-2")]
    worker_by_pid = {worker.pid: worker for worker in workers}

    def run_sweep(results_directory, *options):
        grid_options = (
            "--learner",
            "blocking,omks,mlp",
            "--seeds",
            2,
            "--set",
            "epochs=2",
            "--threads",
            1,
        )
        output = cli.run_json(
            "sweep", *grid_options, "--data", "data", "--results", results_directory, *options
        )
        assert [run["hardware"]["threads"] for run in output["runs"]] == [1] * 6
        return [(run["key"], run["metrics"], run["files"]) for run in output["runs"]]

    def run_blocked_sweep(callback, *arguments):
        """Run a sweep, and call `callback` with a worker's process id while two runs block."""
        for path in sync_directory.iterdir():
            path.unlink()
        (sync_directory / "blocked").touch()
        with ThreadPoolExecutor() as executor:
            future = executor.submit(run_sweep, *arguments)
            try:
                wait_until(lambda: future.done() or len(list(sync_directory.glob("*.pid"))) == 2)
                callback(int(next(sync_directory.glob("*.pid")).stem))
            finally:
                (sync_directory / "blocked").unlink()
            return future.result()

    def kill_worker(pid):
        worker_by_pid[pid].kill()

    expected_runs = run_sweep("in-process")
    assert run_blocked_sweep(assert_listens_only_on_loopback, "local", "--jobs", 2) == expected_runs
    remote_runs = run_blocked_sweep(kill_worker, "remote", "--scheduler", scheduler_address)
    assert remote_runs == expected_runs
    assert not list(tmp_path.glob("worker-*/**/*.json"))


def test_worker_with_different_data_or_code_is_rejected(
    cli, data_directory, scheduler_address, start_worker, tmp_path
):
    cli.install_plugin("blocking", BLOCKING_PLUGIN_SOURCE)
    shutil.copytree(cli.site_directory, tmp_path / "modified-code")
    with (tmp_path / "modified-code" / "blocking.py").open("a") as file:
        file.write("MODIFIED = True\n")
    Catalogue.create_clustered(seed=1).write_directory(tmp_path / "modified-data" / "data")
    start_worker("modified-data")
    start_worker("modified-code", PYTHONPATH=str(tmp_path / "modified-code"))
    with Client(scheduler_address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    options = ("--learner", "blocking", "--data", "data", "--scheduler", scheduler_address)
    process = cli("sweep", *options)
    assert process.returncode == 1
    prefix = "was rejected. These inputs differ from those at the start of the sweep"
    assert f"{prefix}: data (task, features, links)" in process.stderr
    assert f"{prefix}: code (blocking)" in process.stderr
    assert not cbench.load_results()
