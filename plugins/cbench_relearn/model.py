"""The feature re-learning model: its loss and its reranking."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from cbench import CbenchError, Context, Items, Kernel, Points, State, Training, Triplets
from cbench.models import NetworkModel, NormalisedDotProduct
from cbench.runtime import Int64Array
from cbench_relearn.augmentation import NoiseAugmentation, StrideAugmentation

DEFAULT_NEIGHBOUR_COUNT = 5


def compute_relearning_loss(
    s: Tensor, negative_mask: Tensor, margin: float, ceiling: float
) -> Tensor:
    """Compute the re-learning loss of a batch of relevant pairs (p, p⁺).

    Each negative pair (p, q⁺) contributes:

        max(0, margin + s(p, q⁺) − s(p, p⁺)) + max(0, margin + s(p, q⁺) − s(q, q⁺))
        + max(0, s(p, q⁺) − ceiling)

    Args:
        s: (batch, batch) the cosines s(p, q⁺). The diagonal contains the relevant pairs.
        negative_mask: (batch, batch) True where q⁺ is a negative of p.
        margin: The required difference between a relevant pair's cosine and a negative pair's.
        ceiling: The maximum cosine of a negative pair that is not penalised.

    Returns:
        The scalar sum over the negative pairs.
    """
    s_plus = s.diagonal()
    hinge_losses = (margin + s - s_plus[:, None]).relu() + (margin + s - s_plus).relu()
    return ((hinge_losses + (s - ceiling).relu()) * negative_mask).sum()


class Relearn(NetworkModel):
    """Learns one affine layer on augmented features, and reranks the training candidates.

    Attributes:
        training_ids: The ids of the N training items.
        training_vectors: (N, dimensions) the formed vectors of the training items.
        neighbour_rows: (N, rerank) the first rows of each training item's list, padded with N.
    """

    max_gradient_norm = 2.0
    neighbour_rows: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        rerank = self.params.rerank
        self.details["rerank"] = DEFAULT_NEIGHBOUR_COUNT if rerank is None else rerank

    def fit(self, training: Training) -> None:
        """Train on `training`, and raise CbenchError if no batch contained a negative pair."""
        super().fit(training)
        if not self.details["triplets"]:
            raise CbenchError(
                "The training lists yield no triplet for relearn: it samples an anchor's negatives "
                "from other lists, which contain only items relevant to that anchor. Check the "
                "training lists."
            )

    def select_hyperparameters(self, objective: Callable[[], float]) -> None:
        """Disable reranking if it lowers `objective`, unless the parameter `rerank` is set."""
        if self.params.rerank is None:
            reranked_objective = objective()
            self.neighbour_rows = self.neighbour_rows[:, :0]
            self.details["rerank"] = (
                DEFAULT_NEIGHBOUR_COUNT if reranked_objective >= objective() else 0
            )

    def layers(self, sizes: dict[str, int]) -> nn.Module:
        """Return one Xavier-initialised dense layer, for features with the widths in `sizes`."""
        layer = nn.Linear(sum(sizes.values()), self.params.size)
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
        return layer

    def create_kernel(self) -> Kernel:
        """Return the cosine similarity."""
        return NormalisedDotProduct(None)

    def prepare_training(self, training: Training) -> None:
        """Create an augmentation for each feature of `training`, and select the neighbours."""
        items = training.items
        device = self.context.device
        self.details["triplets"] = 0
        self.training_ids = list(items.ids)
        self.training_vectors = torch.from_numpy(self.formation(items)).to(device)
        feature_widths = self.formation.feature_widths
        feature_vectors = self.training_vectors.split(list(feature_widths.values()), dim=1)
        self._augmentations: list[Callable[[Tensor], Tensor]] = [
            StrideAugmentation(items, name, self.formation, self.params.stride, device)
            if items.is_sequence(name)
            else NoiseAugmentation(vectors.contiguous(), self.params.noise)
            for name, vectors in zip(feature_widths, feature_vectors, strict=True)
        ]
        self.neighbour_rows = _select_neighbours(training, self.details["rerank"]).to(device)

    def compute_loss(self, network: nn.Module, triplets: Triplets) -> Tensor:
        """Return the loss of the pairs in `triplets`. The negatives are other pairs' positives."""
        anchors = triplets.anchors
        positives = triplets.positives[:, 0]
        rows = torch.from_numpy(np.concatenate([anchors, positives])).to(self.context.device)
        x = torch.cat([augmentation(rows) for augmentation in self._augmentations], dim=1)
        h = self.kernel.embed(network(x))  # (2 × batch, size)
        s = h[: len(anchors)] @ h[len(anchors) :].T  # (batch, batch)
        negative_mask = ~self.sampler.get_related_mask(anchors)[:, positives]
        self.details["triplets"] += int(negative_mask.sum())
        return compute_relearning_loss(
            s, torch.from_numpy(negative_mask).to(s.device), self.params.margin, self.params.ceiling
        )

    def index(self, candidates: Items) -> tuple[Points, Int64Array]:
        """Embed `candidates`, and average each training candidate with its neighbours.

        A score is linear in the candidate's unit vector, so the score of the mean vector equals
        the mean of the scores.
        """
        points, inverse_indices = super().index(candidates)
        row_by_id = {item_id: row for row, item_id in enumerate(self.training_ids)}
        training_columns = [
            column for column, item_id in enumerate(candidates.ids) if item_id in row_by_id
        ]
        if not self.neighbour_rows.numel() or not training_columns:
            return points, inverse_indices
        training_rows = [row_by_id[candidates.ids[column]] for column in training_columns]
        neighbour_rows = self.neighbour_rows[training_rows]
        embeddings = self.kernel.embed(self.compute_embeddings(self.training_vectors))
        # The padding index N selects a zero vector.
        embeddings = torch.cat([embeddings, torch.zeros_like(embeddings[:1])])
        neighbour_sums = nn.functional.embedding_bag(neighbour_rows, embeddings, mode="sum")
        neighbour_counts = (neighbour_rows < len(self.training_ids)).sum(dim=1, keepdim=True)
        candidate_vectors = points.vectors[inverse_indices[training_columns]]
        mean_vectors = (candidate_vectors + neighbour_sums) / (1 + neighbour_counts)
        inverse_indices[training_columns] = len(points) + np.arange(len(training_columns))
        return Points(torch.cat([points.vectors, mean_vectors]), None), inverse_indices

    def state(self) -> State:
        """Return the network's state and the data for reranking."""
        return {
            **super().state(),
            "ids": self.training_ids,
            "vectors": self.training_vectors,
            "neighbours": self.neighbour_rows,
        }

    def restore(self, state: State) -> None:
        """Load the network and the data for reranking from `state`."""
        super().restore(state)
        self.training_ids = state["ids"]
        self.training_vectors = state["vectors"]
        self.neighbour_rows = state["neighbours"]
        self.details["rerank"] = self.neighbour_rows.shape[1]


def _select_neighbours(training: Training, neighbour_count: int) -> Tensor:
    """Return the first `neighbour_count` rows of each of the N training lists, padded with N."""
    assert training.places is not None
    item_count = len(training.items)
    link_order = np.lexsort((training.places, training.links[:, 0]))
    query_rows, item_rows = training.links[link_order].T
    ranks = np.arange(len(query_rows)) - np.searchsorted(query_rows, query_rows)
    top_mask = ranks < neighbour_count
    neighbour_rows = np.full((item_count, neighbour_count), item_count)
    neighbour_rows[query_rows[top_mask], ranks[top_mask]] = item_rows[top_mask]
    return torch.from_numpy(neighbour_rows)
