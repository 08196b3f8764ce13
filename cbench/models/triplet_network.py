"""The triplet loss of the CBVRP paper (sections 3.1 and 3.3), for any network and kernel."""

from copy import copy

import torch
from torch import Tensor, nn

from cbench.data.training import Training
from cbench.models.batches import TripletBatch
from cbench.models.kernel import Kernel
from cbench.models.network import NetworkModel
from cbench.models.triplets import Triplets
from cbench.registry.shared_params import TripletParams


def compute_triplet_loss(S_plus: Tensor, S_minus: Tensor, margin: float) -> Tensor:
    """Compute the hinge loss max(0, margin + S(p, p⁻) − S(p, p⁺)).

    Args:
        S_plus: (pairs, 1) S(p, p⁺) for each pair of an anchor and a positive.
        S_minus: (pairs, negatives) S(p, p⁻) for each negative of the pair's anchor.
        margin: The required value of S(p, p⁺) − S(p, p⁻).

    Returns:
        (pairs, negatives) the loss of each triplet.
    """
    return (S_minus + (margin - S_plus)).relu()


class TripletNetwork(NetworkModel):
    """The base class of networks that train with the triplet loss of the CBVRP paper.

    A subclass implements only `layers`. The learner must declare a default `kernel`, and its
    parameters must subclass `TripletParams`.

    Each step embeds each of its videos once, and averages this loss over the triplets among them,
    where h is the embedding and S is the kernel's similarity:

        max(0, margin + S(p, p⁻) − S(p, p⁺)) + norm_penalty · (‖h(p)‖ + ‖h(p⁺)‖ + ‖h(p⁻)‖)

    `fit` adds the total counts of training `pairs` and `triplets` to `details`.
    """

    params_base = TripletParams
    divergence_hint = (
        f"{NetworkModel.divergence_hint} A custom kernel must have a finite gradient at x = y."
    )

    def create_kernel(self) -> Kernel:
        """Return the triplet variant of the run's kernel."""
        return self.context.kernel().get_triplet_kernel()

    def prepare_training(self, training: Training) -> None:
        """Prepare the inputs of `training`, and fit the kernel on their untrained embeddings."""
        self._inputs, self._inverse_indices = self.prepare_inputs(training.items)
        self.kernel.fit(self.compute_embeddings(self._inputs))
        # A batch is small and requires gradients, so only scoring uses the KeOps backend.
        self._training_kernel = copy(self.kernel)
        self._training_kernel.backend = "torch"
        self.details |= {"pairs": 0, "triplets": 0}

    def compute_loss(self, network: nn.Module, triplets: Triplets) -> Tensor:
        """Return the mean loss of all triplets that can be formed from the videos in `triplets`."""
        kernel = self._training_kernel
        params = self.params
        device = self.context.device
        batch = TripletBatch.from_triplets(
            triplets, self.sampler, params.positives, params.negatives
        )
        triplet_mask = batch.negative_mask[batch.anchors]
        triplet_count = int(triplet_mask.sum())
        self.details["pairs"] += len(batch.anchors)
        self.details["triplets"] += triplet_count
        anchors = torch.from_numpy(batch.anchors).to(device)
        positives = torch.from_numpy(batch.positives).to(device)
        negatives = torch.from_numpy(batch.negatives).to(device)
        triplet_weights = torch.from_numpy(triplet_mask.astype("float32")).to(device)

        h = network(self._inputs[self._inverse_indices[batch.video_rows]])  # (videos, size)
        points = kernel.prepare_points(h)
        scores = kernel.compute_rank_scores(points[: len(negatives)], points)  # (pool, videos)
        # Unlike indexing, `embedding` sums the gradients of a repeated row in a fixed order.
        S_plus, S_minus = kernel.compute_triplet_scores(
            scores[anchors, positives, None], torch.embedding(scores.gather(1, negatives), anchors)
        )
        hinge_losses = compute_triplet_loss(S_plus, S_minus, params.margin or kernel.margin)
        hinge_sum = (hinge_losses * triplet_weights).sum()
        use_counts = torch.from_numpy(batch.count_uses()).to(h)
        total_loss: Tensor = hinge_sum + params.norm_penalty * (use_counts @ h.norm(dim=1))
        return total_loss / max(triplet_count, 1)
