"""The part of a task that a learner may read during fitting."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

import numpy as np

from cbench.data.grades import Relevance, select_grades, sort_relevant_ids
from cbench.data.items import Items
from cbench.data.labels import Labels
from cbench.runtime.arrays import BoolArray, Int64Array
from cbench.runtime.memory import check_memory

# Learners store several sparse copies of the links.
BYTES_PER_LINK = 96


class Training:
    """The training items and the relevance links among them.

    Args:
        items: The training items.
        links: The value of the `links` property.
        places: The value of the `places` property.
        total_item_count: The size of the full training set, or 0 if `items` is the full set.
        grades: The value of the `grades` attribute.

    Attributes:
        items: The training items.
        total_item_count: The size of the full training set, of which `items` may be a subset.
        grades: (links,) the grade of each link, from 1. None for binary relevance and concept data.
        labels: For concept data, the items' labels, without the concepts that no item has.
        others: The training labels of each directory in `Learner.other_data`, without the shots
            that have an evaluated id.
    """

    labels: Labels | None = None
    others: Mapping[Path, Labels] = MappingProxyType({})
    grades: Int64Array | None = None

    def __init__(
        self,
        items: Items,
        links: Int64Array,
        places: Int64Array | None = None,
        total_item_count: int = 0,
        grades: Int64Array | None = None,
    ) -> None:
        self.items = items
        self.grades = grades
        self.total_item_count = total_item_count or len(items)
        self._links = links
        self._list_indices = places

    @property
    def links(self) -> Int64Array:
        """(links, 2) sorted, unique pairs of indices into `items`: a query and a relevant item."""
        return self._links

    @property
    def places(self) -> Int64Array | None:
        """(links,) the index of each item in its query's list, if the learner needs `order`."""
        return self._list_indices

    @property
    def has_links(self) -> bool:
        """Whether there is at least one link."""
        return bool(len(self.links))

    def count_incoming_links(self) -> Int64Array:
        """Return, for each item, the number of training items to which it is relevant."""
        return np.bincount(self.links[:, 1], minlength=len(self.items))

    def select_items(self, mask: BoolArray) -> Training:
        """Select a subset of the training items.

        Args:
            mask: (items,) True for each item to select.

        Returns:
            The selected items and the links among them.
        """
        link_mask = mask[self.links].all(axis=1)
        new_indices = np.cumsum(mask) - 1
        return Training(
            self.items[np.flatnonzero(mask)],
            new_indices[self.links[link_mask]],
            None if self.places is None else self.places[link_mask],
            self.total_item_count,
            None if self.grades is None else self.grades[link_mask],
        )


class LabelledTraining(Training):
    """Training data in which shots that share a concept are linked.

    The number of links is quadratic in the number of shots, so they are computed on first access.

    Args:
        items: The training shots.
        labels: Labels that cover `items`.
        others: The training labels of auxiliary datasets, by directory.
        total_item_count: The size of the full training set, or 0 if `items` is the full set.
    """

    labels: Labels

    def __init__(
        self, items: Items, labels: Labels, others: Mapping[Path, Labels], total_item_count: int = 0
    ) -> None:
        self.items = items
        self.labels = labels.select_shots(items.ids).drop_absent_concepts()
        self.others = others
        self.total_item_count = total_item_count or len(items)

    @cached_property
    def links(self) -> Int64Array:
        link_count = int(self.labels.related_counts.sum())
        check_memory(
            BYTES_PER_LINK * link_count,
            f"Learning from the {link_count:,} pairs of shots that share a concept",
            "Use fewer training shots, or a learner that is fitted on concept labels.",
        )
        blocks = self.labels.iter_gain_blocks()
        return np.vstack([np.argwhere(gains > 0) + np.array([start, 0]) for start, gains in blocks])

    @cached_property
    def places(self) -> Int64Array:
        """(links,) the index of each shot in a list sorted by descending shared-concept count."""
        list_indices = [
            (-gains).argsort(kind="stable").argsort()[gains > 0]
            for _, gains in self.labels.iter_gain_blocks()
        ]
        return np.concatenate(list_indices)

    @property
    def has_links(self) -> bool:
        return bool(((self.labels.shots > 0).sum(axis=0) > 1).any())

    def count_incoming_links(self) -> Int64Array:
        return self.labels.related_counts

    def select_items(self, mask: BoolArray) -> Training:
        return LabelledTraining(
            self.items[np.flatnonzero(mask)], self.labels, self.others, self.total_item_count
        )


def build_training_links(ids: Sequence[str], relevance: Relevance) -> tuple[Int64Array, Int64Array]:
    """Build the links among the training items.

    Relevance is almost symmetric, so a link to an item outside `ids` would leak the ground truth.

    Args:
        ids: The training items.
        relevance: The lists or grades of the training items.

    Returns:
        The (links, 2) indices into `ids`, and the (links,) index of each item in its query's list,
        in the order of `sort_relevant_ids`.
    """
    index_by_id = {item: index for index, item in enumerate(ids)}
    pair_codes: list[int] = []
    list_indices: list[int] = []
    for query in ids:
        query_offset = index_by_id[query] * len(ids)
        query_codes = [
            query_offset + index_by_id[item]
            for item in sort_relevant_ids(relevance.get(query, ()))
            if item in index_by_id and item != query
        ]
        pair_codes += query_codes
        list_indices += range(len(query_codes))
    unique_codes, first_indices = np.unique(np.array(pair_codes, np.int64), return_index=True)
    links = np.stack(np.divmod(unique_codes, len(ids)), axis=1)
    return links, np.array(list_indices, np.int64)[first_indices]


def get_link_grades(
    ids: Sequence[str], links: Int64Array, relevance: Relevance
) -> Int64Array | None:
    """Look up the grades of training links.

    Args:
        ids: The training items.
        links: (links, 2) indices into `ids`, from `build_training_links`.
        relevance: The lists or grades that `links` was built from.

    Returns:
        (links,) the grades, or None if all are 1. Grades of items outside `ids` have no effect.
    """
    grades = select_grades(relevance)
    if not grades:
        return None
    link_grades = [
        grades.get(ids[query_index], {}).get(ids[item_index], 1)
        for query_index, item_index in links.tolist()
    ]
    return np.array(link_grades, np.int64) if max(link_grades, default=1) > 1 else None
