"""Graded relevance: a query's relevant items as `{id: grade}` instead of a list."""

from collections.abc import Collection, Mapping, Set
from decimal import Decimal
from numbers import Real

import numpy as np

from cbench.errors import CbenchError

RelevantItems = Collection[str] | Mapping[str, int]
Relevance = Mapping[str, RelevantItems]

# Evaluation allocates one counter for each query and each grade up to the highest.
MAX_GRADE = 1000


def validate_grades(relevance: Relevance, source: str) -> None:
    """Check that every grade is an integer of at most `MAX_GRADE`, such as 2 or 2.0.

    Args:
        relevance: The relevant items of each query.
        source: The split and the dataset, for the error message.

    Raises:
        CbenchError: A grade is invalid.
    """
    for query, items in relevance.items():
        if not isinstance(items, Mapping):
            continue
        for item, grade in items.items():
            if not _is_valid_grade(grade):
                raise CbenchError(
                    f"{source}: invalid grade {grade!r:.40} for the item {item!r} of the query "
                    f"{query!r}; expected an integer of at most {MAX_GRADE}, where 0 or less means "
                    "not relevant. Scale or round the grades, or use a list of the relevant ids."
                )


def _is_valid_grade(grade: object) -> bool:
    if not isinstance(grade, Real | Decimal | np.bool_):
        return False
    return float(grade).is_integer() and float(grade) <= MAX_GRADE


def select_relevant_ids(items: RelevantItems) -> Collection[str]:
    """Return the ids in `items`, except those graded 0 or less, in no particular order."""
    if isinstance(items, Mapping):
        return [item for item, grade in items.items() if grade > 0]
    return items


def sort_relevant_ids(items: RelevantItems) -> Collection[str]:
    """Sort the relevant ids of one query.

    Args:
        items: A list, whose order is preserved; a set, which is sorted by id; or a mapping, which
            is sorted by descending grade and then by id.

    Returns:
        The relevant ids, most relevant first.
    """
    if isinstance(items, Mapping):
        return sorted(select_relevant_ids(items), key=lambda item: (-int(items[item]), item))
    return sorted(items) if isinstance(items, Set) else items


def select_grades(relevance: Relevance) -> dict[str, dict[str, int]]:
    """Select the grades above 1.

    Args:
        relevance: The relevant items of each query.

    Returns:
        The grades by query and item. It is empty for binary relevance, as lists or as grades.
    """
    grades = {
        query: {item: int(grade) for item, grade in items.items() if grade > 1}
        for query, items in relevance.items()
        if isinstance(items, Mapping)
    }
    return {query: item_grades for query, item_grades in grades.items() if item_grades}
