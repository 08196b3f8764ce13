"""Distinguishes corrupt ids from unknown ids.

An unknown id counts as a miss, so a corrupt one would silently lower every metric.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse

from cbench.errors import CbenchError
from cbench.formats.cells import (
    DELIMITERS,
    FRACTION_PATTERN,
    MISSING_MARKERS,
    is_padding,
    mask_characters,
    mask_digits,
)

INTEGER_PATTERN = re.compile(r"0*(\d+)(\.0+)?")
GROUPED_DIGITS_PATTERN = re.compile(r"\d{1,3}([ ,.]\d{3})+")
LISTS_HINT = "If the file is correct, add --format lists, or --format long for long format."

Lists = Mapping[str, Sequence[str]]
Locations = Mapping[str, str]


@dataclass(frozen=True)
class KnownIds:
    """The ids of the other file or of the dataset, which resolve ambiguous input.

    Attributes:
        queries: The ids of the queries.
        items: The ids of the items.
        has_multi_item_lists: Whether a query has several items, so that each item is one id.
        is_catalogue: Whether these are all the ids that exist.
    """

    queries: AbstractSet[str] = frozenset()
    items: AbstractSet[str] = frozenset()
    has_multi_item_lists: bool = True
    is_catalogue: bool = False

    @cached_property
    def ids(self) -> AbstractSet[str]:
        """The queries and the items."""
        return self.queries | self.items


def _normalise_id(item: str) -> str:
    """Return `item` in a normal form that is invariant to spreadsheet and file-system changes."""
    text = unicodedata.normalize("NFKC", item).casefold()
    if integer_match := INTEGER_PATTERN.fullmatch(text):
        return integer_match[1]
    return re.sub(r"\D", "", text) if GROUPED_DIGITS_PATTERN.fullmatch(text) else text


def _split_cell(cell: str) -> list[str]:
    """Return the ids that `cell` would contain as a printed list, such as `['a', 'b']`."""
    if cell[:1] + cell[-1:] in ("[]", "()", "{}"):
        cell = cell[1:-1]
    parts = filter(None, re.split(f"[{DELIMITERS}]+", cell))
    return [re.sub(r"""^(['"])(.+)\1$""", r"\2", part) for part in parts]


def is_plain_id(item: str) -> bool:
    """Return whether `item` can be neither padding nor several ids."""
    return not is_padding(item) and _split_cell(item) == [item]


def validate_id_format(unknown_ids: Locations, known_ids: AbstractSet[str]) -> None:
    """Raise CbenchError if one of `unknown_ids` differs only in format from one of `known_ids`."""
    ids_by_normal_form = {_normalise_id(item): item for item in known_ids} if unknown_ids else {}
    for item, location in unknown_ids.items():
        for variant in (item, re.sub(r"\.[A-Za-z]\w{1,3}$", "", item)):
            if expected_id := ids_by_normal_form.get(_normalise_id(variant)):
                raise CbenchError(
                    f"{location}: {item[:60]!a} is not a known id. "
                    f"If it refers to {expected_id!a}, use that exact format."
                )


def validate_catalogue_lists(
    lists: Lists, locations: Locations, known_ids: AbstractSet[str]
) -> list[str]:
    """Reject padding, scores, titles and corrupt ids in the lists of a catalogue.

    Args:
        lists: Each query's items.
        locations: Each query's file and line.
        known_ids: All ids of the catalogue.

    Returns:
        The entries that are not in `known_ids`.

    Raises:
        CbenchError: An entry is probably a malformed id, or is not an id.
    """
    is_known = set(known_ids).__contains__
    entries = [(query, item) for query, ids in lists.items() for item in filterfalse(is_known, ids)]
    unknown_ids = {item: locations[query] for query, item in reversed(entries)}
    validate_id_format(unknown_ids, known_ids)
    has_fraction_ids = bool(unknown_ids) and any(map(FRACTION_PATTERN.fullmatch, known_ids))
    for item, location in unknown_ids.items():
        parts = _split_cell(item)
        if is_padding(item):
            hint = "If it pads the row, leave the cell empty."
        elif FRACTION_PATTERN.fullmatch(item) and not has_fraction_ids:
            hint = "If it is a score, remove it. If it is a rounded id, save the ids as text."
        elif sum(map(is_known, parts)) >= min(2, len(parts)) or _is_id_sequence(parts, known_ids):
            hint = "Write exactly one id in each cell, with one delimiter throughout the file."
        elif item.count('"') % 2 and '"' in (item[0], item[-1]):
            hint = "Close or remove its quote."
        else:
            continue
        raise CbenchError(f"{location}: {item[:60]!r} is in no split. {hint}")
    validate_row_ends(lists, locations)
    for column in range(max(map(len, lists.values())) if unknown_ids else 0):
        queries = [query for query, ids in lists.items() if len(ids) > column]
        if any(is_known(lists[query][column]) for query in queries):
            continue
        if len(queries) < max(5, len(lists) / 2):
            break
        raise CbenchError(
            f"{locations[queries[0]]}: {lists[queries[0]][column][:60]!r} is in no split, and "
            f"neither is any other cell of column {column + 2}. Remove the column, or use the "
            "id format of the split files."
        )
    return [item for _, item in entries]


def _is_id_sequence(parts: Sequence[str], known_ids: AbstractSet[str]) -> bool:
    """Return whether `parts` are a known id and others that differ from it only in digits."""
    return len(set(map(mask_digits, parts))) == 1 and not known_ids.isdisjoint(parts)


def validate_row_ends(lists: Lists, locations: Locations) -> None:
    """Raise CbenchError if several rows are padded by repeating the same id."""
    repeated_last_ids = {
        query: ids[-1] for query, ids in lists.items() if len(ids) > 1 and ids[-1] == ids[-2]
    }
    row_count_by_id = Counter(repeated_last_ids.values())
    for query, item in repeated_last_ids.items():
        if row_count_by_id[item] > 1:
            raise CbenchError(
                f"{locations[query]}: this row and others end in a repeated {item!r}. "
                "If it pads the row, leave the cell empty."
            )


def _reject_items(lists: Lists, locations: Locations, items: AbstractSet[str], reason: str) -> None:
    for query, ids in lists.items() if items else ():
        if item := next(filter(items.__contains__, ids), None):
            raise CbenchError(f"{locations[query]}: {item[:60]!r} {reason}")


def validate_ids_without_catalogue(lists: Lists, locations: Locations) -> None:
    """Raise CbenchError if lists without a catalogue contain padding, scores or missing values."""
    if query := min(lists.keys() & MISSING_MARKERS, default=None):
        raise CbenchError(
            f"{locations[query]}: the query {query!r} is a missing value. Write its id, or remove "
            f"the row. {LISTS_HINT}"
        )
    has_fraction_ids = any(map(FRACTION_PATTERN.fullmatch, lists))
    invalid_ids = {
        item
        for item in set[str]().union(*lists.values()) - lists.keys()
        if is_padding(item) or (not has_fraction_ids and FRACTION_PATTERN.fullmatch(item))
    }
    reason = f"is not a valid id. Remove any scores and padding. {LISTS_HINT}"
    _reject_items(lists, locations, invalid_ids, reason)
    validate_row_ends(lists, locations)


def _find_inner_delimiters(ids: Iterable[str]) -> set[str]:
    return set(DELIMITERS).intersection("".join(ids))


def split_list_cells(
    lists: dict[str, list[str]], get_known_ids: Callable[[], KnownIds]
) -> dict[str, list[str]]:
    """Split the cells of a file that writes each list in one cell, as in `q1,102 104`.

    Args:
        lists: Each query's cells.
        get_known_ids: Returns the ids of the other file or of the catalogue.

    Returns:
        Each query's items. The cells are split only if none of them is a known id, and their parts
        are known ids or have the same numbered pattern.
    """
    if max(map(len, lists.values()), default=0) != 1:
        return lists
    parts_by_cell = {cells[0]: _split_cell(cells[0]) for cells in lists.values() if cells}
    compound_cells = {cell for cell, parts in parts_by_cell.items() if parts != [cell]}
    if not compound_cells:
        return lists
    known_ids = get_known_ids()
    known_items = known_ids.items
    if not known_ids.has_multi_item_lists:
        # The other file may have the same format. Single ids would have equal part counts.
        known_parts = list(map(_split_cell, known_ids.items))
        parts = [*known_parts, *parts_by_cell.values()]
        patterns = {mask_characters(part) for cell_parts in parts for part in cell_parts}
        if len(set(map(len, parts))) > 1 and all("0" in pattern for pattern in patterns):
            known_items = set[str]().union(*known_parts)
    id_delimiters = _find_inner_delimiters([*lists, *known_ids.queries, *known_items])
    if id_delimiters & _find_inner_delimiters(compound_cells):
        return lists
    parts_in_cells = set[str]().union(*map(parts_by_cell.__getitem__, compound_cells))
    numbered_patterns = {pattern for pattern in map(mask_characters, known_items) if "0" in pattern}
    unknown_patterns = set(map(mask_characters, parts_in_cells - known_items))
    has_known_ids = not known_items.isdisjoint(set[str]().union(*parts_by_cell.values()))
    if compound_cells & known_items or not (
        has_known_ids and unknown_patterns <= numbered_patterns
    ):
        return lists
    return {query: parts_by_cell[cells[0]] if cells else [] for query, cells in lists.items()}


def validate_single_ids(
    lists: Lists, locations: Locations, get_known_ids: Callable[[], KnownIds], is_explicit: bool
) -> None:
    """Reject a cell that contains several ids, as in `q1,102 104`.

    Args:
        lists: Each query's items.
        locations: Each query's file and line.
        get_known_ids: Returns the ids of the other file.
        is_explicit: Whether `--format lists` is set. If so, a cell is rejected only if the other
            file contains each of its parts but not the entire cell.

    Raises:
        CbenchError: A cell is valid both as one id and as several.
    """
    items = set[str]().union(*lists.values()) - lists.keys()
    compound_cells = {item: parts for item in items if (parts := _split_cell(item)) != [item]}
    if not compound_cells:
        return
    reference_ids = get_known_ids()
    query_patterns = set(map(mask_characters, lists))
    known_ids = {*items, *lists, *reference_ids.ids}
    reference_parts = {part for item in reference_ids.ids for part in _split_cell(item)}
    has_single_cells = max(map(len, lists.values())) == 1
    # Ids may contain spaces. Queries and multi-cell rows show which delimiters occur within ids.
    id_delimiters = _find_inner_delimiters([*lists, *reference_ids.queries])
    if reference_ids.has_multi_item_lists:
        id_delimiters |= _find_inner_delimiters(reference_ids.items)
    if not has_single_cells and 4 * len(compound_cells) >= len(items):
        id_delimiters |= _find_inner_delimiters(compound_cells) & {" "}

    def contains_multiple_ids(item: str, parts: list[str]) -> bool:
        patterns = set(map(mask_characters, parts))
        is_numbered = len(patterns) == 1 and "0" in min(patterns)
        is_known = item in reference_ids.ids
        if mask_characters(item) in query_patterns:
            return False
        if len(parts) > 1 and _find_inner_delimiters([item]) & id_delimiters:
            return is_numbered and not (is_known or is_explicit) and known_ids >= set(parts[:1])
        if not is_known and parts and reference_ids.ids >= set(parts):
            return True
        if is_explicit:
            return False
        if is_numbered or patterns <= query_patterns:
            return not is_known or (has_single_cells and " " in item)
        is_shared = has_single_cells and not reference_parts.isdisjoint(parts)
        return not is_known and (is_shared or sum(part in known_ids for part in parts) > 1)

    invalid_ids = {
        item for item, parts in compound_cells.items() if contains_multiple_ids(item, parts)
    }
    reason = (
        "may be one id or several. Write one id in each cell, with one delimiter throughout the "
        "file. If it is one id, set the file's delimiter with --delimiter."
    )
    _reject_items(lists, locations, invalid_ids, reason)
