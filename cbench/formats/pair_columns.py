"""The layouts of a ranking or its ground truth: lists, long format, and TREC's columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cbench.formats.cells import NUMBER_PATTERN, Row


@dataclass(frozen=True)
class PairColumns:
    """The 0-based column indices of a long-format table, which has one row for each pair.

    Attributes:
        query: The query column.
        item: The item column.
        value: The grade in truth, and the score or distance in a ranking.
        rank: The rank column.
        stratum: The stratum column of stratified qrels.
        is_distance: Whether a lower value is better.
        is_trec: Whether the rules of trec_eval apply.
        width: The maximum number of cells in a row, if there is no header.
        has_header: Whether the row above the data names these columns.
    """

    query: int
    item: int
    value: int | None = None
    rank: int | None = None
    stratum: int | None = None
    is_distance: bool = False
    is_trec: bool = False
    width: int | None = None
    has_header: bool = False


@dataclass(frozen=True)
class ListColumns:
    """The 0-based column indices of lists. The cells of all other columns are items.

    Attributes:
        query: The query column.
        indices: The columns of a data frame's index, which are skipped.
        comments: The columns of free text, which must be empty.
        item_order: The item columns by rank, if their names number them in another order.
    """

    query: int = 0
    indices: tuple[int, ...] = ()
    comments: tuple[int, ...] = ()
    item_order: tuple[int, ...] = ()


def get_modal_width(rows: Sequence[Row]) -> int:
    """Return the most frequent number of cells in `rows`."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def is_trec_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` have TREC's constant second column, and at least four columns."""
    return len(cells) > 3 and cells[1].upper() in ("0", "Q0")


def get_trec_columns(rows: Sequence[Row], is_truth: bool) -> PairColumns:
    """Return the columns of `rows` in TREC's order: those of qrels if `is_truth`, else of a run."""
    if not is_truth:
        return PairColumns(0, 2, value=4, is_trec=True)
    if get_modal_width(rows) == 5:
        return PairColumns(0, 2, value=4, stratum=3, is_trec=True, width=5)
    return PairColumns(0, 2, value=3, is_trec=True, width=4)


def is_trec_table(rows: Sequence[Row]) -> bool:
    """Return whether `rows` are TREC lines, and not lists that all start with the id 0."""
    trec_rows = [
        cells
        for _, cells in rows
        if is_trec_row(cells) and any(map(NUMBER_PATTERN.fullmatch, cells[3:5]))
    ]
    if not trec_rows or 2 * len(trec_rows) < len(rows):
        return False
    has_duplicates = len({cells[0] for cells in trec_rows}) < len(trec_rows)
    return has_duplicates or any(cells[1] != "0" or not cells[2].isdecimal() for cells in trec_rows)
