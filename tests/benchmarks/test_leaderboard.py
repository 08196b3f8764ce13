"""Benchmarks `cbench leaderboard` on a large directory of synthetic results."""

import re
from pathlib import Path

import numpy as np
import pytest

from cbench.registry.components import RELEVANCE_METRICS
from tests.support.stored_results import write_result

RESULT_COUNT = 1000
QUERY_COUNT = 700
BEST_ROW_INDEX = 7


def write_results(seed_count):
    """Store `RESULT_COUNT` results, `seed_count` per row. One row scores significantly higher."""
    rng = np.random.default_rng(0)
    query_ids = [f"q{index:04}" for index in range(QUERY_COUNT)]
    constant_params = {f"other{index}": index for index in range(12)}
    for result_index in range(RESULT_COUNT):
        row_index, seed = divmod(result_index, seed_count)
        offset = 0.4 if row_index == BEST_ROW_INDEX else 0
        query_values = {
            name: rng.random(QUERY_COUNT) / 2 + offset for name in RELEVANCE_METRICS[:-1]
        }
        params = {"omks": {"C": row_index, **constant_params}}
        write_result("omks", query_values, seed, ids=query_ids, params=params, changed=["omks.C"])


def delete_leaderboard_files():
    for path in Path().glob("board.*"):
        path.unlink()


def read_result_rows(path):
    """Return the table rows that contain a confidence interval, from markdown or HTML `path`."""
    text = path.read_text("utf-8")
    if path.suffix == ".html":
        rows = re.findall(r"<tr\b.*?</tr>", text, re.DOTALL)
    else:
        rows = text.splitlines()
    return [row for row in rows if "±" in row]


@pytest.mark.parametrize(
    ("seed_count", "output_name"), [(1, "board.md"), (5, "board.md"), (5, "board.html")]
)
def test_1000_results_render_within_5_seconds(benchmark, cli, seed_count, output_name):
    """Each result has 700 queries and 13 metrics. Significance tests and plots are included."""
    write_results(seed_count)
    command = ("leaderboard", "--out", output_name)
    process = benchmark.pedantic(cli, command, setup=delete_leaderboard_files, rounds=3)
    assert (process.returncode, process.stderr) == (0, "")
    rows = read_result_rows(Path(output_name))
    seconds = benchmark.stats["median"]
    print(f"\n{RESULT_COUNT:,} results as {len(rows):,} rows in {output_name}: {seconds:.2f} s")
    assert len(rows) == RESULT_COUNT // seed_count
    assert f"C={BEST_ROW_INDEX}" in rows[0]
    assert not any("≈" in row for row in rows)
    assert seconds < 5
