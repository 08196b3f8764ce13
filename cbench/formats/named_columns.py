"""Assigns the columns of a ranking or its ground truth by the names in its header."""

import re
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from functools import cached_property

from cbench.errors import CbenchError
from cbench.formats.cells import FRACTION_PATTERN, NUMBER_PATTERN, Row, is_permutation
from cbench.formats.column_names import (
    DISTANCE_NAMES,
    GRADE_NAMES,
    IGNORED_NAMES,
    LABEL_NAMES,
    ORDINALS,
    QUERY_NAMES,
    RANK_NAMES,
    RETRIEVED_ITEM_NAMES,
    SCORE_NAMES,
    TIME_NAMES,
    TREC_NAMES,
    VALUE_NAMES,
    is_index_name,
    is_list_name,
    is_prediction_name,
    normalise_column_name,
)
from cbench.formats.id_checks import KnownIds
from cbench.formats.pair_columns import ListColumns, PairColumns

_COUNTER_PATTERN = re.compile(rf"[.#@]?\d+(st|nd|rd|th)?|{ORDINALS}")
_BLANK_NAME_PATTERN = re.compile(r"|\.\.\.|…|unnamed:\d+|\(column\d+\)")
_COMMENT_NAME_PATTERN = re.compile(r"(note|comment|remark)s?")
_BOOLEAN_LITERALS = ("true", "false", "yes", "no")


@dataclass(frozen=True)
class Header:
    """The header of a ranking or its ground truth.

    Attributes:
        location: Its file and line, for messages.
        cells: The column names as they are written.
        rows: The first data rows.
    """

    location: str
    cells: Sequence[str]
    rows: Sequence[Row] = ()

    @cached_property
    def names(self) -> list[str]:
        """The normalised column names."""
        return list(map(normalise_column_name, self.cells))

    @cached_property
    def index_columns(self) -> list[int]:
        """The row-index columns, including `id` if a later column has a query name."""
        return [
            index
            for index, name in enumerate(self.names)
            if (is_index_name(name) and (name or index == 0))
            or (name == "id" and not QUERY_NAMES.isdisjoint(self.names[index:]))
        ]

    @cached_property
    def id_columns(self) -> list[int]:
        """The columns whose names do not exclude ids."""
        excluded_columns = {*self.index_columns, *self.find_columns(VALUE_NAMES | IGNORED_NAMES)}
        return [index for index in range(len(self.names)) if index not in excluded_columns]

    def find_columns(self, expected_names: AbstractSet[str]) -> list[int]:
        """Return the columns that have one of `expected_names`."""
        return [index for index, name in enumerate(self.names) if name in expected_names]

    def get_values(self, column: int) -> list[str]:
        """Return the non-empty cells of `column` in `rows`."""
        return list(filter(None, (row.get_cell(column) for row in self.rows)))

    def has_duplicates(self, column: int) -> bool:
        """Return whether a value occurs twice in `column`."""
        values = self.get_values(column)
        return len(set(values)) < len(values)

    def select_only_column(self, columns: Sequence[int]) -> int | None:
        """Return the only one of `columns` or None, and raise CbenchError if there are several."""
        if len(columns) > 1:
            column_names = " and ".join(repr(self.cells[index]) for index in columns)
            raise CbenchError(
                f"{self.location}: the columns {column_names} have the same role. Keep one."
            )
        return columns[0] if columns else None

    def build_role_error(self, role: str, columns: Sequence[int]) -> CbenchError:
        """Return the error for a `role` that several `columns`, or none, could have."""
        column_names = " or ".join(repr(self.cells[index]) for index in columns[:3])
        problem = (
            f"the {role} column could be {column_names}"
            if columns
            else f"no column contains {role}s"
        )
        return CbenchError(
            f"{self.location}: {problem}. Name the columns query,item,grade or query,item,score "
            "for long format, or query,item1,item2,... for lists, and remove the others."
        )


def find_named_query(header: Header) -> int | None:
    """Return the column with a query name or None, and raise CbenchError if there are several."""
    columns = header.find_columns(QUERY_NAMES)
    # If there is a query id column, the column `query` contains the query text.
    if header.find_columns({"qid", "queryid"}):
        columns = [index for index in columns if header.names[index] != "query"]
    if len(columns) > 1:
        raise header.build_role_error("query", columns)
    return columns[0] if columns else None


def _find_query_column(header: Header) -> int:
    """Return the column with a query name, or else the first that is not a row index."""
    query_column = find_named_query(header)
    if query_column is not None:
        return query_column
    columns = [index for index in range(len(header.names)) if index not in header.index_columns]
    # A data frame that is indexed by query has no other query column.
    if header.index_columns and (len(header.id_columns) < 2 or _are_list_columns(header, columns)):
        return header.index_columns[0]
    return (header.id_columns or columns)[0]


def _are_list_columns(header: Header, columns: Iterable[int]) -> bool:
    """Return whether `columns` differ only in a counter, as do `pred1,pred2` and `first,second`."""
    names = [header.names[index] for index in columns]
    names = [name for name in names if not _BLANK_NAME_PATTERN.fullmatch(name)]
    stems = {_COUNTER_PATTERN.sub("", name) for name in names}
    return len(stems) <= 1 and all(
        is_list_name(name) or _COUNTER_PATTERN.search(name) for name in names
    )


def _sort_numbered_columns(header: Header, columns: Sequence[int]) -> tuple[int, ...]:
    """Return `columns` sorted by the numbers in their names, or () if they are already sorted."""
    matches = {index: re.search(r"\d{1,9}", header.names[index]) for index in columns}
    numbers = {index: int(match[0]) for index, match in matches.items() if match}
    sorted_columns = sorted(numbers, key=numbers.__getitem__)
    is_reordered = len(numbers) == len(columns) and sorted_columns != list(columns)
    return tuple(sorted_columns) if is_reordered else ()


def match_header(
    header: Header, is_truth: bool, get_known_ids: Callable[[], KnownIds], file_format: str
) -> PairColumns | ListColumns | None:
    """Assign columns by their names.

    Args:
        header: A header of at least two columns.
        is_truth: Whether the file is ground truth rather than a ranking.
        get_known_ids: Returns the ids of the other file or of the catalogue.
        file_format: The value of `--format`.

    Returns:
        The columns, or None for a long-format table whose names assign no role beyond the query.

    Raises:
        CbenchError: Several columns could have one role, or a column's role is unknown.
    """
    query_column = _find_query_column(header)
    index_columns = tuple(index for index in header.index_columns if index != query_column)
    columns = [
        index for index in range(len(header.names)) if index not in (query_column, *index_columns)
    ]
    if query_column in header.index_columns and columns:
        _validate_index_query(header, query_column, columns[0], get_known_ids)
    is_wide = any(len(row.cells) > len(header.cells) for row in header.rows)
    has_values = bool(header.find_columns(VALUE_NAMES | TIME_NAMES))
    has_item_name = not set(header.find_columns(RETRIEVED_ITEM_NAMES)) <= {query_column}
    is_long = file_format == "long" or (header.has_duplicates(query_column) and not is_wide)
    if len(columns) == 1 and is_long:
        return PairColumns(query_column, columns[0], has_header=True)
    comment_columns = tuple(
        index for index in columns if _COMMENT_NAME_PATTERN.fullmatch(header.names[index])
    )
    item_columns = [index for index in columns if index not in comment_columns or has_item_name]
    if len(columns) == 1 or _are_list_columns(header, item_columns):
        item_order = () if is_wide else _sort_numbered_columns(header, item_columns)
        return (
            None
            if file_format == "long"
            else ListColumns(query_column, index_columns, comment_columns, item_order)
        )
    if not has_values and (file_format == "lists" or (is_wide and not has_item_name)):
        return ListColumns(query_column, index_columns, comment_columns)
    has_predictions = any(map(is_prediction_name, header.names))
    if is_long and not (
        has_values or has_item_name or has_predictions or index_columns or query_column
    ):
        return None
    return _match_pair_columns(header, query_column, is_truth, get_known_ids)


def match_trec_header(header: Header, is_truth: bool) -> PairColumns | None:
    """Return the columns that a header above TREC lines names, or None if it names no value.

    Args:
        header: The header.
        is_truth: Whether the lines are qrels, and not a run.

    Returns:
        The columns, or None.

    Raises:
        CbenchError: Several columns could have one role.
    """
    is_aligned = len(header.cells) == len(header.rows[0].cells)
    if not (is_aligned and len(header.id_columns) > 1 and header.find_columns(VALUE_NAMES)):
        return None
    header = replace(header, rows=())
    columns = _match_pair_columns(header, _find_query_column(header), is_truth, KnownIds)
    return None if columns.value is None else replace(columns, is_trec=True)


def _validate_index_query(
    header: Header, query_column: int, next_column: int, get_known_ids: Callable[[], KnownIds]
) -> None:
    """Raise CbenchError if the index column `query_column` may contain row numbers."""
    queries = header.get_values(query_column)
    next_values = header.get_values(next_column)
    known_queries = get_known_ids().queries
    is_counter = is_permutation(queries) and not header.has_duplicates(next_column)
    is_shifted = known_queries >= set(next_values) and not known_queries >= set(queries)
    if next_values and (is_counter or is_shifted):
        raise CbenchError(
            f"{header.location}: column {query_column + 1} may contain row numbers. Remove it, "
            "or name it query if it contains the queries."
        )


def _find_item_column(header: Header, query_column: int) -> int:
    """Return the item column. Raise CbenchError if it or the query column is ambiguous."""
    columns = [index for index in header.id_columns if index != query_column]
    candidates = [index for index in columns if header.names[index] in RETRIEVED_ITEM_NAMES]
    if not candidates and len(columns) > 1:
        candidates = [
            i for i in columns if not any(map(FRACTION_PATTERN.fullmatch, header.get_values(i)))
        ]
    candidates = candidates or columns
    if len(candidates) != 1:
        raise header.build_role_error("item", candidates)
    item_column = candidates[0]
    if header.names[query_column] not in QUERY_NAMES:
        query_candidates = [
            i for i in columns if i != item_column and not is_prediction_name(header.names[i])
        ]
        item_name = header.names[item_column]
        is_item_name = item_name in RETRIEVED_ITEM_NAMES or is_list_name(item_name)
        if header.names[query_column] in RETRIEVED_ITEM_NAMES and not is_item_name:
            query_candidates.append(item_column)
        if query_candidates:
            raise header.build_role_error("query", [query_column, *query_candidates])
    return item_column


def _match_pair_columns(
    header: Header, query_column: int, is_truth: bool, get_known_ids: Callable[[], KnownIds]
) -> PairColumns:
    item_column = _find_item_column(header, query_column)
    unknown_columns = [
        index for index in header.id_columns if index not in (query_column, item_column)
    ]
    rank_column = header.select_only_column(header.find_columns(RANK_NAMES))
    grade_columns = header.find_columns(GRADE_NAMES)
    if is_truth:
        value_columns = grade_columns or header.find_columns(SCORE_NAMES)
    else:
        prediction_columns = [
            index for index in unknown_columns if _contains_scores(header, query_column, index)
        ]
        value_columns = header.find_columns(SCORE_NAMES | DISTANCE_NAMES) + prediction_columns
    if not value_columns and (is_truth or rank_column is None):
        label_columns = [] if is_truth else header.find_columns(LABEL_NAMES)
        for index in unknown_columns + label_columns:
            _validate_unused_column(header, index, is_truth, get_known_ids)
        # A ranking is ordered by a grade only if no other column could order it.
        value_columns = grade_columns
    value_column = header.select_only_column(value_columns)
    return PairColumns(
        query_column,
        item_column,
        value_column,
        rank_column,
        stratum=header.select_only_column(header.find_columns({"stratum"})) if is_truth else None,
        is_distance=value_column is not None and header.names[value_column] in DISTANCE_NAMES,
        is_trec=bool(header.find_columns(TREC_NAMES)),
        has_header=True,
    )


def _contains_scores(header: Header, query_column: int, column: int) -> bool:
    """Return whether `column` is a prediction. One integer for each query may be an item."""
    has_fractions = any(map(FRACTION_PATTERN.fullmatch, header.get_values(column)))
    return is_prediction_name(header.names[column]) and (
        has_fractions or header.has_duplicates(query_column)
    )


def _validate_unused_column(
    header: Header, column: int, is_truth: bool, get_known_ids: Callable[[], KnownIds]
) -> None:
    """Raise CbenchError if `column` may contain values or items, and so must not be skipped."""
    cells = header.get_values(column)
    is_numeric = all(
        NUMBER_PATTERN.fullmatch(cell) or cell.lower() in _BOOLEAN_LITERALS for cell in cells
    )
    is_numbered = _COUNTER_PATTERN.search(header.names[column])
    if cells and (is_numeric or is_numbered or not get_known_ids().ids.isdisjoint(cells)):
        role = "grade" if is_truth else "score, distance or rank"
        raise CbenchError(
            f"{header.location}: the role of the column {header.cells[column]!r} is unknown. "
            f"Rename it to {role}, or remove it. For lists, name the columns query,item1,item2,..."
        )
