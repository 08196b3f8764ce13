"""Tests the compiled ranking functions against a reference that uses `numpy.lexsort`."""

import numpy as np
import pytest

from cbench.data.ground_truth import ListGroundTruth
from cbench.data.tie_breaking import compute_tie_key, hash_ids, sort_candidates
from cbench.evaluation import accumulator, ranking
from cbench.evaluation.metrics import Metric
from cbench.registry.plugin_registry import Registry

SCORE_DISTRIBUTIONS = {
    "constant": [0.0],
    "edge cases": [0.0, -0.0, 1e-300, -1e-40, np.inf, -np.inf, 1, 1 + 1e-12, -3],
    "mostly -inf": [-np.inf] * 30 + [1.0],
    "uniform": np.linspace(-9, 9, 9999),
}


def compute_reference_order(scores, mask, query_hash, candidate_hashes):
    tie_keys = compute_tie_key.py_func(query_hash, candidate_hashes)
    return [column for column in np.lexsort((tie_keys, -scores)).tolist() if mask[column]]


def create_hashes(count, salt):
    return hash_ids([str(index) for index in range(count)], 0, salt)


def create_random_block(rng, score_values, dtype):
    row_count = rng.integers(1, 8)
    column_count = int(2 ** rng.uniform(0, 13))
    scores = rng.choice(score_values, (row_count, column_count)).astype(dtype)
    if rng.random() < 0.3:
        scores.sort()
    mask_shape = (rng.choice([1, row_count]), column_count)
    mask = rng.random(mask_shape) < rng.choice([0, 0.1, 0.9, 1, 1])
    random_columns = rng.integers(-1, column_count, row_count)
    query_columns = np.where(rng.random(row_count) < 0.5, scores.argmax(axis=1), random_columns)
    query_hashes = create_hashes(row_count, "query")
    candidate_hashes = create_hashes(column_count, "candidate")
    return ranking.ScoreBlock(scores, query_hashes, candidate_hashes, mask, query_columns)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_sort_candidates_matches_reference(dtype, distribution):
    rng = np.random.default_rng(0)
    candidate_count = 20_000
    scores = rng.choice(SCORE_DISTRIBUTIONS[distribution], candidate_count).astype(dtype)
    gains = rng.integers(-1, 9, candidate_count)
    (query_hash,) = create_hashes(1, "query")
    candidate_hashes = create_hashes(candidate_count, "candidate")
    expected = compute_reference_order(scores, gains >= 0, query_hash, candidate_hashes)
    assert sort_candidates(scores, gains, query_hash, candidate_hashes).tolist() == expected


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_top_k_and_ranks_of_random_blocks_match_reference(dtype, distribution, monkeypatch):
    monkeypatch.setattr(ranking, "CHUNK_SIZE", 3000)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        block = create_random_block(rng, SCORE_DISTRIBUTIONS[distribution], dtype)
        column_count = block.scores.shape[1]
        masks = block.candidate_mask & (np.arange(column_count) != block.query_columns[:, None])
        orders = [
            compute_reference_order(scores, mask, query_hash, block.candidate_hashes)
            for scores, mask, query_hash in zip(
                block.scores, masks, block.query_hashes, strict=True
            )
        ]

        k = int(2 ** rng.uniform(0, 13))
        expected_top = [(order + [-1] * k)[: min(k, column_count)] for order in orders]
        assert block.select_top(k).tolist() == expected_top

        pair_counts = []
        columns = []
        expected_ranks = []
        for order in orders:
            indices = rng.permutation(len(order))[: rng.integers(20)]
            pair_counts.append(len(indices))
            columns += [order[index] for index in indices]
            expected_ranks += (indices + 1).tolist()
        ranks = block.compute_ranks(np.array(pair_counts), np.array(columns, int))
        assert ranks.tolist() == expected_ranks


@pytest.mark.parametrize("suffix", ["", ":new"])
def test_counting_and_sorting_produce_identical_metric_values(suffix, monkeypatch):
    rng = np.random.default_rng(0)
    ids = tuple(f"{index:03}" for index in range(200))
    queries = (*ids[90:120], "not a candidate")
    lists = {query: frozenset(rng.choice([*ids, *queries], rng.integers(40))) for query in queries}
    truth = ListGroundTruth(queries, ids, frozenset(ids[:100]), lists)
    scores = rng.integers(5, size=(31, 200))
    metric = Metric.from_name(f"map{suffix}", Registry())

    def compute_values():
        ranking_accumulator = accumulator.RankingAccumulator(truth, [metric], 0, "test")
        ranking_accumulator.add_scores(queries, scores)
        result = ranking_accumulator.compute_metric(metric)
        return result.ids, result.values.tolist(), result.chance.tolist()

    values_by_counting = compute_values()
    monkeypatch.setattr(accumulator, "MAX_COUNTED_LIST_LENGTH", -1)
    assert compute_values() == values_by_counting
