"""Detects whether rows without column names are lists or a long-format table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from cbench.errors import CbenchError
from cbench.formats.catalogue_lookup import find_catalogue
from cbench.formats.cells import (
    FRACTION_PATTERN,
    Row,
    is_permutation,
    is_sequence,
    is_time,
    mask_characters,
    parse_number,
)
from cbench.formats.id_checks import KnownIds
from cbench.formats.pair_columns import ListColumns, PairColumns, get_modal_width

MAX_RATING = 10
# Wider rows without a header are lists.
MAX_UNNAMED_COLUMNS = 6
# Long-format truth has a query, an item, a grade and a time.
MAX_TRUTH_COLUMNS = 4
# If ids were exchangeable, this many rows would pair a large with a small id with p < 0.01.
MIN_RATING_ROWS = 7


def _transpose_rows(rows: Sequence[Row], is_explicit: bool) -> list[Sequence[str]]:
    """Return the columns of the rows of modal width, or [] if `rows` are ragged or wide."""
    width = get_modal_width(rows)
    full_rows = [cells for _, cells in rows if len(cells) == width]
    is_table = width <= MAX_UNNAMED_COLUMNS and 3 * len(full_rows) >= 2 * len(rows)
    return list(zip(*full_rows, strict=True)) if is_table or is_explicit else []


def _parse_column(cells: Sequence[str]) -> list[float]:
    """Return the numbers in a column, or [] if any cell is not numeric."""
    numbers = list(map(parse_number, filter(None, cells)))
    return [] if None in numbers else [number for number in numbers if number is not None]


def _group_values(queries: Sequence[str], cells: Sequence[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for query, cell in zip(queries, cells, strict=True):
        groups[query].append(cell)
    return list(groups.values())


def _is_rank_column(queries: Sequence[str], cells: Sequence[str]) -> bool:
    """Return whether each query's cells are a permutation of 1 to n, or of 0 to n - 1."""
    groups = _group_values(queries, cells)
    return len(groups) < len(queries) and all(map(is_permutation, groups))


def _is_rating_column(cells: Sequence[str]) -> bool:
    numbers = _parse_column(cells)
    return bool(numbers) and min(numbers) >= -1 and max(numbers) <= MAX_RATING


def _contains_ratings(items: Sequence[str], cells: Sequence[str]) -> bool:
    """Return whether `cells` are all on a rating scale, although many `items` are not."""
    out_of_range_count = sum(number > MAX_RATING for number in set(_parse_column(items)))
    return out_of_range_count >= MIN_RATING_ROWS and _is_rating_column(cells)


def _contains_ids(items: Sequence[str], cells: Sequence[str], known_ids: AbstractSet[str]) -> bool:
    """Return whether `cells` resemble `items` in a way that grades, counts and times would not."""
    distinct_cells = set(filter(None, cells))
    numbers = _parse_column(cells)
    if not numbers:
        return not _is_non_id_column(items, cells, known_ids)
    if not all(cell.isdecimal() and not cell.startswith("0") for cell in distinct_cells - {"0"}):
        has_item_lengths = set(map(len, distinct_cells)) <= set(map(len, items))
        are_fractions = all(map(FRACTION_PATTERN.fullmatch, [*items, *distinct_cells]))
        return known_ids >= distinct_cells or (are_fractions and has_item_lengths)
    lengths = set(map(len, [*items, *distinct_cells]))
    if len(lengths) == 1 and min(lengths) > 2 and _parse_column(items):
        return True
    # If most integers up to `max_number` are ids, a count may equal a known id by chance.
    max_number = max(numbers)
    smaller_count = sum(item.isdecimal() and float(item) <= max_number for item in known_ids)
    is_sparse = max_number > MAX_RATING and 2 * smaller_count <= max_number
    return is_sparse and 2 * len(distinct_cells & known_ids) > len(distinct_cells)


def _is_non_id_column(
    items: Sequence[str], cells: Sequence[str], known_ids: AbstractSet[str]
) -> bool:
    """Return whether no cell is a known id, or has the pattern of one of `known_ids` or `items`."""

    def get_pattern(cell: str) -> str:
        return "time" if is_time(cell) else mask_characters(cell)

    distinct_cells = set(filter(None, cells))
    if not known_ids.isdisjoint(distinct_cells):
        return False
    return set(map(get_pattern, distinct_cells)).isdisjoint(map(get_pattern, {*items, *known_ids}))


def _are_catalogue_lists(rows: Sequence[Row], catalogue: KnownIds) -> bool:
    """Return whether `rows` have cbench's list format: every query once, with distinct ids."""
    queries = [row.cells[0] for row in rows]
    if len(queries) != len(catalogue.queries) or set(queries) != catalogue.queries:
        return False
    return all(len(catalogue.ids & set(cells)) == len(cells) for _, cells in rows)


def _validate_query_column(
    path: Path, first_cells: Sequence[str], second_cells: Sequence[str], known_ids: KnownIds
) -> None:
    """Raise CbenchError if `first_cells` number the rows and `second_cells` are the queries."""
    has_queries = known_ids.queries >= set(second_cells) and not known_ids.items >= set(
        second_cells
    )
    if has_queries and len(first_cells) > 1 and is_sequence(first_cells):
        raise CbenchError(
            f"{path}: column 1 may contain row numbers. Remove it, or add a header that names the "
            "columns."
        )


@dataclass(frozen=True)
class _TruthTable:
    """Truth of at least three `columns` without names: query, item, and extra columns."""

    columns: Sequence[Sequence[str]]

    @property
    def extra_columns(self) -> set[int]:
        return set(range(2, len(self.columns)))

    @cached_property
    def time_columns(self) -> set[int]:
        return self.filter_columns(lambda cells: all(map(is_time, filter(None, cells))))

    @cached_property
    def grade_columns(self) -> set[int]:
        return self.filter_columns(_parse_column) - self.time_columns

    @property
    def is_supported(self) -> bool:
        """Whether the extra columns are at most one grade and one time."""
        column_counts = len(self.grade_columns), len(self.time_columns)
        return max(column_counts) <= 1 and sum(column_counts) == len(self.extra_columns)

    def filter_columns(self, predicate: Callable[[Sequence[str]], object]) -> set[int]:
        """Return the extra columns whose cells satisfy `predicate`."""
        return {index for index in self.extra_columns if predicate(self.columns[index])}

    def get_pair_columns(self) -> PairColumns:
        """Return the columns of the long-format interpretation."""
        return PairColumns(0, 1, min(self.grade_columns, default=None), width=len(self.columns))

    def excludes_lists(self, non_id_columns: set[int], unconfirmed_columns: set[int]) -> bool:
        """Return whether repeated queries or `non_id_columns` exclude lists."""
        queries = self.columns[0]
        query_count = len(set(queries))
        if query_count == len(queries):
            return bool(non_id_columns) and unconfirmed_columns == self.extra_columns
        rating_columns = self.filter_columns(_is_rating_column)
        is_rated = self.is_supported and self.grade_columns <= rating_columns | non_id_columns
        return is_rated or 2 * query_count <= len(queries)


def _build_ambiguity_error(
    location: str, table: _TruthTable, column: int, has_catalogue: bool
) -> CbenchError:
    hint = "Add a header that names the columns, such as query,item,grade"
    if has_catalogue:
        hint += " for long format, or query,relevant for lists."
    elif table.is_supported:
        hint += ", or add --format auto,long. If each cell is an id, add --format auto,lists."
    else:
        hint += ". For qrels, add --format auto,trec. If each cell is an id, --format auto,lists."
    return CbenchError(
        f"{location}: column {column + 1} may contain ids, or values such as a grade, a rank or a "
        f"time. {hint}"
    )


def infer_truth_columns(
    path: Path, rows: Sequence[Row], get_known_ids: Callable[[], KnownIds], is_explicit: bool
) -> PairColumns | ListColumns:
    """Assign the columns of truth without column names: query, item, then a grade and a time.

    Rows of equal width whose extra columns are numbers are valid both as lists and in long
    format. They are read only if their content excludes one of the two.

    Args:
        path: The file.
        rows: All data rows.
        get_known_ids: Returns the ids of the ranking or of the catalogue.
        is_explicit: Whether `--format` specifies long format.

    Returns:
        The columns.

    Raises:
        CbenchError: The rows are valid both as lists and in long format.
    """
    columns = _transpose_rows(rows, is_explicit)
    has_duplicates = bool(columns) and len(set(columns[0])) < len(columns[0])
    if len(columns) < 3:
        is_long = is_explicit or (has_duplicates and len(columns) == 2)
        return PairColumns(0, 1, width=2) if is_long else ListColumns()
    queries, items = columns[:2]
    table = _TruthTable(columns)
    if is_explicit and table.is_supported:
        return table.get_pair_columns()
    reference_ids = get_known_ids()
    _validate_query_column(path, queries, items, reference_ids)
    catalogue = reference_ids if reference_ids.is_catalogue else find_catalogue(path, rows)
    has_ratings = bool(table.filter_columns(partial(_contains_ratings, items)))
    if catalogue and not (is_explicit or has_ratings) and _are_catalogue_lists(rows, catalogue):
        return ListColumns()
    # The queries of `score` may be users, whose ids are unrelated to the item ids.
    known_ids = catalogue.ids if catalogue else reference_ids.items | set(items)
    unconfirmed_columns = table.filter_columns(
        lambda cells: not _contains_ids(items, cells, known_ids)
    )
    dissimilar_columns = table.filter_columns(
        lambda cells: _is_non_id_column(items, cells, known_ids)
    )
    non_id_columns = unconfirmed_columns & dissimilar_columns
    value_columns = table.grade_columns | table.time_columns
    if len(queries) == 1:
        non_id_columns &= value_columns
    is_long = table.excludes_lists(non_id_columns, unconfirmed_columns)
    has_ranks = any(_is_rank_column(queries, columns[i]) for i in (1, *table.grade_columns))
    if is_long and table.is_supported and not has_ranks:
        return table.get_pair_columns()
    if catalogue and not table.is_supported:
        # Lists are then the only supported layout, and id validation rejects non-id columns.
        value_columns = table.filter_columns(_is_rating_column)
    cell_counts = {len(row.cells) for row in rows}
    is_table_shaped = min(cell_counts) > 1 and max(cell_counts) == len(columns) <= MAX_TRUTH_COLUMNS
    is_ambiguous = is_table_shaped and not unconfirmed_columns.isdisjoint(value_columns)
    if not (is_explicit or is_long or is_ambiguous or has_ratings or non_id_columns):
        return ListColumns()
    location = f"{path}, line {rows[0].line}"
    column = min(non_id_columns or unconfirmed_columns, default=2)
    raise _build_ambiguity_error(location, table, column, reference_ids.is_catalogue)


def infer_ranking_columns(
    path: Path, rows: Sequence[Row], is_explicit: bool
) -> PairColumns | ListColumns:
    """Assign the columns of a ranking without column names: query, item, then a rank and a score.

    Args:
        path: The file, for messages.
        rows: All data rows.
        is_explicit: Whether `--format` specifies long format.

    Returns:
        The columns.

    Raises:
        CbenchError: The third column is valid both as a score and as a rank or distance.
    """
    columns = _transpose_rows(rows, is_explicit)
    if len(columns) < 3:
        is_long = is_explicit or (len(columns) == 2 and len(set(columns[0])) < len(columns[0]))
        return PairColumns(0, 1, width=2) if is_long else ListColumns()
    queries, items, cells, *extra_columns = columns
    has_scores = all(map(FRACTION_PATTERN.fullmatch, cells)) and not any(
        map(FRACTION_PATTERN.fullmatch, items)
    )
    has_duplicates = 3 * len(set(queries)) <= 2 * len(queries)
    if not (is_explicit or has_duplicates or (has_scores and not extra_columns)):
        return ListColumns()
    groups = _group_values(queries, cells)
    has_ranks = _is_rank_column(queries, cells)
    if len(extra_columns) == 1 and has_ranks and _parse_column(extra_columns[0]):
        return PairColumns(0, 1, value=3, rank=2, width=4)
    hint = "Add a header that names the columns, such as query,item,rank,score"
    if not extra_columns and _parse_column(cells) and not _is_rank_column(queries, items):
        if has_ranks and all(map(is_sequence, groups)):
            return PairColumns(0, 1, rank=2, width=3)
        is_descending = all(a >= b for group in groups for a, b in pairwise(_parse_column(group)))
        if is_descending or (is_explicit and not has_ranks):
            return PairColumns(0, 1, value=2, width=3)
        if not has_ranks:
            hint += ". If column 3 is a score, and higher is better, add --format long,auto"
    raise CbenchError(
        f"{path}, line {rows[0].line}: the ranking has one row for each item, but the role of "
        f"column 3 is unknown. {hint}."
    )
