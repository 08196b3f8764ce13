"""Checks that no stored file is lost or truncated when a command is killed or the disk is full.

Commands are forked from a process that has finished its imports, so that signals arrive during
command execution. Signals are sent alternately after a random delay and after a file is created.
The full disk is a tmpfs, and mounting it requires root.
"""

import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import cbench
from cbench.store import results
from tests.benchmarks.measurement import time_call
from tests.support.videos import generate_scene, write_video

# The forked process becomes a process group leader, so that a signal also reaches its children.
CHILD_SCRIPT = """
import os, sys
from cbench.cli import main
os.setsid()
os.chdir(working_directory)
os.environ.update(environment)
log_descriptor = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.dup2(log_descriptor, 1)
os.dup2(log_descriptor, 2)
sys.argv[1:] = args
main()
"""
LOG_PATH = Path("command.log")
REFERENCE_DIRECTORY = Path("reference")
TIMEOUT_SECONDS = 120
TERMINATION_COUNT = 12
PAGE_BYTES = 4096


def start_command(args):
    """Start `cbench` with `args` in a forked process, and return the process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.benchmarks.forkserver_preload"], on_error="fail")
    script_globals = {
        "args": list(map(str, args)),
        "working_directory": Path.cwd(),
        "environment": dict(os.environ),
        "log_path": LOG_PATH,
    }
    process = context.Process(target=exec, args=(CHILD_SCRIPT, script_globals))
    process.start()
    return process


def wait_for_exit(process):
    """Wait for `process`, and return its exit code and its combined stdout and stderr."""
    process.join(TIMEOUT_SECONDS)
    if process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"The command did not exit within {TIMEOUT_SECONDS} s.")
    return process.exitcode, LOG_PATH.read_text()


def compute_model_scores(model_directory):
    """Load the model in `model_directory`, and return its rounded scores for two fixed items."""
    model = cbench.load_model(model_directory)
    feature = cbench.Feature(lambda item_id: np.arange(12) % ord(item_id) - ord(item_id))
    items = cbench.Items.of(["a", "b"], {"visual": feature})
    return model.score(items, model.index(items)).numpy().round(4).tolist()


def read_outputs(output_directory):
    """Return the contents of `output_directory` by name. A truncated file raises an error."""
    outputs = {}
    for path in output_directory.glob("results/[!.]*.json"):
        result = results.read_result(path)
        outputs[path.name] = (result.metrics, result.get_attachment_path("values").read_bytes())
    if (output_directory / "model" / "model.json").exists():
        outputs["model"] = compute_model_scores(output_directory / "model")
    for path in output_directory.glob("feature/*/*.npy"):
        outputs[path.name] = np.load(path)
    for pattern in ("feature/*/*.jpg", "export/[!.]*", "[!.]*.json"):
        for path in output_directory.glob(pattern):
            outputs[str(path.relative_to(output_directory))] = path.read_bytes()
    return outputs


class Job:
    """A command, with the outputs and the duration of an uninterrupted reference run.

    Attributes:
        build_args: Returns the command's arguments for an output directory.
        expected_outputs: The outputs of the reference run, by name.
        duration_seconds: The duration of the reference run.
    """

    def __init__(self, build_args):
        self.build_args = build_args
        self.run_to_completion(Path("warm-up"))
        self.expected_outputs, self.duration_seconds = time_call(
            self.run_to_completion, REFERENCE_DIRECTORY
        )
        assert self.expected_outputs

    def run_to_completion(self, output_directory):
        """Run the command on `output_directory`, assert its success, and return the outputs."""
        exit_code, log_text = wait_for_exit(start_command(self.build_args(output_directory)))
        assert exit_code == 0, log_text
        return read_outputs(output_directory)

    def assert_recoverable(self, output_directory, required_names):
        """Assert that a failed run left only correct outputs, and that a rerun completes them.

        Args:
            output_directory: The directory of the failed run.
            required_names: The outputs that existed before that run, and must still exist.
        """
        remaining_outputs = read_outputs(output_directory)
        assert required_names <= remaining_outputs.keys()
        recovered_outputs = self.run_to_completion(output_directory)
        assert recovered_outputs.keys() == self.expected_outputs.keys()
        for name, value in [*remaining_outputs.items(), *recovered_outputs.items()]:
            if isinstance(value, np.ndarray):
                np.testing.assert_allclose(value, self.expected_outputs[name], atol=1e-4)
            else:
                assert value == self.expected_outputs[name], name


@pytest.fixture(params=["run", "sweep", "parallel sweep", "extract"])
def job(request, catalogue, tmp_path):
    if request.param == "extract":
        for seed in range(4):
            write_video(tmp_path / "videos" / f"{seed}.mp4", generate_scene(seed, 25))
        model_paths = request.getfixturevalue("model_options")
        model_args = ("--frames", model_paths["frames"], "--motion", model_paths["motion"])
        return Job(lambda directory: ("extract", "videos", "--out", directory, *model_args))
    data_directory = catalogue.write_directory(tmp_path / "data", per_video=True)
    common_args = ("--data", data_directory, "--device", "cpu")
    if request.param == "run":
        run_args = ("run", "--learner", "omks", "--set", "triplets=2000", *common_args)
        return Job(lambda directory: (*run_args, *build_output_args(directory)))
    worker_count = 1 if request.param == "sweep" else 2
    sweep_args = ("sweep", "--learner", "raw,random", "--seeds", 3, "--jobs", worker_count)
    return Job(lambda directory: (*sweep_args, *common_args, "--results", directory / "results"))


def build_output_args(output_directory):
    """Return the options that make `run` write all its outputs into `output_directory`."""
    return (
        f"--results={output_directory / 'results'}",
        f"--save={output_directory / 'model'}",
        f"--export={output_directory / 'export'}",
    )


def copy_partial_outputs(output_directory, rng):
    """Copy a random subset of the reference run's results, model and features.

    Args:
        output_directory: The directory to create.
        rng: The generator that selects the subset.

    Returns:
        The names of the outputs that must still exist after a failed run.
    """
    shutil.copytree(REFERENCE_DIRECTORY, output_directory)
    retention_probability = rng.choice([0, 0.5, 0.8])
    for pattern in ("results/*.json", "feature/*", "model"):
        for path in list(output_directory.glob(pattern)):
            if rng.random() < retention_probability:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
    # An export is deleted before it is replaced, so that it never mixes the files of two runs.
    return {name for name in read_outputs(output_directory) if not name.startswith("export")}


def wait_for_writes(process, output_directory, change_count):
    """Wait for `change_count` changes to the listing of `output_directory`, or `process` to end."""
    for _ in range(change_count):
        previous_paths = set(output_directory.rglob("*"))
        while process.is_alive() and set(output_directory.rglob("*")) == previous_paths:
            time.sleep(0.0005)


def classify_exit(exit_code, output_directory):
    """Return a label for how a signalled command that wrote into `output_directory` exited."""
    if exit_code == 0:
        return "completed"
    if exit_code != -signal.SIGKILL:
        return "interrupted"
    return "killed during a write" if any(output_directory.rglob(".*.partial")) else "killed"


@pytest.mark.parametrize("seed", range(3))
def test_terminated_command_leaves_recoverable_outputs(job, seed):
    rng = random.Random(seed)
    exit_counts = Counter()
    while exit_counts.total() - exit_counts["completed"] < TERMINATION_COUNT:
        attempt_index = exit_counts.total()
        output_directory = Path(f"out-{attempt_index}")
        required_names = copy_partial_outputs(output_directory, rng)
        process = start_command(job.build_args(output_directory))
        if attempt_index % 2:
            wait_for_writes(process, output_directory, rng.randint(1, 3))
        else:
            time.sleep(rng.uniform(0.02, job.duration_seconds))
        signal_number = signal.SIGINT if rng.random() < 0.25 else signal.SIGKILL
        with suppress(ProcessLookupError):
            if process.is_alive():
                os.killpg(process.pid, signal_number)
        exit_code, log_text = wait_for_exit(process)
        exit_counts[classify_exit(exit_code, output_directory)] += 1
        assert exit_code != 2, log_text
        job.assert_recoverable(output_directory, required_names)
    print(f"\n{dict(exit_counts)}")


@pytest.fixture
def tmpfs_directory(tmp_path):
    """The mount point of a 2 MB file system."""
    mount_point = tmp_path / "tmpfs"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", mount_point]).returncode:
        pytest.skip("Cannot mount a tmpfs.")
    yield mount_point
    subprocess.run(["umount", mount_point], check=True)


def test_full_disk_is_reported_and_leaves_recoverable_outputs(job, tmpfs_directory, monkeypatch):
    monkeypatch.setenv("CBENCH_CACHE", str(tmpfs_directory / "cache"))
    rng = random.Random(0)
    output_directory = tmpfs_directory / "out"
    padding_path = tmpfs_directory / "padding"
    error_count = 0
    for free_page_count in (0, 1, 2, 3, 5, 8, 13, 21):
        required_names = copy_partial_outputs(output_directory, rng)
        padding_bytes = shutil.disk_usage(tmpfs_directory).free - PAGE_BYTES * free_page_count
        padding_path.write_bytes(bytes(padding_bytes))
        exit_code, log_text = wait_for_exit(start_command(job.build_args(output_directory)))
        if exit_code != 0:
            assert exit_code == 2, log_text
            assert "Cannot write" in log_text
            assert "No space left" in log_text
            error_count += 1
        assert "Traceback" not in log_text
        assert not any(tmpfs_directory.rglob(".*.partial"))
        padding_path.unlink()
        job.assert_recoverable(output_directory, required_names)
        shutil.rmtree(output_directory)
    print(f"\n{error_count} commands reported a full disk")
    assert error_count > 0


@pytest.fixture
def rbf_args(cli, data_directory, tmp_path):
    """The arguments of an `rbf` run. The KeOps cache of `cli` is an empty directory."""
    cli.env["KEOPS_CACHE_FOLDER"] = str(tmp_path / "keops")
    return "run", "--learner", "raw", "--kernel", "rbf", "--data", data_directory, "--force"


def test_concurrent_keops_runs_succeed_with_empty_cache(cli, rbf_args):
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(cli.run_json, *rbf_args, "--backend", "keops") for _ in range(2)]
    expected_metrics = pytest.approx(cli.run_json(*rbf_args)["metrics"], abs=1e-3)
    for future in futures:
        assert future.result()["metrics"] == expected_metrics


def test_keops_run_recovers_from_kill_during_linking(cli, rbf_args):
    command = [sys.executable, "-m", "cbench", *rbf_args, "--backend", "keops"]
    with subprocess.Popen(command, env=cli.env, start_new_session=True) as process:
        while not (library_paths := list(Path("keops").glob("*/*.so"))):
            assert process.poll() is None
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    # The signal may arrive after linking, so truncate the files as an earlier signal would.
    library_paths[0].write_bytes(b"")
    library_paths[0].with_name("LoadKeOps_cpp_class_cache.pkl").write_bytes(b"")
    expected_metrics = pytest.approx(cli.run_json(*rbf_args)["metrics"], abs=1e-3)
    assert cli.run_json(*rbf_args, "--backend", "keops")["metrics"] == expected_metrics
