"""Hooks, declarations and parameters of plugins."""

lazy from cbench.registry.shared_params import (
    FeatureParams,
    LandmarkParams,
    MemberParams,
    NameSet,
    NetworkParams,
    ObjectiveParams,
)

__all__ = [
    "FeatureParams",
    "LandmarkParams",
    "MemberParams",
    "NameSet",
    "NetworkParams",
    "ObjectiveParams",
]
