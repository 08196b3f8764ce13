"""The specification of a learner: its kernels, its parameters and any ensemble members."""

import logging
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cbench.errors import CbenchError
from cbench.evaluation.metrics import Metric
from cbench.models.pretrained import PretrainedModel
from cbench.registry.components import Component, Learner, Need, Similarity
from cbench.registry.params import Params, resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.registry.shared_params import MemberParams, ObjectiveParams, split_names

logger = logging.getLogger("cbench")


@dataclass(frozen=True)
class LearnerSpec:
    """A learner with its kernels, members and parameters.

    `from_name` looks up the components, and `with_params` then adds the parameters. Parameters are
    keyed by owner name. This is the component's name, except in an ensemble member, whose learner
    has the owner name `LABEL` and whose kernels have the owner names `LABEL.KERNEL`.

    Attributes:
        learner: The learner's declaration.
        kernels: The declarations of the selected kernels.
        members: The members' specifications by label. A label is `LEARNER`, or `LEARNER:KERNEL`
            if the user named a kernel.
        params: The learner's parameters.
        similarities: By kernel name, the kernel's declaration and parameters.
        objective: The metric that the parameter `objective` names, if the learner has one.
    """

    learner: Learner
    kernels: tuple[Similarity, ...]
    members: Mapping[str, LearnerSpec] = field(default_factory=dict)
    params: Params = field(default_factory=Params)
    similarities: Mapping[str, tuple[Similarity, Params]] = field(default_factory=dict)
    objective: Metric | None = None

    @classmethod
    def from_name(
        cls, registry: Registry, name: str, kernel: str | None, settings: Mapping[str, Any]
    ) -> LearnerSpec:
        """Look up a learner, its kernels and its members.

        Args:
            registry: The registry of components.
            name: The learner's name.
            kernel: Kernel names separated by "+" or ",", or None for the learner's default.
            settings: The user's settings. Only `learners`, which names the members, is read.

        Returns:
            The specification, without parameters.

        Raises:
            CbenchError: A name is unknown, or a kernel or member is invalid for the learner.
        """
        learner = registry.get_component(Learner, name)
        members = {}
        if issubclass(learner.params, MemberParams):
            member_keys = ("learners", f"{name}.learners")
            member_settings = {key: settings[key] for key in settings if key in member_keys}
            params: Any = resolve_params({name: learner.params}, member_settings)[name]
            members = {label: _resolve_member(registry, label) for label in params.learners}
        return cls(learner, _resolve_kernels(registry, learner, kernel), members)

    def iter_param_owners(self, label: str | None = None) -> Iterator[tuple[str, Component]]:
        """Iterate over the learner, its kernels, and the components of its members.

        Args:
            label: The member label, if this specification is an ensemble member.

        Yields:
            Each component's owner name and declaration.
        """
        yield label or self.learner.name, self.learner
        for kernel in self.kernels:
            yield _get_owner_name(label, kernel), kernel
        for member_label, member in self.members.items():
            yield from member.iter_param_owners(member_label)

    def with_params(
        self, params_by_owner: Mapping[str, Params], registry: Registry, label: str | None = None
    ) -> LearnerSpec:
        """Assign parameters to the learner, its kernels and its members.

        Args:
            params_by_owner: The parameters for each owner name of `iter_param_owners`.
            registry: The registry in which to look up the objective.
            label: The member label, if this specification is an ensemble member.

        Returns:
            A copy with `params`, `similarities` and `objective` set, also in its members.

        Raises:
            CbenchError: The objective is unknown, or is not a ranking metric.
        """
        params = params_by_owner[label or self.learner.name]
        objective = None
        if isinstance(params, ObjectiveParams):
            objective = Metric.from_name(params.objective, registry)
            if objective.evaluator.input == "concepts":
                raise CbenchError(
                    f"The objective {objective} is not a ranking metric. Set objective to a "
                    "ranking metric, such as map."
                )
        similarities = {
            kernel.name: (kernel, params_by_owner[_get_owner_name(label, kernel)])
            for kernel in self.kernels
        }
        members = {
            member_label: member.with_params(params_by_owner, registry, member_label)
            for member_label, member in self.members.items()
        }
        return replace(
            self, params=params, similarities=similarities, members=members, objective=objective
        )

    @property
    def all_specs(self) -> list[LearnerSpec]:
        """This specification, followed by those of its members."""
        return [self, *self.members.values()]

    def resolve_needs(self, available_needs: Set[Need]) -> set[Need]:
        """Collect the data requirements of the learner and its members.

        Args:
            available_needs: The needs that the dataset can satisfy.

        Returns:
            The union of the needs of `all_specs`.
        """
        needs: set[Need] = set()
        for spec in self.all_specs:
            needs |= spec.learner.resolve_needs(spec.params, available_needs)
        return needs

    def get_auxiliary_paths(self) -> list[Path]:
        """Return the directories that the learner and its members declare in `other_data`."""
        paths: list[Path] = []
        for spec in self.all_specs:
            if spec.learner.other_data:
                paths.extend(spec.learner.other_data(spec.params))
        return paths

    def resolve_revisions(self) -> dict[str, str]:
        """Resolve the pretrained models that the learner and its members declare.

        Returns:
            The revision of each hub model, by name. A model in a local directory is omitted,
            because the parameters already identify it.

        Raises:
            CbenchError: A hub model cannot be resolved.
        """
        model_names: list[str | Path] = []
        for spec in self.all_specs:
            if spec.learner.pretrained:
                model_names.extend(spec.learner.pretrained(spec.params))
        return {
            name: PretrainedModel.from_name(name).revision
            for name in model_names
            if isinstance(name, str)
        }


def _get_owner_name(label: str | None, kernel: Similarity) -> str:
    """Return the owner name of the parameters of `kernel`, within the member `label` if any."""
    return f"{label}.{kernel.name}" if label else kernel.name


def _resolve_member(registry: Registry, label: str) -> LearnerSpec:
    """Return the specification of the ensemble member `label`, or raise CbenchError."""
    name, *kernel_names = label.split(":")
    learner = registry.get_component(Learner, name)
    if issubclass(learner.params, MemberParams):
        raise CbenchError(
            f"The learner {name!r} has members, so it cannot be a member. List its members in "
            "learners instead."
        )
    if kernel_names and learner.kernel is None:
        raise CbenchError(
            f"The learner {name!r} takes no kernel. Replace {label} with {name} in learners."
        )
    kernel_option = "+".join(kernel_names) if kernel_names else None
    return LearnerSpec(learner, _resolve_kernels(registry, learner, kernel_option))


def _resolve_kernels(
    registry: Registry, learner: Learner, kernel_option: str | None
) -> tuple[Similarity, ...]:
    """Return the kernels in `kernel_option` or the default of `learner`, or raise CbenchError."""
    kernel_names = split_names(kernel_option) if kernel_option is not None else []
    kernels = tuple(registry.get_component(Similarity, name) for name in kernel_names)
    if learner.kernel is None:
        if kernels:
            logger.info("The learner %r takes no kernel, so --kernel has no effect.", learner.name)
        return ()
    if not kernels:
        return _resolve_kernels(registry, learner, learner.kernel)
    if len(kernels) > 1 and not learner.several_kernels:
        raise CbenchError(
            f"The learner {learner.name!r} takes one kernel, but {kernel_option!r} names "
            f"{len(kernels)}. Use --kernel {kernel_names[0]}."
        )
    for kernel in kernels:
        if learner.needs_psd and not kernel.psd:
            raise CbenchError(
                f"The learner {learner.name!r} requires a positive semidefinite kernel, but "
                f"{kernel.name!r} does not declare psd=True. Select another kernel."
            )
    return kernels
