"""Tests the storage of external rankings as results."""

from pathlib import Path

import polars as pl
import pytest

import cbench

METRICS = ["map", "ndcg@5", "recall@10", "map:new", "coverage@3", "coverage@3:new", "infap"]


@pytest.mark.parametrize("file_name", ["run.txt", "ranking.csv"])
@pytest.mark.parametrize("data_fixture", ["data_directory", "labelled_directory"])
def test_exported_ranking_reproduces_task_hash_and_values(request, data_fixture, file_name):
    metrics = [name for name in METRICS if data_fixture == "data_directory" or ":" not in name]
    options = {"data": request.getfixturevalue(data_fixture), "metrics": metrics}
    original_run = cbench.run("random", export="out", **options)

    external_run = cbench.store_ranking(f"out/{file_name}", "imported", **options)

    assert external_run.result.task == original_run.result.task
    expected_values = pl.read_parquet(original_run.file("values"))
    assert pl.read_parquet(external_run.file("values")).equals(expected_values)
    leaderboard = cbench.leaderboard()
    assert leaderboard.count("## ") == 1
    assert leaderboard.count("| imported (external) | top ") == 1
    assert cbench.compare("random", "imported").p == 1


def test_query_is_removed_from_its_ranking_and_rankings_are_not_padded(
    catalogue, data_directory, cli
):
    relevance_lists = catalogue.lists["val"]
    query_id, relevant_ids = next(iter(relevance_lists.items()))
    Path("ranking.csv").write_text(f"{query_id},{query_id},{relevant_ids[0]}\n")
    options = (
        "--name",
        "imported",
        "--data",
        data_directory,
        "--metric",
        "mrr,recall@500",
        "--per-query",
    )

    scores = cli.run_json("score", "ranking.csv", *options)

    expected_metrics = {
        "mrr": 1 / len(relevance_lists),
        "recall@500": 1 / len(relevant_ids) / len(relevance_lists),
    }
    assert scores["metrics"] == pytest.approx(expected_metrics)
    assert scores["unranked"] == len(relevance_lists) - 1
    assert scores["values"]["mrr"][query_id] == 1
    with pytest.raises(cbench.CbenchError, match="is an external ranking"):
        cbench.fit(row=1, data=data_directory, save="model")


def test_different_ranking_with_same_name_and_seed_is_rejected(data_directory):
    Path("a.csv").write_text("v060,v000,v001\n")
    Path("b.csv").write_text("v060,v001,v000\n")
    cbench.store_ranking("a.csv", "imported", data=data_directory)
    # Storing an identical ranking again is allowed.
    cbench.store_ranking("a.csv", "imported", data=data_directory)
    with pytest.raises(cbench.CbenchError, match="another ranking named 'imported'"):
        cbench.store_ranking("b.csv", "imported", data=data_directory)
    cbench.store_ranking("b.csv", "imported", data=data_directory, seed=1)
    assert cbench.compare("imported", "imported").a.seeds == 2
    assert len(cbench.load_results()) == 2


@pytest.mark.parametrize(
    ("ranking_text", "options", "expected_message"),
    [
        ("v060,v000,v099", {}, "not candidates of the val split of data: 'v099'"),
        ("v090,v000,v001", {}, "has no query of the val split"),
        ("v060,v000,v001,v000", {}, "occurs twice"),
        ("v060 Q0 v000 1 2 x\nv060 Q0 v000 2 1 x", {}, "line 2"),
        ("v060,v000,v001", {"metrics": ["concept-map"]}, "concept-map cannot be computed"),
    ],
)
def test_invalid_ranking_or_metric_stores_nothing(
    data_directory, ranking_text, options, expected_message
):
    Path("ranking.csv").write_text(ranking_text)
    with pytest.raises(cbench.CbenchError, match=expected_message):
        cbench.store_ranking("ranking.csv", "imported", data=data_directory, **options)
    assert not Path("results").exists()


def test_name_and_truth_options_are_mutually_exclusive(cli):
    assert "no --truth" in cli.expect_error(
        "score", "a.csv", "--truth", "b.csv", "--name", "imported"
    )
