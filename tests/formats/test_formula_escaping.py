"""Ids that a spreadsheet would evaluate stay text in exported CSV, and `score` restores them."""

import csv
from pathlib import Path

import numpy as np
import pytest

import cbench
from cbench.formats.formula_escaping import escape_formula, unescape_formula

FORMULA_IDS = ["=1+1", "@SUM(A1)", "+44", "-2+3", "'=1+1"]
METRICS = ["recall@5", "map@20", "hit@2"]


@pytest.fixture
def formula_dataset():
    """Write a dataset with formula-like ids among both its queries and its candidates."""
    ids = [*FORMULA_IDS[:3], *(f"v{index}" for index in range(12)), *FORMULA_IDS[3:]]
    directory = Path("formulas")
    (directory / "split").mkdir(parents=True)
    (directory / "features").mkdir()
    (directory / "features/ids.txt").write_text("\n".join(ids))
    np.save(directory / "features/f.npy", np.random.default_rng(0).random((len(ids), 4)))
    for split, queries in {"train": ids[:10], "val": ids[10:]}.items():
        (directory / f"split/{split}.csv").write_text("\n".join(queries))
        rows = [
            ",".join([query, *(item for item in (ids[index % 3], ids[9 - index]) if item != query)])
            for index, query in enumerate(queries)
        ]
        (directory / f"relevance_{split}.csv").write_text("\n".join(rows))
    return directory


@pytest.mark.parametrize(
    ("item", "expected_cell"),
    [("=1+1", "'=1+1"), ("'=1+1", "''=1+1"), ("-a1_b", "-a1_b"), ("'tis", "'tis"), ("a=b", "a=b")],
)
def test_escaping_is_reversible(item, expected_cell):
    assert escape_formula(item) == expected_cell
    assert unescape_formula(expected_cell) == item


def test_exported_csv_has_no_formula_cell(formula_dataset):
    cbench.run("raw", data=formula_dataset, export="out")
    for name in ("ranking.csv", "relevance.csv"):
        rows = csv.reader(Path("out", name).read_text().splitlines())
        cells = {cell for row in rows for cell in row}
        assert {f"'{item}" for item in FORMULA_IDS} <= cells
        assert not [cell for cell in cells if cell[0] in "=+-@"]


@pytest.mark.parametrize("ranking", ["ranking.csv", "run.txt"])
@pytest.mark.parametrize("truth", ["relevance.csv", "qrels.txt"])
def test_escaped_export_reproduces_the_metrics_of_the_run(formula_dataset, ranking, truth):
    expected = cbench.run("raw", data=formula_dataset, export="out", metrics=METRICS).metrics
    scores = cbench.score(f"out/{ranking}", f"out/{truth}", metrics=METRICS)
    assert scores.metrics == pytest.approx(expected)


def test_escaped_ranking_matches_the_ids_of_the_dataset(formula_dataset):
    expected = cbench.run("raw", data=formula_dataset, export="out", metrics=METRICS).metrics
    stored_run = cbench.store_ranking(
        "out/ranking.csv", "external", data=formula_dataset, metrics=METRICS
    )
    assert stored_run.metrics == pytest.approx(expected)
