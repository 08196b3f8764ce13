"""Checks how many pairs of a concept split are excluded because of unknown labels."""

import logging
import math

import numpy as np

from cbench.data.ground_truth import ConceptGroundTruth
from cbench.data.labels import UNKNOWN
from cbench.errors import CbenchError

logger = logging.getLogger("cbench")

MAX_SAMPLED_QUERIES = 256


def check_unjudged_pairs(truth: ConceptGroundTruth, split_label: str) -> None:
    """Log the fraction of pairs whose gain is unknown, estimated from a sample of the queries.

    Args:
        truth: The ground truth of the split.
        split_label: The split and the dataset, as the subject of the error message.

    Raises:
        CbenchError: Some pairs are unjudged, and no pair is known to be irrelevant.
    """
    unknown_counts = sum(
        (labels.shots == UNKNOWN).sum(axis=0)
        for labels in (truth.query_labels, truth.candidate_labels)
    )
    if not np.any(unknown_counts):
        return
    query_ids = truth.get_judged_queries() or truth.queries
    stride = math.ceil(len(query_ids) / MAX_SAMPLED_QUERIES)
    gains = truth.compute_gains(query_ids[::stride])
    least_annotated_concept = truth.query_labels.concepts[np.argmax(unknown_counts)]
    if (gains < 0).any() and not (gains == 0).any():
        raise CbenchError(
            f"{split_label} has no candidate that is known to be irrelevant, so no ranking "
            f"can be evaluated. The concept {least_annotated_concept!r} is unknown for the most "
            "shots. Annotate it, or remove it."
        )
    logger.info(
        "About %.1f%% of pairs are not ranked: they may share an unknown concept, such as %r.",
        100 * (gains < 0).mean(),
        least_annotated_concept,
    )
