"""Compares a sweep with the same runs as separate commands, on the synthetic demo."""

from itertools import product

from tests.benchmarks.measurement import time_call

POOL_SIZES = (1, 2, 4, 8, 16)
SEED_COUNT = 4
LEARNER_ARGS = ("--learner", "raw", "--kernel", "rbf")
POOL_SETTING = f"pool={','.join(map(str, POOL_SIZES))}"
SWEEP_COMMAND = ("sweep", *LEARNER_ARGS, "--set", POOL_SETTING, "--seeds", SEED_COUNT)


def get_metrics(results):
    return [result["metrics"] for result in results]


def run_separate_commands(cli):
    """Run each configuration of `SWEEP_COMMAND` as its own command, and return the results."""
    command = ("run", *LEARNER_ARGS, "--results", "separate")
    return [
        cli.run_json(*command, "--set", f"pool={pool_size}", "--seed", seed)
        for pool_size, seed in product(POOL_SIZES, range(SEED_COUNT))
    ]


def test_stored_sweep_finishes_within_3_seconds(benchmark, cli):
    initial_results = cli.run_json(*SWEEP_COMMAND)["runs"]
    repeated_results = benchmark.pedantic(cli.run_json, SWEEP_COMMAND, rounds=3)["runs"]
    seconds = benchmark.stats["median"]
    print(f"\nA stored sweep of {len(repeated_results)} runs: {seconds:.2f} s")
    assert all(result["cached"] for result in repeated_results)
    assert get_metrics(repeated_results) == get_metrics(initial_results)
    assert seconds < 3


def test_sweep_of_20_small_runs_is_5_times_faster_than_20_commands(benchmark, cli):
    cli.run_json("run", *LEARNER_ARGS, "--results", "warm-up")
    sweep_results = benchmark.pedantic(cli.run_json, SWEEP_COMMAND)["runs"]
    sweep_seconds = benchmark.stats["max"]
    command_results, command_seconds = time_call(run_separate_commands, cli)
    speedup = command_seconds / sweep_seconds
    print(
        f"\n{len(sweep_results)} runs: sweep {sweep_seconds:.1f} s, "
        f"separate commands {command_seconds:.1f} s, {speedup:.1f}×"
    )
    assert get_metrics(sweep_results) == get_metrics(command_results)
    assert speedup > 5
