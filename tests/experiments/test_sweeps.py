"""Sweeps in a single process, and sweep files."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
import torch

import cbench
from cbench.experiments import grids
from cbench.registry.plugin_registry import Registry
from cbench.runner.plan import resolve_config
from tests.support.catalogue import Plugin, create_scoring_plugin

SWEEP_FILE = """\
data = "../data"
seeds = 2
split = "val"
[[grid]]
learner = "random"
    [[grid]]
learner = ["raw"]
kernel = "rbf"
seeds = 1
set.rbf.scale = [0.2, 0.4]"""


def get_methods_and_seeds(sweep):
    return [(run.result.method, run.result.seed) for run in sweep.runs]


def test_sweep_ignores_inapplicable_options_and_resumes_missing_runs(data_directory, run_learner):
    options = {
        "kernels": "rbf,cosine",
        "params": {"scale": [0.3, 0.5]},
        "seeds": 2,
        "data": data_directory,
    }
    sweep = cbench.sweep("raw,popularity", **options)
    methods = ["raw (rbf)", "raw (rbf)", "raw (cosine)", "popularity"]
    assert get_methods_and_seeds(sweep) == [(method, seed) for method in methods for seed in (0, 1)]
    single_run = run_learner("raw", kernel="rbf", params={"scale": 0.5}, seed=1, results="single")
    assert sweep.runs[3].result.key == single_run.result.key
    assert sweep.runs[3].metrics == single_run.metrics

    sweep.runs[2].path.unlink()
    resumed_runs = cbench.sweep("raw,popularity", **options).runs
    cached_flags = [resumed_run.cached for resumed_run in resumed_runs]
    assert cached_flags == [index != 2 for index in range(8)]


def test_equivalent_values_are_deduplicated(data_directory):
    assert len(cbench.sweep("raw,raw", params={"pool": ["1", 1]}, data=data_directory).runs) == 1


def test_sweep_continues_after_failed_runs(data_directory):
    failing_plugin = create_scoring_plugin(lambda queries, candidates: 1 / 0)
    sweep = cbench.sweep("custom,fusedlstm,random", data=data_directory, plugins=[failing_plugin])
    assert get_methods_and_seeds(sweep) == [("random", 0)]
    assert "ZeroDivisionError" in sweep.failures[0].error
    assert "needs sequences" in sweep.failures[1].error
    assert [result.learner for result in cbench.load_results()] == ["random"]


def test_features_are_read_once_and_runs_cannot_mutate_shared_data(data_directory, run_learner):
    task = cbench.load_task(data_directory)
    read_counts = Counter()

    def read_vector(item_id):
        read_counts[item_id] += 1
        return task.features["visual"].read(item_id)

    class MutatingModel(cbench.Model):
        def fit(self, training):
            training.links[:] = 0
            training.items.vectors("visual")[:] = 0

        def score(self, queries, candidates):
            return np.zeros((len(queries), len(candidates)))

    features = {"visual": cbench.Feature(read_vector)}
    counting_task = cbench.Task("counting", features, task.train, task.relevance, task.splits)
    dataset = cbench.Dataset(
        "counting", lambda data_directory, params: counting_task, needs_data=False
    )
    plugins = [Plugin(dataset, cbench.Learner("mutating", MutatingModel))]
    sweep = cbench.sweep("mutating,ridge", dataset="counting", seeds=2, plugins=plugins)
    assert set(read_counts.values()) == {1}
    assert sweep.runs[2].metrics == run_learner("ridge", results="single").metrics


def test_sweep_over_dataset_params_uses_each_dataset_variant():
    sizes = {"train": 50, "test": 1, "frame_size": 4, "video_size": 4}
    sweep = cbench.sweep("random", params={**sizes, "val": [10, 20]})
    assert [run.result.candidates for run in sweep.runs] == [60, 70]


def test_thread_count_is_set_during_run_and_restored(data_directory):
    thread_counts = set()

    def record_thread_counts(query_ids, candidate_ids):
        thread_counts.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return np.zeros((len(query_ids), len(candidate_ids)))

    original_count = torch.get_num_threads()
    plugins = [create_scoring_plugin(record_thread_counts)]
    (run,) = cbench.sweep("custom", data=data_directory, threads=3, plugins=plugins).runs
    assert thread_counts == {3}
    assert run.result.hardware["threads"] == 3
    assert torch.get_num_threads() == original_count


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"learners": "random,omsk"}, "Did you mean 'omks'"),
        ({"learners": "random", "kernels": "rfb"}, "Did you mean 'rbf'"),
        ({"learners": "random,omks", "params": {"triplet": [1]}}, "Did you mean 'triplets'"),
        ({"learners": "random,omks", "params": {"C": [1, -1]}}, "C=-1"),
        ({"learners": "random", "seeds": 0}, "Invalid value 0 for seeds"),
        ({"learners": "random", "jobs": 0}, "Invalid --jobs 0"),
        ({"learners": "random", "split": "dev"}, "Unknown split"),
        ({"learners": "random", "device": "gpu", "force": True}, "Unknown device"),
        ({}, "No learner is specified"),
    ],
)
def test_invalid_grid_is_rejected_before_any_run(data_directory, options, expected_message):
    with pytest.raises(cbench.CbenchError, match=expected_message):
        cbench.sweep(data=data_directory, **options)
    assert not Path("results").exists()


def test_sweep_file_with_bom_and_crlf_is_read_and_overridden_by_options(data_directory, tmp_path):
    sweep_path = tmp_path / "sweeps" / "sweep.toml"
    sweep_path.parent.mkdir()
    sweep_path.write_text(SWEEP_FILE, "utf-8-sig", newline="\r\n")
    sweep = cbench.sweep(file=sweep_path, split="test")
    expected_runs = [("random", 0), ("random", 1), ("raw (rbf)", 0), ("raw (rbf)", 0)]
    assert get_methods_and_seeds(sweep) == expected_runs
    assert [run.result.params["rbf"]["scale"] for run in sweep.runs[2:]] == [0.2, 0.4]
    assert {run.result.split for run in sweep.runs} == {"test"}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('learners = "raw"', "sweep.toml: Unknown key 'learners'. Did you mean 'learner'"),
        ("\nlearner = raw", "sweep.toml is not valid TOML.*line 2"),
        ('[grid]\nlearner = "raw"', r"\[\[grid\]\]"),
        ('[[grid]]\nlearner = "raw"\nset.pool = []', r"grid 1: Invalid value \[\] for set.pool"),
        ('[[grid]]\nlearner = "omks"\n[[grid]]\nlearner = "raw"\nset.C = 1', "parameter 'C'"),
    ],
)
def test_invalid_sweep_file_error_names_the_cause(content, expected_message):
    Path("sweep.toml").write_text(content)
    with pytest.raises(cbench.CbenchError, match=expected_message):
        cbench.sweep(file="sweep.toml")


def test_leaderboard_sweep_files_expand_to_valid_runs():
    registry = Registry()
    sweep_paths = list((Path(__file__).parents[2] / "leaderboards").glob("*.toml"))
    assert len(sweep_paths) == 6
    for sweep_path in sweep_paths:
        configs = grids.expand_sweep(registry, sweep_path, grids.Grid())
        plans = [resolve_config(config, registry) for config in configs]
        assert {"random", "popularity"} < {plan.learner_spec.learner.name for plan in plans}


def test_cached_sweep_imports_neither_torch_nor_dask(data_directory, cli):
    cbench.sweep("raw", data=data_directory)
    arguments = ("sweep", "--learner", "raw", "--data", data_directory, "--jobs", 2)
    process = cli(*arguments, PYTHONPROFILEIMPORTTIME="1")
    assert "0 run, 1 cached" in process.stdout
    assert not {"torch", "distributed"} & set(process.stderr.split())
