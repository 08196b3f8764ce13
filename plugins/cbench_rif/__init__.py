"""Concept-based retrieval with ranked intersection filtering (RIF)."""

from collections.abc import Set
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

import cbench
from cbench.models import PretrainedModelName
from cbench.registry import FeatureParams

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
# Each of these parameters affects only the listed detectors.
DETECTORS_BY_PARAM = {
    "model": ["dinov2"],
    "size": ["dinov2"],
    "features": ["features"],
    "scaling": ["dinov2", "features"],
    "epochs": ["cnn", "dinov2", "features"],
    "fusion": ["cnn", "dinov2", "features"],
}


class RifParams(FeatureParams):
    """The parameters of the `rif` learner."""

    detector: Literal["auto", "cnn", "dinov2", "features", "prior"] = "auto"
    """The concept detector. auto is derived from the other settings, and is cnn for key-frames."""
    model: PretrainedModelName | None = None
    """The image model of the dinov2 detector: a name on the model hub, or a directory."""
    size: int | None = Field(default=None, ge=28, le=1024)
    """The image size of dinov2, in pixels. The default is 168, or the input size of `model`."""
    epochs: int | None = Field(default=None, ge=1, le=10**6)
    """The number of training epochs. The default is 40 for cnn, and otherwise 20."""
    fusion: bool | None = None
    """Whether strong and weak concepts have separate networks. By default, true only for cnn."""
    refinement: Annotated[float, cbench.Range(0.0, 0.5)] = Field(default=0.1, ge=0, le=1)
    """The weight of the foreground concepts in the background scores. 0 disables refinement."""
    cooccurrence: Path | None = None
    """A second labelled dataset, whose training split defines the global co-occurrence matrix."""
    top: Annotated[int, cbench.Range(1, 10)] = Field(default=5, ge=1)
    """The number of highest-scoring concepts that count as detected in a key-frame."""
    combine: Literal["intersection", "first", "union", "mean"] = "intersection"
    """The rule that combines the concepts of a query's key-frames. intersection is RIF."""
    index: Literal["predicted", "labels"] = "predicted"
    """Whether the training shots are indexed by predicted concepts or by their true labels."""

    def resolve_detector(self, has_keyframes: bool) -> str:
        """Resolve `detector=auto`.

        Args:
            has_keyframes: Whether the dataset has key-frames.

        Returns:
            The name of the detector to use.
        """
        if self.detector != "auto":
            return self.detector
        if self.model or self.size:
            return "dinov2"
        return "cnn" if has_keyframes and not self.features else "features"

    @model_validator(mode="after")
    def _validate_detector_params(self) -> Self:
        """Reject a parameter without effect, which a leaderboard row would otherwise display."""
        possible_detectors = {
            self.resolve_detector(has_keyframes) for has_keyframes in (True, False)
        }
        for name, detectors in DETECTORS_BY_PARAM.items():
            is_set = getattr(self, name) != RifParams.model_fields[name].default
            if is_set and possible_detectors.isdisjoint(detectors):
                raise ValueError(f"{name} applies only to detector={' or '.join(detectors)}")
        if self.cooccurrence and not self.refinement:
            raise ValueError(f"cooccurrence requires refinement > 0, got {self.refinement}")
        return self


def _get_detector_needs(
    params: RifParams, available_inputs: Set[cbench.Need]
) -> tuple[cbench.Need, ...]:
    detector = params.resolve_detector("keyframes" in available_inputs)
    if detector == "prior":
        return ()
    return ("features",) if detector == "features" else ("keyframes",)


def _get_pretrained_models(params: RifParams) -> tuple[str | Path, ...]:
    if params.resolve_detector(has_keyframes=True) != "dinov2":
        return ()
    return (params.model or DEFAULT_IMAGE_MODEL,)


def _get_auxiliary_paths(params: RifParams) -> tuple[Path, ...]:
    return (params.cooccurrence,) if params.cooccurrence else ()


RIF = cbench.Learner(
    "rif",
    "cbench_rif.model:Rif",
    "Detects concepts in key-frames, and retrieves by those that a shot's frames share.",
    params=RifParams,
    needs=("concepts",),
    detects=True,
    also_needs=_get_detector_needs,
    pretrained=_get_pretrained_models,
    other_data=_get_auxiliary_paths,
)


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Register the `rif` learner."""
    return [RIF]
