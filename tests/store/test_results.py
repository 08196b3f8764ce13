"""The inputs that a result's key depends on, and how a result is stored."""

import errno
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import Field

import cbench
from cbench.store import results
from tests.support.catalogue import Plugin, create_scoring_plugin

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def read_result_files():
    return {path.name: path.read_bytes() for path in Path("results").glob("[!.]*")}


class TestResultKey:
    def test_equivalent_run_reuses_stored_result(self, run_learner):
        first_run = run_learner("omks")
        second_run = run_learner("omks", params={"C": "0.05"}, kernel="rbf", split="val")
        assert (first_run.cached, second_run.cached) == (False, True)
        assert first_run.result == second_run.result
        assert not run_learner("omks", force=True).cached

    @pytest.mark.parametrize(
        "options",
        [
            {"seed": 1},
            {"split": "test"},
            {"kernel": "softmax"},
            {"params": {"C": 0.06}},
            {"params": {"scale": 0.5}},
            {"metrics": ["map"]},
            {"backend": "keops"},
        ],
        ids=str,
    )
    def test_changed_option_invalidates_result(self, run_learner, options):
        run_learner("omks")
        assert not run_learner("omks", **options).cached

    @pytest.mark.parametrize(
        "file_name", ["features/visual.npy", "relevance_train.csv", "relevance_val.csv"]
    )
    def test_data_change_with_same_size_and_mtime_invalidates_result(
        self, run_learner, data_directory, file_name
    ):
        run_learner("omks")
        path = data_directory / file_name
        original_stat = path.stat()
        content = path.read_bytes()
        if path.suffix == ".npy":
            path.write_bytes(content[:400] + b"\0\0\0\0" + content[404:])
        else:
            path.write_bytes(content.replace(b",v005", b",v006", 1))
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        assert not run_learner("omks").cached

    def test_path_parameter_is_recorded_by_content_hash(self, run_learner, tmp_path):
        class WeightParams(cbench.Params):
            weights: Path = Field(exclude=True)

        (tmp_path / "target").mkdir()
        (tmp_path / "weights").mkdir()
        (tmp_path / "weights" / "link").symlink_to(tmp_path / "target")
        learner = cbench.Learner("weighted", "cbench_references.models:Random", params=WeightParams)
        plugin = Plugin(learner)
        recorded_values = []
        for content in ("one", "two"):
            (tmp_path / "target" / "file").write_text(content)
            stored_run = run_learner("weighted", plugin, params={"weights": tmp_path / "weights"})
            recorded_values.append(stored_run.result.params["weighted"]["weights"])
            assert str(tmp_path) not in stored_run.path.read_text()
        assert recorded_values[0] != recorded_values[1]


class TestResultFiles:
    def test_record_is_under_10_kb_and_contains_no_absolute_path(self, run_learner):
        stored_run = run_learner("omks")
        text = stored_run.path.read_text()
        record = json.loads(text)
        assert record["format"] == 4
        assert len(text) < 10_000
        assert '"/' not in text
        assert set(record["timings"]) == {"read", "start", "fit", "score", "evaluate"}
        assert record["peak_memory"] > 10**7
        assert {"torch", "numpy", "python", "cbench-video"} <= set(record["versions"])
        assert set(read_result_files()) == {stored_run.path.name, stored_run.file("values").name}

    def test_failed_run_stores_nothing(self, run_learner):
        with pytest.raises(ZeroDivisionError):
            run_learner("custom", create_scoring_plugin(lambda queries, candidates: 1 / 0))
        assert read_result_files() == {}

    @pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
    def test_interrupted_run_preserves_stored_result(
        self, cli, plugin_run_arguments, signal_number
    ):
        cli.run_json(*plugin_run_arguments)
        original_files = read_result_files()
        cli.env["KILL_SIGNAL"] = str(int(signal_number))
        process = cli(*plugin_run_arguments, "--force")
        assert process.returncode not in (0, 2)
        assert "Traceback" not in process.stderr
        assert read_result_files() == original_files

    @pytest.mark.parametrize("successful_write_count", [0, 1])
    def test_failure_between_writes_preserves_stored_result(
        self, run_learner, monkeypatch, successful_write_count
    ):
        original_run = run_learner("random")
        original_fsync = os.fsync
        descriptors = []

        def sync_until_disk_full(descriptor):
            descriptors.append(descriptor)
            if len(descriptors) > successful_write_count:
                raise OSError(errno.ENOSPC, "No space left on device")
            original_fsync(descriptor)

        monkeypatch.setattr(os, "fsync", sync_until_disk_full)
        attachments = {"values": (".parquet", b"other values")}
        with pytest.raises(OSError, match="No space"):
            results.save_result(original_run.result, Path("results"), attachments)
        repeated_run = run_learner("random")
        assert (repeated_run.cached, repeated_run.result) == (True, original_run.result)
        assert not list(Path("results").glob(".*"))

    @pytest.mark.parametrize("suffix", [".json", ".parquet"])
    def test_corrupt_result_is_recomputed(self, run_learner, suffix):
        run_learner("random")
        next(Path("results").glob(f"*{suffix}")).write_text('{"format": 2')
        assert [run_learner("random").cached for _ in range(2)] == [False, True]

    def test_concurrent_runs_write_to_one_directory(self, cli, data_directory):
        def run_with_seed(seed):
            return cli.run_json(
                "run", "--learner", "random", "--data", data_directory, "--seed", seed, "--force"
            )

        with ThreadPoolExecutor(3) as pool:
            keys = {record["key"] for record in pool.map(run_with_seed, [0, 0, 1])}
        assert {result.key for result in cbench.load_results()} == keys
        assert len(keys) == 2

    def test_result_directories_merge_by_copying(self, run_learner):
        run_learner("random")
        run_learner("raw", results="other")
        shutil.copytree("other", "results", dirs_exist_ok=True)
        assert run_learner("random").cached
        assert run_learner("raw").cached

    def test_newer_format_is_rejected_with_upgrade_hint(self, run_learner):
        path = run_learner("random").path
        path.write_text(json.dumps({"format": results.RESULT_FORMAT + 1}))
        with pytest.raises(cbench.CbenchError, match="Upgrade"):
            results.read_result(path)

    def test_format_4_loads_with_metric_direction_and_copy_count(self):
        results_directory = FIXTURE_DIRECTORY / "results-format-4"
        random_result, raw_result = cbench.load_results(results_directory)
        assert (raw_result.format, raw_result.lower_is_better) == (4, ["mean-rank"])
        assert (raw_result.copies, random_result.copies) == (2, None)
        assert "| 1 | raw (cosine) |" in cbench.leaderboard(results_directory, sort="mean-rank")

    def test_format_3_loads_with_tuning_budget_and_external_result(self):
        results_directory = FIXTURE_DIRECTORY / "format-4" / "results"
        assert {result.format for result in cbench.load_results(results_directory)} == {3}
        leaderboard = cbench.leaderboard(results_directory)
        assert "| raw (cosine) | tuned for map: 4 trials in 2 s |" in leaderboard
        assert "| elsewhere (external) | top 79 |" in leaderboard
        assert cbench.compare("raw", "elsewhere", results=results_directory).ties == 20
