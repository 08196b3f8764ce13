"""The base class of models that embed each video with a network, and compare the embeddings."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbench.data.items import Items
from cbench.data.training import Training
from cbench.models.deduplication import find_unique_rows
from cbench.models.epochs import EpochModel
from cbench.models.formation import Formation
from cbench.models.kernel import Kernel, Points
from cbench.models.linalg import gather_columns
from cbench.models.model import State
from cbench.models.optimiser import AveragedAdam
from cbench.models.triplets import Triplets, TripletSampler
from cbench.registry.shared_params import NetworkParams
from cbench.runtime.arrays import Int64Array
from cbench.runtime.isolation import use_deterministic_cudnn

EMBEDDING_BLOCK_SIZE = 1024


class NetworkModel(EpochModel):
    """The base class of embedding networks that train on sampled triplets with `AveragedAdam`.

    A subclass implements `layers`, `create_kernel`, `prepare_training` and `compute_loss`. The
    learner's parameters must subclass `NetworkParams`.

    Attributes:
        max_gradient_norm: The norm to which gradients are clipped, or None for no clipping.
        formation: The fitted scaling of the inputs.
        kernel: The kernel that compares embeddings.
        network: The network that is used for scoring. It has the averaged weights.
        sampler: The triplet sampler of the training items. A restored model has none.
    """

    divergence_hint = "Lower learning_rate, or use scaling=standard."
    params_base: type[Any] = NetworkParams
    max_gradient_norm: float | None = None

    @abstractmethod
    def layers(self, sizes: dict[str, int]) -> nn.Module:
        """Create the untrained network.

        Args:
            sizes: The number of dimensions of each feature, in concatenation order.

        Returns:
            A module that maps a batch of inputs to embeddings (batch, size). By default, the
            inputs are formed vectors with shape (batch, sum of `sizes`).
        """

    @abstractmethod
    def create_kernel(self) -> Kernel:
        """Return the unfitted kernel that compares embeddings."""

    @abstractmethod
    def prepare_training(self, training: Training) -> None:
        """Load the data that `compute_loss` uses. `start` calls this after creating `network`.

        Args:
            training: The data to train on.
        """

    @abstractmethod
    def compute_loss(self, network: nn.Module, triplets: Triplets) -> Tensor:
        """Compute the loss of one batch.

        Args:
            network: The network that is being optimised, in training mode.
            triplets: The batch, as rows of the training items, with a run length of 1.

        Returns:
            The differentiable scalar loss.
        """

    def fit_formation(self, items: Items) -> Formation:
        """Fit the scaling of the inputs.

        Args:
            items: The training items.

        Returns:
            The fitted formation. The default is `Formation.fit` with the learner's parameters.
        """
        return Formation.fit(self.params, items)

    def prepare_inputs(self, items: Items) -> tuple[Any, Int64Array]:
        """Convert items to deduplicated network inputs.

        Args:
            items: The items to embed.

        Returns:
            The unique inputs, and the index of each item's input, with shape (items,). The inputs
            must support `len`, and the network must accept `inputs[rows]` for an array of rows.
            By default, they are a tensor of formed vectors.

        Raises:
            CbenchError: The features of `items` differ from those of the training items.
        """
        vectors, inverse_indices = find_unique_rows(self.formation(items))
        return torch.from_numpy(vectors).to(self.context.device), inverse_indices

    def _build_network(self, formation: Formation) -> None:
        """Store `formation`, and create the unfitted kernel and the untrained network."""
        self.formation = formation
        self.kernel = self.create_kernel()
        self.network = self.layers(formation.feature_widths).to(self.context.device).eval()

    def start(self, training: Training) -> int:
        """Create the network and optimiser, and return the step count that covers all anchors."""
        self.sampler = TripletSampler(training, self.params.mirror)
        self._build_network(self.fit_formation(training.items))
        self.prepare_training(training)
        batch_size = min(self.params.batch, self.sampler.anchor_count)
        self._batches = self.sampler.draw(None, self.context.seed, runs_per_block=batch_size)
        self._optimiser = AveragedAdam(
            self.network, self.params.learning_rate, max_gradient_norm=self.max_gradient_norm
        )
        self.network = self._optimiser.averaged_network
        return max(math.ceil(self.sampler.anchor_count / batch_size), self.min_steps_per_epoch)

    def step(self) -> float:
        """Apply one optimiser step for the next batch, and return its loss."""
        loss = self.compute_loss(self._optimiser.network, next(self._batches))
        return self._optimiser.apply_step(loss)

    @torch.no_grad()
    def compute_embeddings(self, inputs: Any) -> Tensor:
        """Embed inputs in evaluation mode, without gradients.

        Args:
            inputs: Network inputs, as `prepare_inputs` returns them.

        Returns:
            (inputs, size) the embeddings.
        """
        block_starts = range(EMBEDDING_BLOCK_SIZE, len(inputs), EMBEDDING_BLOCK_SIZE)
        row_blocks = np.split(np.arange(len(inputs)), block_starts)
        # A loaded model scores outside a run, where cuDNN is not yet deterministic.
        with use_deterministic_cudnn(self.context.device):
            return torch.cat([self.network(inputs[rows]) for rows in row_blocks])

    def index(self, candidates: Items) -> tuple[Points, Int64Array]:
        """Return the points of the unique `candidates`, and each candidate's index among them."""
        inputs, inverse_indices = self.prepare_inputs(candidates)
        return self.kernel.prepare_points(self.compute_embeddings(inputs)), inverse_indices

    def score(self, queries: Items, candidates: tuple[Points, Int64Array]) -> Tensor:
        """Return the kernel's rank scores between the embeddings of queries and candidates."""
        inputs, query_indices = self.prepare_inputs(queries)
        candidate_points, candidate_indices = candidates
        query_points = self.kernel.prepare_points(self.compute_embeddings(inputs)[query_indices])
        scores = self.kernel.compute_rank_scores(query_points, candidate_points)
        return gather_columns(scores, candidate_indices)

    def state(self) -> State:
        """Return the states of the formation, the network and the kernel."""
        return {
            "formation": self.formation.state,
            "network": dict(self.network.state_dict()),
            "kernel": self.kernel.state,
        }

    def restore(self, state: State) -> None:
        """Rebuild the formation, the network and the kernel from `state`."""
        # The initial weights are overwritten, so they must not advance the caller's generator.
        with torch.random.fork_rng([]):
            self._build_network(Formation(self.params, state["formation"]))
        self.network.load_state_dict(state["network"])
        self.kernel.state = state["kernel"]
