"""Leaderboard documents: significance marks, selection, escaping and `--check`."""

import csv
import io
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import cbench
from tests.support.stored_results import write_result

MARKUP_NAMES = ["a|b", "<script>alert(1)</script>", "=1+1", "_x_y_", "$5 & 9% \\x $"]
RNG = np.random.default_rng(0)
BASE_VALUES = RNG.random(60) / 2
VALUES_BY_METHOD = {
    name: BASE_VALUES + offset + RNG.normal(0, 0.03, 60)
    for name, offset in {"best": 0.205, "close": 0.2, "middle": 0.1, "worst": 0}.items()
}


@pytest.fixture
def result_paths():
    """The paths of stored results for VALUES_BY_METHOD."""
    return {
        name: write_result(name, {"map": values, "recall@1": values / 2, "recall@5": 1 - values})
        for name, values in VALUES_BY_METHOD.items()
    }


@pytest.fixture
def markup_results():
    """Stored results for MARKUP_NAMES, in ascending order of map."""
    fit_seconds = [9, 100, 20, 1, 3]
    for index, name in enumerate(MARKUP_NAMES):
        values = {
            "map": BASE_VALUES + 0.1 * index,
            "recall@1": BASE_VALUES,
            "recall@5": BASE_VALUES,
        }
        write_result(name, values, timings={"fit": fit_seconds[index]})


def read_records(**options):
    return list(csv.DictReader(io.StringIO(cbench.leaderboard(format="csv", **options))))


def read_column(header, **options):
    return [record[header] for record in read_records(**options)]


class TestSignificanceMarks:
    def test_marks_match_scipy_with_the_step_down_correction(self, result_paths):
        best_values = VALUES_BY_METHOD["best"]
        close_values = VALUES_BY_METHOD["close"]
        assert read_column("map top") == ["leader", "undecided", "", ""]
        # Two rows remain at the last step, so the p-value is not adjusted.
        p_value = stats.ttest_rel(best_values, close_values).pvalue
        assert float(read_column("map p")[1]) == pytest.approx(p_value, rel=0.01)
        p_value = stats.ttest_rel(best_values, VALUES_BY_METHOD["middle"]).pvalue
        assert 2 * p_value <= float(read_column("map p")[2]) <= 6 * p_value
        margin = stats.sem(close_values) * stats.t.ppf(0.975, 59)
        expected_row = f"| 2 | close |  | {close_values.mean():.4f} | ±{margin:.4f}† | ≈ | 1 |"
        assert expected_row in cbench.leaderboard()

    def test_significantly_worse_row_with_two_seeds_has_no_leader_mark_or_bold_text(self):
        rng = np.random.default_rng(0)
        for seed in (0, 1):
            write_result("best", VALUES_BY_METHOD["best"], seed)
            write_result("close", VALUES_BY_METHOD["close"], seed)
            write_result("random", rng.random(60) / 10, seed)
        assert read_column("map top") == ["leader", "undecided", ""]
        latex_lines = cbench.leaderboard(format="latex").splitlines()
        bold_methods = [line.split(" & ")[1] for line in latex_lines if "textbf" in line]
        assert bold_methods == ["best", "close"]

    @pytest.mark.parametrize("reference_index", [1, 2, 3])
    def test_p_value_of_leader_and_reference_is_equal_in_both_columns(
        self, result_paths, reference_index
    ):
        records = read_records(reference=reference_index + 1)
        assert records[0]["map p vs reference"] == records[reference_index]["map p"]

    def test_each_selected_metric_has_a_separate_leader(self, result_paths):
        assert read_column("recall@5 top", metrics=["map", "recall@5"]) == ["", "", "", "leader"]

    def test_high_seed_variance_makes_a_difference_non_significant(self):
        for seed, offset in enumerate([0, 0.1, 0.4]):
            write_result("noisy", BASE_VALUES + offset, seed)
        write_result("stable", BASE_VALUES)
        assert read_column("map top") == ["leader", "undecided"]

    def test_values_are_paired_by_id(self):
        write_result("a", [0.1, 0.5, 0.9], ids=["x", "y", "z"])
        write_result("b", [0.89, 0.09, 0.49], ids=["z", "x", "y"])
        assert read_column("map top") == ["leader", ""]

    def test_row_with_different_query_ids_is_not_tested(self, caplog):
        write_result("a", [0.5, 0.9], ids=["x", "y"])
        write_result("b", [0.1, 0.2], ids=["x", "z"])
        assert re.search(r"\| b \|.*\| \? \|", cbench.leaderboard())
        assert "for different queries" in caplog.text

    def test_sampling_unit_comes_from_the_metric(self):
        for name, value in (("a", 0.5), ("b", 0.4)):
            write_result(name, [value], unit="run")
            write_result(name, BASE_VALUES, unit="concept", directory="concept_results")
        assert "over concepts and seeds" in cbench.leaderboard("concept_results")
        assert "No intervals or tests" in cbench.leaderboard()
        comparison = cbench.compare("a", "b")
        assert comparison.difference == pytest.approx(0.1)
        assert comparison.interval is None
        assert comparison.p is None

    def test_tuned_seeds_form_one_separate_row_regardless_of_selected_params(self):
        tuning = {"trials": 30, "seconds": 1234.5, "objective": "map", "searched": ["a.x"]}
        for seed in (0, 1):
            write_result(
                "a", BASE_VALUES, seed, tuning=tuning, params={"a": {"x": seed}}, changed=["a.x"]
            )
        write_result("a", BASE_VALUES, params={"a": {"x": 0}})
        assert read_column("settings") == ["", "tuned for map: 30 trials in 1,234 s"]
        assert read_column("seeds") == ["1", "2"]

    def test_values_from_an_older_evaluator_are_not_tested(self):
        write_result("old", BASE_VALUES + 0.5, evaluators={"map": "a"})
        write_result("new", BASE_VALUES, evaluators={"map": "b"}, confirmed=datetime.now(UTC))
        row_lines = [line for line in cbench.leaderboard().splitlines() if re.match(r"\| \d", line)]
        assert [("?" in line, "★" in line) for line in row_lines] == [(True, False), (False, True)]
        with pytest.raises(cbench.CbenchError, match="old was evaluated with an older version"):
            cbench.compare("old", "new")


class TestSelection:
    def test_row_number_does_not_depend_on_the_selected_metrics(self):
        write_result("a", {"recall@100": BASE_VALUES + 0.1, "map": BASE_VALUES})
        write_result("b", {"recall@100": BASE_VALUES, "map": BASE_VALUES + 0.1})
        assert "| 2 | b |" in cbench.leaderboard(metrics=["map"])
        assert cbench.compare(1, 2, metric="map").b.name == "b"

    def test_hiding_rows_changes_neither_row_numbers_nor_p_values(self, result_paths):
        all_records = read_records()
        assert read_records(rows=["middle", 1]) == [all_records[0], all_records[2]]

    def test_reference_row_is_displayed_and_tested_against(self, result_paths):
        document = cbench.leaderboard(rows=["best", "worst"], reference="middle")
        best_difference = np.mean(VALUES_BY_METHOD["best"] - VALUES_BY_METHOD["middle"])
        worst_difference = np.mean(VALUES_BY_METHOD["worst"] - VALUES_BY_METHOD["middle"])
        expected_cells = [f"+{best_difference:.4f} ↑", f"{worst_difference:.4f} ↓"]
        assert re.findall(r"\| (\S+ [↑↓≈]) \|", document) == expected_cells
        assert "| 3 | middle |" in document

    def test_tables_are_filtered_by_dataset_split_and_row(self):
        write_result("a", BASE_VALUES, title="one", task="1")
        write_result("b", BASE_VALUES, title="two", task="2")
        write_result("c", BASE_VALUES, title="two", task="3", split="test")
        assert read_column("method", datasets="two") == ["c", "b"]
        assert read_column("method", datasets="two", split="val") == ["b"]
        assert read_column("method", rows="a") == ["a"]

    @pytest.mark.parametrize(
        ("options", "expected_message"),
        [
            ({"rows": ["bets"]}, "Did you mean 'best'"),
            ({"reference": 9}, "Unknown row '9'"),
            ({"datasets": ["x"]}, "Unknown stored dataset"),
            ({"split": "test"}, "Choose from: val"),
            ({"format": "htm"}, "Did you mean 'html'"),
        ],
    )
    def test_unknown_option_value_is_rejected(self, result_paths, options, expected_message):
        with pytest.raises(cbench.CbenchError, match=expected_message):
            cbench.leaderboard(**options)


class TestCorruptFiles:
    def test_truncated_value_file_is_reported_and_affects_only_its_row(self, result_paths, caplog):
        (values_path,) = Path("results").glob("*close*.parquet")
        values_path.write_bytes(values_path.read_bytes()[:99])
        assert read_column("map top") == ["leader", "", "", ""]
        assert read_column("map margin")[1] == ""
        assert values_path.name in caplog.text

    @pytest.mark.parametrize(
        "changes",
        [
            {"metrics": {"map": float("nan")}},
            {"metrics": {"map@x": 0.1}},
            {"metrics": {"map": 0.01}},
            {"confirmed": "2020-01-01T00:00:00"},
        ],
    )
    def test_corrupt_result_is_reported_and_affects_only_its_row(
        self, result_paths, caplog, changes
    ):
        result_path = result_paths["worst"]
        result_path.write_text(json.dumps(json.loads(result_path.read_text()) | changes))
        assert read_column("map top")[:3] == ["leader", "undecided", ""]
        assert f"{result_path.name} is corrupt" in caplog.text


class TestEscaping:
    def test_markdown_and_plots_escape_method_names(self, markup_results):
        cbench.write_leaderboard("my board.md")
        document = Path("my board.md").read_text("utf-8")
        for escaped_name in (r"a\|b", r"\<script\>alert(1)\</script\>", "=1+1", r"\_x\_y\_"):
            assert f"| {escaped_name} |" in document
        links = re.findall(r"\]\((my%20board\S+svg)\)", document)
        assert len(links) == 2
        for link in links:
            plot_text = "".join(ElementTree.parse(link.replace("%20", " ")).getroot().itertext())
            assert all(name in plot_text for name in MARKUP_NAMES)

    def test_csv_escapes_formulas(self, markup_results):
        assert read_column("method")[::-1] == [*MARKUP_NAMES[:2], "'=1+1", *MARKUP_NAMES[3:]]

    def test_latex_escapes_special_characters(self, markup_results):
        document = cbench.leaderboard(format="latex")
        escaped_names = (r"a\textbar{}b", r"\_x\_y\_", r"\$5 \& 9\% \textbackslash{}x \$", "=1+1")
        for escaped_name in escaped_names:
            assert f"& {escaped_name} &" in document
        assert "<" not in document
        assert document.isascii()
        row_lines = [line for line in document.splitlines() if line.endswith("\\")]
        assert len({line.count(" & ") for line in row_lines}) == 1

    def test_html_escapes_names_sorts_rows_and_is_self_contained(
        self, markup_results, browser_page
    ):
        cbench.write_leaderboard("board.html")
        events = []
        for event_name in ("dialog", "pageerror", "request"):
            browser_page.on(event_name, lambda event: events.append(event))
        page_url = Path("board.html").resolve().as_uri()
        browser_page.goto(page_url)

        def read_row_order():
            names = browser_page.locator("tbody td:nth-child(2)").all_text_contents()
            return [MARKUP_NAMES.index(name) for name in names]

        seconds_button = browser_page.get_by_role("button", name=re.compile("^Seconds"))
        assert read_row_order() == [4, 3, 2, 1, 0]
        seconds_button.click()
        assert read_row_order() == [1, 2, 0, 4, 3]
        seconds_button.click()
        assert read_row_order() == [3, 4, 0, 2, 1]
        is_image_loaded = browser_page.evaluate(
            "[...document.images].map(image => image.naturalWidth > 0)"
        )
        assert is_image_loaded == [True, True]
        assert [event.url for event in events] == [page_url]

    def test_html_escapes_titles_settings_and_notes(self):
        markup = '"><script>alert(1)</script>'
        write_result("a", BASE_VALUES, title=markup)
        write_result("b", BASE_VALUES, title=markup, params={"b": {"x": markup}}, changed=["b.x"])
        document = cbench.leaderboard(format="html", reference="b")
        assert "<script>alert" not in document
        assert document.count("&gt;&lt;script&gt;alert(1)") == 3


class TestOutputFiles:
    def test_check_exits_with_1_and_writes_nothing_when_stale(self, result_paths, cli):
        cbench.write_leaderboard("board.md")
        command = ("leaderboard", "--out", "board.md", "--check")
        assert cli(*command).returncode == 0
        original_bytes = Path("board.md").read_bytes()
        write_result("new", BASE_VALUES)
        process = cli(*command)
        assert process.returncode == 1
        assert Path("board.md").read_bytes() == original_bytes
        assert "board.md is stale" in process.stderr

    def test_check_ignores_line_endings_and_plot_rendering_but_not_missing_plots(
        self, result_paths
    ):
        board_path, recall_path, time_path = cbench.write_leaderboard("board.md")
        original_plot = recall_path.read_bytes()
        board_path.write_bytes(board_path.read_bytes().replace(b"\n", b"\r\n"))
        time_path.write_bytes(time_path.read_bytes().replace(b"<g ", b"<g  "))
        assert cbench.write_leaderboard("board.md", check=True) == []
        recall_path.unlink()
        assert cbench.write_leaderboard("board.md", check=True) == [recall_path]
        assert cbench.write_leaderboard("board.md") == [recall_path]
        assert recall_path.read_bytes() == original_plot

    def test_check_ignores_the_image_data_in_html(self, result_paths):
        (page_path,) = cbench.write_leaderboard("board.html")
        document = page_path.read_text("utf-8")
        assert document.count("base64,") == 2
        page_path.write_text(document.replace("base64,", "base64,AAAA"), "utf-8")
        assert cbench.write_leaderboard("board.html", check=True) == []

    def test_only_obsolete_plots_of_the_same_leaderboard_are_deleted(self):
        write_result("a", BASE_VALUES)
        for file_name in ("board.0123abcd.time.svg", "board.logo.svg"):
            Path(file_name).write_text("<svg>cbench-plot-0123456789abcdef</svg>")
        cbench.write_leaderboard("board.md")
        assert not Path("board.0123abcd.time.svg").exists()
        assert Path("board.logo.svg").exists()

    @pytest.mark.parametrize("file_name", ["board.html", "board.csv", "board.tex"])
    def test_check_detects_a_new_result_in_other_formats(self, file_name):
        write_result("a", BASE_VALUES)
        cbench.write_leaderboard(file_name)
        assert cbench.write_leaderboard(file_name, check=True) == []
        write_result("b", BASE_VALUES)
        assert cbench.write_leaderboard(file_name, check=True) == [Path(file_name).resolve()]

    def test_page_from_version_0_4_is_recognised_as_previous_output(self, data_directory):
        write_result("a", BASE_VALUES)
        # In a dataset, a file without a document suffix is overwritten only if it is recognised.
        page_path = data_directory / "board.page"
        page_path.write_text("<p>Notes</p>")
        with pytest.raises(cbench.CbenchError, match="not an earlier output"):
            cbench.write_leaderboard(page_path, format="html")
        page_path.write_text(
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            "<title>Leaderboard</title>\n"
        )
        assert cbench.write_leaderboard(page_path, format="html") == [page_path.resolve()]
        write_result("b", BASE_VALUES)
        assert cbench.write_leaderboard(page_path, format="html") == [page_path.resolve()]

    def test_committed_leaderboards_match_the_committed_results(self):
        leaderboards_directory = Path(__file__).parents[2] / "leaderboards"
        results_directories = [path for path in leaderboards_directory.iterdir() if path.is_dir()]
        assert results_directories
        for directory in results_directories:
            assert cbench.write_leaderboard(f"{directory}.md", directory, check=True) == []
