"""The components that a plugin declares. A component's code is imported only when it runs."""

import json
import re
from collections.abc import Callable, Set
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from cbench.errors import CbenchError
from cbench.registry.params import Params

RELEVANCE_METRICS = (
    *(f"hit@{k}" for k in (5, 10, 20, 30, 40, 50)),
    *(f"recall@{k}" for k in (50, 100, 200, 300, 400, 500)),
    "map",
    "recall@100:new",
)
"""The default metrics of a dataset with relevance lists, at the cutoffs of the CBVRP paper."""
CONCEPT_METRICS = ("precision@6", "map", "ndcg@6", "ndcg@100", "concept-map")
"""The default metrics of a dataset with concept labels."""

Target = str | Callable[..., Any]
"""A class or function, or a lazy reference to one in the form `module:attribute`."""
Need = Literal["relevance", "order", "features", "sequences", "keyframes", "concepts"]
"""A kind of input that a learner can require of a dataset."""


@dataclass(frozen=True)
class Component:
    """The base class of the declarations that a plugin's hooks return.

    Attributes:
        kind: The name of the component type in messages, such as "learner".
        name: The name that commands use: up to 60 lowercase letters, digits, `-` and `_`.
        target: The implementation, as an object or a lazy `module:attribute` reference.
        summary: The one-line description that `cbench list` prints.
        params: The class that declares the component's parameters.

    Raises:
        ValueError: `name` is invalid.
    """

    kind: ClassVar[str]
    name: str
    target: Target
    summary: str = ""
    _: KW_ONLY
    params: type[Params] = Params

    def __post_init__(self) -> None:
        # Names become part of file names, and `+`, `.`, `@` and `:` are command-line separators.
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", self.name):
            raise ValueError(
                f"{self.name!r} is not a valid name: use up to 60 of the characters a to z, "
                "0 to 9, - and _, starting with a letter or digit"
            )

    @property
    def usage(self) -> str:
        """The command-line syntax that selects this component."""
        return self.name

    def format_defaults(self) -> dict[str, str]:
        """Format the default values of the parameters.

        Returns:
            Each parameter's default in `--set` syntax, or "" if it is missing, None or empty.
        """
        return {name: _format_default(field) for name, field in self.params.model_fields.items()}

    def get_targets(self) -> list[Target]:
        """Return the references to all of the component's code, which a result's key hashes."""
        return [self.target, self.params]

    def load_target(self, target: Target | None = None) -> Any:
        """Import the component's code.

        Args:
            target: The reference to resolve. By default, `self.target`.

        Returns:
            The class or function.

        Raises:
            CbenchError: The import failed.
        """
        target = target or self.target
        try:
            return resolve_name(target) if isinstance(target, str) else target
        except (Exception, SystemExit) as error:
            raise CbenchError(
                f"The {self.kind} {self.name!r} failed to load from {target}: "
                f"{type(error).__name__}: {error}. Fix or reinstall its plugin."
            ) from error


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    value = to_jsonable_python(field.get_default(call_default_factory=True), serialize_unknown=True)
    if value is None:
        return ""
    elements = value if isinstance(value, list) else [value]
    return "+".join(json.dumps(element).strip('"') for element in elements)


@dataclass(frozen=True, kw_only=True)
class Dataset(Component):
    """Declares a dataset. `target(data: Path | None, params)` returns its `Task`.

    Attributes:
        needs_data: Whether the dataset requires a `--data` directory.
        recognises: A function that returns whether a directory has this dataset's layout.
        metrics: The names of the default metrics.
    """

    kind = "dataset"
    needs_data: bool = True
    recognises: Callable[[Path], bool] | None = None
    metrics: tuple[str, ...] = RELEVANCE_METRICS


@dataclass(frozen=True, kw_only=True)
class Similarity(Component):
    """Declares a kernel. `target` is a subclass of `Kernel`.

    Attributes:
        psd: Whether the kernel is positive semidefinite.
    """

    kind = "kernel"
    psd: bool = False


@dataclass(frozen=True, kw_only=True)
class Learner(Component):
    """Declares a learner. `target` is a subclass of `Model`.

    Attributes:
        needs: The inputs that the learner always requires of a dataset.
        kernel: The default kernel, or None if the learner does not use one.
        several_kernels: Whether the learner accepts more than one kernel.
        needs_psd: Whether its kernels must be positive semidefinite.
        detects: Whether its model implements `detect`. This implies the need `concepts`.
        also_needs: A function from the parameters and the dataset's available inputs to the
            additional required inputs.
        pretrained: A function from the parameters to the pretrained models that they select.
            The revisions of these models are part of the result's key.
        other_data: A function from the parameters to the directories of additional concept
            datasets, which are loaded into `training.others`.
        refit: A function from a fitted model's `details` to the parameters with which a fit on
            similar data skips the hyperparameter search.
    """

    kind = "learner"
    needs: tuple[Need, ...] = ("relevance", "features")
    kernel: str | None = None
    several_kernels: bool = False
    needs_psd: bool = False
    detects: bool = False
    also_needs: Callable[[Any, Set[Need]], tuple[Need, ...]] | None = None
    pretrained: Callable[[Any], tuple[str | Path, ...]] | None = None
    other_data: Callable[[Any], tuple[Path, ...]] | None = None
    refit: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def resolve_needs(self, params: Params, available_inputs: Set[Need]) -> set[Need]:
        """Determine all inputs that the learner requires of a dataset.

        Args:
            params: The learner's parameters.
            available_inputs: The inputs that the dataset provides.

        Returns:
            The union of `needs`, the result of `also_needs` and, with `detects`, "concepts".
        """
        required_inputs = set(self.needs)
        if self.also_needs:
            required_inputs.update(self.also_needs(params, available_inputs))
        if self.detects:
            required_inputs.add("concepts")
        return required_inputs


@dataclass(frozen=True, kw_only=True)
class Evaluator(Component):
    """Declares a metric. `target(input, k)` returns one value for each `unit`.

    Attributes:
        input: The first argument of `target`: `Ranks` for "ranks", `Top` for "top", and
            `Detections` for "concepts".
        unit: What one value measures: a query, a concept or the entire run.
        cutoff: Whether the metric's name takes a cutoff, as in `recall@100`.
        chance: A function with the signature of `target` that returns the expected values under
            a random ranking.
        lower_is_better: Whether leaderboards, tuning and early stopping prefer lower values.
    """

    kind = "metric"
    input: Literal["ranks", "top", "concepts"] = "ranks"
    unit: Literal["query", "concept", "run"] = "query"
    cutoff: Literal["required", "optional", "none"] = "required"
    chance: Target | None = None
    lower_is_better: bool = False

    @property
    def usage(self) -> str:
        """The metric's name with its cutoff syntax."""
        return self.name + {"required": "@k", "optional": "[@k]", "none": ""}[self.cutoff]

    def get_targets(self) -> list[Target]:
        """Return the references to the metric's code, including `chance`."""
        targets = super().get_targets()
        if self.chance:
            targets.append(self.chance)
        return targets
