"""Parameter classes that are common to several learners, and that the runner also reads."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cbench.registry.params import Params, Range

Mirror = Literal["none", "swap", "list"]
"""The modes of anchor mirroring, which `NetworkParams.mirror` selects."""


def split_names(text: str) -> list[str]:
    """Split `text` at `+` and `,`, and return the distinct names in sorted order."""
    return sorted({name.strip() for name in re.split("[+,]", text)})


def _normalise_names(value: Any) -> Any:
    if isinstance(value, str):
        return split_names(value)
    return sorted(set(value)) if isinstance(value, list | tuple) else value


NameSet = Annotated[tuple[str, ...], BeforeValidator(_normalise_names)]
"""A parameter type for a sorted set of names, written as `a+b` on the command line."""


class FeatureParams(Params):
    """The parameters of every learner that reads features."""

    features: NameSet = ()
    """The features to use, as in features=visual+audio. By default, all."""
    scaling: Literal["standard", "unit", "none"] = "standard"
    """Standardise each dimension on the training items, or scale each feature to unit length."""


def select_features(
    needs: Collection[str], params: Params, available_features: Collection[str]
) -> list[str]:
    """Select the features to pass to a learner.

    Args:
        needs: The inputs that the learner requires.
        params: The learner's parameters.
        available_features: The names of the dataset's features.

    Returns:
        The sorted names in `params.features`, or by default all available ones. The list is empty
        if the learner requires neither features nor sequences.
    """
    if {"features", "sequences"}.isdisjoint(needs):
        return []
    if isinstance(params, FeatureParams) and params.features:
        return sorted(params.features)
    return sorted(available_features)


class FormationParams(FeatureParams):
    """The parameters of every learner whose input vectors are built by `Formation`."""

    statistics: Literal["mean", "all"] = "mean"
    """Pool frames by their mean, or also by minimum, quartiles, maximum and standard deviation."""
    deltas: bool = False
    """Also compute the statistics of the first and second differences between frames."""
    pool: int = Field(default=1, ge=1)
    """Average each statistic over this many adjacent dimensions."""


class LandmarkParams(FormationParams):
    """The parameters of a learner whose exact solver stores a matrix over all training pairs."""

    landmarks: int | None = Field(default=None, ge=0)
    """The number of landmark items. By default 0 (exact), or 1,024 above 10,000 training items."""


class MemberParams(Params):
    """The parameters of a learner that combines other learners."""

    learners: NameSet = Field(min_length=1)
    """The member learners, as in learners=FIRST+SECOND:KERNEL. The kernel is optional."""


class ObjectiveParams(Params):
    """The parameters of a learner that is validated on held-out training items."""

    objective: str = "map"
    """The metric to optimise on held-out training items."""


class EpochParams(ObjectiveParams):
    """The parameters of an `EpochModel`."""

    epochs: int = Field(default=100, ge=1, le=10**6)
    """The maximum number of training epochs."""
    patience: int = Field(default=5, ge=0)
    """Stop after this many epochs without a better objective. 0 trains for all epochs."""


class NetworkParams(EpochParams, FeatureParams):
    """The parameters of a `NetworkModel`."""

    size: int = Field(default=256, ge=1, le=16384)
    """The number of embedding dimensions."""
    learning_rate: Annotated[float, Range(1e-4, 1e-2, log=True)] = Field(
        default=1e-3, gt=0, le=1e30
    )
    """Adam's step size."""
    batch: int = Field(default=128, ge=2, le=4096)
    """The number of triplets sampled in each step."""
    mirror: Mirror = "swap"
    """Anchor mirroring: none, swap (a positive is an anchor too) or list (any two of a list)."""


class TripletParams(NetworkParams):
    """The parameters of a `TripletNetwork`."""

    positives: int = Field(default=16, ge=1, le=256)
    """The maximum number of positives per anchor in each step."""
    negatives: int = Field(default=64, ge=1, le=256)
    """The maximum number of negatives per anchor in each step."""
    margin: Annotated[float | None, Range(0.03, 1.0, log=True)] = Field(default=None, gt=0, le=1e6)
    """The margin between positive and negative scores. By default 0.1, or 0.3 for softmax."""
    norm_penalty: Annotated[float, Range(1e-6, 1e-2, log=True)] = Field(default=1e-4, ge=0, le=1e6)
    """The weight of the embedding norms in the loss."""
    dropout: Annotated[float, Range(0.0, 0.6)] = Field(default=0.25, ge=0, lt=1)
    """The fraction of a video's input dimensions that are set to zero in each step."""
