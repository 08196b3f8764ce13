"""The options of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cbench.runtime import devices, files
from cbench.runtime.validation import validate_seed


@dataclass(frozen=True)
class RunConfig:
    """The unresolved options of one run, as plain values that can be sent to a worker.

    The attributes are the arguments of `cbench.run`, except for `data_directory` and `tuning`.

    Attributes:
        data_directory: The expanded `data` argument.
        tuning: The record of the hyperparameter search that selected `params`, if any.

    Raises:
        CbenchError: `seed` or `backend` is invalid.
    """

    learner: str
    kernel: str | None = None
    dataset: str | None = None
    data_directory: Path | None = None
    split: str | None = None
    fit_on: str = "train"
    params: Mapping[str, Any] = field(default_factory=dict)
    metrics: tuple[str, ...] = ()
    seed: int = 0
    backend: str = "auto"
    device: str = "auto"
    tuning: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        validate_seed(self.seed)
        devices.resolve_backend(self.backend)

    @property
    def input_paths(self) -> list[object]:
        """The option values that may name a file or directory that the run reads."""
        return [self.data_directory, *self.params.values()]

    def __str__(self) -> str:
        label = f"{self.learner} ({self.kernel})" if self.kernel else self.learner
        settings = [f"{key}={value}" for key, value in self.params.items()]
        return ", ".join([label, *settings, f"seed {self.seed}"])


def expand_optional_path(path: str | Path | None) -> Path | None:
    """Return `path` with `~` expanded, or None if `path` is None."""
    return None if path is None else files.expand_path(path)


def normalise_metric_names(metrics: Sequence[str]) -> tuple[str, ...]:
    """Return the `metrics` argument of a call, which may be a single name, as a tuple."""
    return (metrics,) if isinstance(metrics, str) else tuple(metrics)
