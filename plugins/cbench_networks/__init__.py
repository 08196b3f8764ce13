"""The triplet networks of the CBVRP paper."""

from typing import Annotated

from pydantic import Field

import cbench


class BaselineParams(cbench.TripletParams, cbench.FormationParams):
    """The parameters of the learner `baseline`."""

    learning_rate: Annotated[float, cbench.Range(1e-4, 1e-2, log=True)] = Field(
        default=3e-3, gt=0, le=1e30
    )
    """The learning rate of Adam."""


class MlpParams(cbench.TripletParams, cbench.FormationParams):
    """The parameters of the learner `mlp`."""

    hidden: Annotated[int, cbench.Choice(256, 512, 1024)] = Field(default=512, ge=1, le=16384)
    """The number of units in the hidden layer."""


class FusedLstmParams(cbench.TripletParams):
    """The parameters of the learner `fusedlstm`."""

    epochs: int = Field(default=30, ge=1, le=10**6)
    """The maximum number of training epochs."""
    learning_rate: Annotated[float, cbench.Range(1e-4, 1e-2, log=True)] = Field(
        default=3e-3, gt=0, le=1e30
    )
    """The learning rate of Adam."""
    batch: int = Field(default=64, ge=2, le=4096)
    """The number of triplets sampled per step."""
    hidden: int | None = Field(default=None, ge=1, le=16384)
    """The number of LSTM units. The default is the frame dimension, clipped to [64, 512]."""


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the learners `baseline`, `mlp` and `fusedlstm`."""
    return [
        cbench.Learner(
            "baseline",
            "cbench_networks.dense:Baseline",
            "The organisers' triplet network: one dense layer. The default kernel is cosine.",
            params=BaselineParams,
            kernel="cosine",
        ),
        cbench.Learner(
            "mlp",
            "cbench_networks.dense:Mlp",
            "A triplet network of two dense layers. The default kernel is cosine.",
            params=MlpParams,
            kernel="cosine",
        ),
        cbench.Learner(
            "fusedlstm",
            "cbench_networks.fused_lstm:FusedLstm",
            "An LSTM over the frames, fused with the video vector. The default kernel is softmax.",
            params=FusedLstmParams,
            needs=("relevance", "features", "sequences"),
            kernel="softmax",
        ),
    ]
