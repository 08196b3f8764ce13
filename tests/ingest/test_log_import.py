"""Tests `from_log` against a set-based reference. All logs except MovieLens are synthetic."""

import csv
import gzip
import stat
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cbench
from cbench import CbenchError
from cbench.runtime import files

SPLITS = ("train", "val", "test")
HEADER = "userId,movieId,rating,timestamp"


@pytest.fixture
def log_rows():
    """Events of 150 items, released in sequence and with decaying rates. Some pairs repeat."""
    rng = np.random.default_rng(0)
    items = rng.integers(150, size=3000)
    times = 1_700_000_000 + 1000 * items + rng.exponential(9000, 3000).astype(int)
    users = (rng.random(3000) ** 2 * 300).astype(int)
    ratings = rng.integers(1, 11, 3000) / 2
    # Ids such as 7 and 007 are different items.
    item_ids = [f"{item // 2:03}" if item % 2 else str(item // 2) for item in items]
    return [
        (f"u{user}", item, float(rating), int(time))
        for user, item, rating, time in zip(users, item_ids, ratings, times, strict=True)
    ]


@pytest.fixture
def log_path(log_rows, tmp_path):
    return write_log(log_rows, tmp_path / "log.csv")


def join_cells(row, delimiter=","):
    return delimiter.join(map(str, row))


def quote_cells(row):
    return [f'"{cell}"' for cell in row]


def write_log(rows, path):
    path.write_text("\n".join([HEADER, *map(join_cells, rows)]) + "\n")
    return path


def read_rows(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


def read_lists(data_directory):
    """Return `{split: {query: list}}`, and assert that each split file lists the same queries."""
    lists = {}
    for name in SPLITS:
        rows = read_rows(data_directory / f"relevance_{name}.csv")
        lists[name] = {query: related_ids for query, *related_ids in rows}
        split_rows = read_rows(data_directory / "split" / f"{name}.csv")
        assert [item for (item,) in split_rows] == list(lists[name])
    return lists


def build_lists(log_path, output_directory, **options):
    cbench.from_log(
        log_path, output_directory, **{"least": {"rating": 2}, "force": True, **options}
    )
    return read_lists(output_directory)


def compute_squared_cosines(query, candidates, users_by_item):
    """Return the squared cosine of each other candidate that shares at least 2 users."""
    query_users = users_by_item[query]
    squared_cosines = {}
    for item in candidates - {query}:
        shared_count = len(query_users & users_by_item[item])
        if shared_count >= 2:
            # This is one division of small integers, so equal fractions are equal floats.
            squared_cosines[item] = shared_count**2 / (len(query_users) * len(users_by_item[item]))
    return squared_cosines


def assert_matches_reference(rows, min_rating, log_path, output_directory, random):
    report = cbench.from_log(
        log_path, output_directory, least={"rating": min_rating}, random=random
    )
    lists = read_lists(output_directory)
    first_times = defaultdict(lambda: np.inf)
    for _, item, _, time in rows:
        first_times[item] = min(first_times[item], time)
    start_time = -np.inf
    candidates = set()
    for name in SPLITS:
        end_time = float(report.splits[name].end or np.inf)
        users_by_item = defaultdict(set)
        for user, item, rating, time in rows:
            if rating >= min_rating and time < end_time:
                users_by_item[item].add(user)
        eligible_ids = {item for item, users in users_by_item.items() if len(users) >= 5}
        if not random:
            expected_ids = {item for item in eligible_ids if first_times[item] >= start_time}
            assert set(lists[name]) == expected_ids
        assert candidates.isdisjoint(lists[name])
        candidates |= set(lists[name])
        start_time = end_time
        for query, related_ids in lists[name].items():
            scores = compute_squared_cosines(query, candidates, users_by_item)
            assert len(set(related_ids)) == len(related_ids)
            expected_scores = sorted(scores.values(), reverse=True)[:30]
            assert [scores[item] for item in related_ids] == expected_scores
    if random:
        assert candidates == eligible_ids
    fractions = [len(lists[name]) / len(candidates) for name in SPLITS]
    assert fractions == pytest.approx([0.6, 0.2, 0.2], abs=0.02)
    excluded_ids = [item for ids in report.left_out.values() for item in ids]
    assert sorted([*candidates, *excluded_ids]) == sorted(first_times)


@pytest.mark.parametrize("random", [False, True])
def test_synthetic_log_matches_reference(log_rows, log_path, tmp_path, random):
    assert_matches_reference(log_rows, 2, log_path, tmp_path / "out", random)


@pytest.mark.parametrize("random", [False, True])
def test_movielens_matches_reference(find_real_data, tmp_path, random):
    log_path = find_real_data("watch-log") / "ratings.csv"
    rows = [
        (user, item, float(rating), int(time))
        for user, item, rating, time in read_rows(log_path)[1:]
    ]
    assert_matches_reference(rows, 3.5, log_path, tmp_path / "out", random)


@pytest.mark.parametrize("random", [False, True])
def test_lists_are_independent_of_row_order(log_rows, log_path, tmp_path, random):
    reversed_path = write_log(log_rows[::-1], tmp_path / "reversed.csv")
    expected = build_lists(log_path, tmp_path / "a", random=random)
    assert build_lists(reversed_path, tmp_path / "b", random=random) == expected


def test_later_events_do_not_change_earlier_splits(log_rows, log_path, tmp_path):
    ends = (1_700_080_000, 1_700_120_000)
    expected = build_lists(log_path, tmp_path / "a", ends=ends)
    log_rows.append(("u0", "rare", 5, 1_700_000_000))
    for item in ("rare", "1", "2", "50"):
        log_rows += [(f"late{index}", item, 5, ends[1]) for index in range(9)]
    actual = build_lists(write_log(log_rows, log_path), tmp_path / "b", ends=ends)
    assert actual["train"] == expected["train"]
    assert actual["val"] == expected["val"]


def test_tie_breaking_is_independent_of_ids_and_of_the_runner(tmp_path):
    ids = [f"v{index:03}" for index in range(300)]
    log_path = write_log(
        [(user, item, 5, 0) for user in range(5) for item in ids], tmp_path / "l.csv"
    )
    lists = build_lists(log_path, tmp_path / "out", random=True)
    listed_indices = [int(item[1:]) for items in lists["test"].values() for item in items]
    assert np.mean(listed_indices) == pytest.approx(150, abs=10)
    assert build_lists(log_path, tmp_path / "reseeded", random=True, seed=1) != lists
    np.savez("embeddings.npz", **{item: [index + 1] for index, item in enumerate(ids)})
    cbench.import_feature("embeddings.npz", tmp_path / "out", "text")
    run = cbench.run("random", data=tmp_path / "out", metrics=["recall@30"])
    assert run.metrics["recall@30"] == pytest.approx(30 / 239, abs=0.03)


def format_row_with_date(row, date_format):
    return join_cells([*row[:3], datetime.fromtimestamp(row[3], UTC).strftime(date_format)])


def format_row_with_utc_offset(row):
    """Format the time in a time zone that varies with the rating."""
    time_zone = timezone(timedelta(hours=row[2] - 3))
    return join_cells([*row[:3], datetime.fromtimestamp(row[3], time_zone).isoformat()])


@pytest.mark.parametrize(
    ("header", "format_row"),
    [
        ("\ufeffUSER_ID;Movie Id;Rating;Time", lambda row: join_cells(row, ";").replace(".", ",")),
        (
            "Export, 2024\n\nuser\titem\trating\tts\t\t",
            lambda row: join_cells(row, "\t") + "\t\t\n",
        ),
        ('"user","item","rating","time"', lambda row: join_cells(quote_cells(row)) + "\r"),
        ('"user", "item", "rating", "time"', lambda row: join_cells(quote_cells(row), ", ")),
        (HEADER, lambda row: join_cells(row, " , ") + f"\n,,,\n{HEADER}"),
        (HEADER, lambda row: format_row_with_date(row, "%Y-%m-%d %H:%M:%S")),
        (HEADER, lambda row: format_row_with_date(row, "%Y-%m-%dT%H:%M:%S.000Z")),
        (HEADER, format_row_with_utc_offset),
    ],
)
def test_csv_dialects_produce_identical_lists(log_rows, log_path, tmp_path, header, format_row):
    dialect_path = tmp_path / "dialect.csv"
    dialect_path.write_bytes("\n".join([header, *map(format_row, log_rows)]).encode())
    assert build_lists(dialect_path, tmp_path / "a") == build_lists(log_path, tmp_path / "b")


def test_parquet_and_csv_produce_identical_lists(log_rows, log_path, tmp_path):
    table = pl.DataFrame(log_rows, ["who", "what", "seen", "when"], orient="row")
    table.with_columns(
        pl.from_epoch("when"),
        pl.col("what").cast(pl.Categorical),
        pl.col("seen").cast(pl.Float32) / 10,
    ).write_parquet("log.parquet")
    options = {"user": "who", "item": "what", "time": "when", "least": {"seen": 0.35}}
    expected = build_lists(log_path, tmp_path / "a", least={"rating": 3.5})
    assert build_lists("log.parquet", tmp_path / "b", **options) == expected


@pytest.mark.parametrize(
    ("invalid_row", "message"),
    [
        (("", "1", 4, 5), "line 102: the column 'userId' is empty"),
        (("NULL", "1", 4, 5), "line 102: 'NULL' is a missing or corrupt user"),
        (("u", "7.2E+18", 4, 5), "line 102: '7.2E.18' is a missing or corrupt item"),
        (("u", "1", "good", 5), "line 102: the column 'rating' contains 'good'"),
        (("u", "1", 4, "01/02/2024"), "line 102: the column 'timestamp' contains '01/02/2024'"),
        (("u", "1", 3, 5, 1700000000), "line 102 has more cells than the header"),
    ],
)
def test_invalid_row_error_names_the_line(log_rows, log_path, tmp_path, invalid_row, message):
    log_rows.insert(100, invalid_row)
    with pytest.raises(CbenchError, match=message):
        build_lists(write_log(log_rows, log_path), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_ambiguous_column_error_names_the_option(log_path, tmp_path):
    log_path.write_text(log_path.read_text().replace("rating", "video"))
    with pytest.raises(CbenchError, match=r"--item. It could be 'movieId', 'video'"):
        cbench.from_log(log_path, tmp_path / "out")


def test_items_without_every_feature_are_excluded(log_rows, log_path, tmp_path, cli):
    cell_by_item = {item: f'"{item}, é; ""{item}"""' for _, item, _, _ in log_rows}
    rows = [(user, cell_by_item[item], rating, time) for user, item, rating, time in log_rows]
    write_log(rows, log_path)
    ids = [f'{item}, é; "{item}"' for item in sorted(cell_by_item)]
    for index, item in enumerate([*ids[1:], "unwatched"]):
        item_directory = tmp_path / "out" / "feature" / item
        item_directory.mkdir(parents=True)
        np.save(item_directory / f"{item}-a.npy", [index, 1.0])
    np.savez("b.npz", ids=ids[:-1], vectors=np.ones((149, 2)))
    cbench.import_feature("b.npz", "out", "b")

    report = cli.run_json(
        "data", "from-log", log_path, "--out", "out", "--least", "rating=2", "--random"
    )

    assert report["left_out"]["no_features"] == sorted([ids[0], ids[-1]])
    assert report["left_out"]["not_in_log"] == ["unwatched"]
    assert cbench.load_task("out").relevance == read_lists(tmp_path / "out")["train"]
    assert cbench.run("raw", data="out").result.candidates == 118


@pytest.fixture
def data_directory(log_rows, log_path, tmp_path):
    """A loadable dataset that was split by time."""
    build_lists(log_path, tmp_path / "out")
    ids = sorted({item for _, item, _, _ in log_rows})
    np.savez("embeddings.npz", ids=ids, vectors=np.ones((len(ids), 2)))
    cbench.import_feature("embeddings.npz", tmp_path / "out", "text")
    return tmp_path / "out"


def test_existing_splits_are_not_replaced_without_force(log_path, data_directory):
    expected = read_lists(data_directory)
    with pytest.raises(CbenchError, match="--force"):
        cbench.from_log(log_path, data_directory, random=True)
    assert read_lists(data_directory) == expected


def compress_tables(data_directory):
    """Replace every split and list file by a gzipped copy, and return the copies' contents."""
    contents = {}
    for path in list(data_directory.rglob("*.csv")):
        compressed_path = path.with_suffix(".csv.gz")
        contents[compressed_path] = gzip.compress(path.read_bytes())
        compressed_path.write_bytes(contents[compressed_path])
        path.unlink()
    return contents


def test_compressed_tables_are_not_shadowed_without_force(log_path, data_directory):
    expected = cbench.load_task(data_directory).relevance
    compress_tables(data_directory)
    with pytest.raises(CbenchError, match=r"already contains .*\.csv\.gz.*--force"):
        cbench.from_log(log_path, data_directory, random=True)
    assert not list(data_directory.rglob("*.csv"))
    assert cbench.load_task(data_directory).relevance == expected


def test_force_preserves_and_reports_shadowed_tables(log_path, data_directory, tmp_path, caplog):
    contents = compress_tables(data_directory)
    expected = build_lists(log_path, tmp_path / "expected", random=True)

    build_lists(log_path, data_directory, random=True)

    assert cbench.load_task(data_directory).relevance == expected["train"]
    assert len(contents) == 6
    for path, content in contents.items():
        assert path.read_bytes() == content
        assert str(path.relative_to(data_directory)) in caplog.text


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX permissions and symlinks")
@pytest.mark.parametrize("is_symlink", [False, True])
def test_force_preserves_train_symlink_and_mode(log_path, data_directory, tmp_path, is_symlink):
    train_path = data_directory / "split" / "train.csv"
    if is_symlink:
        train_path.symlink_to(train_path.rename(tmp_path / "linked.csv"))
    train_path.chmod(0o640)
    expected = build_lists(log_path, tmp_path / "expected", random=True)

    assert build_lists(log_path, data_directory, random=True) == expected

    assert train_path.is_symlink() == is_symlink
    assert stat.S_IMODE(train_path.stat().st_mode) == 0o640


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("completed_renames", range(6))
def test_interrupted_replacement_never_loads_as_mixed_dataset(
    log_path, data_directory, monkeypatch, completed_renames, is_compressed
):
    if is_compressed:
        compress_tables(data_directory)
    replace_path = Path.replace
    # With compressed tables, one more rename creates the empty split/train.csv first.
    rename_indices = count(-1 if is_compressed else 0)

    def replace_path_or_interrupt(path, target):
        if next(rename_indices) == completed_renames:
            raise KeyboardInterrupt
        return replace_path(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_path_or_interrupt)
        build_lists(log_path, data_directory, random=True)
    with pytest.raises(CbenchError, match=None if is_compressed else r"train\.csv is missing"):
        cbench.load_task(data_directory)


def test_failed_write_preserves_existing_dataset(log_path, data_directory, monkeypatch):
    expected = read_lists(data_directory)
    open_atomic = files.open_atomic

    def open_file_or_fail(path):
        if path.name == "relevance_test.csv":
            raise files.WriteError("The disk is full.")
        return open_atomic(path)

    monkeypatch.setattr(files, "open_atomic", open_file_or_fail)
    with pytest.raises(CbenchError, match="disk is full"):
        build_lists(log_path, data_directory, random=True)
    assert read_lists(data_directory) == expected
