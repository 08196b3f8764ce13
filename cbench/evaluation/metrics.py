"""Parses metric names, and computes and validates metric values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbench.errors import CbenchError
from cbench.evaluation.ranks import Detections, Ranks, Top
from cbench.registry.components import Evaluator, Target
from cbench.registry.plugin_registry import Registry
from cbench.runtime.arrays import Float64Array
lazy from cbench.data.ground_truth import GroundTruth

MAX_K = 10**9

EvaluatorInput = Ranks | Top | Detections


@dataclass(frozen=True)
class MetricValues:
    """The values of one metric, for each query or concept or for the whole run.

    Attributes:
        metric: The metric.
        ids: The id of each query or concept, or one empty string for a run.
        values: (ids,) the values.
        chance: (ids,) the expected values for a random ranking, if they were computed.
    """

    metric: Metric
    ids: Sequence[str]
    values: Float64Array
    chance: Float64Array | None

    @classmethod
    def from_batches(cls, batches: Sequence[MetricValues]) -> MetricValues:
        """Concatenate `batches`, the values of one metric for disjoint sets of queries."""
        chance_arrays = [batch.chance for batch in batches if batch.chance is not None]
        return cls(
            batches[0].metric,
            [item for batch in batches for item in batch.ids],
            np.concatenate([batch.values for batch in batches]),
            np.concatenate(chance_arrays) if chance_arrays else None,
        )


@dataclass(frozen=True)
class Metric:
    """An evaluator with its cut-off, written `name[@k][:new]`.

    Attributes:
        evaluator: The evaluator declaration.
        k: The cut-off, or None for the whole ranking.
        new_only: Whether the training items are excluded from the ranking and the relevant items.
    """

    evaluator: Evaluator
    k: int | None = None
    new_only: bool = False

    @classmethod
    def from_name(cls, text: str, registry: Registry) -> Metric:
        """Parse a metric name.

        Args:
            text: A name such as `recall@50:new`.
            registry: The registry in which to look up the evaluator.

        Returns:
            The metric.

        Raises:
            CbenchError: The evaluator is unknown, or does not support the cut-off or the suffix.
        """
        name, k, suffix = split_metric_name(text)
        evaluator = registry.get_component(Evaluator, name)
        if k is None and evaluator.cutoff == "required":
            raise CbenchError(
                f"The metric {text!r} requires a cut-off k. Write it as {name}@10{suffix}."
            )
        if k is not None and evaluator.cutoff == "none":
            raise CbenchError(
                f"The metric {text!r} does not accept a cut-off k. Write it as {name}{suffix}."
            )
        if suffix and evaluator.input == "concepts":
            raise CbenchError(f"The metric {text!r} does not rank candidates. Remove {suffix}.")
        return cls(evaluator, k, bool(suffix))

    def __str__(self) -> str:
        return join_metric_name(self.evaluator.name, self.k, ":new" if self.new_only else "")

    @property
    def lower_is_better(self) -> bool:
        """Whether the evaluator declares that lower values are better."""
        return self.evaluator.lower_is_better

    def orient_value(self, value: float) -> float:
        """Return `value`, negated if lower is better, so that the best value is the maximum."""
        return -value if self.lower_is_better else value

    def supports_ranking(self, truth: GroundTruth) -> bool:
        """Return whether a ranking alone, evaluated against `truth`, has a value of this metric."""
        if self.evaluator.input == "concepts":
            return False
        return not self.new_only or bool(truth.get_judged_queries(new_only=True))

    def compute_values(
        self, evaluator_input: EvaluatorInput, ids: Sequence[str], include_chance: bool = True
    ) -> MetricValues:
        """Call the evaluator, and validate its result.

        Args:
            evaluator_input: The input, of the type that the evaluator declares.
            ids: The queries or concepts of `evaluator_input`.
            include_chance: Whether to compute the expected values for a random ranking too.

        Returns:
            The values.

        Raises:
            CbenchError: The evaluator's result has the wrong shape or is not finite.
        """
        evaluator = self.evaluator
        expected_shape = () if evaluator.unit == "run" else (len(ids),)
        values = self._call_target(evaluator.target, evaluator_input, expected_shape)
        chance_values = None
        if include_chance and evaluator.chance:
            chance_values = self._call_target(evaluator.chance, evaluator_input, expected_shape)
        return MetricValues(self, ("",) if evaluator.unit == "run" else ids, values, chance_values)

    def _call_target(
        self, target: Target, evaluator_input: EvaluatorInput, expected_shape: tuple[int, ...]
    ) -> Float64Array:
        values = np.array(self.evaluator.load_target(target)(evaluator_input, self.k), np.float64)
        if values.shape != expected_shape or not np.isfinite(values).all():
            raise CbenchError(
                f"The metric {self} must return one finite value for each {self.evaluator.unit}, "
                f"in the shape {expected_shape}. It returned the shape {values.shape}, with "
                f"{np.sum(~np.isfinite(values))} non-finite value(s). Fix its plugin."
            )
        return np.atleast_1d(values)


def split_metric_name(text: str) -> tuple[str, int | None, str]:
    """Split a metric name into its parts.

    Args:
        text: A name such as `recall@50:new`, in any letter case.

    Returns:
        The evaluator name, the cut-off or None, and the suffix with its colon or an empty string.

    Raises:
        CbenchError: The cut-off or the suffix is invalid.
    """
    stem, colon, suffix = text.strip().lower().partition(":")
    name, at_sign, cutoff = stem.partition("@")
    if colon and suffix != "new":
        raise CbenchError(f"The metric {text!r} has an unknown suffix {suffix!r}; expected :new.")
    if at_sign and not (re.fullmatch("[0-9]{1,10}", cutoff) and 1 <= int(cutoff) <= MAX_K):
        raise CbenchError(
            f"The metric {text!r} has an invalid k. "
            f"Use an integer from 1 to {MAX_K:,}, as in {name}@10."
        )
    return name, int(cutoff) if at_sign else None, colon + suffix


def join_metric_name(name: str, k: int | None, suffix: str) -> str:
    """Return the canonical metric name for the evaluator `name`, the cut-off `k` and `suffix`."""
    return f"{name}{suffix}" if k is None else f"{name}@{k}{suffix}"


def format_metric_label(name: str, lower_is_better: bool) -> str:
    """Return the metric `name` for a header or an axis, with its direction if `lower_is_better`."""
    return f"{name} (lower is better)" if lower_is_better else name


def normalise_metric_name(text: str) -> str:
    """Return the canonical form of the metric name `text`, under which its values are stored."""
    return join_metric_name(*split_metric_name(text))
