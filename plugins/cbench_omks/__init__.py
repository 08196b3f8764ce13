"""Online multiple kernel similarity learning (OMKS)."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

import cbench
from cbench.registry import LandmarkParams


class OmksParams(LandmarkParams):
    """The parameters of the `omks` learner."""

    triplets: int | None = Field(default=None, ge=0, le=10**11)
    """The number of updates. By default 1,200 per training item."""
    C: Annotated[float, cbench.Range(5e-3, 1.0, log=True)] = Field(default=0.05, gt=0, le=1e6)
    """The maximum step size of one update."""
    margin: float = Field(default=1.0, gt=0, le=1e6)
    """The margin by which a positive should outscore a negative."""
    mirror: Annotated[Literal["none", "swap", "list"], cbench.Choice("none", "swap", "list")] = (
        "swap"
    )
    """Anchor mirroring: none, swap (a positive is also an anchor) or list (any pair in a list)."""
    run: int | None = Field(default=None, ge=1, le=4096)
    """Consecutive triplets with the same anchor; 1 shuffles all. By default up to 256."""
    members: Literal["auto", "joined", "per-feature"] = "auto"
    """Learn on the joined features, or on each feature. auto joins them for a single kernel."""
    beta: float | None = Field(default=None, gt=0, le=1)
    """Hedge's discount for a misordered triplet. By default exp(-10 / triplets)."""

    @field_validator("triplets", mode="before")
    @classmethod
    def _parse_scientific_notation(cls, value: Any) -> Any:
        """Accept a count such as "1e7", which the integer parser rejects."""
        try:
            return float(value) if isinstance(value, str) else value
        except ValueError:
            return value


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the `omks` learner."""
    return [
        cbench.Learner(
            "omks",
            "cbench_omks.model:Omks",
            "Online kernel similarity learning from triplets. The default kernel is rbf.",
            params=OmksParams,
            kernel="rbf",
            several_kernels=True,
            needs_psd=True,
        )
    ]
