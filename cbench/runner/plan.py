"""Resolves the component names and settings of a run, before any data is read."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cbench.errors import CbenchError
from cbench.evaluation.metrics import Metric
from cbench.models.learner_spec import LearnerSpec
from cbench.registry.components import Component, Dataset
from cbench.registry.dataset_detection import CONCEPT_DEMO_DATASET, DEMO_DATASET, find_dataset
from cbench.registry.params import Params, resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runtime import devices
from cbench.runtime.digests import serialise_params

logger = logging.getLogger("cbench")


@dataclass(frozen=True)
class RunPlan:
    """The resolved components and parameters of a run.

    Attributes:
        config: The options that the plan was resolved from.
        registry: The registry that supplies the components.
        dataset: The dataset component.
        learner_spec: The learner with its kernels and ensemble members.
        metrics: The requested metrics, or the dataset's default metrics.
        params: The validated parameters, by the name of the component that owns them.
    """

    config: RunConfig
    registry: Registry
    dataset: Dataset
    learner_spec: LearnerSpec
    metrics: tuple[Metric, ...]
    params: Mapping[str, Params]

    @property
    def dataset_params(self) -> Params:
        """The parameters of the dataset."""
        return self.params[self.dataset.name]

    @property
    def backend(self) -> str:
        """The kernel backend, which is always torch if no learner takes a kernel."""
        has_kernel = any(spec.kernels for spec in self.learner_spec.all_specs)
        return devices.resolve_backend(self.config.backend) if has_kernel else "torch"

    @property
    def components(self) -> list[Component]:
        """The learners, kernels and evaluators of the run."""
        metrics = [*self.metrics, *(spec.objective for spec in self.learner_spec.all_specs)]
        owners = dict(self.learner_spec.iter_param_owners())
        return [*owners.values(), *(metric.evaluator for metric in metrics if metric)]

    def replace_params(self, params_by_owner: Mapping[str, Params]) -> RunPlan:
        """Return a copy of the plan with the parameters in `params_by_owner` replaced."""
        params = {**self.params, **params_by_owner}
        learner_spec = self.learner_spec.with_params(params, self.registry)
        return replace(self, params=params, learner_spec=learner_spec)

    def serialise_params(self) -> dict[str, dict[str, Any]]:
        """Return every resolved parameter by owner, in the form that a result stores."""
        return {owner: serialise_params(params) for owner, params in self.params.items()}

    def get_changed_keys(self) -> list[str]:
        """Return the `owner.key` of each parameter that differs from its default."""
        return [
            f"{owner}.{key}"
            for owner, params in self.params.items()
            for key, field in type(params).model_fields.items()
            if key in params.model_fields_set and getattr(params, key) != field.default
        ]


def load_registry(plugins: Iterable[object]) -> Registry:
    """Return the registry of the installed plugins and `plugins`, and log each load failure."""
    registry = Registry(plugins)
    for load_error in registry.load_errors:
        logger.warning("%s", load_error)
    return registry


def resolve_config(config: RunConfig, registry: Registry) -> RunPlan:
    """Look up the components that `config` names, and assign each setting to its owner.

    Args:
        config: The options of the run.
        registry: The available components.

    Returns:
        The plan of the run.

    Raises:
        CbenchError: A name is unknown, or a setting is invalid or ambiguous.
    """
    learner_spec = LearnerSpec.from_name(registry, config.learner, config.kernel, config.params)
    dataset = find_dataset_for_learner(
        registry, learner_spec, config.dataset, config.data_directory
    )
    owners = [(dataset.name, dataset), *learner_spec.iter_param_owners()]
    if len(dict(owners)) < len(owners):
        owner_labels = ", ".join(f"the {owner.kind} {name!r}" for name, owner in owners)
        raise CbenchError(
            f"Two of these components share a name, so --set is ambiguous: {owner_labels}. "
            "Rename one."
        )
    metrics = [Metric.from_name(name, registry) for name in config.metrics or dataset.metrics]
    metric_by_name = {str(metric): metric for metric in metrics}
    param_types = {name: owner.params for name, owner in owners}
    ensemble_owners = dict(learner_spec.iter_param_owners()) if learner_spec.members else ()
    params = resolve_params(param_types, config.params, ensemble_owners)
    learner_spec = learner_spec.with_params(params, registry)
    plan = RunPlan(config, registry, dataset, learner_spec, tuple(metric_by_name.values()), params)
    devices.validate_device(config.device)
    if plan.backend != devices.resolve_backend(config.backend):
        logger.info("The learner %r takes no kernel, so --backend has no effect.", config.learner)
    return plan


def find_dataset_for_learner(
    registry: Registry, learner_spec: LearnerSpec, name: str | None, data_directory: Path | None
) -> Dataset:
    """Find the dataset of a run. The default is the demo dataset that the learner supports.

    Args:
        registry: The available components.
        learner_spec: The learner of the run.
        name: The value of `--dataset`.
        data_directory: The value of `--data`.

    Returns:
        The dataset component.

    Raises:
        CbenchError: `name` is unknown, or no single dataset matches `data_directory`.
    """
    learners = [spec.learner for spec in learner_spec.all_specs]
    needs_shots = any(
        learner.detects or "concepts" in learner.needs or "keyframes" in learner.needs
        for learner in learners
    )
    return find_dataset(
        registry, name, data_directory, CONCEPT_DEMO_DATASET if needs_shots else DEMO_DATASET
    )
