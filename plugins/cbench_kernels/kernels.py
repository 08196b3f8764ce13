"""The kernels for torch (`closeness`) and for KeOps (`formula`). Δ is the Euclidean distance."""

import math
from typing import Any

import torch
from torch import Tensor

from cbench import Kernel, Points, distances
from cbench.models import NormalisedDotProduct

MAX_BANDWIDTH_SAMPLE_SIZE = 1024
# Distances are clipped at this multiple of their median, so an outlier cannot dominate the mean.
MAX_DISTANCE_IN_MEDIANS = 10
NORMALISER_BLOCK_SIZE = 1024


class Cosine(NormalisedDotProduct):
    """The kernel κ(x, y) = 0.5 + 0.5⟨x, y⟩ on unit vectors."""

    def link(self, closeness: Any) -> Any:
        """Map the cosine `closeness` from [−1, 1] to [0, 1]."""
        return 0.5 + 0.5 * closeness


class NegativeDistance(Kernel):
    """The similarity −Δ(x, y)."""

    def closeness(self, x: Tensor, y: Tensor) -> Tensor:
        """Return −Δ with shape (n, m), for `x` (n, d) and `y` (m, d)."""
        return -distances(x, y)

    def formula(self, x: Any, y: Any) -> Any:
        """Return −Δ for the lazy tensors `x` and `y`."""
        return -x.sqdist(y).sqrt()


class Rbf(NegativeDistance):
    """The kernel κ = exp(−Δ / T), with T = scale × the mean Δ between distinct training vectors."""

    def fit(self, x: Tensor) -> None:
        """Estimate the bandwidth T from evenly spaced rows of `x` (n, d)."""
        sample = x.detach()[:: math.ceil(len(x) / MAX_BANDWIDTH_SAMPLE_SIZE)].double()
        # Distances are translation-invariant, and have less rounding error near the origin.
        centre = sample.median(dim=0).values
        sample = sample - centre
        pair_distances = distances(sample, sample)
        pair_distances = pair_distances[pair_distances > 0]
        if len(pair_distances):
            max_distance = MAX_DISTANCE_IN_MEDIANS * pair_distances.median()
            mean_distance = pair_distances.clamp(max=max_distance).mean()
        else:
            mean_distance = sample.new_ones(())
        bandwidth = self.params.scale * mean_distance
        self.state = {"centre": centre.to(x.dtype), "bandwidth": bandwidth.to(x.dtype)}

    def embed(self, x: Tensor) -> Tensor:
        """Centre `x` (n, d) and divide it by T, so that `closeness` is −Δ / T."""
        return (x - self.state["centre"]).div_(self.state["bandwidth"])

    def link(self, closeness: Any) -> Any:
        """Return exp(`closeness`)."""
        return closeness.exp()


class Softmax(Rbf):
    """The kernel κ = c · exp(−Δ / T) / √(Z(x) Z(y)).

    The normaliser Z(x) is the sum of exp(−Δ / T) over the training items, and is computed as a
    logarithm. The constant c makes the mean of κ(x, x) over the training items 1.
    """

    def fit(self, x: Tensor) -> None:
        """Fit T, and store log c and the embedded training vectors `x` (n, d)."""
        super().fit(x)
        self.state["train"] = self.embed(x.detach())
        log_Z = self._compute_log_normaliser(self.state["train"])
        self.state["log_c"] = -(-log_Z).exp().mean().log()

    def _compute_log_normaliser(self, x: Tensor) -> Tensor:
        """Return log Z with shape (n,), for the embedded vectors `x` (n, d)."""
        training_points = Points(self.state["train"], None)
        log_Z_blocks = [
            self.compute_rank_scores(Points(block, None), training_points).logsumexp(1)
            for block in x.split(NORMALISER_BLOCK_SIZE)
        ]
        return torch.cat(log_Z_blocks)

    def offset(self, x: Tensor) -> Tensor:
        """Return log √(c / Z(x)) with shape (n,), for the embedded vectors `x` (n, d)."""
        return (self.state["log_c"] - self._compute_log_normaliser(x)) / 2

    def get_triplet_kernel(self) -> Kernel:
        """Return the paper's variant, which normalises within a triplet."""
        return TripletSoftmax(self.params, self.backend)


class TripletSoftmax(NegativeDistance):
    """The paper's softmax: S(p, p⁺) = e^−Δ⁺ / (e^−Δ⁺ + e^−Δ⁻) = 1 − S(p, p⁻). It ranks by −Δ."""

    margin = 0.3

    def compute_triplet_scores(self, plus: Tensor, minus: Tensor) -> tuple[Tensor, Tensor]:
        """Return S(p, p⁺) and S(p, p⁻), for `plus` = −Δ⁺ and `minus` = −Δ⁻."""
        # Unlike the quotient, the equivalent sigmoid cannot underflow to 0 / 0.
        S_plus = (plus - minus).sigmoid()
        return S_plus, 1 - S_plus
