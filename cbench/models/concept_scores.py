"""Computes and validates a model's concept probabilities."""

from collections.abc import Sequence

import numpy as np

from cbench.data.items import Items
from cbench.evaluation.accumulator import get_query_blocks, validate_scores
from cbench.models.model import Model
from cbench.runtime.arrays import FloatArray


def compute_concept_scores(
    model: Model, items: Items, concepts: Sequence[str], learner_name: str
) -> FloatArray:
    """Call `model.detect` on each block of `items`, and validate its output.

    Args:
        model: A fitted model that implements `detect`.
        items: The items to score.
        concepts: The names of the training concepts.
        learner_name: The name of the model's learner, for error messages.

    Returns:
        The scores, with shape (items, concepts).

    Raises:
        CbenchError: `detect` is not implemented, or returns invalid scores.
    """
    requirement = "Its detect method must return one number for each item and training concept"
    score_blocks = []
    for rows in get_query_blocks(len(items), len(concepts)):
        block = items[rows]
        scores = model.detect(block)
        score_blocks.append(validate_scores(scores, block.ids, concepts, learner_name, requirement))
    return np.vstack(score_blocks)
