"""Fuses the scores of any learners, with weights learned on held-out training items."""

from pydantic import Field

import cbench
from cbench.registry import MemberParams, NameSet, ObjectiveParams


class EnsembleParams(ObjectiveParams, MemberParams):
    """The parameters of the `ensemble` learner."""

    learners: NameSet = Field(
        default=("listwise", "omks:cosine:rbf", "raw", "ridge", "ridge:cosine"), min_length=1
    )
    """The members, as in learners=ridge+omks:cosine, where a kernel follows a colon."""


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the `ensemble` learner."""
    return [
        cbench.Learner(
            "ensemble",
            "cbench_ensemble.model:Ensemble",
            "Fuses other learners, with weights learned on held-out training items.",
            params=EnsembleParams,
            needs=("relevance",),
        )
    ]
