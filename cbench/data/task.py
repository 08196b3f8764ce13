"""The task that a dataset supplies."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from cbench.data.features import Feature
from cbench.data.grades import Relevance
from cbench.data.keyframes import KeyFrame
from cbench.data.labels import Labels
from cbench.errors import CbenchError, format_names


@dataclass(frozen=True)
class Split:
    """An evaluated split.

    Attributes:
        queries: The ids of the items for which candidates are ranked.
        candidates: The ids of the items to rank.
        relevance: The relevant items of each query: a collection of ids, or `{id: grade}`. Without
            it or `Task.labels`, a run can only write a submission.
    """

    queries: Sequence[str]
    candidates: Sequence[str]
    relevance: Relevance | None = None


@dataclass(frozen=True)
class Task:
    """The items of a dataset, with their features, training data and evaluated splits.

    Attributes:
        title: The name shown in results and messages.
        features: The features, by name.
        train: The ids of the training items.
        relevance: The relevant items of each training item: a collection of ids, or `{id: grade}`.
        splits: The evaluated splits, by name.
        synthetic: Whether the data is generated.
        labels: The concept labels of every item, as an alternative to all relevance lists.
        keyframes: The key-frames of each item, by id.
    """

    title: str
    features: Mapping[str, Feature]
    train: Sequence[str]
    relevance: Relevance | None
    splits: Mapping[str, Split]
    synthetic: bool = False
    labels: Labels | None = None
    keyframes: Mapping[str, Sequence[KeyFrame]] | None = None

    def validate_split(self, name: str) -> None:
        """Check that metrics can be computed correctly on a split.

        Args:
            name: A key of `splits`.

        Raises:
            CbenchError: Ids are missing, repeated or not strings, a query is a training item, or
                the lists, labels or key-frames do not match the items.
        """
        split = self.splits[name]
        id_groups = {
            "training items": self.train,
            f"{name} queries": split.queries,
            f"{name} candidates": split.candidates,
        }
        self._validate_id_types(id_groups.values())
        for relevance in filter(None, (self.relevance, split.relevance)):
            self._validate_id_types([list(relevance), *relevance.values()])
        for description, ids in id_groups.items():
            if not len(ids):
                raise CbenchError(f"{self.title} has no {description}. Add at least one.")
            if duplicate_ids := [item for item, count in Counter(ids).items() if count > 1]:
                raise CbenchError(
                    f"The {description} of {self.title} repeat {format_names(duplicate_ids)}. "
                    "Remove the duplicates."
                )
        if self.labels is not None and (self.relevance or split.relevance):
            raise CbenchError(f"{self.title} has both labels and relevance lists. Use only one.")
        self._validate_coverage(set[str]().union(*id_groups.values()))
        if overlapping_ids := set(self.train) & set(split.queries):
            raise CbenchError(
                f"{self.title} has {format_names(overlapping_ids)} in both train and {name}. "
                "Assign each item to one split."
            )
        self._validate_relevance(name, split)

    def _validate_id_types(self, id_lists: Iterable[Collection[str]]) -> None:
        for ids in id_lists:
            if isinstance(ids, str) or not all(map(isinstance, ids, repeat(str))):
                raise CbenchError(
                    f"{self.title} has {str(ids)[:60]} where a list of ids is expected. "
                    "Make each id a str."
                )

    def _validate_coverage(self, ids: set[str]) -> None:
        """Check that the labels and the key-frames, if the task has any, cover `ids`."""
        if self.labels is not None and (missing_ids := ids - set(self.labels.ids)):
            raise CbenchError(
                f"{self.title} has no labels for {format_names(missing_ids)}. Add their labels."
            )
        if self.keyframes and (
            missing_ids := {item for item in ids if not self.keyframes.get(item)}
        ):
            raise CbenchError(
                f"{self.title} has no key-frame for {format_names(missing_ids)}. "
                "Add at least one key-frame per item."
            )

    def _validate_relevance(self, name: str, split: Split) -> None:
        relevance = split.relevance or {}
        if unknown_queries := set(relevance) - set(split.queries):
            raise CbenchError(
                f"{self.title} has {name} ground truth for {format_names(unknown_queries)}, which "
                f"is not a {name} query. Add each to the split, or remove its list."
            )
        listed_ids = set[str]().union(*relevance.values())
        if listed_ids and listed_ids.isdisjoint(split.candidates):
            raise CbenchError(
                f"No id in the {name} lists of {self.title}, such as {format_names(listed_ids)}, "
                f"is a candidate. Use the id format of the splits, such as {split.candidates[0]!r}."
            )
