"""The fingerprint of a run: every input that determines its metric values."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cbench.evaluation.metrics import Metric
from cbench.runner.metric_selection import select_metrics
from cbench.runner.plan import RunPlan
from cbench.runner.run_data import RunData
from cbench.runtime.digests import hash_json
from cbench.store.code_fingerprint import CodeFingerprint


@dataclass(frozen=True)
class RunFingerprint:
    """Every input that determines the metric values of a run, except for the device.

    Attributes:
        data: The split, the value of `--fit-on` and the hashes of the data.
        code: The hashes of the code.
        versions: The versions of the libraries and the revisions of any pretrained models.
        component_names: The names of the dataset, the learners and the kernels.
        params: The serialised parameters, by owner.
        metrics: The metrics that are defined on the data.
        seed: The random seed.
        backend: The kernel backend.
        search_id: The id of the hyperparameter search that selected `params`, if any.
    """

    data: dict[str, Any]
    code: CodeFingerprint
    versions: dict[str, str]
    component_names: list[str]
    params: dict[str, dict[str, Any]]
    metrics: list[Metric]
    seed: int
    backend: str
    search_id: str | None

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Return the inputs as JSON values, by category and then by name."""
        return {
            "data": self.data,
            "code": self.code.package_hashes,
            "libraries": self.versions,
            "settings": {
                "components": self.component_names,
                "parameters": self.params,
                "metrics": sorted(map(str, self.metrics)),
                "seed": self.seed,
                "backend": self.backend,
                "tuning": self.search_id,
            },
        }

    def compute_key(self, device: str) -> str:
        """Return the result key for `device`, which is random unless `code.is_reusable`."""
        return hash_json([self.to_dict(), device, self.code.is_reusable or uuid.uuid4().hex])


def compute_fingerprint(
    plan: RunPlan, run_data: RunData, code: CodeFingerprint | None = None
) -> RunFingerprint:
    """Compute the fingerprint of a run, without importing torch.

    Args:
        plan: The plan of the run.
        run_data: The data of the run.
        code: The value of `compute_code_fingerprint(plan)`, if the caller has cached it.

    Returns:
        The fingerprint.

    Raises:
        CbenchError: The split cannot be evaluated, or a requested metric is undefined on it.
    """
    config = plan.config
    metrics = select_metrics(plan, run_data)
    code = code or compute_code_fingerprint(plan)
    return RunFingerprint(
        data={"split": run_data.split, "fit_on": config.fit_on, **run_data.describe_content()},
        code=code,
        versions=code.library_versions | plan.learner_spec.resolve_revisions(),
        component_names=[plan.dataset.name, *dict(plan.learner_spec.iter_param_owners())],
        params=plan.serialise_params(),
        metrics=metrics,
        seed=config.seed,
        backend=plan.backend,
        search_id=config.tuning.get("search") if config.tuning else None,
    )


def compute_code_fingerprint(plan: RunPlan) -> CodeFingerprint:
    """Return the fingerprint of the core, the components of `plan` and the code they import."""
    registrations = [
        plan.registry.get_registration(type(component), component.name)
        for component in (plan.dataset, *plan.components)
    ]
    return CodeFingerprint.from_registrations(registrations, plan.registry.module_names)


def find_different_keys(left: Mapping[str, Any], right: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values differ between `left` and `right`."""
    return [key for key in {**left, **right} if left.get(key) != right.get(key)]
