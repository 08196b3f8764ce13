"""Tests graded relevance from a dataset plugin, `{query: {id: grade}}`."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import pytrec_eval

import cbench
from cbench.evaluation import accumulator
from cbench.evaluation.metrics import Metric
from cbench.experiments.search_task import build_search_task
from cbench.models import Holdout
from cbench.runtime.digests import hash_json
from cbench.testing import check_dataset
from tests.support.catalogue import Plugin, create_scoring_plugin

IDS = [f"v{index:02}" for index in range(60)]
TRAIN_IDS = IDS[:40]
VAL_IDS = IDS[40:50]
TEST_IDS = IDS[50:]
SCORES = np.random.default_rng(1).random((60, 60))
TREC_MEASURES = {
    "ndcg": "ndcg",
    "ndcg@5": "ndcg_cut_5",
    "map": "map",
    "recall@10": "recall_10",
    "mrr": "recip_rank",
}


def sample_grades():
    """Return grades from -1 to 4, also for the query itself and for an id outside the dataset."""
    rng = np.random.default_rng(0)
    grades = {}
    for query in IDS:
        items = [*rng.choice(IDS, 20, replace=False).tolist(), query, "absent"]
        grades[query] = {item: int(rng.integers(-1, 5)) for item in items}
    grades[VAL_IDS[0]] = {TRAIN_IDS[0]: 0, TRAIN_IDS[1]: -1}
    return grades


GRADES = sample_grades()


def build_task(relevance):
    def select_relevance(queries):
        return {query: relevance[query] for query in queries if query in relevance}

    splits = {
        "val": cbench.Split(VAL_IDS, TRAIN_IDS + VAL_IDS, select_relevance(VAL_IDS)),
        "test": cbench.Split(TEST_IDS, IDS, select_relevance(TEST_IDS)),
    }
    features = {"visual": cbench.Feature(lambda item: SCORES[IDS.index(item)])}
    return cbench.Task(
        "graded", features, TRAIN_IDS, select_relevance(TRAIN_IDS), splits, synthetic=True
    )


def create_dataset_plugin(relevance):
    return Plugin(cbench.Dataset("graded", lambda *_: build_task(relevance), needs_data=False))


def get_scores(queries, candidates):
    return SCORES[np.ix_([*map(IDS.index, queries)], [*map(IDS.index, candidates)])]


def run_graded_dataset(relevance=GRADES, learner="custom", plugins=(), **options):
    plugins = [create_dataset_plugin(relevance), create_scoring_plugin(get_scores), *plugins]
    return cbench.run(learner, dataset="graded", plugins=plugins, **options)


def record_training(relevance=GRADES, learner="recorder", **options):
    """Return the run, and every `Training` that the learner was fitted on."""
    trainings = []

    class RecordingModel(cbench.Model):
        def fit(self, training):
            trainings.append(training)

        def score(self, queries, candidates):
            return get_scores(queries.ids, candidates.ids)

    plugin = Plugin(cbench.Learner("recorder", RecordingModel, needs=("relevance", "order")))
    return run_graded_dataset(relevance, learner, [plugin], **options), trainings


def get_link_grades(training):
    ids = training.items.ids
    pairs = zip(training.links, training.grades, strict=True)
    return {(ids[query], ids[item]): grade for (query, item), grade in pairs}


def get_expected_grades(queries, items):
    return {
        (query, item): grade
        for query in queries
        for item, grade in GRADES[query].items()
        if grade > 0 and item in items and item != query
    }


def filter_grades(query, items):
    return {item: grade for item, grade in GRADES[query].items() if item in items}


def evaluate_with_pytrec(qrels, candidates):
    qrels = {query: grades for query, grades in qrels.items() if max(grades.values()) > 0}
    rankings = {
        query: {item: get_scores([query], [item]).item() for item in candidates if item != query}
        for query in qrels
    }
    measures = {"ndcg", "ndcg_cut.5", "map", "recall.10", "recip_rank"}
    return pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(rankings)


@pytest.mark.parametrize("max_counted_length", [accumulator.MAX_COUNTED_LIST_LENGTH, 0])
@pytest.mark.parametrize("suffix", ["", ":new"])
def test_per_query_values_equal_pytrec_eval(monkeypatch, suffix, max_counted_length):
    monkeypatch.setattr(accumulator, "MAX_COUNTED_LIST_LENGTH", max_counted_length)
    excluded_ids = set(TRAIN_IDS) if suffix else set()
    qrels = {
        query: filter_grades(query, GRADES[query].keys() - excluded_ids) for query in VAL_IDS[1:]
    }
    expected = evaluate_with_pytrec(qrels, set(TRAIN_IDS + VAL_IDS) - excluded_ids)

    run = run_graded_dataset(metrics=[name + suffix for name in TREC_MEASURES])

    values = pl.read_parquet(run.file("values"))
    for name, measure in TREC_MEASURES.items():
        actual = dict(values.filter(metric=name + suffix).select("id", "value").iter_rows())
        assert actual == pytest.approx({query: expected[query][measure] for query in expected})
    assert run.result.left_out == 1


def test_export_and_stored_ranking_reproduce_the_run():
    metrics = list(TREC_MEASURES)
    run = run_graded_dataset(metrics=[*metrics, "ndcg:new"], export="export")

    scores = cbench.score("export/run.txt", "export/qrels.txt", metrics=metrics)
    options = {"dataset": "graded", "plugins": [create_dataset_plugin(GRADES)]}
    external_run = cbench.store_ranking(
        "export/run.txt", "copy", metrics=list(run.metrics), **options
    )

    assert scores.metrics == pytest.approx({name: run.metrics[name] for name in metrics})
    assert external_run.metrics == pytest.approx(run.metrics)
    assert external_run.result.task == run.result.task


def test_chance_ndcg_uses_the_mean_grade():
    run = run_graded_dataset(
        {VAL_IDS[0]: {TRAIN_IDS[0]: 3, TRAIN_IDS[1]: 1, TRAIN_IDS[2]: 0}}, metrics=["ndcg@1"]
    )
    # One of 49 candidates is ranked first, and the ideal gain at that rank is 3.
    assert run.result.chance["ndcg@1"] == pytest.approx((3 + 1) / 49 / 3)


def test_training_lists_are_ordered_by_grade_and_omit_irrelevant_items():
    grades = {"v01": 1, "v05": 2, "v02": 0, "v04": 3, "v03": 2, "v06": -1, VAL_IDS[0]: 4}
    _, (training,) = record_training({"v00": grades, VAL_IDS[0]: ["v00"]})
    assert training.links.tolist() == [[0, 1], [0, 3], [0, 4], [0, 5]]
    assert training.places.tolist() == [3, 1, 0, 2]
    assert training.grades.tolist() == [1, 2, 3, 2]


def test_fit_on_train_and_val_preserves_the_grades_of_both():
    _, (training,) = record_training(fit_on="train+val")
    assert get_link_grades(training) == get_expected_grades(
        TRAIN_IDS + VAL_IDS, TRAIN_IDS + VAL_IDS
    )


def test_ensemble_members_receive_the_grades_of_their_items():
    _, trainings = record_training(learner="ensemble", params={"learners": "recorder+raw"})
    assert len(trainings) > 1
    for training in trainings:
        ids = training.items.ids
        assert get_link_grades(training) == get_expected_grades(ids, ids)


def test_holdout_ndcg_equals_pytrec_eval():
    _, (training,) = record_training()
    holdout = next(Holdout.iter_folds(training, 4, seed=0))
    queries = holdout.queries.ids
    qrels = {query: filter_grades(query, set(TRAIN_IDS) - {query}) for query in queries}
    expected = [values["ndcg"] for values in evaluate_with_pytrec(qrels, TRAIN_IDS).values()]
    metric = Metric(cbench.Evaluator("ndcg", "cbench_metrics.values:compute_ndcg"))

    value = holdout.compute_metric([(slice(None), get_scores(queries, TRAIN_IDS))], metric)

    assert value == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("reported_split", ["val", "test"])
def test_tuning_task_preserves_the_grades(reported_split):
    task, _ = build_search_task(build_task(GRADES), reported_split)
    split = task.splits["val"]
    for relevance, items in [(task.relevance, task.train), (split.relevance, split.candidates)]:
        assert relevance
        for query, grades in relevance.items():
            item_grades = filter_grades(query, items)
            assert grades == {item: grade for item, grade in item_grades.items() if grade > 0}


def test_changed_grade_changes_the_hash_of_its_split_only():
    def get_hashes(training_grade, val_grade):
        relevance = {"v00": {"v01": training_grade}, VAL_IDS[0]: {"v00": val_grade}}
        result = record_training(relevance)[0].result
        return np.array([result.links, result.task])

    assert (get_hashes(2, 2) == get_hashes(3, 2)).tolist() == [False, True]
    assert (get_hashes(2, 2) == get_hashes(2, 3)).tolist() == [True, False]


def test_binary_grades_have_the_hashes_and_metrics_of_lists():
    binary_grades = {}
    lists = {}
    for query, grades in GRADES.items():
        binary_grades[query] = {item: int(grade > 0) for item, grade in grades.items()}
        lists[query] = sorted(item for item, grade in grades.items() if grade > 0)
    graded_run, (training,) = record_training(binary_grades)
    list_run, _ = record_training(lists)

    fields = {"task", "links", "order", "metrics", "chance"}
    assert graded_run.result.model_dump(include=fields) == list_run.result.model_dump(
        include=fields
    )
    assert training.grades is None
    # Results of formats 1 to 3 were stored with this definition of the task hash.
    judged_lists = {query: lists[query] for query in VAL_IDS if lists[query]}
    assert list_run.result.task == hash_json(
        [VAL_IDS, TRAIN_IDS + VAL_IDS, TRAIN_IDS, judged_lists]
    )


@pytest.mark.parametrize("grade", [2.0, np.uint8(2), np.float32(2), Decimal(2)])
def test_integral_grade_of_any_numeric_type_is_accepted(grade):
    run = run_graded_dataset({VAL_IDS[0]: {"v00": grade, "v01": True, "v02": np.False_}})
    assert run.result.task == run_graded_dataset({VAL_IDS[0]: {"v00": 2, "v01": 1}}).result.task


@pytest.mark.parametrize("grade", [0.5, float("nan"), float("-inf"), "2", None, [1], 1001])
@pytest.mark.parametrize(("query", "split"), [("v00", "training"), ("v40", "val"), ("v50", "test")])
def test_invalid_grade_error_names_split_query_and_item(grade, query, split):
    message = f"{split} relevance of graded: invalid grade .* item 'v07' of the query '{query}'"
    with pytest.raises(cbench.CbenchError, match=message):
        run_graded_dataset(GRADES | {query: {"v07": grade}})
    assert not Path("results").exists()


def test_check_dataset_rejects_invalid_grades():
    check_dataset("graded", plugins=[create_dataset_plugin(GRADES)])
    with pytest.raises(AssertionError, match=r"fails validity.*invalid grade 0\.5"):
        check_dataset("graded", plugins=[create_dataset_plugin(GRADES | {"v00": {"v01": 0.5}})])


def test_check_dataset_rejects_training_grades_that_vary_between_builds():
    grades = iter([2, 3, 4])

    def build_varying_task(data, params):
        return replace(build_task(GRADES), relevance={"v00": {"v01": next(grades)}})

    plugin = Plugin(cbench.Dataset("graded", build_varying_task, needs_data=False))
    with pytest.raises(AssertionError, match="fails determinism"):
        check_dataset("graded", plugins=[plugin])
