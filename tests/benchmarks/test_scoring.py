"""Compares ranking and metrics with the libraries of the `bench` extra, on synthetic data."""

import json
import os
import subprocess
import sys
from functools import partial
from statistics import median

import faiss
import numpy as np
import pytest
import pytrec_eval
import ranx
import torch

import cbench
from cbench.data.ground_truth import ListGroundTruth
from cbench.evaluation.accumulator import RankingAccumulator, get_query_blocks
from cbench.evaluation.metrics import Metric
from cbench.registry.components import RELEVANCE_METRICS
from cbench.registry.plugin_registry import Registry
from tests.benchmarks.measurement import time_call

QUERY_COUNT = 4500
CANDIDATE_COUNT = 10_000
RANKING_DEPTH = 500

PYTREC_EVAL_SCRIPT = """
import sys, pytrec_eval
run = pytrec_eval.parse_run(open(sys.argv[1]))
qrels = pytrec_eval.parse_qrel(open(sys.argv[2]))
metric_names = sys.argv[3:]
rows = pytrec_eval.RelevanceEvaluator(qrels, set(metric_names)).evaluate(run).values()
for name in metric_names:
    print(name, sum(row[name] for row in rows) / len(qrels))
"""
PYTREC_EVAL_NAMES = {
    "map": "map",
    "precision@10": "P_10",
    "recall@100": "recall_100",
    "mrr": "recip_rank",
    "ndcg@10": "ndcg_cut_10",
    "infap": "infAP",
}
# ir_measures 0.4.3 cannot parse a cut-off on Python 3.15, so it computes fewer metrics.
IR_MEASURES_NAMES = {"map": "AP", "mrr": "RR", "infap": "infAP"}


def compare_tools(benchmark, label, tools, round_count=5):
    """Time the tools in alternation after one warm-up round, and print their median times.

    Args:
        benchmark: The pytest-benchmark fixture, which records the times of cbench.
        label: The name of the comparison in the printed line.
        tools: A function without arguments for each tool name. One name is "cbench".
        round_count: The number of timed calls of each tool.

    Returns:
        The speedup of cbench over the fastest other tool, and the output of each tool by name.
    """
    outputs = {name: run_tool() for name, run_tool in tools.items()}
    durations = {name: [] for name in tools}
    reference_names = [name for name in tools if name != "cbench"]

    def time_tools(names):
        for name in names:
            _, seconds = time_call(tools[name])
            durations[name].append(seconds)

    time_references = partial(time_tools, reference_names)
    benchmark.pedantic(time_tools, (["cbench"],), setup=time_references, rounds=round_count)
    median_seconds = {name: median(durations[name]) for name in tools}
    speedup = min(median_seconds[name] for name in reference_names) / median_seconds["cbench"]
    summary = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in median_seconds.items())
    print(f"\n{label}: {summary}, {speedup:.2f}×")
    return speedup, outputs


def write_trec_files(run_path, qrels_path, topic_count):
    """Write 1,000 run lines and 100 judgements per topic. The rounded scores include ties."""
    rng = np.random.default_rng(0)
    with run_path.open("w") as run_file, qrels_path.open("w") as qrels_file:
        for topic_id in range(topic_count):
            item_ids = rng.choice(10**7, 1020, replace=False).tolist()
            scores = sorted(rng.normal(10, 2, 1000).tolist(), reverse=True)
            for index, score in enumerate(scores):
                run_file.write(f"{topic_id} Q0 doc-{item_ids[index]} {index + 1} {score:.4f} tag\n")
            for index, item_id in enumerate(rng.choice(item_ids, 100, replace=False)):
                qrels_file.write(f"{topic_id} 0 doc-{item_id} {index % 3}\n")


def run_python(*args):
    """Run the interpreter with `args`, and return its standard output."""
    # pip compiled the bytecode of the other tools. A checkout must write its own on the first run.
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.check_output([sys.executable, *args], env=environment, text=True)


@pytest.mark.parametrize("topic_count", [50, 2000])
def test_score_command_matches_other_tools_and_is_twice_as_fast_on_large_runs(
    benchmark, tmp_path, topic_count
):
    run_path = tmp_path / "run"
    qrels_path = tmp_path / "qrels"
    write_trec_files(run_path, qrels_path, topic_count)
    cbench_args = ("score", run_path, "--truth", qrels_path, "--json")
    pytrec_eval_args = (run_path, qrels_path, *PYTREC_EVAL_NAMES.values())
    ir_measures_args = (qrels_path, run_path, *IR_MEASURES_NAMES.values(), "-p", "12")
    tools = {
        "cbench": partial(run_python, "-m", "cbench", *cbench_args),
        "pytrec_eval": partial(run_python, "-c", PYTREC_EVAL_SCRIPT, *pytrec_eval_args),
        "ir_measures": partial(run_python, "-m", "ir_measures", *ir_measures_args),
    }
    label = f"score, {topic_count * 1000:,} lines"
    speedup, outputs = compare_tools(benchmark, label, tools, round_count=3)
    metrics = json.loads(outputs["cbench"])["metrics"]
    metric_names_by_tool = {"pytrec_eval": PYTREC_EVAL_NAMES, "ir_measures": IR_MEASURES_NAMES}
    for tool_name, metric_names in metric_names_by_tool.items():
        expected_metrics = dict(map(str.split, outputs[tool_name].splitlines()))
        for cbench_name, reference_name in metric_names.items():
            assert metrics[cbench_name] == pytest.approx(float(expected_metrics[reference_name]))
    # The small run has no target, because start-up dominates its time.
    if topic_count >= 2000:
        assert speedup >= 2


def test_score_rankings_computes_13_metrics_20_times_faster_than_other_tools(benchmark):
    rng = np.random.default_rng(0)
    sampled_ids = np.array(
        [rng.choice(CANDIDATE_COUNT, 1500, replace=False) for _ in range(QUERY_COUNT)]
    )
    rankings = sampled_ids[:, :RANKING_DEPTH].copy()
    relevant_ids = [
        rng.choice(row, rng.integers(1, 31), replace=False).tolist() for row in sampled_ids
    ]
    qrels = {}
    run_scores = {}
    for query_index, ranking in enumerate(rankings.tolist()):
        qrels[str(query_index)] = dict.fromkeys(map(str, relevant_ids[query_index]), 1)
        run_scores[str(query_index)] = {
            str(item_id): float(RANKING_DEPTH - rank) for rank, item_id in enumerate(ranking)
        }
    metric_names = [name for name in RELEVANCE_METRICS if ":" not in name]
    trec_names = [name.replace("hit", "success").replace("@", "_") for name in metric_names]
    ranx_names = [name.replace("hit", "hit_rate") for name in metric_names]
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(trec_names))
    ranx_qrels = ranx.Qrels(qrels)
    ranx_run = ranx.Run(run_scores)
    tools = {
        "cbench": lambda: cbench.score_rankings(rankings, relevant_ids, metrics=metric_names),
        "pytrec_eval": lambda: evaluator.evaluate(run_scores),
        "ranx": lambda: ranx.evaluate(ranx_qrels, ranx_run, ranx_names, save_results_in_run=False),
    }
    speedup, outputs = compare_tools(benchmark, "13 metrics", tools)
    for name, trec_name, ranx_name in zip(metric_names, trec_names, ranx_names, strict=True):
        expected_values = {
            query_id: row[trec_name] for query_id, row in outputs["pytrec_eval"].items()
        }
        assert outputs["cbench"].values[name] == pytest.approx(expected_values)
        assert outputs["cbench"].metrics[name] == pytest.approx(outputs["ranx"][ranx_name])
    assert len(metric_names) == 13
    assert speedup >= 20


def fit_raw_cosine_model(items):
    """Return the `raw` model with the `cosine` kernel and no scaling, fitted on `items`."""
    registry = Registry()
    learner = registry.get_component(cbench.Learner, "raw")
    similarity = registry.get_component(cbench.Similarity, "cosine")
    similarities = {"cosine": (similarity, similarity.params())}
    context = cbench.Context(learner.params(scaling="none"), similarities=similarities)
    model = learner.load_target()(context)
    model.fit(cbench.Training(items, np.empty((0, 2), int)))
    return model


def test_exact_top_500_is_twice_as_fast_as_faiss(benchmark):
    """The time covers all steps from the vectors to the runner's rankings."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((CANDIDATE_COUNT + QUERY_COUNT, 256), np.float32)
    faiss.normalize_L2(vectors)
    faiss.omp_set_num_threads(torch.get_num_threads())
    candidate_vectors, query_vectors = np.split(vectors, [CANDIDATE_COUNT])
    item_ids = tuple(f"{index:05}" for index in range(len(vectors)))
    vector_by_id = dict(zip(item_ids, vectors, strict=True))
    items = cbench.Items.of(item_ids, {"visual": cbench.Feature(vector_by_id.get)})
    candidates = items[:CANDIDATE_COUNT]
    queries = items[CANDIDATE_COUNT:]
    model = fit_raw_cosine_model(candidates)
    ground_truth = ListGroundTruth(queries.ids, candidates.ids, frozenset(), None)

    def search_with_cbench():
        accumulator = RankingAccumulator(ground_truth, [], 0, "raw", depth=RANKING_DEPTH)
        index = model.index(candidates)
        for block in get_query_blocks(len(queries), len(candidates)):
            accumulator.add_scores(queries.ids[block], model.score(queries[block], index))
        return accumulator

    def search_with_faiss():
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(candidate_vectors)
        return index.search(query_vectors, RANKING_DEPTH)

    tools = {"cbench": search_with_cbench, "faiss": search_with_faiss}
    speedup, outputs = compare_tools(benchmark, "top 500", tools)
    top_ids = [outputs["cbench"].get_top_ids(query_id) for query_id in queries.ids]
    top_columns = np.array(top_ids).astype(int)
    expected_scores, expected_columns = outputs["faiss"]
    # Adjacent candidates may be swapped if their scores differ only by rounding.
    top_scores = np.take_along_axis(query_vectors @ candidate_vectors.T, top_columns, axis=1)
    np.testing.assert_allclose(top_scores, expected_scores, atol=1e-6)
    assert np.mean(top_columns == expected_columns) > 0.999
    assert speedup >= 2


@pytest.mark.parametrize("depth", [0, RANKING_DEPTH], ids=["default metrics", "top 500"])
@pytest.mark.parametrize("scale_factor", [1, 10])
def test_evaluate_phase_matches_full_sort(benchmark, scale_factor, depth):
    """The phase is timed without a target. Every block of queries reuses one score matrix."""
    rng = np.random.default_rng(0)
    item_ids = tuple(f"{index:06}" for index in range(CANDIDATE_COUNT * scale_factor))
    query_ids = item_ids[-QUERY_COUNT * scale_factor :]
    relevance = {}
    for query_id in query_ids:
        relevant_indices = rng.integers(len(item_ids) - 1, size=30)
        relevance[query_id] = frozenset(item_ids[index] for index in relevant_indices)
    training_ids = frozenset(item_ids[: len(query_ids)])
    ground_truth = ListGroundTruth(query_ids, item_ids, training_ids, relevance)
    metric_names = [] if depth else RELEVANCE_METRICS
    metrics = [Metric.from_name(name, Registry()) for name in metric_names]
    query_blocks = get_query_blocks(len(query_ids), len(item_ids))
    scores = rng.standard_normal((query_blocks[0].stop, len(item_ids)), np.float32)

    def evaluate_blocks(blocks):
        accumulator = RankingAccumulator(ground_truth, metrics, 0, "benchmark", depth)
        for block in blocks:
            accumulator.add_scores(query_ids[block], scores[: block.stop - block.start])
        metric_values = {
            str(metric): accumulator.compute_metric(metric).values for metric in metrics
        }
        return accumulator, metric_values

    # The first call is a warm-up.
    evaluate_blocks(query_blocks[:1])
    round_count = 5 if scale_factor == 1 else 1
    accumulator, metric_values = benchmark.pedantic(
        evaluate_blocks, (query_blocks,), rounds=round_count
    )
    seconds = benchmark.stats["median"]
    print(f"\n{len(query_ids):,} × {len(item_ids):,}, depth {depth}: {seconds:.2f} s")

    first_query_id = query_ids[0]
    expected_ranking = [item_ids[index] for index in np.argsort(-scores[0])]
    expected_ranking.remove(first_query_id)
    if depth:
        assert set(accumulator.get_top_ids(first_query_id)) == set(expected_ranking[:depth])
    else:
        relevant_ids = relevance[first_query_id]
        ranks = 1 + np.flatnonzero([item_id in relevant_ids for item_id in expected_ranking])
        precisions = np.arange(1, len(ranks) + 1) / ranks
        assert metric_values["map"][0] == pytest.approx(
            precisions.sum() / len(relevant_ids), rel=1e-3
        )
