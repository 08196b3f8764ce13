"""Benchmarks short commands and calls, on the demo and on the real datasets."""

import json
from pathlib import Path

import pytest

import cbench

OMKS_COMMAND = ("run", "--learner", "omks", "--kernel", "rbf")


@pytest.fixture
def cli(cli, tmp_path_factory):
    """The command with bytecode caching enabled, as in an installation."""
    cli.env.pop("PYTHONDONTWRITEBYTECODE", None)
    cli.env.setdefault("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    return cli


def time_command(benchmark, cli, *args):
    """Run `cbench` with `args` repeatedly, and return its stdout and its median time in seconds."""
    process = benchmark.pedantic(cli, args, rounds=5, warmup_rounds=1)
    assert process.returncode == 0, process.stderr
    seconds = benchmark.stats["median"]
    print(f"\ncbench {' '.join(map(str, args))}: {seconds:.2f} s")
    return process.stdout, seconds


def test_first_demo_run_finishes_within_15_seconds(benchmark, cli, tmp_path):
    """The numba cache is empty, as after an installation."""
    cli.run_json(*OMKS_COMMAND, "--results", "warm-up")
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    result = benchmark.pedantic(cli.run_json, OMKS_COMMAND, environment)
    seconds = benchmark.stats["max"]
    print(f"\nThe demo with an empty numba cache: {seconds:.1f} s")
    assert result["metrics"]["recall@100"] > 4 * result["chance"]["recall@100"]
    assert seconds < 15


@pytest.mark.parametrize(
    ("command", "expected_text"), [("--help", "leaderboard"), ("list", "omks")]
)
def test_help_and_list_finish_within_400_ms(benchmark, cli, command, expected_text):
    stdout, seconds = time_command(benchmark, cli, command)
    assert expected_text in stdout
    assert seconds <= 0.4


@pytest.mark.parametrize(
    ("dataset_name", "result_count"),
    [("demo", 1), ("demo", 1000), ("movie-posters", 1), ("microvideo", 1)],
)
def test_stored_run_finishes_within_1_second(
    benchmark, cli, find_real_data, dataset_name, result_count
):
    data_args = () if dataset_name == "demo" else ("--data", find_real_data(dataset_name))
    initial_result = cli.run_json(*OMKS_COMMAND, *data_args)
    stored_record = json.loads(Path(initial_result["path"]).read_text())
    for seed in range(1, result_count):
        other_record = stored_record | {"seed": seed, "key": f"{seed:064}"}
        Path(f"results/other-{seed:016}.json").write_text(json.dumps(other_record, indent=1))
        Path(f"results/other-{seed:016}.parquet").touch()
    print(f"\nStored results for {dataset_name}: {result_count:,}", end="")
    stdout, seconds = time_command(benchmark, cli, *OMKS_COMMAND, *data_args, "--json")
    assert json.loads(stdout) == initial_result | {"cached": True}
    assert seconds <= 1


@pytest.mark.parametrize("command", [(*OMKS_COMMAND, "--force"), ("leaderboard",)], ids=" ".join)
def test_forced_run_and_leaderboard_print_metrics(benchmark, cli, command):
    """These commands are timed without a target."""
    cli.run_json(*OMKS_COMMAND)
    stdout, _ = time_command(benchmark, cli, *command)
    assert "recall@100" in stdout


def test_forced_python_call_recomputes_result(benchmark):
    """The call is timed without a target."""
    result = benchmark.pedantic(cbench.run, ["omks"], {"force": True}, rounds=5, warmup_rounds=1)
    print(f"\ncbench.run('omks', force=True): {benchmark.stats['median']:.2f} s")
    assert not result.cached


@pytest.mark.parametrize("dataset_name", ["movie-posters", "microvideo"])
def test_triplet_runs_match_recall_of_shuffled_triplets(
    benchmark, cli, find_real_data, dataset_name
):
    command = (*OMKS_COMMAND, "--data", find_real_data(dataset_name), "--force")
    default_metrics = benchmark.pedantic(cli.run_json, command, rounds=3)["metrics"]
    long_run_metrics = cli.run_json(*command, "--set", "run=256")["metrics"]
    shuffled_metrics = cli.run_json(*command, "--set", "run=1")["metrics"]
    for metric_name in ("recall@100", "recall@100:new"):
        print(
            f"\n{dataset_name}, {metric_name}: shuffled {shuffled_metrics[metric_name]:.4f}, "
            f"default {default_metrics[metric_name]:.4f}, "
            f"run=256 {long_run_metrics[metric_name]:.4f}"
        )
        assert abs(default_metrics[metric_name] - shuffled_metrics[metric_name]) <= 0.01
        assert abs(long_run_metrics[metric_name] - shuffled_metrics[metric_name]) <= 0.01
