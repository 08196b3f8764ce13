"""Grouping of stored results into tables and rows."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

import cbench
from cbench.store.results import save_result
from tests.support.catalogue import Catalogue, create_scoring_plugin


def split_cells(line):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)]


def read_tables(**options):
    """Parse each table of the Markdown leaderboard into a dict per row, without the chance row."""
    tables = []
    for table_text in re.findall(r"(?:^\|.*\n)+", cbench.leaderboard(**options), re.MULTILINE):
        headers, _alignments, *rows, _chance = map(split_cells, table_text.splitlines())
        tables.append([dict(zip(headers, row, strict=True)) for row in rows])
    return tables


def save_modified_copy(stored_run, **changes):
    save_result(stored_run.result.model_copy(update=changes), Path("results"), {})


def save_older_copy(stored_run, **changes):
    confirmed = stored_run.result.created.replace(year=2020)
    save_modified_copy(stored_run, key="old", confirmed=confirmed, **changes)


def test_rows_are_sorted_by_recall_at_100_unless_sort_is_set(run_learner):
    stored_run = run_learner("random", results="scratch")
    stored_run.result.params.update(one={}, two={}, three={})
    save_modified_copy(
        stored_run, key="a", learner="one", metrics={"recall@100": 0.2, "map:new": 0.9}
    )
    save_modified_copy(
        stored_run, key="b", learner="two", metrics={"recall@100": 0.3, "map:new": 0.1}
    )
    save_modified_copy(stored_run, key="c", learner="three", metrics={"hit@1": 1.0})
    assert [row["Method"] for row in read_tables()[0]] == ["two", "one", "three"]
    assert [row["Method"] for row in read_tables(sort="MAP:new")[0]] == ["one", "two", "three"]
    with pytest.raises(cbench.CbenchError, match="Did you mean 'recall@100'"):
        read_tables(sort="recall@10")


def test_each_dataset_and_split_has_a_separate_table(run_learner, tmp_path):
    run_learner("random")
    run_learner("raw")
    run_learner("random", split="test")
    run_learner(
        "random",
        data=Catalogue.create_clustered(seed=1).write_directory(tmp_path / "other" / "data"),
    )
    assert sorted(map(len, read_tables())) == [1, 1, 2]


def test_seeds_are_deduplicated_and_averaged(run_learner):
    map_values = [run_learner("random", seed=seed).metrics["map"] for seed in (0, 1)]
    hit_rate = run_learner("random", metrics=["map", "hit@1"]).metrics["hit@1"]
    ((row,),) = read_tables()
    assert row["Seeds"] == "2"
    assert row["map"] == f"{sum(map_values) / 2:.4f}"
    assert row["hit@1"] == f"{hit_rate:.4f} (1 of 2 seeds)"


def test_settings_distinguish_params_features_and_training_lists(
    catalogue, run_learner, data_directory
):
    run_learner("omks")
    run_learner("omks", params={"C": 1, "scale": 0.5})
    assert {row["Settings"] for row in read_tables()[0]} == {"", "C=1.0, scale=0.5"}
    catalogue.features["visual"]["v000"] += 1
    run_learner("omks", data=catalogue.write_directory(data_directory))
    catalogue.lists["train"]["v000"] = []
    run_learner("omks", data=catalogue.write_directory(data_directory))
    assert len({row["Settings"] for row in read_tables()[0]}) == 4


@pytest.mark.parametrize("changes", [{"code": {"cbench": "old"}}, {"versions": {"torch": "1"}}])
def test_superseded_results_are_counted_but_not_averaged(run_learner, changes):
    stored_run = run_learner("random")
    save_older_copy(stored_run, seed=1, metrics={"map": 1.0}, **changes)
    ((row,),) = read_tables()
    assert row["Seeds"] == "1"
    assert row["map"] == f"{stored_run.metrics['map']:.4f}"
    assert "superseded by those of newer code or libraries: 1." in cbench.leaderboard()


def test_method_that_ran_on_older_shared_code_is_labelled(run_learner):
    stored_run = run_learner("popularity")
    save_older_copy(stored_run, learner="other", params={"other": {}}, code={"cbench": "old"})
    settings = {row["Method"]: row["Settings"] for row in read_tables()[0]}
    assert settings == {"popularity": "", "other": "ran on an older cbench"}


def test_result_becomes_current_again_when_code_is_reverted(run_learner):
    stored_run = run_learner("random")
    later_time = stored_run.result.created + timedelta(microseconds=1)
    save_modified_copy(
        stored_run,
        key="new",
        confirmed=later_time,
        metrics={"map": 1.0},
        code={"cbench": "abandoned"},
    )
    assert read_tables()[0][0]["map"] == "1.0000"
    assert run_learner("random").cached
    assert read_tables()[0][0]["map"] == f"{stored_run.metrics['map']:.4f}"


def test_seeds_of_an_in_memory_plugin_form_one_row(run_learner):
    plugin = create_scoring_plugin(
        lambda query_ids, candidate_ids: [[0] * len(candidate_ids)] * len(query_ids)
    )
    run_learner("custom", plugin)
    run_learner("custom", plugin, seed=1)
    assert read_tables()[0][0]["Seeds"] == "2"


def test_defaults_that_differ_between_rows_are_displayed(run_learner):
    stored_run = run_learner("raw")
    params = stored_run.result.params
    save_older_copy(stored_run, params={**params, "raw": {**params["raw"], "pool": 2}})
    assert {row["Settings"] for row in read_tables()[0]} == {"pool=1", "pool=2"}


def test_metrics_option_restricts_the_columns(run_learner):
    run_learner("random")
    headers = list(read_tables(metrics=["map"])[0][0])[1:]
    assert headers == ["#", "Method", "Settings", "map", "95%", "Top", "Seeds", "Seconds", "MiB"]


def test_dataset_title_is_escaped(run_learner):
    save_modified_copy(run_learner("random", results="scratch"), title="a|b <script>\n*x_y*")
    assert r"## a\|b \<script\> \*x\_y\*, val" in cbench.leaderboard()


def test_corrupt_result_file_is_reported_and_skipped(run_learner, caplog):
    run_learner("random", save="results/model")
    Path("results/broken.json").write_text("[1, 2")
    assert len(read_tables()[0]) == 1
    assert "broken.json is corrupt" in caplog.text
    assert "model.json" not in caplog.text
