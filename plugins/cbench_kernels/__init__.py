"""The kernels of the CBVRP paper."""

from typing import Annotated

from pydantic import Field

import cbench


class BandwidthParams(cbench.Params):
    """The parameters of the kernels `rbf` and `softmax`."""

    scale: Annotated[float, cbench.Range(0.1, 2.0, log=True)] = Field(default=0.36, ge=1e-6, le=1e6)
    """The bandwidth T, as a fraction of the mean distance between training items."""


@cbench.hookimpl
def cbench_similarities() -> list[cbench.Similarity]:
    """Declare the kernels `rbf`, `cosine` and `softmax`."""
    return [
        cbench.Similarity(
            "rbf",
            "cbench_kernels.kernels:Rbf",
            "exp(-distance / T).",
            params=BandwidthParams,
            psd=True,
        ),
        cbench.Similarity(
            "cosine", "cbench_kernels.kernels:Cosine", "0.5 + 0.5 cos(x, y).", psd=True
        ),
        cbench.Similarity(
            "softmax",
            "cbench_kernels.kernels:Softmax",
            "rbf, normalised by each item's sum over the training items.",
            params=BandwidthParams,
            psd=True,
        ),
    ]
