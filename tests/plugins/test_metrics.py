"""Tests metric values against pytrec_eval, and chance values against exhaustive enumeration."""

import itertools

import numpy as np
import polars as pl
import pytest
import pytrec_eval

import cbench
from cbench_metrics import chance, values
from tests.support.catalogue import Catalogue, create_scoring_plugin

TREC_MEASURES = {
    "hit@1": "success_1",
    "hit@5": "success_5",
    "recall@5": "recall_5",
    "recall@100": "recall_100",
    "precision@10": "P_10",
    "precision@100": "P_100",
    "map": "map",
    "map@10": "map_cut_10",
    "mrr": "recip_rank",
    "ndcg": "ndcg",
    "ndcg@10": "ndcg_cut_10",
}


def evaluate_with_pytrec(lists, scores, candidates, excluded_ids):
    qrels = {}
    rankings = {}
    for query, ids in lists.items():
        if relevant_ids := set(ids) - excluded_ids:
            qrels[query] = dict.fromkeys(relevant_ids, 1)
            ranked_ids = candidates - excluded_ids - {query}
            rankings[query] = {item: scores[query][item] for item in ranked_ids}
    measures = {"success.1,5", "recall.5,100", "P.10,100", "map", "map_cut.10"}
    measures |= {"recip_rank", "ndcg", "ndcg_cut.10"}
    return pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(rankings)


@pytest.mark.parametrize("suffix", ["", ":new"])
@pytest.mark.parametrize("seed", range(10))
def test_per_query_values_equal_pytrec_eval(run_learner, tmp_path, seed, suffix):
    rng = np.random.default_rng(seed)
    catalogue = Catalogue.create_clustered((int(rng.integers(5, 150)), 25, 5))
    train_ids = set(catalogue.splits["train"])
    queries = catalogue.splits["val"]
    # A list may be empty, or contain the query, a test item or an id that is not in any split.
    ids = [*catalogue.features["visual"], "unknown"]
    lists = {
        query: rng.choice(ids, rng.integers(len(ids)), replace=False).tolist() for query in queries
    }
    catalogue.lists["val"] = lists
    scores = {
        query: dict(zip(ids, rng.permutation(len(ids)).tolist(), strict=True)) for query in queries
    }
    excluded_ids = train_ids if suffix else set()
    trec_values = evaluate_with_pytrec(lists, scores, train_ids.union(queries), excluded_ids)

    def get_scores(query_ids, candidate_ids):
        return [[scores[query][item] for item in candidate_ids] for query in query_ids]

    metric_names = [name + suffix for name in TREC_MEASURES]
    data_directory = catalogue.write_directory(tmp_path / "random_lists")
    custom_run = run_learner(
        "custom", create_scoring_plugin(get_scores), data=data_directory, metrics=metric_names
    )

    stored_values = pl.read_parquet(custom_run.file("values"))
    for name, measure in TREC_MEASURES.items():
        expected = {query: row[measure] for query, row in trec_values.items()}
        rows = stored_values.filter(metric=name + suffix).select("id", "value").rows()
        assert dict(rows) == pytest.approx(expected, abs=1e-12)
        assert custom_run.metrics[name + suffix] == pytest.approx(np.mean(list(expected.values())))
    assert custom_run.result.left_out == sum(not items for items in lists.values())


@pytest.mark.parametrize(
    "name", ["hit", "recall", "precision", "average_precision", "reciprocal_rank", "ndcg"]
)
@pytest.mark.parametrize(
    ("candidate_count", "hit_count"), [(7, 3), (7, 1), (4, 4), (1, 1), (5, 0), (0, 0)]
)
@pytest.mark.parametrize("k", [1, 3, 20])
def test_chance_equals_mean_over_all_rank_combinations(name, candidate_count, hit_count, k):
    combinations = list(itertools.combinations(range(1, candidate_count + 1), hit_count))
    query_count = len(combinations)
    ranks = cbench.Ranks(
        query=np.repeat(np.arange(query_count), hit_count),
        rank=np.array(combinations, int).ravel(),
        gain=np.ones(query_count * hit_count, int),
        grades={1: np.full(query_count, hit_count + 1)},
        candidates=np.full(query_count, candidate_count),
    )
    expected = getattr(values, f"compute_{name}")(ranks, k).mean()
    np.testing.assert_allclose(getattr(chance, f"compute_{name}")(ranks, k), expected, atol=1e-12)
