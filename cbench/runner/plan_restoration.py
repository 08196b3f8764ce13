"""Restores the plan of a run from its stored result."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cbench.errors import CbenchError, format_names
from cbench.models.learner_spec import LearnerSpec
from cbench.registry.components import Need
from cbench.registry.params import Params, get_setting_keys
from cbench.registry.plugin_registry import Registry
from cbench.registry.shared_params import FeatureParams, LandmarkParams, select_features
from cbench.runner.config import RunConfig
from cbench.runner.plan import RunPlan, resolve_config
from cbench.runner.run_data import KEYFRAMES_FEATURE_NAME
from cbench.store.results import Result
lazy from cbench.models.landmarks import get_landmark_count

# A result stores a path parameter as its file name and a hash of its content.
SERIALISED_PATH_PATTERN = re.compile(r".*#([0-9a-f]{16}|absent)")


def restore_plan(result: Result, config: RunConfig, registry: Registry) -> RunPlan:
    """Resolve `config` with the kernels and parameters that `result` stores.

    Every stored parameter is set explicitly, because its default may have changed since the run.

    Args:
        result: The stored result.
        config: The options of the new run. It names the result's learner and a dataset, and its
            `params` override the stored parameters.
        registry: The available components.

    Returns:
        The plan of the new run.

    Raises:
        CbenchError: The result is an external ranking, or it has a path parameter that
            `config.params` does not override.
    """
    if result.external:
        raise CbenchError(
            f"{result.method} is an external ranking, so cbench cannot run it. "
            "Choose another result."
        )
    overrides = config.params
    kernel = "+".join(result.kernels) or None
    learner_settings = _get_stored_settings(result, {result.learner}, overrides)
    learner_spec = LearnerSpec.from_name(
        registry, result.learner, kernel, {**learner_settings, **overrides}
    )
    owners = {config.dataset, *dict(learner_spec.iter_param_owners())}
    settings = _get_stored_settings(result, owners, overrides)
    path_keys = [
        key for key, value in settings.items() if SERIALISED_PATH_PATTERN.fullmatch(str(value))
    ]
    if path_keys:
        raise CbenchError(
            f"A result does not store paths. Pass {format_names(path_keys)} again with --set."
        )
    restored_config = replace(config, kernel=kernel, params={**settings, **overrides})
    return _pin_features(resolve_config(restored_config, registry), result, settings)


def preserve_exact_solver(
    plan: RunPlan, result: Result, item_count: int, overrides: Mapping[str, Any]
) -> RunPlan:
    """Disable automatic landmarks if `result` was computed without landmarks.

    Args:
        plan: The plan restored from `result`.
        result: The stored result.
        item_count: The number of training items in the new run.
        overrides: The user's settings. An explicit `landmarks` setting is preserved.

    Returns:
        A plan with `landmarks=0` where necessary, or `plan` itself if nothing changes.
    """
    exact_params: dict[str, Params] = {
        owner: params.model_copy(update={"landmarks": 0})
        for owner, params in plan.params.items()
        if isinstance(params, LandmarkParams)
        and get_landmark_count(params, item_count)
        and get_setting_keys(owner, "landmarks").isdisjoint(overrides)
    }
    if not exact_params or result.details.get("landmarks"):
        return plan
    return plan.replace_params(exact_params)


def _get_stored_settings(
    result: Result, owners: set[str | None], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the stored parameters of `owners` by `owner.key`, except those in `overrides`."""
    return {
        f"{owner}.{key}": value
        for owner, params in result.params.items()
        for key, value in params.items()
        if owner in owners and get_setting_keys(owner, key).isdisjoint(overrides)
    }


def _pin_features(plan: RunPlan, result: Result, stored_settings: Mapping[str, Any]) -> RunPlan:
    """Name the features explicitly, so that a feature added after `result` is not selected."""
    feature_names = sorted(result.features.keys() - {KEYFRAMES_FEATURE_NAME})
    available_inputs: set[Need] = {"features"}
    if KEYFRAMES_FEATURE_NAME in result.features:
        available_inputs.add("keyframes")
    pinned_params: dict[str, Params] = {}
    for owner, spec in {result.learner: plan.learner_spec, **plan.learner_spec.members}.items():
        needs = spec.learner.resolve_needs(spec.params, available_inputs)
        selected_names = tuple(select_features(needs, spec.params, feature_names))
        if isinstance(spec.params, FeatureParams) and f"{owner}.features" in stored_settings:
            pinned_params[owner] = spec.params.model_copy(update={"features": selected_names})
    return plan.replace_params(pinned_params)
