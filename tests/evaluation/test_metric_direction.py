"""Tests model selection and reporting with a metric that declares `lower_is_better`.

`error` is the negated `map`, so minimising it must select the same model as maximising `map`.
"""

import csv
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import cbench
from cbench_metrics.values import compute_average_precision
from tests.support.catalogue import Plugin
from tests.support.stored_results import TEMPLATE_RESULT, write_result

ERROR_PLUGIN = Plugin(
    cbench.Evaluator(
        "error",
        lambda ranks, k: -compute_average_precision(ranks, k),
        cutoff="none",
        lower_is_better=True,
    )
)


def score_clusters(queries, candidates):
    """Return 1 for each pair in the same cluster of the synthetic catalogue, or else 0."""
    query_clusters = np.array([int(item[1:]) % 5 for item in queries.ids])
    candidate_clusters = np.array([int(item[1:]) % 5 for item in candidates.ids])
    return 1.0 * (query_clusters[:, None] == candidate_clusters)


def test_result_records_the_direction(run_learner, data_directory):
    options = {"metrics": ["error", "map", "error:new"]}
    result = run_learner("raw", ERROR_PLUGIN, export="export", **options).result
    external_run = cbench.store_ranking(
        "export/run.txt", "copy", data=data_directory, plugins=[ERROR_PLUGIN], **options
    )
    assert result.lower_is_better == ["error", "error:new"]
    assert external_run.result.lower_is_better == ["error", "error:new"]


def test_early_stopping_and_hyperparameter_selection_prefer_the_lowest_value(run_learner):
    class BestAtThirdEpochModel(cbench.EpochModel):
        def start(self, training):
            self.step_count = 0
            return 1

        def step(self):
            self.step_count += 1
            return 1.0

        def select_hyperparameters(self, objective):
            untrained_value = objective()
            self.step_count = 3
            self.details["prefers_trained"] = objective() > untrained_value

        def score(self, queries, candidates):
            return score_clusters(queries, candidates) * (self.step_count == 3)

    plugin = Plugin(cbench.Learner("third", BestAtThirdEpochModel, params=cbench.EpochParams))
    details = run_learner(
        "third", plugin, ERROR_PLUGIN, params={"objective": "error"}
    ).result.details
    assert details["epochs"] == 3
    assert details["prefers_trained"]
    assert all(point["objective"] < 0 for point in details["search"])


def test_ensemble_selects_the_weights_with_the_lowest_value(run_learner):
    def fit_ensemble(objective):
        params = {"learners": "raw+ridge+popularity", "objective": objective}
        return run_learner("ensemble", ERROR_PLUGIN, params=params).result.details

    expected = fit_ensemble("map")
    actual = fit_ensemble("error")
    assert len({point["objective"] for point in actual["curve"]}) > 1
    expected_weights = [member["weight"] for member in expected["members"]]
    assert [member["weight"] for member in actual["members"]] == expected_weights


def test_tune_minimises_the_objective_in_sampling_and_selection(data_directory):
    class NoiseParams(cbench.Params):
        noise: Annotated[float, cbench.Range(0.2, 5.0)] = 5.0

    def tune_noise(objective):
        noise_levels = []

        class NoisyModel(cbench.Model):
            def fit(self, training):
                noise_levels.append(self.params.noise)

            def score(self, queries, candidates):
                scores = score_clusters(queries, candidates)
                return scores + np.random.default_rng(0).normal(0, self.params.noise, scores.shape)

        plugins = [
            ERROR_PLUGIN,
            Plugin(cbench.Learner("noisy", NoisyModel, needs=(), params=NoiseParams)),
        ]
        # The sampler draws its first 10 trials independently of the objective.
        run = cbench.tune(
            "noisy", data=data_directory, trials=14, objective=objective, plugins=plugins
        )
        return run.result.tuning, noise_levels

    expected_record, expected_levels = tune_noise("map")
    actual_record, actual_levels = tune_noise("error")
    assert actual_levels == expected_levels
    assert actual_record["value"] == pytest.approx(-expected_record["value"])
    assert actual_record["value"] < actual_record["untuned"]


@pytest.fixture
def error_results():
    """Stored results without their plugin. `accurate` has the lower error on 19 of 20 queries."""
    errors = np.linspace(1, 2, 20)
    write_result("accurate", {"error": errors}, lower_is_better=["error"])
    write_result("inaccurate", {"error": [0.5, *(errors[1:] + 1)]}, lower_is_better=["error"])


def read_leaderboard_rows(**options):
    return list(csv.DictReader(cbench.leaderboard(format="csv", **options).splitlines()))


def test_lowest_mean_is_first_and_marked_as_leader(error_results):
    write_result("unevaluated", [0.5, 0.6])
    rows = read_leaderboard_rows(sort="error")
    assert [row["method"] for row in rows] == ["accurate", "inaccurate", "unevaluated"]
    assert [row["error top"] for row in rows] == ["leader", "", ""]
    assert rows[0]["error lower is better"] == "1"


def test_each_column_has_its_own_direction():
    values = np.linspace(0.1, 0.2, 20)
    write_result("high", {"map": values + 0.5, "error": values + 0.5}, lower_is_better=["error"])
    write_result("low", {"map": values, "error": values}, lower_is_better=["error"])
    rows = read_leaderboard_rows(metrics=["map", "error"])
    assert [(row["method"], row["map top"], row["error top"]) for row in rows] == [
        ("high", "leader", ""),
        ("low", "", "leader"),
    ]


def test_newest_result_determines_the_direction():
    later_time = TEMPLATE_RESULT.confirmed + timedelta(days=1)
    write_result("old", {"error": [3, 4]})
    write_result("new", {"error": [1, 2]}, lower_is_better=["error"], confirmed=later_time)
    assert [row["method"] for row in read_leaderboard_rows()] == ["new", "old"]


def test_latex_bolds_the_lowest_mean(error_results):
    assert re.findall(r"\\textbf\{(.*?)\}", cbench.leaderboard(format="latex")) == ["1.5000"]


def test_table_and_plot_state_the_direction(error_results):
    cbench.write_leaderboard("board.md")
    (plot_path,) = Path().glob("board.*.time.svg")
    assert "| error (lower is better) |" in Path("board.md").read_text("utf-8")
    assert "error (lower is better)" in plot_path.read_text("utf-8")


def test_first_click_on_the_html_header_sorts_ascending(error_results, browser_page):
    browser_page.set_content(cbench.leaderboard(format="html"))
    browser_page.get_by_role("button", name=re.compile("^error")).click()
    assert browser_page.locator("tbody td:nth-child(2)").all_inner_texts() == [
        "accurate",
        "inaccurate",
    ]


def test_compare_counts_lower_values_as_wins(error_results, invoke_command):
    comparison = cbench.compare("accurate", "inaccurate")
    assert (comparison.wins, comparison.losses) == (19, 1)
    assert comparison.difference == pytest.approx((0.5 - 19) / 20)
    assert "error (lower is better)" in invoke_command("compare", "accurate", "inaccurate")
