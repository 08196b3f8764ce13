"""Recognises the formats of a ranking and its ground truth, and reads both into `Pairs`."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from cbench.errors import CbenchError, create_unknown_name_error, format_names
from cbench.formats import byte_columns, id_checks, trec
from cbench.formats.cells import Row
from cbench.formats.id_checks import KnownIds
from cbench.formats.nested_json import read_nested_json
from cbench.formats.pair_columns import ListColumns, is_trec_table
from cbench.formats.pairs import (
    Layout,
    Pairs,
    decode_id,
    encode_trec_id,
    encode_trec_topic,
    sort_ranking,
)
from cbench.formats.text import is_delimited_text
from cbench.formats.trec import TrecFile
lazy from cbench.formats import headers, ragged
lazy from cbench.formats.column_names import is_id_name, is_table_header
lazy from cbench.formats.formula_escaping import unescape_formula
lazy from cbench.formats.headers import AmbiguousRow
lazy from cbench.formats.layouts import select_layout
lazy from cbench.formats.list_rows import parse_lists
lazy from cbench.formats.pair_tables import read_pair_table
lazy from cbench.formats.ragged import RowFile

logger = logging.getLogger("cbench")

FORMATS = ("auto", "trec", "lists", "long")


@dataclass(frozen=True)
class ReadOptions:
    """The values of `--format`, `--delimiter` and `--header/--no-header`."""

    format: str = "auto"
    delimiter: str | None = None
    header: bool | None = None

    def split_by_file(self) -> tuple[ReadOptions, ReadOptions]:
        """Return the options of the ranking and of the truth, or raise CbenchError."""
        format_list = [name.strip() for name in self.format.split(",", 1)]
        for name in format_list:
            if name not in FORMATS:
                raise create_unknown_name_error("format", name, FORMATS)
        # A ranking in long format repeats its queries, so only the ground truth needs the option.
        ranking_format = "auto" if format_list == ["long"] else format_list[0]
        return replace(self, format=ranking_format), replace(self, format=format_list[-1])


def _collect_pair_ids(pairs: Pairs) -> KnownIds:
    """Return the ids of `pairs`. Percent-encoded ids are included both encoded and decoded."""
    queries = set(map(decode_id, pairs.queries))
    items = set(map(decode_id, set(pairs.item.tolist())))
    if pairs.is_percent_encoded:
        queries |= set(map(unquote, queries))
        items |= set(map(unquote, items))
    has_multi_item_lists = pairs.is_percent_encoded or np.bincount(pairs.query).max(initial=0) > 1
    return KnownIds(queries, items, bool(has_multi_item_lists))


class PairFile:
    """A ranking or its ground truth. Each attribute reads the file lazily."""

    def __init__(self, path: Path, is_truth: bool, options: ReadOptions) -> None:
        self.path = path
        self.is_truth = is_truth
        self.options = options

    @cached_property
    def _trec_file(self) -> TrecFile | None:
        if not is_delimited_text(self.path):
            return None
        file = TrecFile.from_path(self.path)
        return None if self.options.format == "lists" else file

    @cached_property
    def _row_files(self) -> list[RowFile]:
        files = ragged.open_row_files(self.path, self.options.delimiter)
        # CSV output puts an apostrophe before an id that resembles a formula.
        return [file.map_cells(unescape_formula) if file.delimiter else file for file in files]

    @cached_property
    def _unambiguous_pairs(self) -> Pairs | None:
        """The content of a file that is read without knowledge of the other file."""
        if pairs := read_nested_json(self.path, self.is_truth):
            return pairs
        file = self._trec_file
        if file is None:
            return None
        is_forced = self.options.format == "trec" and any(len(row.cells) > 3 for row in file.sample)
        if is_forced and not self._is_delimited(file):
            return self._read_trec(file)
        if self.options.format != "long" and trec.is_trec_file(file, self.is_truth):
            return self._read_trec(file)
        return None

    def _is_delimited(self, file: TrecFile) -> bool:
        """Return whether most lines have TREC's columns with a non-whitespace delimiter."""
        lines = [" ".join(row.cells) for row in file.sample]
        return any(
            2 * sum(line.count(delimiter) >= 3 for line in lines) > len(lines)
            for delimiter in ",;|"
        ) and not trec.is_trec_file(file, self.is_truth)

    def _read_trec(self, file: TrecFile) -> Pairs:
        read_file = trec.read_qrels if self.is_truth else trec.read_run
        return read_file(file, self.options.header)

    def validate_content(self) -> None:
        """Raise CbenchError for any error that does not depend on the other file."""
        _ = self._unambiguous_pairs

    def collect_ids(self) -> KnownIds:
        """Return the ids under every plausible delimiter, without the rows that may be a header."""
        if self._unambiguous_pairs:
            return _collect_pair_ids(self._unambiguous_pairs)
        queries: set[str] = set()
        items: set[str] = set()
        has_multi_item_lists = True
        for file in self._row_files:
            with suppress(CbenchError):  # `read_pairs` reports it, if this delimiter is selected.
                start = self._count_leading_rows(file, KnownIds, AmbiguousRow.SKIP)
                query_column, item_columns = _locate_ids(file, start)
                rows = file.rows[start:]
                queries.update(row.get_cell(query_column) for row in rows)
                items.update(*(row.cells[item_columns] for row in rows))
                has_wide_rows = any(len(row.cells[item_columns]) > 1 for row in rows)
                has_multi_item_lists &= len(queries) < len(rows) or has_wide_rows
        return KnownIds(queries, items, has_multi_item_lists)

    def read_pairs(self, get_known_ids: Callable[[], KnownIds]) -> Pairs:
        """Read the file.

        Args:
            get_known_ids: Returns the ids of the other file. It is called only if they are needed.

        Returns:
            The ranking or the truth.

        Raises:
            CbenchError: The file is invalid, or has two conflicting interpretations.
        """
        if self._unambiguous_pairs:
            return self._unambiguous_pairs
        get_known_ids = cache(get_known_ids)
        trec_file = self._trec_file if self.is_truth and self.options.format == "auto" else None
        if trec_file and trec.is_trec_file(trec_file, True, lambda: get_known_ids().items):
            return self._read_trec(trec_file)
        file = ragged.select_row_file(self._row_files, lambda: get_known_ids().queries, False)
        if len(file.sample) <= bool(file.table):
            raise CbenchError(f"{self.path} has only empty cells. Check the path.")
        file_format = self.options.format
        if file_format == "auto" and is_trec_table(file.sample):
            file_format = "trec"
        if file_format == "trec" and not file.table:
            start = trec.count_leading_rows(self.path, file.sample, self.options.header)
        else:
            start = self._count_leading_rows(file, get_known_ids, self._ambiguous_row)
            headers.report_skipped_rows(self.path, [] if file.table else file.sample[:start])
        if start == len(file.sample):
            raise CbenchError(f"{self.path} has no rows below its header. Check the file.")
        columns = select_layout(file, start, self.is_truth, get_known_ids, file_format)
        if isinstance(columns, ListColumns):
            return self._read_lists(file, start, columns, get_known_ids)
        pairs = read_pair_table(file, start, columns, self.is_truth)
        if file_format == "trec":
            return pairs
        if file.delimiter:
            pairs = _unescape_ids(pairs)
        if self.options.format == "auto":
            self._validate_table_ids(pairs, get_known_ids)
        return pairs

    def _validate_table_ids(self, pairs: Pairs, get_known_ids: Callable[[], KnownIds]) -> None:
        """Reject padding, and several ids in one cell, in a long-format table."""
        items = set(map(decode_id, set(pairs.item.tolist())))
        if all(map(id_checks.is_plain_id, {*items, *map(decode_id, pairs.queries)})):
            return
        groups = zip(pairs.queries, pairs.group_items(np.arange(len(pairs.item))), strict=True)
        lists = {decode_id(query): [*map(decode_id, ids)] for query, ids in groups}
        locations = {query: f"{self.path}, query {query[:60]!r}" for query in lists}
        id_checks.validate_ids_without_catalogue(lists, locations)
        if self.options.delimiter is None:
            id_checks.validate_single_ids(lists, locations, get_known_ids, is_explicit=False)

    @property
    def _ambiguous_row(self) -> AmbiguousRow:
        """The treatment of an ambiguous first row. A ranking without truth would be ignored."""
        if not self.is_truth:
            return AmbiguousRow.SKIP
        return AmbiguousRow.KEEP if self.options.format == "lists" else AmbiguousRow.REJECT

    def _count_leading_rows(
        self, file: RowFile, get_known_ids: Callable[[], KnownIds], ambiguous_row: AmbiguousRow
    ) -> int:
        """Return the number of title and header rows, with the other file's ids as evidence."""

        def is_data(row: Row) -> bool:
            if is_table_header(row.cells):
                return False
            if row.cells[0] in get_known_ids().queries:
                return True
            if self.options.header or not self.is_truth:
                return False
            return not get_known_ids().ids.isdisjoint(headers.get_id_cells(row))

        if file.table:
            return 1
        return headers.count_leading_rows(
            self.path, file.sample, is_id_name, self.options.header, is_data, ambiguous_row
        )

    def _read_lists(
        self, file: RowFile, start: int, columns: ListColumns, get_known_ids: Callable[[], KnownIds]
    ) -> Pairs:
        lists, locations = parse_lists(file, start, columns)
        lists = id_checks.split_list_cells(lists, get_known_ids)
        is_explicit = self.options.format == "lists"
        if not is_explicit:
            id_checks.validate_ids_without_catalogue(lists, locations)
        if self.options.delimiter is None:
            id_checks.validate_single_ids(lists, locations, get_known_ids, is_explicit)
        pairs = Pairs.from_lists(self.path, lists, self.is_truth)
        for query, items in lists.items():
            if not self.is_truth and len(set(items)) < len(items):
                duplicate = next(item for index, item in enumerate(items) if item in items[:index])
                raise CbenchError(f"{locations[query]}: {duplicate!r} occurs twice. Keep one.")
        return pairs


def _locate_ids(file: RowFile, start: int) -> tuple[int, slice]:
    """Return the query column and item columns of a ranking, without its ground truth."""
    if is_trec_table(file.sample):
        return 0, slice(2, 3)
    with suppress(CbenchError):  # `PairFile.read_pairs` retries with the ground-truth ids.
        columns = select_layout(file, start, False, KnownIds)
        if not isinstance(columns, ListColumns):
            return columns.query, slice(columns.item, columns.item + 1)
        return columns.query, slice(columns.query + 1, None)
    return 0, slice(1, None)


def _unescape_ids(pairs: Pairs) -> Pairs:
    """Remove the apostrophe with which CSV output escapes an id that resembles a formula."""
    is_escaped = np.strings.startswith(pairs.item, b"'").any()
    if is_escaped or any(query.startswith(b"'") for query in pairs.queries):
        return pairs.map_ids(unescape_formula, unescape_formula)
    return pairs


def read_ranking(
    path: Path, queries: Collection[str], candidates: Collection[str], options: ReadOptions
) -> dict[str, list[str]]:
    """Read a ranking of a dataset's ids.

    Args:
        path: The file.
        queries: The ids of the evaluated split.
        candidates: The ids that may be ranked.
        options: The options that override detection.

    Returns:
        Each query's items, best first.

    Raises:
        CbenchError: The file is invalid or ambiguous.
    """
    if options.format != "long":
        options = options.split_by_file()[0]
    known_ids = KnownIds(set(queries), set(candidates))
    run = PairFile(path, False, options).read_pairs(lambda: known_ids)
    query_mask = np.ones(len(run.queries), bool)
    order, _ = sort_ranking(run, query_mask)
    run.reject_duplicates(byte_columns.find_duplicate_pairs(run.query, run.item)[1], query_mask)
    query_by_topic = {}
    item_by_trec_id = {}
    if run.is_percent_encoded:
        query_by_topic = {encode_trec_topic(query).encode(): query for query in queries}
        item_by_trec_id = {encode_trec_id(item).encode(): item for item in known_ids.ids}
    return {
        query_by_topic.get(query) or decode_id(query): [
            item_by_trec_id.get(item) or decode_id(item) for item in ids
        ]
        for query, ids in zip(run.queries, run.group_items(order), strict=True)
    }


def read_ranking_and_truth(
    ranking_path: Path, truth_path: Path, options: ReadOptions
) -> tuple[Pairs, Pairs]:
    """Read a ranking and its ground truth, with the same id encoding in both.

    Args:
        ranking_path: The ranking.
        truth_path: Its truth.
        options: The options that override detection.

    Returns:
        The ranking and the truth, which have at least one query in common.

    Raises:
        CbenchError: A file is invalid or ambiguous, or the files do not match.
    """
    ranking_options, truth_options = options.split_by_file()
    ranking_file = PairFile(ranking_path, False, ranking_options)
    ranking_file.validate_content()
    truth = PairFile(truth_path, True, truth_options).read_pairs(ranking_file.collect_ids)
    run = ranking_file.read_pairs(lambda: _collect_pair_ids(truth))
    if run.is_percent_encoded and not truth.is_percent_encoded:
        truth = truth.map_ids(encode_trec_topic, encode_trec_id)
    elif truth.is_percent_encoded and not run.is_percent_encoded:
        run = run.map_ids(encode_trec_topic, encode_trec_id)
    is_trec = run.layout is Layout.TREC_RUN and truth.is_percent_encoded
    if ranking_options.format == truth_options.format == "auto" and not is_trec:
        _validate_id_formats(run, truth)
    if set(run.queries).isdisjoint(truth.queries):
        raise CbenchError(
            f"{ranking_path} has no query of {truth_path}: it has "
            f"{format_names(map(decode_id, run.queries))}, and the truth has "
            f"{format_names(map(decode_id, truth.queries))}. Use the same ids in both files."
        )
    if ignored_queries := set(run.queries) - set(truth.queries):
        names = format_names(map(decode_id, ignored_queries))
        logger.info("%s has no truth for %s, so each is ignored.", truth_path, names)
    return run, truth


def _validate_id_formats(run: Pairs, truth: Pairs) -> None:
    """Reject an id whose format differs between `run` and `truth`, as after a spreadsheet edit."""
    run_ids = set(map(decode_id, {*run.queries, *run.item.tolist()}))
    truth_ids = set(map(decode_id, {*truth.queries, *truth.item.tolist()}))
    unknown_ids = dict.fromkeys(sorted(run_ids - truth_ids), str(run.path))
    id_checks.validate_id_format(unknown_ids, truth_ids - run_ids)
    # A query whose format differs between the files may also be an item of both files.
    run_queries = set(map(decode_id, run.queries))
    truth_queries = set(map(decode_id, truth.queries))
    unknown_queries = dict.fromkeys(sorted(run_queries - truth_queries - truth_ids), str(run.path))
    id_checks.validate_id_format(unknown_queries, truth_queries - run_queries)
    # A Unicode variant is an error even if the truth also has the ranking's form of the id.
    unicode_variants = (item for item in truth_ids - run_ids if normalize("NFKC", item) in run_ids)
    id_checks.validate_id_format(dict.fromkeys(sorted(unicode_variants), str(truth.path)), run_ids)
