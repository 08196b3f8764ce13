"""Benchmarks `cbench data from-log` on a synthetic log of 20 million rows and 50,000 items."""

import json

import numpy as np
import polars as pl
import pytest

from tests.benchmarks.measurement import measure_command

ROW_COUNT = 20_000_000
ITEM_COUNT = 50_000
USER_COUNT = 500_000
CHUNK_COUNT = 20
SECONDS_PER_YEAR = 365 * 86_400


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    """A CSV log in which item popularity and user activity follow power laws.

    Items are released over five years, and the event rate of each then decays exponentially.
    """
    rng = np.random.default_rng(0)
    item_weights = (np.arange(ITEM_COUNT) + 10.0) ** -0.9
    user_weights = (np.arange(USER_COUNT) + 20.0) ** -0.8
    release_times = 1.5e9 + rng.uniform(0, 5 * SECONDS_PER_YEAR, ITEM_COUNT)
    chunk_size = ROW_COUNT // CHUNK_COUNT
    path = tmp_path_factory.mktemp("log") / "log.csv"
    with path.open("wb") as file:
        for chunk_index in range(CHUNK_COUNT):
            item_ids = rng.choice(ITEM_COUNT, chunk_size, p=item_weights / item_weights.sum())
            user_ids = rng.choice(USER_COUNT, chunk_size, p=user_weights / user_weights.sum())
            delays = rng.exponential(SECONDS_PER_YEAR / 12, chunk_size)
            timestamps = (release_times[item_ids] + delays).astype(int)
            chunk = pl.DataFrame({"userId": user_ids, "movieId": item_ids, "timestamp": timestamps})
            chunk.write_csv(file, include_header=chunk_index == 0)
    yield path
    path.unlink()


@pytest.mark.parametrize("options", [(), ("--random",)], ids=["temporal split", "random split"])
def test_import_of_20_million_rows_stays_within_2_minutes_and_4_gb(benchmark, log_path, options):
    command = ("data", "from-log", log_path, "--out", "out", "--json", *options)
    stdout, seconds, peak_bytes = benchmark.pedantic(measure_command, command)
    report = json.loads(stdout)
    benchmark.extra_info["peak_memory"] = peak_bytes
    print(f"\n{ROW_COUNT:,} rows: {seconds:.0f} s, {peak_bytes / 1e9:.2f} GB, {report['splits']}")
    assert report["rows"] == ROW_COUNT
    assert sum(split["items"] for split in report["splits"].values()) > 0.95 * ITEM_COUNT
    assert seconds < 120
    assert peak_bytes < 4e9
