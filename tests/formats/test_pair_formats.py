"""Datasets, rankings and ground truth produce the same result in every supported format."""

import csv
import gzip
import io
import json
import random
import re
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import pytrec_eval
import xlsxwriter

import cbench
from cbench.formats import read_table

EDGE_CASE_IDS = [
    "007",
    "7",
    "Toy Story",
    "Good, Bad",
    "a;b",
    '5" disk',
    "影",
    "item",
    "Nan Li",
    "#1",
]
FILE_SUFFIXES = [".csv", ".tsv", ".csv.gz", ".jsonl", ".parquet", "/.parquet", ".xlsx"]
RAGGED_FILE_SUFFIXES = [".csv", ".tsv", ".csv.gz", ".xlsx"]
TREC_NAMES = {"map": "map", "recall@5": "recall_5", "mrr": "recip_rank", "ndcg": "ndcg"}


def write_table(stem, suffix, header, rows):
    """Write `rows` below `header`, if there is one. The suffix `/.parquet` writes a directory."""
    path = Path(stem + suffix.lstrip("/"))
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header, *rows] if header else rows
    if suffix == ".xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            for index, cells in enumerate(lines):
                sheet.write_row(index, 0, cells)
    elif suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(header, r, strict=True))) + "\n" for r in rows))
    elif suffix == ".parquet":
        pl.DataFrame(rows, header, orient="row").write_parquet(path)
    elif suffix == "/.parquet":
        path.mkdir()
        frame = pl.DataFrame(rows, header, orient="row")
        frame[:2].write_parquet(path / "part-0.parquet")
        frame[2:].write_parquet(path / "part-1.parquet")
    else:
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",").writerows(lines)
        content = text.getvalue().encode()
        path.write_bytes(gzip.compress(content) if suffix.endswith(".gz") else content)
    return path


def write_text(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return Path(name)


def shuffle_rows(rng, rows):
    rows = list(rows)
    rng.shuffle(rows)
    return rows


def iter_list_files(rng, stem, lists):
    """Yield a file for each format that contains `lists` without values."""
    rows = shuffle_rows(rng, ([query, *items] for query, items in lists.items()))
    for suffix in RAGGED_FILE_SUFFIXES:
        yield write_table(f"{stem}-headerless", suffix, None, rows)
        yield write_table(f"{stem}-named", suffix, ["query", "first", "second"], rows)
    for suffix in (".jsonl", ".parquet"):
        nested_rows = [[query, items] for query, *items in rows]
        yield write_table(f"{stem}-nested", suffix, ["query", "items"], nested_rows)
    yield write_text(f"{stem}-lists.json", json.dumps(lists))


def iter_value_files(rng, stem, values):
    """Yield a file for each format that contains `{query: {item: value}}`."""
    triples = [(q, item, value) for q, items in values.items() for item, value in items.items()]
    triples = shuffle_rows(rng, triples)
    header = ["query-id", "corpus-id", "score"]
    for suffix in FILE_SUFFIXES:
        yield write_table(f"{stem}-beir{len(suffix)}", suffix, header, triples)
    reordered_rows = [(item, 1_700_000_000, query, value) for query, item, value in triples]
    header = ["item_id", "timestamp", "user_id", "rating"]
    yield write_table(f"{stem}-log", ".csv", header, reordered_rows)
    yield write_text(f"{stem}-ranx.json", json.dumps(values))
    yield write_text(f"{stem}-ranx.json.gz", json.dumps(values))


def iter_trec_files(rng, stem, values, is_truth):
    rows = [
        [query, "0", item, value] if is_truth else [query, "Q0", item, 0, value, "tag"]
        for query, items in values.items()
        for item, value in items.items()
    ]
    rows = shuffle_rows(rng, rows)
    yield write_table(f"{stem}-trec", ".csv", None, rows)
    lines = [" ".join(str(cell).replace(" ", "%20") for cell in row) for row in rows]
    lines = [re.sub("^#", "%23", line) for line in lines]
    yield write_text(f"{stem}.txt", "\n".join(lines))
    yield write_text(f"{stem}.txt.gz", "\n".join(lines))


def compute_expected_metrics(qrels, run):
    values = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    return {
        name: pytest.approx(np.mean([row[trec_name] for row in values.values()]))
        for name, trec_name in TREC_NAMES.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_format_of_ranking_and_truth_matches_pytrec_eval(seed):
    rng = random.Random(seed)
    ids = [*EDGE_CASE_IDS, *(f"v{number}" for number in range(10))]
    queries = rng.sample(ids, 12)
    rankings = {query: rng.sample(ids, rng.randint(4, 9)) for query in queries}
    run = {q: {item: 1 / rank for rank, item in enumerate(rankings[q], 2)} for q in queries}
    lists = {query: rng.sample(ids, rng.randint(1, 5)) for query in queries}
    graded_relevance = {
        query: {item: rng.randint(1, 3) for item in lists[query]} for query in queries
    }
    binary_relevance = {query: dict.fromkeys(lists[query], 1) for query in queries}
    ranks = [(q, rank, item) for q in queries for rank, item in enumerate(rankings[q], 1)]
    pairs = [(query, item) for query in queries for item in lists[query]]
    ranking_paths = [
        *iter_list_files(rng, "run", rankings),
        *iter_value_files(rng, "run", run),
        *iter_trec_files(rng, "run", run, is_truth=False),
        write_table("run-ranks", ".csv", ["query", "rank", "item"], shuffle_rows(rng, ranks)),
    ]
    truths = dict.fromkeys(iter_list_files(rng, "truth", lists), binary_relevance)
    truths[write_table("pairs", ".csv", None, shuffle_rows(rng, pairs))] = binary_relevance
    truths[write_table("pairs", ".parquet", ["uid", "iid"], shuffle_rows(rng, pairs))] = (
        binary_relevance
    )
    truths |= dict.fromkeys(iter_value_files(rng, "truth", graded_relevance), graded_relevance)
    truths |= dict.fromkeys(
        iter_trec_files(rng, "truth", graded_relevance, is_truth=True), graded_relevance
    )
    combinations = [(path, rng.choice(list(truths))) for path in ranking_paths]
    combinations += [(rng.choice(ranking_paths), path) for path in truths]
    for ranking, truth in combinations:
        scores = cbench.score(ranking, truth, metrics=list(TREC_NAMES))
        assert scores.metrics == compute_expected_metrics(truths[truth], run), (ranking, truth)
        assert scores.queries == len(queries), (ranking, truth)


@pytest.mark.parametrize("seed", range(3))
def test_every_format_of_lists_produces_the_same_relevance(seed):
    rng = random.Random(seed)
    ids = shuffle_rows(rng, [*EDGE_CASE_IDS, *(f"v{number}" for number in range(10))])
    lists = {query: rng.sample(ids, rng.randint(1, 5)) for query in ids}
    graded_relevance = {query: {item: rng.randint(1, 3) for item in lists[query]} for query in ids}
    ranks = [(q, rank, item) for q in ids for rank, item in enumerate(lists[q], 1)]
    ranked_path = write_table("ranks", ".csv", ["query", "rank", "item"], shuffle_rows(rng, ranks))
    for path in [*iter_list_files(rng, "lists", lists), ranked_path]:
        assert cbench.read_lists(path, ids, set(ids)) == lists, path
    for path in iter_value_files(rng, "graded", graded_relevance):
        assert cbench.read_lists(path, ids, set(ids)) == graded_relevance, path


@pytest.mark.parametrize("suffix", FILE_SUFFIXES)
def test_every_file_format_produces_the_same_catalogue(suffix):
    rng = random.Random(0)
    ids = shuffle_rows(rng, [*EDGE_CASE_IDS, *(f"v{number}" for number in range(10))])
    splits = {"train": ids[:14], "val": ids[14:]}
    lists = {query: rng.sample(ids[:14], 3) for query in ids}
    Path("data/features").mkdir(parents=True)
    Path("data/features/ids.txt").write_text("\n".join(ids))
    np.save("data/features/x.npy", np.eye(len(ids)))
    for name, split_ids in splits.items():
        pairs = shuffle_rows(rng, ((query, item) for query in split_ids for item in lists[query]))
        write_table(f"data/split/{name}", suffix, ["id"], [[item] for item in split_ids])
        write_table(f"data/relevance_{name}", suffix, ["query", "item"], pairs)
    task = cbench.load_task("data")
    relevance = {**task.relevance, **task.splits["val"].relevance}
    assert {"train": task.train, "val": task.splits["val"].queries} == splits
    assert {query: set(relevance[query]) for query in ids} == {q: set(lists[q]) for q in ids}


@pytest.mark.parametrize("suffix", FILE_SUFFIXES)
def test_every_file_format_produces_the_same_labels(suffix):
    rows = [["007.jpg", "train", "sky|boat"], ["a, b.jpg", "train", ""], ["7.jpg", "test", "sky"]]
    write_table("data/labels", suffix, ["file", "split", "concepts"], rows)
    write_table("data/concepts", suffix, ["concept", "role"], [["sky", "background"]])
    for name, _, _ in rows:
        Path("data", name).touch()
    labels = cbench.load_task("data").labels
    assert labels.concepts == ("boat", "sky")
    assert labels.roles == {"sky": "background"}
    expected = {"007": [1, 1], "a, b": [0, 0], "7": [0, 1]}
    assert dict(zip(labels.ids, labels.shots.tolist(), strict=True)) == expected


def test_plain_lists_are_read_without_a_data_frame_library():
    write_text("lists.csv", "query,first,second\na,b,c\nb,a\n")
    script = (
        "import cbench, pathlib, sys; "
        "print(cbench.read_lists(pathlib.Path('lists.csv'), 'ab', set('abc'))['a']); "
        "print({'polars', 'duckdb'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["['b', 'c']", "set()"]


def score_texts(ranking, truth, metric, **options):
    paths = write_text("ranking.csv", ranking), write_text("truth.csv", truth)
    return cbench.score(*paths, metrics=[metric], **options).metrics[metric]


PERFECT_LISTS = "11,501\n12,502\n13,503\n"
PERFECT_RUN = "11 Q0 501 1 1.0 tag\n12 Q0 502 1 1.0 tag\n13 Q0 503 1 1.0 tag\n"
RATINGS = "11,501,5,1700000010\n12,502,3,1700000020\n13,503,4.5,1700000030\n"


@pytest.mark.parametrize("ranking", [PERFECT_LISTS, PERFECT_RUN])
@pytest.mark.parametrize("delimiter", [",", "\t", " ", "::", ";"])
@pytest.mark.parametrize("header", ["", "user_id,item_id,rating,timestamp\n"])
@pytest.mark.parametrize("extra_row", ["", "13,504,0,1700000040\n"])
def test_ratings_and_times_are_not_relevant_items(ranking, delimiter, header, extra_row):
    truth = (header + RATINGS + extra_row).replace(",", delimiter)
    assert score_texts(ranking, truth, "recall@10") == 1


@pytest.mark.parametrize("ranking", [PERFECT_LISTS, PERFECT_RUN])
def test_third_column_of_small_integers_needs_a_format(ranking):
    truth = "11\t501\t1\n12\t502\t2\n13\t503\t3\n"
    with pytest.raises(cbench.CbenchError, match="--format auto,long"):
        score_texts(ranking, truth, "recall@10")
    assert score_texts(ranking, truth, "recall@10", format="long") == 1
    assert score_texts(ranking, truth, "recall@10", format="auto,lists") == 0.5


def test_column_of_play_counts_is_not_read_as_relevant_items():
    ranking = "".join(f"{user},{5000 + user},17\n" for user in range(12))
    truth = "".join(f"{user},{5000 + user},{11 + 3 * user}\n" for user in range(12))
    with pytest.raises(cbench.CbenchError, match="--format auto,long"):
        score_texts(ranking, truth, "recall@10")


def test_titles_with_punctuation_are_single_ids():
    ranking = 'u1,Breakin,"Fast 6 (Furious 6, The)",Toy Story\nu2,71,Top Gun\n'
    assert score_texts(ranking, "u1,Breakin'\nu2,'71,Top Gun\n", "mrr") == 0.25


def test_header_defines_the_order_of_two_columns():
    assert score_texts(PERFECT_LISTS, "item,user\n501,11\n502,12\n", "recall@10") == 1


def test_fractional_ratings_are_gains():
    expected = (0.5 + 4.5 / np.log2(3)) / (4.5 + 0.5 / np.log2(3))
    truth = "user,item,rating\nu,a,0.5\nu,b,4.5\n"
    assert score_texts("u,a,b\n", truth, "ndcg") == pytest.approx(expected)


@pytest.mark.parametrize("query", ["intro", "video", "item"])
def test_ambiguous_first_row_is_never_dropped(query):
    texts = f"{query},teaser\nv1,v2\nv2,v1\n", f"{query},trailer\nv1,v2\nv2,v1\n"
    assert score_texts(*texts, "hit@1", format="lists") == pytest.approx(2 / 3)
    assert score_texts(*texts, "hit@1", header=False) == pytest.approx(2 / 3)
    assert score_texts(*texts, "hit@1", header=True) == 1
    with pytest.raises(cbench.CbenchError, match="--header or --no-header"):
        score_texts(*texts, "hit@1")


def test_header_option_keeps_a_first_row_whose_query_is_in_the_other_file():
    ranking = "Anfrage,Treffer\nv1,v3\nv2,v1\n"
    assert score_texts(ranking, "v1,v2\nv2,v1\n", "hit@1", header=True) == 0.5


@pytest.mark.parametrize("file_format", ["auto", "lists"])
def test_ids_with_spaces_are_not_split(file_format):
    ranking = "Toy Story,Iron Man,Top Gun\nIron Man,Top Gun,Mad Max\n"
    truth = "Toy Story,Iron Man\nIron Man\nStar Wars\nTop Gun\nMad Max\n"
    assert score_texts(ranking, truth, "hit@1", format=file_format) == 1


@pytest.mark.parametrize(
    ("ranking", "truth"),
    [
        ("q1,101,102,104\nq2,101,102\n", "q1,102 104,101\nq2,101\n"),
        ("q1,cat dog\nq2,dog eel\n", "q1,dog fox\nq2,eel\n"),
        ("q1,cat,dog\nq2,dog,eel\n", "q1\tdog,fox\nq2\teel\n"),
    ],
)
def test_several_ids_in_a_cell_are_rejected(ranking, truth):
    with pytest.raises(cbench.CbenchError, match="one id or several"):
        score_texts(ranking, truth, "map")


def test_title_that_consists_of_other_titles_is_one_id():
    ranking = "u1,Taxi,Driver,Toy Story\nu2,Toy Story,Taxi\n"
    assert score_texts(ranking, "u1,Taxi Driver\nu2,Toy Story\n", "mrr") == 0.5


def test_delimiter_option_makes_a_cell_one_id():
    assert score_texts("q1,102,104,102 104\n", "q1,102 104\n", "mrr", delimiter=",") == 1 / 3


@pytest.mark.parametrize(
    "ranking",
    [
        "q\ta\t1\nq\tb\t2\nq\tc\t3\n",
        "q,a,0.9\nq,b,0.5\nq,c,0.1\n",
        "q,c,3,0.1\nq,a,1,0.9\nq,b,2,0.5\n",
        "query,item,distance\nq,c,9\nq,a,1\nq,b,2\n",
        "query,rank,item,score\nq,1,a,0.9\nq,2,b,0.5\nq,3,c,0.1\n",
        "query,item\nq,a\nq,b\nq,c\n",
    ],
)
def test_long_rankings_are_ordered_by_their_score_rank_or_distance(ranking):
    assert score_texts(ranking, "q,a\n", "mrr") == 1
    assert score_texts(ranking, "q,c\n", "mrr") == 1 / 3


@pytest.mark.parametrize(
    ("ranking", "truth", "message"),
    [
        ("q,a,0.1\nq,b,0.5\nq,c,0.9\n", "q,a\n", "--format long,auto"),
        ("query,item,rank,score\nq,a,1,0.1\nq,b,2,0.5\n", "q,a\n", "line 3: .* better score"),
        ("query,item,rank\nq,a,1\nq,b,1\n", "q,a\n", "line 3: .* repeats a rank"),
        ("q,a,b\n", "user,item,watched\nq,a,1\nq,b,0\n", "'watched' is unknown"),
        ("q,a,b\n", "user,item\nq,a\nq,nan\n", "'nan' is not a valid id"),
        ("q,11,12\n", "user,item,rating\nq,11 12,1\n", "one id or several"),
        ("q1,2001\n", "Die Hard,2001\nq1,2001\n", "--header or --no-header"),
        ("11,a\n", "user,item\n11,a\n１１,b\n", "is not a known id"),
        ("q,1503\n", "q,1\xa0503\n", "is not a known id"),
        ("q,a,b\n", "user,item,rating,label\nq,a,1,1\n", "the same role"),
        ("q,a,b\n", "query,item,grade\nq,a,1\nq,a,2\n", "line 3: .* repeats an item"),
        ("q,a,b\n", 'q,"a\nr,b\ns,c"\n', "quote is not closed"),
    ],
)
def test_ambiguous_table_is_rejected_with_its_cause(ranking, truth, message):
    with pytest.raises(cbench.CbenchError, match=message):
        score_texts(ranking, truth, "map")


def test_decimal_and_integer_ids_match_text_ids():
    ids = pl.Series([Decimal("501.0"), Decimal("502.0"), Decimal("503.0")])
    pl.DataFrame({"user": [11, 12, 13], "item": ids}).write_parquet("pairs.parquet")
    pl.DataFrame({"user": [11, 12, 13], "item": ids, "rating": 1}).write_parquet("graded.parquet")
    for truth in ("pairs.parquet", "graded.parquet"):
        assert cbench.score(write_text("run.txt", PERFECT_RUN), truth).metrics["map"] == 1


FUZZ_SEEDS = {
    "a.txt": ("1 Q0 a 1 3 t\n1 Q0 b 2 2 t\n2 Q0 a 1 2 t\n", "1 0 a 0\n1 0 b 1\n2 0 a 2\n"),
    "b.csv": ("1,Q0,a,1,3,t\n1,Q0,b,2,2,t\n2,Q0,a,1,2,t\n", "1,0,a,0\n1,0,b,1\n2,0,a,2\n"),
    "c.csv": ("query,first,second\n1,a,b\n2,a\n", "1,b\n2,a,b\n"),
    "d.tsv": ("query\titem\trank\tscore\n1\ta\t1\t3\n2\ta\t1\t2\n", "1\ta\t1\t1700000000\n"),
    "e.csv": ("1,a,0.5\n1,b,0.25\n2,a,0.5\n", "user,item,rating\n1,a,1\n1,b,2\n2,a,1\n"),
    "f.json": ('{"1": {"a": 0.5, "b": 1}, "2": {}}', '{"1": ["a", "b"], "2": []}'),
    "g.jsonl": ('{"query": 1, "items": ["a", "b"]}\n', '{"query": 1, "item": "a", "rel": 1}\n'),
}
FUZZ_TOKENS = [
    *"\"',;\t |\n\r\0{}[]#²0",
    "",
    "nan",
    "1e999",
    "-1",
    "id",
    "Q0",
    "null",
    "::",
    "\\ud800",
]


def corrupt_text(rng, text):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(0, 3)):
        tokens[rng.randrange(len(tokens))] = rng.choice(FUZZ_TOKENS + tokens)
    return "".join(tokens)


def read_corrupt_files(rng, name):
    ranking, truth = (corrupt_text(rng, text) for text in FUZZ_SEEDS[name])
    paths = write_text(f"run-{name}", ranking), write_text(f"truth-{name}", truth)
    options = {
        "format": rng.choice(["auto", "auto", "auto", "trec", "lists", "long,long"]),
        "header": rng.choice([None, None, True, False]),
    }
    known_ids = {"1", "2", "a", "b"}
    with suppress(cbench.CbenchError):
        assert 0 <= cbench.score(*paths, metrics=["ndcg"], **options).metrics["ndcg"] <= 1 + 1e-9
    with suppress(cbench.CbenchError):
        assert cbench.read_lists(paths[1], ["1", "2"], known_ids).keys() <= {"1", "2"}
    with suppress(cbench.CbenchError):
        assert "" not in cbench.read_splits({"val": paths[1]}, known_ids, paths[:1])["val"]
    with suppress(cbench.CbenchError):
        assert all(len(row) == 1 for _, row in read_table(paths[0], ["query"]))


@pytest.mark.parametrize("name", FUZZ_SEEDS)
def test_corrupt_files_raise_only_cbench_errors(name):
    rng = random.Random(0)
    for _ in range(20):
        read_corrupt_files(rng, name)
