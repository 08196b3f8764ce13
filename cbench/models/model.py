"""The base class of models, and the context in which they run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from cbench.data.items import Items
from cbench.data.training import Training
from cbench.errors import CbenchError
from cbench.evaluation.metrics import Metric
from cbench.models.formation import FrameSummary
from cbench.registry.components import Similarity
from cbench.registry.params import Params
from cbench.registry.shared_params import FeatureParams
from cbench.runtime.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from cbench.models.kernel import Kernel

# Each vector is in memory as read, as scaled, and as embedded by a kernel or network.
VECTOR_COPY_COUNT = 3

State = dict[str, Any]
"""The saved state of a model: arrays, tensors and JSON values, nested in dicts and lists."""


class MemberModel(Protocol):
    """The interface of an ensemble member: the methods of `Model`, and refitting.

    Attributes:
        details: The JSON values that the member recorded in `fit`.
    """

    details: dict[str, Any]

    @property
    def supports_refit(self) -> bool:
        """Whether `create_refit_member` can be called after `fit`."""

    def create_refit_member(self) -> MemberModel:
        """Return an unfitted member that reuses the hyperparameters which this one selected."""

    def footprint(self, train: Items, candidates: int) -> int:
        """Estimate the peak memory in bytes. See `Model.footprint`."""

    def fit(self, training: Training) -> None:
        """Fit the member on the part of `training` that its learner declares. See `Model.fit`."""

    def index(self, candidates: Items) -> Any:
        """Preprocess `candidates` for `score`. See `Model.index`."""

    def score(self, queries: Items, candidates: Any) -> Any:
        """Return validated scores with shape (queries, candidates). See `Model.score`."""

    def state(self) -> State:
        """Return the values that `fit` learned. See `Model.state`."""

    def restore(self, state: State) -> None:
        """Load `state` instead of calling `fit`. See `Model.restore`."""


@dataclass(frozen=True)
class Context:
    """The configuration that a run passes to a model.

    Attributes:
        params: An instance of the `params` class of the learner's declaration.
        seed: The run's seed. Pass it to every random generator that the model creates.
        device: The torch device, such as "cpu" or "cuda".
        backend: The kernel backend, "torch" or "keops".
        similarities: By name, the declaration and parameters of each selected kernel.
        progress: A callback that takes a label, the completed count and the total count.
        members: If `params` is a `MemberParams`, a factory of unfitted members for each label.
        objective: If `params` is an `ObjectiveParams`, the metric that its `objective` names.
    """

    params: Any
    seed: int = 0
    device: str = "cpu"
    backend: str = "torch"
    similarities: Mapping[str, tuple[Similarity, Params]] = field(default_factory=dict)
    progress: ProgressCallback = ignore_progress
    members: Mapping[str, Callable[[], MemberModel]] = field(default_factory=dict)
    objective: Metric | None = None

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of the selected kernels."""
        return tuple(self.similarities)

    def kernel(self, name: str | None = None) -> Kernel:
        """Create an unfitted kernel.

        Args:
            name: One of `kernels`. The default is the first.

        Returns:
            A new instance of the kernel, with the run's parameters and backend.

        Raises:
            CbenchError: The learner does not declare a default kernel.
        """
        if not self.kernels:
            raise CbenchError(
                "The model uses a kernel, but its Learner has kernel=None. Declare a default "
                'kernel, such as kernel="cosine".'
            )
        similarity, params = self.similarities[name or self.kernels[0]]
        kernel: Kernel = similarity.load_target()(params, self.backend)
        return kernel


class Model(ABC):
    """The base class of the model that a `Learner` declares.

    A run calls `fit` once, `index` once, and then `score` for each block of queries. A subclass
    must implement `score`. To support saving, it also implements `state` and `restore`.

    Args:
        context: The run's configuration.

    Attributes:
        context: The run's configuration.
        params: The learner's parameters, from `context.params`.
        details: JSON values to store in the result, such as counts and learned weights.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.params = context.params
        self.details: dict[str, Any] = {}

    def footprint(self, train: Items, candidates: int) -> int:
        """Estimate the peak memory of fitting and scoring.

        A run whose estimate exceeds the free memory is rejected before `fit`.

        Args:
            train: The training items.
            candidates: The number of candidates.

        Returns:
            The estimate in bytes. The default counts three copies of the candidates' formed
            vectors, and is 0 unless `params` is a `FeatureParams`.
        """
        if not isinstance(self.params, FeatureParams):
            return 0
        first_item = train[:1]
        summary = FrameSummary.from_params(self.params)
        item_bytes = sum(first_item.vectors(name, summary).nbytes for name in first_item.features)
        return VECTOR_COPY_COUNT * candidates * item_bytes

    def fit(self, training: Training) -> None:  # noqa: B027 (optional)
        """Learn from the training data. The default does nothing.

        Args:
            training: The training items and their links, limited to the learner's `needs`.
        """

    def index(self, candidates: Items) -> Any:
        """Preprocess the candidates once for all blocks of queries.

        Args:
            candidates: The items to rank.

        Returns:
            The value to pass to `score` as `candidates`. The default returns the items.
        """
        return candidates

    @abstractmethod
    def score(self, queries: Items, candidates: Any) -> Any:
        """Score every candidate for a block of queries.

        Args:
            queries: A block of query items. A query's scores must not depend on its block.
            candidates: The return value of `index`.

        Returns:
            An array or tensor with shape (queries, candidates). Higher means more relevant.
        """

    def detect(self, items: Items) -> Any:
        """Predict concept probabilities. A learner with `detects=True` must implement this.

        Args:
            items: A block of items.

        Returns:
            An array or tensor with shape (items, concepts), with the columns in the order of
            `training.labels.concepts`.

        Raises:
            CbenchError: The subclass does not override this method.
        """
        raise CbenchError(
            f"{type(self).__name__} has no detect method. Implement it, or remove detects=True "
            "from its Learner."
        )

    def explain(self, queries: Items) -> list[dict[str, list[str]]]:
        """Provide the annotations that the `--sheet` page shows beside each query.

        Args:
            queries: The queries on the page.

        Returns:
            For each query, lists of terms by header, such as `{"Concepts": ["sky", "boat"]}`. The
            default returns empty dicts.
        """
        return [{} for _ in queries.ids]

    def state(self) -> State:
        """Export everything that `fit` learned, so that the model can be saved.

        Returns:
            Arrays, tensors and JSON values, nested in dicts and lists.

        Raises:
            NotImplementedError: The model does not support saving.
        """
        raise NotImplementedError

    def restore(self, state: State) -> None:
        """Load a saved state into a new instance, instead of calling `fit`.

        Args:
            state: The return value of `state`, with its tensors on `context.device`.

        Raises:
            NotImplementedError: The model does not support saving.
        """
        raise NotImplementedError
