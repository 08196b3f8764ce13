"""Learners that predict a video's entire relevance list from its features."""

from typing import Annotated

from pydantic import Field

import cbench
from cbench.registry import LandmarkParams


class TargetParams(LandmarkParams):
    """The parameters that smooth the training lists into regression targets."""

    two_hop: Annotated[float, cbench.Range(0.0, 4.0)] = Field(default=1.5, ge=0, le=1e6)
    """The weight of the lists of an item's neighbours, relative to the item's list."""
    reverse: Annotated[float, cbench.Range(0.0, 4.0)] = Field(default=2.0, ge=0, le=1e6)
    """The weight of a reversed link as the first of two hops."""
    itself: Annotated[float, cbench.Range(0.0, 4.0)] = Field(default=2.0, ge=0, le=1e6)
    """The weight of an item's relevance to itself, as a number of links."""


class RidgeParams(TargetParams):
    """The parameters of the `ridge` learner."""

    penalty: float | None = Field(default=None, ge=1e-3, le=1e6)
    """λ of the first stage. By default it minimises the leave-one-out error."""
    apart: Annotated[float, cbench.Range(0.0, 1.0)] = Field(default=0.5, ge=0, le=1)
    """The total weight of the per-feature kernels. The joined-feature kernel has 1 - apart."""
    factors: int = Field(default=128, ge=1, le=4096)
    """The number of principal components of the lists."""
    refine: Annotated[float, cbench.Range(0.0, 1.0)] = Field(default=0.4, ge=0, le=1)
    """The weight of the kernel on predicted factors. 0 disables the second stage."""
    own: Annotated[float, cbench.Range(0.0, 1.0)] = Field(default=0.6, ge=0, le=1)
    """The fraction of a training candidate's score that comes from the links to it."""


class ListwiseParams(cbench.EpochParams, TargetParams):
    """The parameters of the `listwise` learner."""

    hidden: Annotated[int, cbench.Choice(256, 512, 1024)] = Field(default=512, ge=1, le=16384)
    """The number of units in the hidden layer."""
    dropout: Annotated[float, cbench.Range(0.0, 0.7)] = Field(default=0.4, ge=0, lt=1)
    """The dropout probability of the input."""
    learning_rate: Annotated[float, cbench.Range(1e-4, 1e-2, log=True)] = Field(
        default=1e-3, gt=0, le=1e30
    )
    """Adam's step size."""
    batch: int = Field(default=128, ge=1, le=4096)
    """The number of lists in a batch."""


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the `ridge` and `listwise` learners."""
    return [
        cbench.Learner(
            "ridge",
            "cbench_lists.ridge:Ridge",
            "Closed-form kernel regression on the lists. The default kernel is rbf.",
            params=RidgeParams,
            kernel="rbf",
            needs_psd=True,
        ),
        cbench.Learner(
            "listwise",
            "cbench_lists.listwise:Listwise",
            "A network that predicts each list as a softmax over the training items.",
            params=ListwiseParams,
            refit=lambda details: {"epochs": details["epochs"], "patience": 0},
        ),
    ]
