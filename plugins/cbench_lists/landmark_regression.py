"""Kernel ridge regression with an intercept, for a kernel approximated by m landmarks."""

from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor

from cbench import Nystrom, State, inner
from cbench_lists.targets import multiply_sparse


@dataclass(frozen=True)
class LandmarkRegression:
    """Predicts Q(x)·T for a new x, where Q(x) = κ(x, landmarks)·H + g sums to 1.

    Attributes:
        nystrom: The Nyström features φ of the training items.
        R: (N, rank) the factor in Hᵀ = R·whiteningᵀ.
        g: (N,) the weights of the intercept.
        penalty: The ridge penalty λ.
    """

    nystrom: Nystrom
    R: Tensor
    g: Tensor
    penalty: float

    @classmethod
    def from_nystrom(cls, nystrom: Nystrom, penalty: float) -> LandmarkRegression:
        """Solve a weighted ridge regression on φ, where an item's noise is λ plus its residual.

        Args:
            nystrom: The Nyström features of the training items.
            penalty: The ridge penalty λ.

        Returns:
            The regression, which applies to any targets.
        """
        precisions = 1 / (penalty + nystrom.residual.double()[:, None])
        mean_weights = precisions / precisions.sum()
        centred_phi = nystrom.phi.double()
        mean_phi = mean_weights.T @ centred_phi
        centred_phi -= mean_phi
        weighted_phi = centred_phi * precisions
        normal_matrix = centred_phi.T @ weighted_phi
        normal_matrix.diagonal().add_(1)
        R = weighted_phi @ torch.cholesky_inverse(torch.linalg.cholesky(normal_matrix))
        return cls(nystrom, R.float(), (mean_weights - R @ mean_phi.T)[:, 0].float(), penalty)

    def compute_coefficients(self, E: Tensor) -> tuple[Tensor, Tensor]:
        """Return A (m, f) and b (f,) such that κ(x, landmarks)·A + b predicts `E` (N, f)."""
        return self.nystrom.whitening @ (self.R.T @ E), self.g @ E

    def predict_leave_one_out(self, E: Tensor) -> Tensor:
        """Predict each row of `E` (N, f) from the regression on all its other rows."""
        leverage = (self.nystrom.phi * self.R).sum(dim=1) + self.g
        predictions = self.nystrom.phi @ (self.R.T @ E) + self.g @ E
        return E - (E - predictions) / (1 - leverage[:, None])

    def build_embedder(self, T: sparse.csr_array, link_weight: float) -> LandmarkListEmbedder:
        """Precompute the factors that scoring needs.

        A training item x has Q(x) = (1 − s)·eₓ + s·Q(x as a new item), with s = λ / its noise.

        Args:
            T: (N, N) the target lists.
            link_weight: The fraction of a training candidate's score from the links to it.

        Returns:
            The embedder.
        """
        weights = torch.column_stack([self.R, self.g])
        link_embeddings = multiply_sparse(T.T.tocsr(), weights)
        core_matrix = weights.T @ link_embeddings
        noise = self.penalty + self.nystrom.residual[:, None]
        prediction_weights = (1 - link_weight) * self.penalty / noise
        predicted_embeddings = inner(self.nystrom.phi, core_matrix[:-1].T).add_(core_matrix[-1])
        training_embeddings = link_embeddings.lerp_(predicted_embeddings, prediction_weights)
        return LandmarkListEmbedder(self.nystrom.whitening, core_matrix, training_embeddings)


@dataclass(frozen=True)
class LandmarkListEmbedder:
    """Embeds queries and candidates in rank + 1 dimensions, where S(q, x) is their dot product.

    Attributes:
        whitening: (m, rank) maps kernel values to Nyström features.
        core_matrix: (rank + 1, rank + 1) [R g]ᵀ·Tᵀ·[R g].
        training_embeddings: (N, rank + 1) the embedding of each training item as a candidate.
    """

    whitening: Tensor
    core_matrix: Tensor
    training_embeddings: Tensor

    @classmethod
    def from_state(cls, state: State) -> LandmarkListEmbedder:
        """Restore the embedder from a `state` with the entries of `export_state`."""
        tensors = state["landmarks"]
        return cls(tensors["whitening"], tensors["core"], tensors["columns"])

    def export_state(self) -> State:
        """Serialise the embedder under the keys of the model format."""
        tensors = {
            "whitening": self.whitening,
            "core": self.core_matrix,
            "columns": self.training_embeddings,
        }
        return {"landmarks": tensors}

    def embed_queries(self, k: Tensor) -> Tensor:
        """Return [φ 1] for the queries with the kernel values `k` (n, m)."""
        return torch.nn.functional.pad(inner(k, self.whitening.T), (0, 1), value=1)

    def embed_training_candidates(self, rows: Tensor) -> Tensor:
        """Return the embeddings of the training items at `rows`."""
        return self.training_embeddings[rows]

    def embed_new_candidates(self, k: Tensor) -> Tensor:
        """Return the embeddings of the new candidates with the kernel values `k` (n, m)."""
        return inner(self.embed_queries(k), self.core_matrix.T)
