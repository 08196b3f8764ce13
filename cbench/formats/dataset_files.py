"""Reads the splits and relevance lists of a catalogue, whose ids are known."""

import logging
from collections.abc import Collection, Iterable, Mapping
from collections.abc import Set as AbstractSet
from pathlib import Path

from cbench.errors import CbenchError, format_names
from cbench.formats import headers, id_checks, pair_columns, ragged
from cbench.formats.cells import Row, mask_digits
from cbench.formats.column_names import is_column_name, is_index_name, is_table_header
from cbench.formats.id_checks import KnownIds
from cbench.formats.layouts import select_layout
from cbench.formats.list_rows import parse_lists
from cbench.formats.nested_json import read_nested_json
from cbench.formats.pair_columns import PairColumns
from cbench.formats.pairs import Pairs, decode_id
from cbench.formats.ragged import RowFile
lazy from cbench.formats.pair_tables import read_pair_table

logger = logging.getLogger("cbench")

RelevantItems = list[str] | dict[str, int]


def _open_rows(path: Path, known_ids: AbstractSet[str]) -> RowFile:
    candidates = ragged.open_row_files(path, has_catalogue=True)
    return ragged.select_row_file(candidates, lambda: known_ids, has_catalogue=True)


def _count_leading_rows(file: RowFile, known_ids: AbstractSet[str]) -> int:
    """Return the number of title and header rows. Such rows contain no known id."""

    def is_data(row: Row) -> bool:
        first_cell = row.cells[0]
        shared_ids = known_ids & set(headers.get_id_cells(row))
        # An id may be a word such as `item`.
        if len(shared_ids - {first_cell}) == len(shared_ids) == 1 and is_table_header(row.cells):
            return False
        return bool(shared_ids) or mask_digits(first_cell) in map(mask_digits, known_ids)

    return 1 if file.table else headers.count_rows_above_data(file.sample, is_data)


def _report_leading_rows(file: RowFile, row_count: int, known_ids: AbstractSet[str]) -> None:
    """Log the first `row_count` rows as skipped. Raise CbenchError if there are no other rows."""
    if file.table:
        return
    if row_count and row_count == len(file.sample) and not is_column_name(file.sample[-1].cells[0]):
        raise CbenchError(
            f"{file.path} contains no known id; it starts with {file.sample[0].cells[0][:40]!r}. "
            f"Use the ids of the features, such as {min(known_ids, default='')!r}."
        )
    headers.report_skipped_rows(file.path, file.sample[:row_count])


def _collect_listed_ids(paths: Iterable[Path], known_ids: AbstractSet[str]) -> set[str]:
    """Return the cells of the data rows of relevance files."""
    ids: set[str] = set()
    for path in paths:
        pairs = read_nested_json(path, is_truth=True)
        if pairs:
            ids.update(map(decode_id, {*pairs.queries, *pairs.item.tolist()}))
        else:
            file = _open_rows(path, known_ids)
            ids.update(*(row.cells for row in file.rows[_count_leading_rows(file, known_ids) :]))
    return ids - {""}


def _validate_split_header(
    file: RowFile, leading_row_count: int, known_ids: AbstractSet[str]
) -> None:
    """Reject a skipped row that is a single word, since it may be an id without features."""
    if file.table or not leading_row_count:
        return
    row = file.sample[leading_row_count - 1]
    name = row.cells[0]
    is_title = any(character in name for character in " =#") and not any(
        " " in item for item in known_ids
    )
    if not (is_title or len(row.cells) > 1 or is_column_name(name)):
        id_checks.validate_id_format({name: file.format_location(row)}, known_ids)
        raise CbenchError(
            f"{file.format_location(row)}: {name[:60]!r} has no features and is in no list. If it "
            "is an id, add its features. If it is a header, rename it to id, or remove it."
        )


def _find_id_column(file: RowFile, leading_row_count: int) -> int | None:
    """Return the only non-index column of a split file's header, or None."""
    column_names = file.sample[leading_row_count - 1].cells if leading_row_count else []
    columns = [index for index, name in enumerate(column_names) if not is_index_name(name)]
    return columns[0] if len(columns) == 1 < len(column_names) else None


def read_splits(
    paths: Mapping[str, Path], known: AbstractSet[str], lists: Iterable[Path] = ()
) -> dict[str, list[str]]:
    """Read the files that contain one id in each row.

    Args:
        paths: Each split's file, in any format that `load_table` supports.
        known: The ids that have features.
        lists: The relevance files. An id in one of them is never a header, even without features.

    Returns:
        The ids of each split, in file order.

    Raises:
        CbenchError: A file is unreadable, a row has several ids, or an id is duplicated or
            malformed.
    """
    list_paths = list(lists)
    splits: dict[str, list[str]] = {}
    locations: dict[str, str] = {}
    known_ids = known
    for name, path in paths.items():
        file = _open_rows(path, known_ids)
        leading_row_count = _count_leading_rows(file, known_ids)
        if leading_row_count and not file.table and known_ids is known:
            known_ids = {*known, *_collect_listed_ids(list_paths, known)}
            file = _open_rows(path, known_ids)
            leading_row_count = _count_leading_rows(file, known_ids)
        _report_leading_rows(file, leading_row_count, known_ids)
        _validate_split_header(file, leading_row_count, known_ids)
        file.validate_quotes()
        splits[name] = []
        column = _find_id_column(file, leading_row_count)
        for row in file.rows[leading_row_count:]:
            location = file.format_location(row)
            cells = list(filter(None, row.cells if column is None else [row.get_cell(column)]))
            if len(cells) != 1:
                raise CbenchError(f"{location} has {len(cells)} cells. Write one id in each row.")
            item = cells[0]
            if item in locations:
                raise CbenchError(
                    f"{location}: the id {item!r} is also in {locations[item]}. "
                    "Keep each id once, in one split."
                )
            locations[item] = location
            splits[name].append(item)
    unknown_ids = {item: location for item, location in locations.items() if item not in known}
    id_checks.validate_id_format(unknown_ids, known)
    return splits


def _read_relevance(
    path: Path, known_ids: KnownIds
) -> tuple[Mapping[str, RelevantItems], dict[str, str]]:
    """Return each query's relevant items, and each query's location."""
    if pairs := read_nested_json(path, is_truth=True):
        return _group_pairs(pairs)
    file = _open_rows(path, known_ids.items)
    leading_row_count = _count_leading_rows(file, known_ids.items)
    _report_leading_rows(file, leading_row_count, known_ids.items)
    is_trec = "0" not in known_ids.items and pair_columns.is_trec_table(
        file.sample[leading_row_count:]
    )
    columns = select_layout(
        file, leading_row_count, True, lambda: known_ids, "trec" if is_trec else "auto"
    )
    if isinstance(columns, PairColumns):
        return _group_pairs(read_pair_table(file, leading_row_count, columns, is_truth=True))
    lists, locations = parse_lists(file, leading_row_count, columns)
    return id_checks.split_list_cells(lists, lambda: known_ids), locations


def _group_pairs(pairs: Pairs) -> tuple[dict[str, RelevantItems], dict[str, str]]:
    """Return each query's relevant items, with their grades if any is above 1, and its location."""
    queries = list(map(decode_id, pairs.queries))
    grades: dict[str, dict[str, int]] = {query: {} for query in queries}
    locations = dict.fromkeys(queries, str(pairs.path))
    rows = zip(pairs.query.tolist(), pairs.item.tolist(), pairs.value.tolist(), strict=True)
    for index, (query_index, item, grade) in enumerate(rows):
        if grade != int(grade):
            raise CbenchError(
                f"{pairs.describe_row(index)} has the grade {grade}; expected an integer. "
                "Scale or round the grades, or remove their column."
            )
        first_grade = grades[queries[query_index]].setdefault(decode_id(item), int(grade))
        if first_grade != grade:
            raise CbenchError(
                f"{pairs.describe_row(index)} has two grades, {first_grade} and {int(grade)}. "
                "Keep one row."
            )
    is_graded = pairs.value.max(initial=0) > 1
    relevance: dict[str, RelevantItems] = {}
    for query, item_grades in grades.items():
        relevant_grades = {item: grade for item, grade in item_grades.items() if grade > 0}
        relevance[query] = relevant_grades if is_graded else list(relevant_grades)
    return relevance, locations


def read_lists(
    path: Path, queries: Collection[str], known: AbstractSet[str]
) -> Mapping[str, RelevantItems]:
    """Read the rows `query,item,item,...`, a long-format table, or ranx's JSON.

    Args:
        path: The file, in any format that `load_table` supports.
        queries: The ids of its split.
        known: All ids of the catalogue.

    Returns:
        Each query's relevant items as a list, or as `{item: grade}` if a grade is above 1.

    Raises:
        CbenchError: The file is unreadable or ambiguous, a query is repeated or is not in
            `queries`, or an id is malformed.
    """
    expected_queries = set(queries)
    relevance, locations = _read_relevance(
        path, KnownIds(expected_queries, known, is_catalogue=True)
    )
    lists = {query: list(items) for query, items in relevance.items()}
    for index, query in enumerate(lists):
        if query not in expected_queries:
            hint = "" if index else " If it is a header, remove it."
            raise CbenchError(
                f"{locations[query]}: the query {query!r} is not in this file's split. "
                f"Add it to the split, or remove the row.{hint}"
            )
    unknown_ids = id_checks.validate_catalogue_lists(lists, locations, known)
    if missing_queries := expected_queries - lists.keys():
        logger.info(
            "%s has no row for %s, so each has an empty list.", path, format_names(missing_queries)
        )
    if unknown_ids:
        listed_count = sum(map(len, lists.values()))
        message_template = "%s: %d of %d listed ids are in no split, and cannot be retrieved: %s."
        logger.info(
            message_template, path, len(unknown_ids), listed_count, format_names(set(unknown_ids))
        )
    return relevance
