"""Fits a model with seeded random generators."""

from collections.abc import Iterator
from contextlib import contextmanager

from cbench.data.training import Training
from cbench.models.learner_spec import LearnerSpec
from cbench.models.model import Context, Model
from cbench.registry.shared_params import LandmarkParams
from cbench.runtime import isolation
from cbench.runtime.memory import check_memory
from cbench.runtime.resource_monitor import trim_heap


@contextmanager
def fit_model(
    learner_spec: LearnerSpec,
    training: Training,
    context: Context,
    candidate_count: int | None = None,
) -> Iterator[Model]:
    """Seed the global random generators, fit a model, and restore the generators on exit.

    This is a context manager because scoring may draw random numbers too. Code in the `with`
    block continues the random sequences that fitting started.

    Args:
        learner_spec: The learner to fit.
        training: The argument of `Model.fit`.
        context: The model's context, which contains the seed and the device.
        candidate_count: The number of candidates that the model will score. If it is not None, the
            model's memory estimate is checked before fitting.

    Yields:
        The fitted model.

    Raises:
        CbenchError: The memory estimate exceeds the free memory of the device.
    """
    # The import precedes seeding because it may draw random numbers.
    create_model = learner_spec.learner.load_target()
    with isolation.seed_generators(context.seed, context.device):
        model: Model = create_model(context)
        if candidate_count is not None:
            required_bytes = model.footprint(training.items, candidate_count)
            operation = (
                f"{learner_spec.learner.name} on {len(training.items):,} training items "
                f"and {candidate_count:,} candidates"
            )
            check_memory(required_bytes, operation, _get_memory_hint(learner_spec), context.device)
        model.fit(training)
        trim_heap()
        yield model


def _get_memory_hint(learner_spec: LearnerSpec) -> str:
    reducible_inputs = "items or features"
    if any(isinstance(spec.params, LandmarkParams) for spec in learner_spec.all_specs):
        reducible_inputs = f"landmarks (--set landmarks=512), {reducible_inputs}"
    return f"Use fewer {reducible_inputs}, or a machine with more memory."
