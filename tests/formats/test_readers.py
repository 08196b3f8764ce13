"""Every reader accepts common variants of its files, and rejects corrupt files with CbenchError."""

import csv
import io
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cbench
from cbench import CbenchError
from cbench.experiments import grids
from cbench.formats import read_table
from cbench.formats.embeddings import EmbeddingConfig, read_embeddings
from cbench.formats.id_columns import format_id_rows, read_id_column
from cbench.formats.logs import LogConfig
from cbench.formats.score_files import ReadOptions, read_ranking
from cbench.ingest.events import read_events
from cbench.registry.plugin_registry import Registry
from cbench_concepts.arff import ArffFile

ARFF = "@relation r\n@attribute x real\n@attribute sky {0,1}\n@data\n1.5,1\n{0 2}\n"
FILES = {
    "catalogue/split/train.csv": "007\n7\n8\n",
    "catalogue/split/val.csv": "9\n",
    "catalogue/relevance_train.csv": "007,7,8\n7,007\n8,\n",
    "catalogue/relevance_val.csv": "9,007,8\n",
    "catalogue/features/ids.txt": "9\n8\n7\n007\n",
    "ranking.csv": "9,007,8,7\n10,8,7\n11,7\n",
    "media/labels.csv": "file,split,concepts\n007.jpg,train,sky|boat\n7.jpg,test,sky\n",
    "media/concepts.csv": "concept,role\nsky,background\n",
    "log.csv": "user,item,time\na,007,5\nb,7,3\nb,007,4\n",
    "vectors.csv": "id,e0,e1\n007,0.5,1\n7,2,3\n",
    "mulan/a-train.arff": ARFF,
    "mulan/a-test.arff": ARFF,
    "mulan/a.xml": '<labels><label name="sky"/></labels>',
    "tv/car.ann": "t,g,Car,BG_1,TRECVID2007_1/shot1_1,P\nt,g,Car,BG_2,TRECVID2007_2/shot2_1,N\n",
    "tv/sky.ann": "shot1_1,N\nshot2_1,P\n",
    "sweep.toml": 'seeds = 2\n[[grid]]\nlearner = ["omks"]\nset = { C = [0.5] }\n',
}
IMAGE_PATHS = ["media/007.jpg", "media/7.jpg", "tv/shot1_1.jpg", "tv/shot2_1.jpg"]
get_registry = cache(Registry)


def read_catalogue():
    task = cbench.load_task("catalogue")
    rows = {item: task.features["x"].read(item)[0] for item in task.splits["val"].candidates}
    return rows, task.relevance, task.splits["val"].relevance


def read_concepts(directory, **params):
    labels = cbench.load_task(directory, params=params).labels
    labels_by_id = dict(zip(labels.ids, labels.shots.tolist(), strict=True))
    return labels.concepts, labels_by_id, labels.roles


def read_log_events():
    events = read_events(Path("log.csv"), LogConfig())
    return dict(zip(events.ids, events.first_times.tolist(), strict=True)), events.row_count


def read_vectors():
    ids, values = read_embeddings(Path("vectors.csv"), EmbeddingConfig())
    return dict(zip(ids, values.tolist(), strict=True))


def read_submission():
    return read_ranking(Path("ranking.csv"), ["9", "10", "11"], ["007", "7", "8"], ReadOptions())


def read_sweep():
    configs = grids.expand_sweep(get_registry(), Path("sweep.toml"), grids.Grid())
    return [(config.learner, config.params, config.seed) for config in configs]


# The reader and its expected result, by the first component of a path.
READERS = {
    "catalogue": (
        read_catalogue,
        (
            {"9": 0, "8": 1, "7": 2, "007": 3},
            {"007": ["7", "8"], "7": ["007"], "8": []},
            {"9": ["007", "8"]},
        ),
    ),
    "ranking.csv": (read_submission, {"9": ["007", "8", "7"], "10": ["8", "7"], "11": ["7"]}),
    "media": (
        lambda: read_concepts("media"),
        (("boat", "sky"), {"007": [1, 1], "7": [0, 1]}, {"sky": "background"}),
    ),
    "log.csv": (read_log_events, ({"007": 4, "7": 3}, 3)),
    "vectors.csv": (read_vectors, {"007": [0.5, 1], "7": [2, 3]}),
    "mulan": (
        lambda: read_concepts("mulan"),
        (("sky",), {"train-1": [1], "train-2": [0], "test-1": [1], "test-2": [0]}, {}),
    ),
    "tv": (
        lambda: read_concepts("tv", train_videos=1),
        (
            ("Car", "Sky"),
            {"shot1_1": [1, 0], "shot2_1": [0, 1]},
            {"Car": "foreground", "Sky": "background"},
        ),
    ),
    "sweep.toml": (read_sweep, [("omks", {"C": 0.5}, 0), ("omks", {"C": 0.5}, 1)]),
}


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def read_input(name):
    return READERS[Path(name).parts[0]][0]()


def get_expected_result(name):
    return READERS[Path(name).parts[0]][1]


@pytest.fixture(autouse=True)
def _write_input_files(_isolate_working_directory):
    for name, text in (FILES | dict.fromkeys(IMAGE_PATHS, "")).items():
        write_file(name, text)
    np.save("catalogue/features/x.npy", np.arange(4.0)[:, None])


TEXT_VARIANTS = {
    "unchanged": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no final newline": str.rstrip,
}
TABLE_VARIANTS = {
    "quotes": lambda text: re.sub("[^,\n]+", r'"\g<0>"', text),
    "spaces": lambda text: re.sub("[^,\n]+", r" \g<0> ", text),
    "empty cells": lambda text: text.replace("\n", ",,\n") + ",,\n",
    "semicolons": lambda text: text.replace(",", ";").replace("\n", ";\n"),
    "tabs": lambda text: text.replace(",", "\t").replace("\n", "\t\n"),
}
TITLE_VARIANTS = {
    "title": lambda text: "My videos, 2024\n\n" + text,
    "sep": lambda text: "sep=,\n" + text,
}
HEADER_VARIANTS = {"header": lambda text: "Video ID\n" + text}
CASE_VARIANTS = {
    "upper case": lambda text: re.sub(r"[a-z]{2,}(?=[,\n]| [rx{])", capitalise_match, text)
}


def capitalise_match(match):
    return match[0] if match[0] in ("sky", "boat", "jpg") else match[0].upper()


def get_variants(name):
    if name.endswith((".xml", ".toml", ".arff")):
        return TEXT_VARIANTS | CASE_VARIANTS
    has_header = FILES[name].startswith(("file", "concept", "user", "id"))
    return (
        TEXT_VARIANTS
        | TABLE_VARIANTS
        | TITLE_VARIANTS
        | (CASE_VARIANTS if has_header else HEADER_VARIANTS)
    )


@pytest.mark.parametrize("name", FILES)
def test_format_variants_produce_the_same_result(name, subtests):
    for variant, transform in get_variants(name).items():
        with subtests.test(variant):
            write_file(name, transform(FILES[name]))
            assert read_input(name) == get_expected_result(name)


@pytest.mark.parametrize(
    "name", [name for name in FILES if "/" in name and not name.endswith("ids.txt")]
)
def test_file_names_are_case_insensitive(name):
    Path(name).rename(Path(name).with_name(Path(name).name.upper()))
    assert read_input(name) == get_expected_result(name)


@pytest.mark.parametrize("directory", ["catalogue", "media", "mulan", "tv"])
def test_reader_ignores_macos_metadata_files(directory):
    for path in [
        *Path(directory).rglob("*.*"),
        Path(directory, "old.arff"),
        Path(directory, "old.ann"),
    ]:
        for name in (".DS_Store", f"._{path.name}"):
            path.with_name(name).write_bytes(b"\0\5\x16\7\xff")
    assert read_input(directory) == get_expected_result(directory)


def test_sweep_file_keys_are_case_insensitive():
    write_file("sweep.toml", FILES["sweep.toml"].title().replace("Omks", "omks"))
    assert read_sweep() == get_expected_result("sweep.toml")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("video_id\na\nb\n", ["a", "b"]),
        ("My videos\nID\na\nb\n", ["a", "b"]),
        ("id\nb\n", ["id", "b"]),
        ("A clip\nb\nc\n", ["A clip", "b", "c"]),
        ("pilot\ne1\ne2\n", ["pilot", "e1", "e2"]),
        ("the pilot\ne 1\ne 2\n", ["the pilot", "e 1", "e 2"]),
    ],
)
def test_only_surplus_lines_of_an_id_file_are_a_header(text, ids):
    write_file("ids.txt", text)
    assert read_id_column(Path("ids.txt"), 2) == ids


def test_first_id_without_features_is_not_a_header_if_it_is_listed():
    write_file("catalogue/split/val.csv", "pilot\n9\n")
    with pytest.raises(CbenchError, match="line 1: 'pilot' has no features and is in no list"):
        cbench.load_task("catalogue")
    write_file("catalogue/relevance_val.csv", "9,007,pilot\n")
    assert cbench.load_task("catalogue").splits["val"].queries == ["pilot", "9"]


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y/%m/%d %H:%M:%S",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        "%d/%m/%Y %H:%M",
        "{0.month}/{0.day}/%Y %I:%M %p",
    ],
)
def test_spreadsheet_date_formats_are_parsed(date_format):
    times = {"a": datetime(2024, 2, 3, 18, 5, tzinfo=UTC), "b": datetime(2024, 1, 13, tzinfo=UTC)}
    rows = [f"u,{item},{time.strftime(date_format.format(time))}\n" for item, time in times.items()]
    write_file("log.csv", "user,item,time\n" + "".join(rows))
    assert read_log_events()[0] == {item: time.timestamp() for item, time in times.items()}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.csv", "user,item,time\nu,a,1/2/2024\n", "whether the day or the month"),
        ("log.csv", "user,item,time\nu,a,13/2/2024\nu,b,2/13/2024\n", "whether the day"),
        ("log.csv", "user,item,time\nu,a,13/2/2024\nu,b,14/2/24\n", "line 3: .* '14/2/24'"),
        (
            "catalogue/relevance_val.csv",
            "id,first,Notes\n9,8,seen\n",
            "'seen' is in the column 'Notes'",
        ),
        ("ranking.csv", "query,first,notes\n9,8,seen\n10,7\n", "'seen' is in the column 'notes'"),
        ("ranking.csv", "\t0\t1\t2\n0\t9\t8\t7\n1\t10\t7\t8\n", "row numbers"),
        ("tv/sky.ann", "shot1_1\nshot2_1 P\n", "line 1: 'shot1_1' is not an annotation"),
        ("tv/sky.ann", "frame1 P\nshot2_1 P\n", "line 1: the key-frame frame1 is missing"),
        ("sweep.toml", "seeds = 1\nSeeds = 2", "'Seeds' appears twice"),
        ("sweep.toml", "data = " + "[" * 3000, "not valid TOML"),
        ("sweep.toml", "seeds = " + "9" * 5000, "not valid TOML"),
        ("vectors.csv", f"id,e0,e{'9' * 5000}\na,1,2\n", "no numbered columns"),
        ("mulan/a-test.arff", ARFF + f"{{{'9' * 5000} 1}}", "expected an integer from 0 to 1"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_or_ambiguous_file_is_rejected_with_its_cause(name, text, message):
    write_file(name, text)
    with pytest.raises(CbenchError, match=message):
        read_input(name)


def test_directory_instead_of_a_file_is_rejected():
    Path("catalogue/relevance_val.csv").unlink()
    shutil.copytree("tv", "catalogue/relevance_val.csv")
    with pytest.raises(CbenchError, match=r"relevance_val\.csv is a directory"):
        read_catalogue()


SEEDED_SETTINGS = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
ID_LISTS = st.lists(
    st.text("07aAé影 ,;|\t\"'#.", min_size=1, max_size=5).map(str.strip).filter(bool),
    min_size=1,
    max_size=8,
    unique=True,
)


def format_table(rows, delimiter, quoting):
    """Return `rows` padded to equal width, as a spreadsheet saves them."""
    buffer = io.StringIO()
    width = max(map(len, rows))
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting)
    writer.writerows([*row, *[""] * (width - len(row))] for row in rows)
    return buffer.getvalue()


DIALECTS = st.tuples(st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))


@SEEDED_SETTINGS
@given(ID_LISTS, st.data())
def test_ids_and_lists_round_trip(ids, data):
    lists = {query: data.draw(st.lists(st.sampled_from(ids), unique=True)) for query in ids}
    column_path = Path("column.csv")
    rows_path = Path("rows.csv")
    column_path.write_bytes(format_id_rows([item] for item in ids))
    rows_path.write_bytes(format_id_rows([query, *items] for query, items in lists.items()))
    assert read_id_column(column_path) == ids
    assert cbench.read_splits({"train": column_path}, set(ids), [rows_path]) == {"train": ids}
    assert cbench.read_lists(rows_path, ids, set(ids)) == lists
    write_file(
        rows_path,
        format_table([[query, *items] for query, items in lists.items()], *data.draw(DIALECTS)),
    )
    assert cbench.read_lists(rows_path, ids, set(ids)) == lists


@SEEDED_SETTINGS
@given(ID_LISTS, DIALECTS)
def test_table_round_trips_in_any_dialect(ids, dialect):
    write_file(
        "vectors.csv",
        format_table([["id", "e0", "e1"], *([i, len(i), 0.5] for i in ids)], *dialect),
    )
    assert read_vectors() == {item: [len(item), 0.5] for item in ids}
    rows = read_table(Path("vectors.csv"), ("id", "e1"))
    assert [row for _, row in rows] == [{"id": item, "e1": "0.5"} for item in ids]


@SEEDED_SETTINGS
@given(st.lists(st.tuples(st.floats(allow_nan=False), st.booleans(), st.booleans()), min_size=1))
def test_sparse_and_dense_arff_rows_parse_to_equal_values(rows):
    lines = [
        f"{{0 {x!r}{', 1 1' if sky else ''}}}\n" if is_sparse else f"{x!r}, '{sky:d}'\n"
        for x, sky, is_sparse in rows
    ]
    write_file("a.arff", ARFF[: ARFF.index("1.5")] + "".join(lines))
    assert ArffFile.from_path(Path("a.arff")).table.tolist() == [[x, sky] for x, sky, _ in rows]


CORRUPTIONS = st.sampled_from(
    [*"\"',;\t |\n\r\0{}[]%?\\=#²", "", "nan", "1e999", "-1", "(row)", "id"]
)


@pytest.mark.parametrize("name", FILES)
@settings(SEEDED_SETTINGS, max_examples=15)
@given(edits=st.lists(st.tuples(st.integers(0, 99), CORRUPTIONS), min_size=1, max_size=3))
def test_corrupt_file_raises_only_cbench_errors(name, edits):
    parts = re.findall(r"\w+|\W", FILES[name])
    for index, text in edits:
        parts[index % len(parts)] = text
    write_file(name, "".join(parts))
    with suppress(CbenchError):
        assert read_input(name) is not None
