"""OASIS (Chechik, Sharma, Shalit and Bengio): a bilinear similarity, learned online."""

from typing import Annotated

from pydantic import Field

import cbench


class OasisParams(cbench.EpochParams, cbench.FormationParams):
    """The parameters of the learner `oasis`."""

    constant: Annotated[float, cbench.Range(0.0, 2.0)] = Field(default=0.5, ge=0, le=1e3)
    """A coordinate appended to each unit vector, so that W can learn popularity. 0 disables it."""
    C: Annotated[float, cbench.Range(1e-3, 1.0, log=True)] = Field(default=0.03, gt=0, le=1e6)
    """The maximum step size of one update."""
    margin: float = Field(default=1.0, gt=0, le=1e6)
    """The required score difference between a positive and a negative."""
    mirror: cbench.Mirror = "swap"
    """Anchor mirroring: none, swap (also the reversed pairs) or list (any two items of a list)."""
    run: int = Field(default=16, ge=1, le=4096)
    """The number of consecutive triplets with the same anchor. 1 shuffles all triplets."""


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the learner `oasis`."""
    return [
        cbench.Learner(
            "oasis",
            "cbench_oasis.model:Oasis",
            "A bilinear similarity, trained by passive-aggressive updates.",
            params=OasisParams,
        )
    ]
