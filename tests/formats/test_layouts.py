"""Layout detection assigns each column its correct role, or rejects the file."""

from pathlib import Path

import polars as pl
import pytest

import cbench
from cbench import CbenchError

RANKING = "1,10,11,20\n2,12,21,22\n"
TRUTH = "user,item\n1,10\n1,11\n2,12\n"


def write_file(name, content):
    """Write `content`, which is CSV text or the columns of a Parquet file."""
    path = Path(f"{name}.csv" if isinstance(content, str) else f"{name}.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        pl.DataFrame(content).write_parquet(path)
    return path


def format_rows(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def compute_map(ranking, truth, **options):
    paths = write_file("ranking", ranking), write_file("truth", truth)
    return cbench.score(*paths, metrics=["map"], **options).metrics["map"]


@pytest.mark.parametrize("grade", ["label", "rating"])
@pytest.mark.parametrize("score", ["pred", "prediction", "predicted_rating", "est", "y_pred"])
def test_ranking_is_ordered_by_its_prediction_and_not_by_its_grade(grade, score):
    assert compute_map(f"user,item,{grade},{score}\nu,a,0,0.9\nu,b,1,0.1\n", "u,b\n") == 0.5


@pytest.mark.parametrize(
    "ranking",
    [
        "user,item,label,cosine\n1,10,0,0.9\n1,11,1,0.1\n",
        "user,item,label\n1,10,0\n1,11,1\n",
        "user,item,predicted_rank\n1,10,1\n1,11,2\n",
        "user,item,bm25\n1,10,0.9\n1,11,0.1\n",
        "user,target,prediction\n1,10,20\n2,12,21\n",
    ],
)
def test_ranking_with_a_numeric_column_of_unknown_role_is_rejected(ranking):
    with pytest.raises(CbenchError, match=r"the role of the column .* is unknown"):
        compute_map(ranking, TRUTH)


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "row_id", "id", "index", "__index_level_0__"])
def test_index_column_is_never_the_query(index):
    lists_text = f"{index},user_id,item_0,item_1\n2,1,10,11\n1,2,12,21\n"
    assert compute_map(lists_text, TRUTH) == 1
    assert compute_map(RANKING, f"{index},user_id,item_id\n2,1,10\n1,2,12\n") == 1


def test_index_column_is_the_query_if_lists_have_no_query_column():
    assert compute_map(",0,1\n2,12,21\n1,10,11\n7,10,11\n", TRUTH) == 1


@pytest.mark.parametrize("extra_column", ["__index_level_0__", "bm25"])
def test_numbered_extra_column_preserves_the_header_of_a_long_table(extra_column):
    ranking = f"user,item,score,{extra_column}\n1,20,0.1,9\n1,10,0.9,8\n"
    assert compute_map(ranking, f"user,item,rating,{extra_column}\n1,10,1,7\n") == 1


def test_numbered_item_columns_are_ranked_by_their_numbers():
    assert compute_map("rec10,rec2,rec1,user\n20,11,10,1\n22,21,12,2\n", TRUTH) == 1


@pytest.mark.parametrize("truth", ["1,10\nNaN,12\n", "user,item,rating\n1,10,1\nNULL,12,1\n"])
def test_missing_value_is_not_a_query(truth):
    with pytest.raises(CbenchError, match="is a missing value"):
        compute_map(RANKING, truth)


def test_query_that_has_two_formats_is_rejected_even_if_it_is_a_ranked_item():
    with pytest.raises(CbenchError, match="'01' is not a known id"):
        compute_map("01,2\n2,1\n", "1,2\n2,1\n")


@pytest.mark.parametrize("id_format", ["a::{}", "a\t{}", "a{0};b{0}"])
def test_ids_that_contain_another_delimiter_are_not_split(id_format):
    id_1, id_2, id_3 = map(id_format.format, (1, 2, 3))
    ranking = format_rows([(id_1, id_2, id_3), (id_2, id_1, id_3)])
    assert compute_map(ranking, format_rows([(id_1, id_3), (id_2, id_3)])) == 0.5


def test_header_whose_name_is_also_an_id_requires_an_option():
    texts = "file,time\nkey,query\n", "query,relevant\nfile,time\nkey,query\n"
    with pytest.raises(CbenchError, match="--header or --no-header"):
        compute_map(*texts)


def test_headerless_row_numbers_are_not_queries():
    with pytest.raises(CbenchError, match="column 1 may contain row numbers"):
        compute_map("1,a,b\n2,b,a\n", "0,1,a\n1,2,b\n")


def test_duplicate_query_after_the_sample_selects_long_format():
    truth = "user,item\n" + format_rows((user, 10) for user in range(1, 501)) + "1,11\n"
    assert compute_map("1,10,11\n", truth) == pytest.approx(1 / 500)


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("id,session_id,item_id,label", "query"),
        ("id,reviewer,item,rating", "query"),
        ("query,user,item,rating", "query"),
        ("item,reviewer,rating,timestamp", "query"),
        ("user_id,artist_id,plays,skips", "item"),
        ("user,item1,score1,item2", "item"),
    ],
)
def test_several_candidates_for_a_role_are_rejected(header, role):
    with pytest.raises(CbenchError, match=f"line 1: the {role} column could be"):
        compute_map(RANKING, f"{header}\n1,2,10,1\n2,1,12,1\n")


def test_header_with_an_unknown_name_is_not_read_as_lists():
    path = write_file("truth", "query,related,count\n1,2,3\n2,3,1\n3,1,2\n")
    with pytest.raises(CbenchError, match="could be 'related' or 'count'"):
        cbench.read_lists(path, "123", set("123"))


@pytest.mark.parametrize(
    "extra_columns",
    [
        {"__index_level_0__": [7, 3]},
        {"n_items": [2, 1]},
        {"model": ["als", "als"]},
        {"ratings": [[5, 3], [4]]},
    ],
)
def test_extra_columns_of_a_table_with_a_list_column_are_not_ids(extra_columns):
    columns = {**extra_columns, "user": [1, 2], "items": [[10, 11], [12]]}
    assert compute_map(RANKING, columns) == 1
    assert compute_map(columns, TRUTH) == 1
    relevance = cbench.read_lists(Path("ranking.parquet"), "12", {"1", "2", "10", "11", "12"})
    assert {query: list(items) for query, items in relevance.items()} == {
        "1": ["10", "11"],
        "2": ["12"],
    }


def test_list_of_structs_is_a_long_table():
    recommendations = [[{"item": 20, "rating": 0.1}, {"item": 10, "rating": 0.9}]]
    assert compute_map({"user": [1], "recommendations": recommendations}, "1,10\n") == 1


@pytest.mark.parametrize("extra_columns", [{"negative": [[20]]}, {"item_id": [20]}])
def test_list_column_with_a_second_item_column_is_rejected(extra_columns):
    with pytest.raises(CbenchError, match="the items could be in"):
        compute_map(RANKING, {"user": [1], "positive": [[10]], **extra_columns})


def test_split_ignores_the_index_of_a_data_frame():
    path = write_file("val", {"id": ["a", "b"], "__index_level_0__": [7, 3]})
    assert cbench.read_splits({"val": path}, set("ab")) == {"val": ["a", "b"]}


def test_headerless_ratings_that_are_also_ranked_items_require_a_format():
    ranking = "1,7,1,2\n2,8,2,3\n3,9,4,5\n4,6,1,3\n"
    truth = "1,7,5\n2,8,3\n3,9,4\n4,6,1\n"
    with pytest.raises(CbenchError, match="--format auto,long"):
        compute_map(ranking, truth)
    assert compute_map(ranking, truth, format="long") == 1


def test_headerless_counts_require_a_format_even_if_every_count_is_a_ranked_item():
    ranking = format_rows((user, *range(1, 300)) for user in range(40))
    truth = format_rows((user, 3 + 7 * user, 290 - 5 * user) for user in range(40))
    with pytest.raises(CbenchError, match="--format auto,long"):
        compute_map(ranking, truth)


@pytest.mark.parametrize("truth", ["1,101,102\n2,103,109\n", "1,101,70250\n2,103,9400\n"])
def test_lists_of_two_integers_that_cannot_be_counts_are_read(truth):
    ranking = "1,101,102,70250\n2,103,109,9400\n"
    assert compute_map(ranking, truth) >= (1 + 2 / 3) / 2


@pytest.mark.parametrize(
    "rows",
    [
        [(query, query + 20, query % 5 + 1) for query in range(11, 26)],
        [(11, 1, 2), (12, 1, 1), *((query, 1, 3) for query in range(13, 26))],
        [(11, 1, 2), (12, 1, 3)],
    ],
)
def test_headerless_ratings_in_a_dataset_require_a_header(rows):
    path = write_file("truth", format_rows(rows))
    with pytest.raises(CbenchError, match="column 3 may contain ids, or values"):
        cbench.read_lists(path, list(map(str, range(11, 26))), set(map(str, range(1, 50))))


@pytest.mark.parametrize("id_format", ["{}", "-{}", "2101.{:05}", "17000000{:02}", "2020-01-{:02}"])
@pytest.mark.parametrize("length", [1, 2, 3])
def test_short_lists_of_a_dataset_are_read_for_any_id_format(id_format, length):
    ids = [id_format.format(number) for number in range(2, 22)]
    lists = {query: [item for item in ids if item != query][:length] for query in ids}
    path = write_file("data/relevance_val", format_rows([q, *items] for q, items in lists.items()))
    assert cbench.read_lists(path, ids, set(ids)) == lists


def test_short_lists_in_a_dataset_directory_or_an_export_are_scored_as_lists():
    lists_text = "1,2,3\n2,1,3\n3,1,2\n"
    ranking_path = write_file("ranking", "1,2,3,1\n2,1,3\n3,1,2\n")
    write_file("data/split/val", "1\n2\n3\n")
    truth_paths = [
        write_file("data/relevance_val", lists_text),
        write_file("out/relevance", lists_text),
    ]
    Path("out/qrels.txt").write_text("1 0 2 1\n1 0 3 1\n2 0 1 1\n2 0 3 1\n3 0 1 1\n3 0 2 1\n")
    for truth_path in truth_paths:
        assert cbench.score(ranking_path, truth_path, metrics=["map"]).metrics == {"map": 1}


@pytest.mark.parametrize(
    "ranking",
    [
        "1,130,36,73\n2,36,99\n",
        "customer_id,prediction\n1,130 36 73\n2,36 99\n",
        'user,items\n1,"[130, 36, 73]"\n2,"[36, 99]"\n',
    ],
)
@pytest.mark.parametrize("truth", ["1,130,73\n2,99\n", "1,130 73\n2,99\n", "1,130|73\n2,99\n"])
def test_list_in_one_cell_is_split(ranking, truth):
    assert compute_map(ranking, truth) == pytest.approx(((1 + 2 / 3) / 2 + 1 / 2) / 2)


def test_list_in_one_cell_is_split_in_a_dataset():
    path = write_file("truth", "a,b c\nb,a\n")
    assert cbench.read_lists(path, "ab", set("abc")) == {"a": ["b", "c"], "b": ["a"]}
