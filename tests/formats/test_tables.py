"""The table reader parses each file format, detects headers, and rejects ambiguous input."""

import gzip
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cbench import CbenchError
from cbench.formats.tables import load_table

COLUMN_NAMES = ("user", "item", "id")


def read_rows(content, name="table.csv", **options):
    """Return each row as its line number followed by its cells."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = load_table(Path(name), COLUMN_NAMES, **options)
    specs = {f"cell {column}": table.parse_ids(column) for column in table.schema}
    return table.read_columns(specs, nullable=specs).rows()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("user,item\n007,Nan\nNA,7", [(2, "007", "Nan"), (3, "NA", "7")]),
        ("\ufeff1,2\r\n\r\n3,4\r\n", [(1, "1", "2"), (3, "3", "4")]),
        ("user,item\r1,2\r3,4\r", [(2, "1", "2"), (3, "3", "4")]),
        ("1::a:b\n3::4\n", [(1, "1", "a:b"), (2, "3", "4")]),
        ("Export, 2024\n\nuser;item\n1;2,5\n;\nuser;item\n", [(4, "1", "2,5")]),
        ("alice,heat\nbob,item\n", [(1, "alice", "heat"), (2, "bob", "item")]),
        ("a\t[1,2,3]\nb\t[4,5,6]\n", [(1, "a", "[1,2,3]"), (2, "b", "[4,5,6]")]),
        ("1;2;3\n4;5,5;6\n", [(1, "1", "2", "3"), (2, "4", "5,5", "6")]),
        ('user,item\n1,12" disc\n2,"a, ""b"""\n', [(2, "1", '12" disc'), (3, "2", 'a, "b"')]),
        ('user,item\n1,"two\nlines"\n2,x\n', [(2, "1", "two\nlines"), (4, "2", "x")]),
        ('user\titem\n1\t"a\n2\tb"\n', [(2, "1", '"a'), (3, "2", 'b"')]),
        ('user\titem\n"1"\t"Big" Al\n', [(2, "1", '"Big" Al')]),
        ('user\titem\n"a\tb"\t2\n"c\td"\n', [(2, "a\tb", "2"), (3, '"c', 'd"')]),
    ],
)
@pytest.mark.parametrize("is_gzipped", [False, True])
def test_delimited_text_preserves_every_cell_and_its_line_number(content, expected, is_gzipped):
    if is_gzipped:
        assert read_rows(gzip.compress(content.encode()), "table.csv.gz") == expected
    else:
        assert read_rows(content) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "who,what\n1,2\n", "line 1: .* --header or --no-header"),
        ("a.csv", "0,1,2,3\n5,6,7,8\n", "--header or --no-header"),
        ("a.csv", "item,100,4\nbob,101,5\n", "--header or --no-header"),
        ("a.csv", "a;0,5\nb;1,5\n", "--delimiter"),
        ("a.csv", 'user,item\n1,"a\n2,b\n3,c"\n', "line 2: a quote is not closed"),
        ("a.csv", "user,item\n1,2\n3,4,5\n", "line 3 has more cells"),
        ("a.csv", "user,item,item\n1,2,3\n", "several columns are named 'item'"),
        ("a.csv", "user,item\n1,é\n".encode("latin-1"), "not UTF-8"),
        ("a.csv", b"user,item\n" + b"1,2\n" * 9000 + b"\xe9,3\n", "not UTF-8"),
        ("a.csv", "user,item\n".encode("utf-16-le"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(b"user,item\n1,2\n")[:-9], "not a complete gzip"),
        ("a.pkl", b"\x80\x04N.", "pickle can execute arbitrary code"),
        ("a.jsonl", "[1, 2]", "not JSON Lines"),
        ("a.parquet", "user,item\n", "cannot be read"),
        ("a.xlsx", "user,item\n", "cannot be read"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_ambiguous_or_corrupt_file_raises_an_error_that_names_the_cause(name, content, message):
    with pytest.raises(CbenchError, match=message):
        read_rows(content, name)


def test_explicit_options_disable_detection():
    assert read_rows("who,what\n1,2\n", header=True) == [(2, "1", "2")]
    assert read_rows("user,item\n", header=False) == [(1, "user", "item")]
    assert read_rows("a;0,5\n", delimiter=";") == [(1, "a", "0,5")]
    assert read_rows("1  2\n", delimiter="space") == [(1, "1", "2")]


def test_column_name_that_recurs_below_is_an_id():
    assert read_rows("item,a\nb,item\n") == [(1, "item", "a"), (2, "b", "item")]


def test_quoted_cell_may_span_lines_that_have_as_many_commas_as_a_row():
    content = 'text,user,item\nok,1,2\n"Good, very good, a\nfine, yes",3,4\n'
    assert read_rows(content) == [
        (2, "ok", "1", "2"),
        (3, "Good, very good, a\nfine, yes", "3", "4"),
    ]


def test_parquet_directory_preserves_partition_values_as_text():
    Path("parts/item=007").mkdir(parents=True)
    Path("parts/_SUCCESS").touch()
    pl.DataFrame({"user": [Decimal(10**30)]}).write_parquet("parts/item=007/part-0.parquet")
    assert read_rows(None, "parts") == [(1, "1" + "0" * 30, "007")]


def test_spreadsheet_skips_titles_preserves_precision_and_rejects_rounded_ids():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        workbook.add_worksheet().write(0, 0, "Notes")
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["Export"], [], ["id", "x"], [12, 1e-12], [2.0**60, 3]]):
            sheet.write_row(index, 1, row)
    table = load_table(Path("a.xlsx"), COLUMN_NAMES)
    assert table.read_columns({"x": table.parse_numbers("x")}).rows() == [(4, 1e-12), (5, 3)]
    with pytest.raises(CbenchError, match=r"row 5: .* a float may be rounded"):
        table.read_columns({"id": table.parse_ids("id")})


FRAGMENTS = ["user", "item", "id", "1", "0", "a", "é", "*", "^", "$", "::", '{"id":', "[]", "null"]
FRAGMENTS += list(',,;|\t\t"" \n\n\n\r\0\ufeff\x0c{}.')


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30), st.sampled_from(["a.csv", "a.jsonl"]))
def test_arbitrary_text_returns_ordered_rows_or_raises_cbench_error(fragments, name):
    try:
        line_numbers = [row[0] for row in read_rows("".join(fragments), name)]
    except CbenchError as error:
        assert name in str(error)
    else:
        assert line_numbers == sorted(set(line_numbers))
