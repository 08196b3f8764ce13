"""Exact kernel ridge regression with an intercept, for arbitrary targets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor

from cbench import CbenchError, State, inner

# The search for λ starts at 1, and multiplies or divides it by this factor at each step.
PENALTY_STEP_FACTOR = 2.0
MAX_SEARCH_STEPS = 8
# A step is accepted only if it lowers the error by more than this fraction.
MIN_RELATIVE_IMPROVEMENT = 1e-3


@dataclass(frozen=True)
class ExactRegression:
    """Predicts Q(x)·T for an item x, where Q(x) = κ(x, training items)·H + g sums to 1.

    Attributes:
        H: (N, N) the symmetric matrix that maps kernel values to weights.
        g: (N,) the weights of the intercept.
        penalty: The ridge penalty λ.
    """

    H: Tensor
    g: Tensor
    penalty: float

    @classmethod
    def of(cls, K: Tensor, penalty: float) -> ExactRegression:
        """Solve the regression: with G = (K + λI)⁻¹, g = G1 / 1ᵀG1 and H = G − G1·gᵀ.

        Args:
            K: (N, N) the Gram matrix of the training items.
            penalty: The ridge penalty λ.

        Returns:
            The regression, which applies to any targets.

        Raises:
            CbenchError: If K + λI is not positive definite.
        """
        regularised_K = K.clone()
        regularised_K.diagonal().add_(penalty)
        cholesky_factor, error_code = torch.linalg.cholesky_ex(regularised_K)
        del regularised_K
        if error_code:
            raise CbenchError(
                f"The kernel matrix cannot be inverted at penalty={penalty:g}. Increase penalty, "
                "and check that the kernel is positive semidefinite."
            )
        G = torch.cholesky_inverse(cholesky_factor)
        column_sums = G.sum(dim=0)
        g = column_sums / column_sums.sum()
        return cls(G.addr_(column_sums, g, alpha=-1), g, penalty)

    def compute_coefficients(self, E: Tensor) -> tuple[Tensor, Tensor]:
        """Return A (N, f) and b (f,) such that κ(x, training items)·A + b predicts `E` (N, f)."""
        return self.H @ E, self.g @ E

    def predict_leave_one_out(self, E: Tensor) -> Tensor:
        """Predict each row of `E` (N, f) from the regression on all its other rows."""
        return E - self.H @ E / self.H.diagonal()[:, None]

    def build_embedder(self, T: sparse.csr_array, link_weight: float) -> ExactListEmbedder:
        """Build the embedder for the target lists `T` (N, N) and `link_weight`."""
        return ExactListEmbedder(self, torch.from_numpy(T.toarray()).to(self.H.device), link_weight)


@dataclass(frozen=True)
class ExactListEmbedder:
    """Embeds queries and candidates in N dimensions, where S(q, x) is their dot product.

    Attributes:
        regression: The fitted regression.
        T: (N, N) the target lists.
        link_weight: The fraction w of a training candidate's score from the links to it.
    """

    regression: ExactRegression
    T: Tensor
    link_weight: float

    @classmethod
    def from_state(cls, state: State, link_weight: float) -> ExactListEmbedder:
        """Restore the embedder from `link_weight` and the entries of `export_state` in `state`."""
        fields = state["regression"]
        regression = ExactRegression(fields["H"], fields["g"], fields["penalty"])
        return cls(regression, state["T"], link_weight)

    def export_state(self) -> State:
        """Serialise the embedder under the keys of the model format."""
        regression = self.regression
        fields = {"H": regression.H, "g": regression.g, "penalty": regression.penalty}
        return {"T": self.T, "regression": fields}

    def embed_queries(self, k: Tensor) -> Tensor:
        """Return Q (n, N) for the queries with the kernel values `k` (n, N)."""
        return inner(k, self.regression.H).add_(self.regression.g)

    def embed_training_candidates(self, rows: Tensor) -> Tensor:
        """Return (w·I + (1 − w)·Q)·Tᵀ for the training items at `rows`, whose Q is I − λH."""
        weights = self.regression.H[rows].mul_((self.link_weight - 1) * self.regression.penalty)
        weights[torch.arange(len(rows)), rows] += 1
        return inner(weights, self.T)

    def embed_new_candidates(self, k: Tensor) -> Tensor:
        """Return Q·Tᵀ for the new candidates with the kernel values `k` (n, N)."""
        return inner(self.embed_queries(k), self.T)


def search_penalty[Fit](evaluate_penalty: Callable[[float], tuple[float, Fit]]) -> Fit:
    """Increase λ from 1 while the error decreases, or else decrease it.

    Args:
        evaluate_penalty: Returns the error and the fit for a value of λ.

    Returns:
        The fit of the last accepted λ.
    """
    best_penalty = 1.0
    best_error, best_fit = evaluate_penalty(best_penalty)
    for factor in (PENALTY_STEP_FACTOR, 1 / PENALTY_STEP_FACTOR):
        for _ in range(MAX_SEARCH_STEPS):
            error, fit = evaluate_penalty(best_penalty * factor)
            is_improvement = error < (1 - MIN_RELATIVE_IMPROVEMENT) * best_error
            if not is_improvement:
                break
            best_penalty *= factor
            best_error = error
            best_fit = fit
        if best_penalty != 1:
            break
    return best_fit
