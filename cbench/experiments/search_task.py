"""Builds the task of a hyperparameter search, which excludes the reported split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cbench.data.grades import Relevance, RelevantItems, select_relevant_ids, sort_relevant_ids
from cbench.data.task import Split, Task
from cbench.errors import CbenchError
from cbench.models.holdout import MAX_HELD_OUT_QUERIES
from cbench.runtime.digests import hash_json

HOLDOUT_STRIDE = 4


def build_search_task(task: Task, reported_split: str) -> tuple[Task, str]:
    """Build the task that the trials of a search are evaluated on.

    The trials use the val split of `task` if another split is reported, and otherwise a holdout of
    the training items.

    Args:
        task: The complete task.
        reported_split: The split that the final run is evaluated on.

    Returns:
        A task whose only split is val, and a description of that split's queries.

    Raises:
        CbenchError: None of those queries has a relevant item.
    """
    val_split = task.splits.get("val")
    reported_ids = set(task.splits[reported_split].queries)
    has_labels = task.labels is not None
    if reported_split != "val" and val_split and (val_split.relevance is not None or has_labels):
        description = "val items"
        relevance = val_split.relevance or {}
        query_ids = sorted(set(val_split.queries) - reported_ids)
        train_ids = sorted(task.train)
        candidate_ids = sorted(set(val_split.candidates) - reported_ids)
    else:
        description = "held-out training items"
        relevance = task.relevance or {}
        query_ids = _select_holdout_ids(task.train, relevance)
        train_ids = sorted(set(task.train) - set(query_ids))
        # The held-out queries are candidates only if the reported split's queries are candidates.
        queries_are_candidates = not reported_ids.isdisjoint(task.splits[reported_split].candidates)
        candidate_ids = sorted(task.train) if queries_are_candidates else train_ids

    title = f"the search on the {description} of {task.title}"
    if task.labels is not None:
        splits = {"val": Split(query_ids, candidate_ids)}
        labels = task.labels.select_shots(sorted({*train_ids, *query_ids, *candidate_ids}))
        trial_task = replace(task, title=title, train=train_ids, splits=splits, labels=labels)
        return trial_task, description
    val_relevance = _restrict_relevance(relevance, query_ids, candidate_ids)
    if not any(val_relevance.values()):
        raise CbenchError(
            f"The {description} of {task.title} have no relevance list to evaluate a search on. "
            "Add relevance lists."
        )
    trial_task = replace(
        task,
        title=title,
        train=train_ids,
        relevance=_restrict_relevance(task.relevance or {}, train_ids, train_ids),
        splits={"val": Split(query_ids, candidate_ids, val_relevance)},
    )
    return trial_task, description


def _select_holdout_ids(train_ids: Sequence[str], relevance: Relevance) -> list[str]:
    """Select the same holdout for every learner and seed.

    Items with a relevance list are sorted first, so that the holdout includes some of them.
    """
    ids_with_lists = {
        item_id for item_id in train_ids if len(select_relevant_ids(relevance.get(item_id, ())))
    }
    shuffled_ids = sorted(
        train_ids, key=lambda item_id: (item_id not in ids_with_lists, hash_json(item_id))
    )
    return sorted(shuffled_ids[::HOLDOUT_STRIDE][:MAX_HELD_OUT_QUERIES])


def _restrict_relevance(
    relevance: Relevance, query_ids: Sequence[str], item_ids: Sequence[str]
) -> Relevance:
    """Return each query's relevant items among `item_ids`, with their order and grades."""
    allowed_ids = set(item_ids)
    return {
        query_id: _filter_items(relevance.get(query_id, ()), allowed_ids) for query_id in query_ids
    }


def _filter_items(items: RelevantItems, allowed_ids: set[str]) -> RelevantItems:
    item_ids = [item_id for item_id in sort_relevant_ids(items) if item_id in allowed_ids]
    if isinstance(items, Mapping):
        return {item_id: items[item_id] for item_id in item_ids}
    return item_ids
