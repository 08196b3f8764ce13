"""Builds the result record of a run, and its attachments."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from pydantic_core import to_jsonable_python

from cbench.runner.fingerprint import RunFingerprint
from cbench.runner.output_options import SUBMISSION_LENGTH
from cbench.runner.plan import RunPlan
from cbench.runner.run_data import RunData
from cbench.runtime.resource_monitor import ResourceMonitor
from cbench.store.results import Result
lazy from cbench.formats import export
lazy from cbench.models.model import Model
lazy from cbench.runner.model_evaluation import Evaluation
lazy from cbench.store import value_files


@dataclass(frozen=True)
class UnsavedResult:
    """A result that has been computed but not stored.

    Attributes:
        result: The record.
        attachments: The suffix and the content of each file to store with the record, by role.
    """

    result: Result
    attachments: dict[str, tuple[str, bytes]]


def build_result(
    plan: RunPlan,
    run_data: RunData,
    fingerprint: RunFingerprint,
    model: Model,
    evaluation: Evaluation,
    monitor: ResourceMonitor,
    hardware: dict[str, Any],
) -> UnsavedResult:
    """Build the result of an evaluated run.

    Args:
        plan: The plan of the run.
        run_data: The data of the run.
        fingerprint: The fingerprint that was computed before fitting.
        model: The fitted model.
        evaluation: The metric values and the rankings.
        monitor: The timings and the peak memory of the run.
        hardware: The description of the machine, with the thread count of the run.

    Returns:
        The record and its attachments.

    Raises:
        CbenchError: A feature file changed during the run.
    """
    attachments = _serialise_attachments(run_data, evaluation)
    evaluated_ids = run_data.truth.get_judged_queries() or run_data.truth.queries
    with monitor.time_phase("read"):
        copy_count = run_data.count_copies(evaluated_ids)
        run_data.validate_unchanged()
    values_by_name = {str(values.metric): values for values in evaluation.metric_values}
    timestamp = datetime.now(UTC)
    result = Result(
        key=fingerprint.compute_key(model.context.device),
        created=timestamp,
        confirmed=timestamp,
        dataset=plan.dataset.name,
        title=run_data.task.title,
        synthetic=run_data.task.synthetic,
        split=run_data.split,
        task=run_data.truth.fingerprint,
        features=run_data.feature_hashes,
        links=run_data.links_hash,
        order=run_data.order_hash,
        fit_on=plan.config.fit_on,
        learner=plan.config.learner,
        kernels=list(model.context.kernels),
        params=fingerprint.params,
        changed=plan.get_changed_keys(),
        seed=fingerprint.seed,
        device=model.context.device,
        backend=fingerprint.backend,
        metrics={name: float(values.values.mean()) for name, values in values_by_name.items()},
        chance={
            name: float(values.chance.mean())
            for name, values in values_by_name.items()
            if values.chance is not None
        },
        counts={name: len(values.ids) for name, values in values_by_name.items()},
        queries=len(evaluated_ids),
        left_out=len(run_data.queries) - len(evaluated_ids),
        candidates=len(run_data.truth.candidates),
        details=to_jsonable_python(model.details, fallback=lambda array: array.tolist()),
        timings={phase: round(seconds, 3) for phase, seconds in monitor.timings.items()},
        peak_memory=monitor.peak_memory_bytes,
        code=fingerprint.code.package_hashes,
        versions={"cbench-video": version("cbench-video"), **fingerprint.versions},
        hardware=hardware,
        tuning=plan.config.tuning,
        evaluators=fingerprint.code.evaluator_hashes,
        lower_is_better=[str(metric) for metric in fingerprint.metrics if metric.lower_is_better],
        copies=copy_count,
    )
    return UnsavedResult(result, attachments)


def _serialise_attachments(
    run_data: RunData, evaluation: Evaluation
) -> dict[str, tuple[str, bytes]]:
    """Serialise the per-query values, or the submission if the split has no ground truth."""
    if not run_data.truth.is_withheld:
        return value_files.serialise_values(evaluation.metric_values)
    rows = export.iter_list_rows(
        run_data.submission_queries,
        lambda query_id: evaluation.rankings.get_top_ids(query_id, SUBMISSION_LENGTH),
    )
    return {"submission": (".csv", b"".join(rows))}
