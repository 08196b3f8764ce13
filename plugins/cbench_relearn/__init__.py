"""Feature re-learning (Dong et al.), which won the movies track of CBVRP."""

from typing import Annotated

from pydantic import Field

import cbench
from cbench.registry import NetworkParams


class RelearnParams(NetworkParams):
    """The parameters of the learner `relearn`."""

    size: int = Field(default=1024, ge=1, le=16384)
    """The number of dimensions of the embedding."""
    batch: int = Field(default=32, ge=2, le=4096)
    """The number of relevant pairs per step."""
    margin: Annotated[float, cbench.Range(0.05, 0.8, log=True)] = Field(default=0.2, gt=0, le=2)
    """The required score difference between a positive and a negative."""
    ceiling: Annotated[float, cbench.Range(-0.2, 0.5)] = Field(default=0.05, ge=-1, le=1)
    """The maximum cosine of a negative pair that is not penalised."""
    stride: int = Field(default=12, ge=1, le=1000)
    """Augment a sequence with the mean of every stride-th frame. 1 disables this."""
    noise: Annotated[float, cbench.Range(0.0, 2.0)] = Field(default=1.0, ge=0, le=100)
    """Augment a vector with noise of this many standard deviations. 0 disables this."""
    rerank: int | None = Field(default=None, ge=0, le=1000)
    """Average a training candidate's score with those of this many of its relevant videos. The
    default is 5, or 0 if that scores higher on the held-out items."""


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the learner `relearn`."""
    return [
        cbench.Learner(
            "relearn",
            "cbench_relearn.model:Relearn",
            "Feature re-learning: one affine layer, with augmentation and reranking.",
            params=RelearnParams,
            needs=("relevance", "order", "features"),
        )
    ]
