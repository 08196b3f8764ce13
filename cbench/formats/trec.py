"""The tokeniser of whitespace-delimited TREC runs and qrels, which follows trec_eval."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbench.errors import CbenchError
from cbench.formats import byte_columns, pair_columns
from cbench.formats.byte_columns import (
    CHUNK_BYTES,
    MAX_FIELD_BYTES,
    ByteStrings,
    FileContent,
    TokenisedLines,
    encode_runs,
    parse_floats,
)
from cbench.formats.cells import (
    MIN_EPOCH_SECONDS,
    NUMBER_PATTERN,
    SAMPLE_ROW_COUNT,
    Row,
    is_sequence,
    mask_digits,
)
from cbench.formats.grades import truncate_grades
from cbench.formats.pair_columns import get_modal_width, is_trec_row
from cbench.formats.pairs import (
    ID_TOO_LONG_MESSAGE,
    Layout,
    Pairs,
    decode_id,
    encode_trec_id,
    encode_trec_topic,
)
from cbench.formats.text import open_binary
from cbench.runtime.arrays import Int64Array
lazy from cbench.formats import headers
lazy from cbench.formats.column_names import is_column_name
lazy from cbench.formats.named_columns import Header, match_trec_header

# A title and a header are excluded from the row count, so that a one-row file is recognised.
MAX_LEADING_ROWS = 2
RUN_LINE_FORMAT = "topic Q0 item rank score tag"
QRELS_LINE_FORMAT = "topic 0 item judgement"
_DATA_LINE_PATTERN = re.compile(rb"(?<![^\r\n])[ \t\v\f]*+([^\s#][^\r\n]*)")
_QUOTED_LINE_PATTERN = re.compile(r'("[^"]*"\s+"?Q?0"?|\S+\s+"Q?0")\s+"', re.IGNORECASE)
_WHITESPACE_FIELD_PATTERN = re.compile(r'"[^"\s]*\s[^"]*"(?!\S)|\S+', re.ASCII)
_TAB_FIELD_PATTERN = re.compile(r'"[^"\t]*\t[^"]*"(?![^\t])|[^\t]+')
_QUOTED_FIELD_PATTERN = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+', re.ASCII)


@dataclass(frozen=True)
class TrecFile:
    """The bytes of a text file. Its rows are the lines that are neither empty nor a comment."""

    path: Path
    content: FileContent

    @classmethod
    def from_path(cls, path: Path) -> TrecFile:
        """Map or read a file, and raise CbenchError if it is empty or binary."""
        with open_binary(path) as file:
            content: FileContent
            if path.suffix.lower() != ".gz" and path.stat().st_size > CHUNK_BYTES:
                content = mmap(file.fileno(), 0, access=ACCESS_READ)
            else:
                content = file.read()
        if content[:3] == BOM_UTF8:
            content = content[3:]
        if content.find(b"\0") >= 0:
            raise CbenchError(
                f"{path} is not plain text. Save it as UTF-8, or use the suffix of its "
                "format: .gz, .parquet or .xlsx."
            )
        if not re.search(rb"\S", content):
            raise CbenchError(f"{path} is empty. Check the path.")
        return cls(path, content)

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows."""
        rows = []
        line_number = 1
        offset = 0
        for match in islice(_DATA_LINE_PATTERN.finditer(self.content), SAMPLE_ROW_COUNT):
            line_number += len(self.content[offset : match.start()].splitlines())
            offset = match.start()
            fields = _split_line(match[1])
            rows.append(Row(line_number, [decode_id(field) for field in fields]))
        return [row for row in rows if row.cells]

    def describe_row(self, row: int) -> str:
        """Return the location and the text of the row with the 0-based index `row`."""
        match = next(islice(_DATA_LINE_PATTERN.finditer(self.content), row, None))
        line_number = len(self.content[: match.start()].splitlines()) + 1
        text = " ".join(match[1].decode(errors="replace").split())
        return f"{self.path}, line {line_number}: {text[:80]!r}"

    def reject_rows(self, rows: Int64Array, reason: str) -> None:
        """Raise CbenchError for the first of `rows`, if there is one."""
        if len(rows):
            raise CbenchError(f"{self.describe_row(int(rows.min()))} {reason}")


def _split_line(line: bytes) -> list[bytes]:
    """Split `line` at whitespace. Percent-encode whitespace in a quoted or tab-delimited id."""
    if b'"' not in line and not (b"\t" in line and b" " in line):
        return line.split()
    # Latin-1 maps each byte to one character, so ids keep their encoding.
    text = line.decode("latin-1").strip(" \t")
    if _QUOTED_LINE_PATTERN.match(text):
        fields = [
            field[1:-1].replace('""', '"') if field[0] == field[-1] == '"' else field
            for field in _QUOTED_FIELD_PATTERN.findall(text)
        ]
    else:
        fields = list(
            filter(None, (field.strip(" ") for field in _TAB_FIELD_PATTERN.findall(text)))
        )
        values = fields[3:5]
        if not (
            is_trec_row(fields) and NUMBER_PATTERN.fullmatch(values[-1]) and " " not in values[0]
        ):
            fields = _WHITESPACE_FIELD_PATTERN.findall(text)
        # As in trec_eval, quotes are part of an id, unless they enclose whitespace.
        fields = [
            field[1:-1] if re.fullmatch(r'".*\s.*"', field, re.ASCII) else field for field in fields
        ]
    fields = list(filter(None, fields))
    if is_trec_row(fields):
        fields[0] = encode_trec_topic(fields[0])
        fields[2] = encode_trec_id(fields[2])
    return [field.encode("latin-1") for field in fields]


def _is_majority(match_count: int, total_count: int) -> bool:
    return 2 * match_count >= max(total_count, 1)


def is_trec_file(
    file: TrecFile, is_truth: bool, get_ranked_items: Callable[[], AbstractSet[str]] | None = None
) -> bool:
    """Return whether a file is a whitespace-delimited run or, if `is_truth`, qrels.

    Args:
        file: The file.
        is_truth: Whether qrels are expected.
        get_ranked_items: Returns the ranking's items. Without it, qrels whose second column is
            not 0 are not recognised, since they have the same structure as a rating log.

    Returns:
        Whether most of the first rows are TREC lines.
    """
    rows = [cells for _, cells in file.sample if len(cells) > 1]
    wide_rows = [cells for cells in rows if any(map(NUMBER_PATTERN.fullmatch, cells[3:5]))]
    if not _is_majority(len(wide_rows), len(rows) - MAX_LEADING_ROWS):
        return False
    if _is_majority(sum(cells[1].upper() == "Q0" for cells in wide_rows), len(wide_rows)):
        return True
    has_duplicates = 3 * len({cells[0] for cells in wide_rows}) <= 2 * len(wide_rows)
    zero_rows = [cells for cells in wide_rows if cells[1] == "0"]
    if _is_majority(len(zero_rows), len(wide_rows)):
        if len({cells[0] for cells in zero_rows}) < len(zero_rows):
            return True
        if is_truth:
            has_qrels_width = all(len(cells) in (4, 5) for cells in zero_rows)
            return has_qrels_width and len(rows) - len(zero_rows) <= MAX_LEADING_ROWS
    if _is_majority(sum(bool(re.search("[,;|]", "".join(cells))) for cells in rows), len(rows)):
        return False
    if not is_truth:
        constants = {(cells[1], cells[-1]) for cells in wide_rows}
        is_tagged = len(constants) == 1 and not wide_rows[0][-1].isdigit()
        is_wide = _is_majority(sum(len(cells) >= 6 for cells in wide_rows), len(wide_rows))
        return is_wide and (has_duplicates or (is_tagged and len(wide_rows[0]) == 6))
    if get_ranked_items is None or len(wide_rows) < len(rows):
        return False
    grades = parse_floats(np.array([cells[-1].encode()[:32] for cells in rows], np.bytes_))
    if not {len(cells) for cells in rows} <= {4, 5} or not (grades < MIN_EPOCH_SECONDS).all():
        return False
    ranked_items = get_ranked_items()
    second_column_matches = len({cells[1] for cells in rows} & ranked_items)
    third_column_matches = len({cells[2] for cells in rows} & ranked_items)
    if has_duplicates:
        return third_column_matches > second_column_matches
    return third_column_matches > 0 and second_column_matches == 0


def count_leading_rows(path: Path, rows: Sequence[Row], header: bool | None) -> int:
    """Return the number of title and header rows above TREC lines.

    Args:
        path: The file, for messages.
        rows: Its first rows.
        header: The value of `--header/--no-header`.

    Returns:
        The index of the first data row.

    Raises:
        CbenchError: A leading row may be data.
    """
    data_rows = [row for row in rows if _is_data_row(row.cells)]
    is_standard = _is_majority(len(data_rows), len(rows) - MAX_LEADING_ROWS)
    if header is False or not is_standard or data_rows[0] is rows[0]:
        return 0
    topic_patterns = {mask_digits(row.cells[0]) for row in data_rows}

    def is_column_numbers(row: Row) -> bool:
        return len(row.cells) > 3 and is_sequence(row.cells)

    def is_data(row: Row) -> bool:
        return mask_digits(row.cells[0]) in topic_patterns and not is_column_numbers(row)

    def has_values(row: Row) -> bool:
        is_numeric = len(row.cells) > 3 and any(map(NUMBER_PATTERN.fullmatch, row.cells[2:6]))
        return is_numeric and not is_column_numbers(row)

    leading_row_count = headers.count_rows_above_data(rows, is_data)
    has_column_names = (
        leading_row_count > 0 and sum(map(is_column_name, rows[leading_row_count - 1].cells)) > 1
    )
    if header or (has_column_names and not has_values(rows[leading_row_count - 1])):
        ambiguous_rows = []
    else:
        ambiguous_rows = list(filter(has_values, rows[:leading_row_count]))
    for row in ambiguous_rows:
        raise CbenchError(
            f"{path}, line {row.line}: {' '.join(row.cells)[:80]!r} may be a title or a "
            "corrupt line. Fix or remove it, or add --header or --no-header."
        )
    headers.report_skipped_rows(path, rows[:leading_row_count])
    return leading_row_count


def _is_data_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` are a TREC line, possibly corrupt, and not column names."""
    has_trec_marker = len(cells) > 1 and cells[1].upper() in ("0", "Q0")
    has_number = any(map(NUMBER_PATTERN.fullmatch, [cells[0], *cells[3:6]]))
    return has_trec_marker and (has_number or len(cells) < 4)


def _prepare_file(file: TrecFile, is_truth: bool, header: bool | None) -> TrecFile:
    """Return the file as trec_eval would accept it, with each row on its original line."""
    rows = file.sample
    if not rows:
        raise CbenchError(f"{file.path} contains only comments. Check the path.")
    leading_count = count_leading_rows(file.path, rows, header)
    if leading_count:
        line, names = rows[leading_count - 1]
        location = f"{file.path}, line {line}"
        columns = match_trec_header(Header(location, names, rows[leading_count:]), is_truth)
        expected_columns = pair_columns.get_trec_columns(rows[leading_count:], is_truth)
        if columns:
            has_other_order = (columns.item, columns.value) != (
                expected_columns.item,
                expected_columns.value,
            )
            if has_other_order or columns.is_distance:
                raise CbenchError(
                    f"{location}: the header names other columns than TREC's. "
                    f"Expected format: {QRELS_LINE_FORMAT if is_truth else RUN_LINE_FORMAT}"
                )
    content = file.content
    has_mixed_whitespace = content.find(b"\t") >= 0 and content.find(b" ") >= 0
    needs_splitting = has_mixed_whitespace or content.find(b'"') >= 0
    if not (needs_splitting or leading_count):
        return file
    skipped_count = rows[leading_count].line - 1
    lines = content[:].splitlines()[skipped_count:]
    if needs_splitting:
        lines = [
            b"" if line.lstrip().startswith(b"#") else b" ".join(_split_line(line))
            for line in lines
        ]
    return TrecFile(file.path, b"\n" * skipped_count + b"\n".join([*lines, b""]))


def _build_pairs(
    file: TrecFile,
    layout: Layout,
    topics: ByteStrings,
    topic_run_lengths: Int64Array,
    items: ByteStrings,
    values: NDArray[Any],
) -> Pairs:
    """Build pairs. `topics` and `topic_run_lengths` encode the runs of the first column."""
    for texts, run_lengths in ((topics, topic_run_lengths), (items, 1)):
        if texts.itemsize == MAX_FIELD_BYTES:
            is_truncated = np.strings.str_len(texts) == MAX_FIELD_BYTES
            file.reject_rows(np.flatnonzero(is_truncated.repeat(run_lengths)), ID_TOO_LONG_MESSAGE)
    queries, codes = byte_columns.factorise_texts(topics)
    query_codes = codes.repeat(topic_run_lengths)
    return Pairs(
        file.path,
        layout,
        queries,
        query_codes,
        items,
        values,
        file.describe_row,
        is_percent_encoded=True,
    )


def read_run(file: TrecFile, header: bool | None) -> Pairs:
    """Read a run without its ranks and tags. Raise CbenchError if a line is invalid."""

    def select_columns(lines: TokenisedLines) -> Sequence[Any]:
        topics, run_lengths = encode_runs(lines.get_column(0))
        scores = parse_floats(lines.get_column(4))
        return lines.field_counts < 6, topics, run_lengths, lines.get_column(2), scores

    file = _prepare_file(file, is_truth=False, header=header)
    is_short, *columns = byte_columns.read_columns(file.content, select_columns)
    file.reject_rows(
        np.flatnonzero(is_short), f"has too few columns. Expected format: {RUN_LINE_FORMAT}"
    )
    return _build_pairs(file, Layout.TREC_RUN, *columns)


def read_qrels(file: TrecFile, header: bool | None) -> Pairs:
    """Read qrels, with strata if they have five columns. Raise CbenchError if a line is invalid."""
    file = _prepare_file(file, is_truth=True, header=header)
    is_stratified = get_modal_width(file.sample) == 5
    field_count = 5 if is_stratified else 4

    def select_columns(lines: TokenisedLines) -> Sequence[Any]:
        topics, run_lengths = encode_runs(lines.get_column(0))
        grades = parse_floats(lines.get_column(field_count - 1))
        is_valid = (lines.field_counts == field_count) & (np.abs(grades) < 2**31)
        return is_valid, lines.get_column(3), topics, run_lengths, lines.get_column(2), grades

    is_valid, strata, *columns = byte_columns.read_columns(file.content, select_columns)
    expected_format = (
        QRELS_LINE_FORMAT.replace("item", "item stratum") if is_stratified else QRELS_LINE_FORMAT
    )
    file.reject_rows(
        np.flatnonzero(~is_valid), f"is not a line of qrels. Expected format: {expected_format}"
    )
    qrels = _build_pairs(file, Layout.QRELS, *columns)
    if is_stratified:
        stratum_codes = byte_columns.factorise_texts(strata)[1]
        qrels = replace(qrels, layout=Layout.STRATIFIED_QRELS, stratum=stratum_codes)
    return truncate_grades(qrels)
