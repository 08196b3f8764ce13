"""Validates and converts relevance grades."""

import logging
from dataclasses import replace

import numpy as np

from cbench.errors import CbenchError
from cbench.formats.pairs import Pairs

logger = logging.getLogger("cbench")

# Evaluation allocates one counter for each query and each distinct grade.
MAX_DISTINCT_GRADES = 1000
# Larger values are usually Unix times.
MAX_GRADE_MAGNITUDE = 10**8


def validate_grades(qrels: Pairs) -> None:
    """Raise CbenchError unless each grade's magnitude is below `MAX_GRADE_MAGNITUDE`."""
    is_valid = np.abs(qrels.value) < MAX_GRADE_MAGNITUDE
    qrels.reject_rows(
        np.flatnonzero(~is_valid),
        f"has an invalid grade: expected a magnitude below {MAX_GRADE_MAGNITUDE:,}.",
    )


def downcast_grades(qrels: Pairs) -> Pairs:
    """Return `qrels` with integer grades, unless there are fractions such as a rating of 3.5."""
    distinct_grades = np.unique(qrels.value)
    if len(distinct_grades) > MAX_DISTINCT_GRADES:
        raise CbenchError(
            f"{qrels.path} has {len(distinct_grades):,} distinct grades; expected at most "
            f"{MAX_DISTINCT_GRADES:,}. Round them, or check that this file is the ground truth."
        )
    is_integral = (distinct_grades == distinct_grades.round()).all()
    return replace(qrels, value=qrels.value.astype(np.int64)) if is_integral else qrels


def truncate_grades(qrels: Pairs) -> Pairs:
    """Truncate grades as trec_eval does. Raise CbenchError for fractions in stratified qrels."""
    grades = qrels.value.astype(np.int64)
    fractional_rows = np.flatnonzero(grades != qrels.value)
    if qrels.stratum is not None:
        qrels.reject_rows(
            fractional_rows, "has a judgement that is not an integer. Check the columns."
        )
    elif len(fractional_rows):
        logger.info(
            "%s has fractional judgements. As in trec_eval, they are truncated.", qrels.path
        )
    return replace(qrels, value=grades)
