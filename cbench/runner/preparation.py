"""Prepares the process to fit a model: the device, the plugin imports and numba's generator."""

import numpy as np

from cbench.models import keops
from cbench.models.members import create_context
from cbench.models.model import Context
from cbench.runner.plan import RunPlan
from cbench.runtime import devices
from cbench.runtime.compilation import jit_compile
from cbench.runtime.progress import ProgressCallback, ignore_progress


def prepare_context(plan: RunPlan, progress: ProgressCallback = ignore_progress) -> Context:
    """Select the device, import the components of `plan`, and create the model's context.

    Call this before seeding and before limiting threads: an import may draw random numbers, and a
    thread limit applies only to the libraries that are already loaded.

    Args:
        plan: The plan of the run.
        progress: The callback that the model reports its progress to.

    Returns:
        The context to pass to `fit_model`.

    Raises:
        CbenchError: The requested device or backend is unavailable.
    """
    device = devices.resolve_device(plan.config.device)
    context = create_context(plan.learner_spec, plan.config.seed, device, plan.backend, progress)
    for component in plan.components:
        component.load_target()
    if context.backend == "keops":
        keops.validate_installation(device)
    seed_numba(context.seed)
    return context


@jit_compile()
def seed_numba(seed: int) -> None:
    """Seed numba's random generator with `seed`. Only compiled code can access that generator."""
    np.random.seed(seed)
