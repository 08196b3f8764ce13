"""One synthetic log and one set of embeddings produce the same dataset in every file format."""

import csv
import gzip
import json
import os
import shutil
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from safetensors.numpy import save_file

import cbench
from cbench import CbenchError

EDGE_CASE_IDS = [
    "007",
    "7",
    "Nan",
    "NA",
    "a b",
    "a,b",
    "a;b",
    '12" disc',
    "影",
    "1e5",
    "#1",
    "=1+1",
]
LOG_HEADER = ("userId", "movieId", "rating", "timestamp")
START_TIME = 1_700_000_000


def generate_log(rng, item_ids, user_ids):
    """Return log rows in which each item has eight events on one day, in `item_ids` order."""
    return [
        (str(user), item, 4.5, START_TIME + 86_400 * day + int(rng.integers(80_000)))
        for day, item in enumerate(item_ids)
        for user in rng.choice(user_ids, 8, replace=False)
    ]


def write_csv(name, rows, **dialect):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n", **dialect).writerows(rows)


def write_delimited_text(name, rows, delimiter):
    Path(name).write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows), "utf-8")


def write_table(name, header, rows):
    frame = pl.DataFrame(rows, list(header), orient="row")
    if name.endswith(".xlsx"):
        with xlsxwriter.Workbook(name, {"strings_to_formulas": False}) as workbook:
            sheet = workbook.add_worksheet()
            for index, row in enumerate([["Export of May"], header, *rows]):
                sheet.write_row(index, 0, row)
    elif name.endswith(".jsonl"):
        frame.write_ndjson(name)
    elif name.endswith(".parquet"):
        frame.write_parquet(name)
    elif name.endswith(".parts"):
        Path(name).mkdir()
        frame[:9].write_parquet(f"{name}/0.parquet")
        frame[9:].write_parquet(f"{name}/1.parquet")
    elif name.endswith(".tsv"):
        write_delimited_text(name, [header, *rows], "\t")
    elif name.endswith(".txt"):
        write_csv(name, [["Export"], header, *rows], delimiter=";", quoting=csv.QUOTE_ALL)
    else:
        write_csv(name, [header, *rows])


def write_log(name, rows):
    if name == "u.data":
        write_delimited_text(name, rows, "\t")
    elif name == "ratings.dat":
        write_delimited_text(name, rows, "::")
    elif name == "log.inter":
        header = ("user_id:token", "item_id:token", "rating:float", "timestamp:float")
        write_delimited_text(name, [header, *rows], "\t")
    elif name == "milliseconds.csv":
        write_table(name, LOG_HEADER, [(*row[:3], row[3] * 1000) for row in rows])
    elif name == "dates.csv":
        write_table(name, LOG_HEADER, [(*r[:3], datetime.fromtimestamp(r[3], UTC)) for r in rows])
    else:
        write_table(name, LOG_HEADER, rows)


def write_embeddings(name, vectors):
    """Write `vectors` to the file `name`, and return the options for `import_feature`."""
    matrix = np.array(list(vectors.values()))
    if name == "e.npy":
        np.save(name, matrix)
        write_delimited_text("ids.txt", [[item] for item in vectors], "")
        return {"ids": "ids.txt"}
    if name == "matrix.safetensors":
        save_file({"embeddings": matrix}, name)
        Path("ids.json").write_text(json.dumps(list(vectors)))
        return {"ids": "ids.json"}
    if name == "e.safetensors":
        save_file(vectors, name)
    elif name == "e.npz":
        np.savez(name, ids=list(vectors), vectors=matrix)
    elif name == "e.item":
        rows = [(item, " ".join(map(str, vector))) for item, vector in vectors.items()]
        write_delimited_text(name, [("item_id:token", "emb:float_seq"), *rows], "\t")
    elif name == "scalars.csv":
        write_table(name, ("id", "emb"), [(item, str(list(v))) for item, v in vectors.items()])
    elif name == "e.jsonl":
        write_table(name, ("id", "emb"), [(item, v.tolist()) for item, v in vectors.items()])
    else:
        write_table(name, ("id", "0", "1", "2"), [(i, *v.tolist()) for i, v in vectors.items()])
    return {}


def read_files(directory):
    paths = Path(directory).rglob("[!.]*.*")
    return {path.relative_to(directory): path.read_bytes() for path in paths}


SUFFIXES = ("csv", "csv.gz", "tsv", "txt", "jsonl", "xlsx", "parquet", "parts")
LOG_FILE_NAMES = [f"log.{suffix}" for suffix in (*SUFFIXES, "inter")]
LOG_FILE_NAMES += ["u.data", "ratings.dat", "milliseconds.csv", "dates.csv", "log.csv"]
EMBEDDING_FILE_NAMES = [
    f"e.{suffix}" for suffix in (*SUFFIXES, "item", "npz", "npy", "safetensors")
]
EMBEDDING_FILE_NAMES += ["matrix.safetensors", "scalars.csv"]


def test_every_format_produces_the_same_splits_lists_and_metrics():
    rng = np.random.default_rng(0)
    item_ids = rng.permutation([*EDGE_CASE_IDS, *(f"v{n}" for n in range(8))]).tolist()
    rows = generate_log(rng, item_ids, [*EDGE_CASE_IDS, "u1", "u2", "u3"])
    vectors = dict(zip(item_ids, rng.normal(size=(20, 3)).astype("f4"), strict=True))
    results = []
    for log_name, embedding_name in zip(LOG_FILE_NAMES, EMBEDDING_FILE_NAMES, strict=True):
        directory = f"from {embedding_name}"
        write_log(log_name, [rows[index] for index in rng.permutation(len(rows))])
        shuffled_vectors = {item: vectors[item] for item in rng.permutation(item_ids).tolist()}
        options = write_embeddings(embedding_name, shuffled_vectors)
        report = cbench.from_log(log_name, directory, least={"rating": 4}, top=5)
        cbench.import_feature(embedding_name, directory, "e", **options)
        task = cbench.load_task(directory)
        assert report.rows == len(rows), log_name
        assert set(task.splits["test"].queries) == set(item_ids[16:]), log_name
        for item, vector in vectors.items():
            assert task.features["e"].read(item).ravel().tolist() == vector.tolist()
        metrics = cbench.run("raw", data=directory, metrics=["map"], force=True).metrics
        results.append((read_files(directory), metrics))
        assert results[-1] == results[0], (log_name, embedding_name)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return generate_log(rng, [str(100 + day) for day in range(10)], range(12))


def build_dataset(rows, header=LOG_HEADER, **options):
    write_csv("log.csv", [header, *rows] if header else rows)
    cbench.from_log("log.csv", "out", force=True, **options)
    return read_files("out")


@pytest.mark.parametrize(("user", "variant"), [("77", "\uff17\uff17"), ("Zo\xe9", "Zoe\u0301")])
def test_unicode_variant_of_another_id_is_rejected(rows, user, variant):
    assert build_dataset([*rows, (variant, 100, 4, START_TIME)])
    with pytest.raises(CbenchError, match="is a Unicode variant of another user id"):
        build_dataset([*rows, (user, 100, 4, START_TIME), (variant, 101, 4, START_TIME)])


def test_integer_ids_written_partly_as_floats_are_the_same_ids(rows):
    mixed_rows = [(f"{u}.0", f"{i}.0", r, t) if t % 2 else (u, i, r, t) for u, i, r, t in rows]
    assert build_dataset(mixed_rows) == build_dataset(rows)
    assert build_dataset([(u, f"{i}.0", r, t) for u, i, r, t in rows]) == build_dataset(rows)
    with pytest.raises(CbenchError, match=r"'1\d\d\.0' may be an integer item id in float format"):
        build_dataset([*mixed_rows, ("1", "100.5", 4, START_TIME)])


def test_embedding_ids_written_as_floats_are_integers_and_a_total_row_is_rejected():
    Path("e.csv").write_text("id,e0,e1\n7.0,1,2\n8.0,3,4\n")
    cbench.import_feature("e.csv", "out", "e")
    assert cbench.read_features(Path("out"))[1] == {"7", "8"}
    Path("e.csv").write_text("id,e0,e1\n7,1,2\n8,3,4\nTotal,4,6\n")
    with pytest.raises(CbenchError, match=r"line 4: .* row of totals"):
        cbench.import_feature("e.csv", "out", "f")


def test_na_among_generated_ids_is_a_missing_value(rows):
    with pytest.raises(CbenchError, match="line 2: 'NA' is a missing"):
        build_dataset([("NA", "100", 4, START_TIME), *rows])


@pytest.mark.parametrize(
    ("format_time", "message"),
    [
        (lambda time: time * 1000 if time % 2 else time, "in one unit"),
        (lambda time: time if time % 9 else 0, "time is missing"),
        (lambda time: f"{time * 1000:.2E}", "rounded time 1.70E"),
        (lambda time: time if time % 9 else f"{time:.5E}", "rounded time"),
        (lambda time: round(time, -6), "rounded time"),
    ],
)
def test_times_that_would_reorder_events_are_rejected(rows, format_time, message):
    with pytest.raises(CbenchError, match=message):
        build_dataset([(*row[:3], format_time(row[3])) for row in rows])


def test_scientific_notation_with_full_precision_is_read(rows):
    assert build_dataset([(*row[:3], f"{row[3]:.18e}") for row in rows]) == build_dataset(rows)


def test_unknown_time_column_does_not_cause_a_random_split(rows):
    header = (*LOG_HEADER[:3], "began")
    with pytest.raises(CbenchError, match=r"'began' may contain times.*--time.*--random"):
        build_dataset(rows, header)
    assert build_dataset(rows, header, time="began") == build_dataset(rows)
    assert build_dataset([row[:3] for row in rows], header[:3]) == build_dataset(rows, random=True)


@pytest.mark.parametrize("name", ["Book-Rating", "play_count", "numPlays", "overall"])
def test_log_with_only_a_rating_or_count_is_split_at_random(rows, name):
    actual = build_dataset([row[:3] for row in rows], ("user", "item", name))
    assert actual == build_dataset(rows, random=True)
    with pytest.raises(CbenchError, match="--time"):
        build_dataset([(*row[:2], row[3]) for row in rows], ("user", "item", name))


def test_fourth_column_without_a_header_is_a_time_only_if_it_contains_times(rows):
    relative_rows = [(*row[:3], row[3] - START_TIME) for row in rows]
    with pytest.raises(CbenchError, match=r"'4' may contain times.*--time.*--random"):
        build_dataset(relative_rows, header=None)
    assert build_dataset(relative_rows, header=None, time=4) == build_dataset(rows)
    assert build_dataset(relative_rows, None, random=True) == build_dataset(rows, random=True)


@pytest.mark.parametrize("delimiter", ["\t", " ", ","])
def test_id_file_with_row_numbers_requires_the_id_column(delimiter):
    np.save("e.npy", np.eye(3))
    write_delimited_text("ids.txt", [(100, 0), (300, 1), (200, 2)], delimiter)
    with pytest.raises(CbenchError, match="name the column for --id"):
        cbench.import_feature("e.npy", "out", "e", ids="ids.txt")
    cbench.import_feature("e.npy", "out", "e", ids="ids.txt", id="1")
    assert cbench.read_features(Path("out"))[0]["e"].read("300").ravel().tolist() == [0, 1, 0]
    write_delimited_text("ids.txt", [(100, 0), (200, 2), (300, 1)], delimiter)
    with pytest.raises(CbenchError, match="column 2 may contain the matrix row"):
        cbench.import_feature("e.npy", "out", "f", ids="ids.txt", id="1")


def test_columns_are_selected_by_position(rows, invoke_command):
    expected = build_dataset(rows)
    write_delimited_text("log.txt", [(t, i, u) for u, i, _, t in rows], " ")
    options = "--user 3 --item 2 --time 1 --delimiter space --no-header"
    invoke_command("data", "from-log", "log.txt", "--out", "other", *options.split())
    assert read_files("other") == expected
    with pytest.raises(CbenchError, match="Specify a position from 1 to 4"):
        build_dataset([(u, i, t, r) for u, i, r, t in rows], header=None)


@pytest.mark.parametrize("units_per_second", [1, 1000, 10**9])
def test_ends_accepts_dates_for_unix_times(rows, units_per_second):
    expected = build_dataset(rows, ends=(START_TIME + 5 * 86_400, START_TIME + 8 * 86_400))
    scaled_rows = [(*row[:3], row[3] * units_per_second) for row in rows]
    assert (
        build_dataset(scaled_rows, ends=("2023-11-19T22:13:20", "2023-11-22T22:13:20")) == expected
    )


def test_ends_rejects_dates_for_non_unix_times(rows):
    with pytest.raises(CbenchError, match="not Unix times"):
        build_dataset(
            [(*r[:3], r[3] - START_TIME) for r in rows], ends=("2023-11-19", "2023-11-22")
        )


def test_from_log_does_not_change_a_labelled_dataset(rows, labelled_directory):
    write_table("log.csv", LOG_HEADER, rows)
    expected_files = read_files(labelled_directory)
    with pytest.raises(CbenchError, match="layout labelled"):
        cbench.from_log("log.csv", labelled_directory, force=True)
    assert read_files(labelled_directory) == expected_files


def test_matrix_requires_one_id_for_each_row():
    np.save("e.npy", np.ones((3, 2)))
    Path("ids.txt").write_text("id\na\nb\n")
    with pytest.raises(CbenchError, match="--ids FILE"):
        cbench.import_feature("e.npy", "out", "e")
    with pytest.raises(CbenchError, match="has 2 ids"):
        cbench.import_feature("e.npy", "out", "e", ids="ids.txt")


@pytest.mark.parametrize(("old_ids", "new_ids"), [("ab", "bc"), ("bc", "ab"), ("bc", "bd")])
def test_feature_replacement_is_atomic_at_every_file_operation(old_ids, new_ids, monkeypatch):
    def import_values(directory, values):
        np.savez("e.npz", **{item: [value] for item, value in values.items()})
        cbench.import_feature("e.npz", directory, "f", force=True)

    def read_values(directory):
        features, ids = cbench.read_features(directory)
        return {item: features["f"].read(item).item() for item in ids}

    def wrap_with_snapshot(operation):
        # A copy of the directory equals the state after a SIGKILL at this step.
        def call_operation(*args, **kwargs):
            shutil.copytree("out", f"snapshots/{next(step_counter)}")
            return operation(*args, **kwargs)

        return call_operation

    step_counter = count()
    old_values = dict(zip(old_ids, (1, 2), strict=True))
    new_values = dict(zip(new_ids, (3, 4), strict=True))
    import_values("out", {"a": 9, "b": 9})
    import_values("out", old_values)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", wrap_with_snapshot(os.replace))
        patch.setattr(os, "unlink", wrap_with_snapshot(os.unlink))
        import_values("out", new_values)
    snapshots = list(Path("snapshots").iterdir())
    assert len(snapshots) > 3
    for snapshot in snapshots:
        assert read_values(snapshot) in (old_values, new_values)
        import_values(snapshot, new_values)
        assert read_values(snapshot) == new_values
        assert not (snapshot / "features" / ".previous" / "f.npy").exists()
