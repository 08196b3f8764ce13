"""Tests `score_rankings` against pytrec_eval."""

import numpy as np
import pytest
import pytrec_eval

import cbench
from tests.support.trec_measures import TREC_MEASURES


def pad_rows(rows):
    return np.array([row + [-1] * (50 - len(row)) for row in rows], np.int32)


def map_ids(function, rows):
    return [list(map(function, row)) for row in rows]


CONVERTER_BY_FORMAT = {
    "lists": lambda rows: rows,
    "padded matrix": pad_rows,
    "arrays": lambda rows: [np.array(row) for row in rows],
    "strings": lambda rows: map_ids(lambda item: f"é{item}", rows),
    "signed 64-bit": lambda rows: map_ids(lambda item: (item - 9) * 10**12, rows),
    "above 64-bit": lambda rows: map_ids(lambda item: item * 10**30, rows),
}


@pytest.mark.parametrize("id_format", CONVERTER_BY_FORMAT)
@pytest.mark.parametrize("seed", range(3))
def test_per_query_values_equal_pytrec_eval(seed, id_format):
    rng = np.random.default_rng(seed)
    rankings = [rng.permutation(60)[: rng.integers(50)].tolist() for _ in range(100)]
    relevant_lists = [rng.permutation(60)[: rng.integers(12)].tolist() for _ in rankings]
    qrels = {}
    run = {}
    for row, (ranking, relevant_ids) in enumerate(zip(rankings, relevant_lists, strict=True)):
        if relevant_ids:
            qrels[str(row)] = dict.fromkeys(map(str, relevant_ids), 1)
        if ranking:
            run[str(row)] = {str(item): -index for index, item in enumerate(ranking)}
    trec_values = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_MEASURES.values())).evaluate(run)
    convert_rows = CONVERTER_BY_FORMAT[id_format]

    scores = cbench.score_rankings(
        convert_rows(rankings), convert_rows(relevant_lists), metrics=list(TREC_MEASURES)
    )

    for name, measure in TREC_MEASURES.items():
        expected = {query: trec_values.get(query, {}).get(measure, 0) for query in qrels}
        assert scores.values[name] == pytest.approx(expected, abs=1e-12)
        assert scores.metrics[name] == pytest.approx(np.mean(list(expected.values())))
    assert scores.left_out == 100 - len(qrels)
    assert scores.unranked == len(qrels.keys() - run.keys())


def test_relevant_sets_are_accepted_and_string_ids_are_compared_as_text():
    scores = cbench.score_rankings(
        [["7", "007"], ["a"]], [{"007"}, {"b"}], metrics=["mrr", "coverage@1"]
    )
    assert scores.metrics == {"mrr": 0.25, "coverage@1": 0.5}


@pytest.mark.parametrize(
    ("rankings", "relevant", "message"),
    [
        ([[1], [2, 3, 2]], [[1], [2]], "row 1 of rankings, 2 is repeated"),
        (np.array([[1, -1, 2]]), [[1]], "row 0 .* follows the padding"),
        ([["a"]], np.array([["a", -1]]), "unsupported padding value"),
        ([[1], [2]], [[1]], "has 2 rows"),
        ([[1]], [["1"]], "integers and some are strings"),
        (np.ones((1, 3)), [[1]], "rankings must contain .* not scores"),
        ([[1, 2]], np.eye(1, 3, dtype=bool), "relevant must contain integer or string ids"),
        ([[1, 2, 3], [3, 2, 1]], np.eye(2, 4, dtype=int), "row 0 of relevant"),
        ([1, 2], [[1], [2]], "a list of ids for each query"),
        ([{1, 2}], [[1]], "a list of ids for each query"),
        ([["a"]], ["a"], "a list of ids for each query"),
        ({"q": ["a"]}, {"q": ["a"]}, "a list of ids for each query"),
        ([["a"]], [{"a": 0}], "a list of ids for each query"),
        ([[1]], [[]], "No query has a relevant item"),
    ],
)
def test_invalid_input_error_names_the_cause(rankings, relevant, message):
    with pytest.raises(cbench.CbenchError, match=message):
        cbench.score_rankings(rankings, relevant)
