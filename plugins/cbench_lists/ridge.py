"""The ridge learner: two stages of kernel regression from a video's features to its list."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from cbench import Gram, Items, Model, Nystrom, State, Training, inner
from cbench.models import gather_columns, get_landmark_count, sample_landmark_rows
from cbench_lists.candidates import CANDIDATE_BLOCK_SIZE, CandidatePartition
from cbench_lists.landmark_regression import LandmarkListEmbedder, LandmarkRegression
from cbench_lists.mixture import KernelMixture
from cbench_lists.regression import ExactListEmbedder, ExactRegression, search_penalty
from cbench_lists.targets import build_targets, compute_factors

# The second-stage kernel depends on the lists, so leave-one-out would select too small a λ.
SECOND_STAGE_PENALTY = 2.0
# For small N, a leave-one-out prediction mainly identifies the omitted item. The kernel on
# predicted factors is therefore downweighted, to one half at this number of training items.
HALF_WEIGHT_ITEM_COUNT = 100
FLOAT32_BYTES = 4

Regression = ExactRegression | LandmarkRegression


class Ridge(Model):
    """Predicts the lists' factors, then the lists with a kernel that includes those predictions.

    Attributes:
        training_ids: The ids of the N training items.
        mixture: The first-stage kernel κ, on features.
        A: (m, f) the coefficients of the predicted factors z = κ(x, basis)·A + b.
        b: (f,) their intercept.
        factor_kernel: The kernel on predicted factors.
        factor_basis: The leave-one-out factors of the m basis items.
        embedder: Maps second-stage kernel values to query and candidate embeddings.
    """

    embedder: ExactListEmbedder | LandmarkListEmbedder

    def footprint(self, train: Items, candidates: int) -> int:
        """Estimate the peak bytes of the kernel matrices or of the index."""
        item_count = len(train)
        landmark_count = get_landmark_count(self.params, item_count)
        fitting_row_count = (12 if landmark_count else 6) * item_count
        row_count = max(fitting_row_count, 2 * item_count + candidates)
        matrix_bytes = FLOAT32_BYTES * row_count * (landmark_count or item_count)
        return matrix_bytes + super().footprint(train, candidates)

    def fit(self, training: Training) -> None:
        """Fit both stages on `training`."""
        params = self.params
        item_count = len(training.items)
        landmark_count = get_landmark_count(params, item_count, training.total_item_count)
        self.details["landmarks"] = landmark_count
        landmark_rows = None
        if landmark_count:
            landmark_rows = sample_landmark_rows(landmark_count, item_count, self.context.seed)
        self.training_ids = list(training.items.ids)
        T = build_targets(training, params)
        E = compute_factors(T, params.factors, self.context.device)

        self.mixture, gram = KernelMixture.fit_components(
            self.context, training.items, landmark_rows
        )
        regression, z = self._fit_first_stage(_create_solver(gram), E)
        self.A, self.b = regression.compute_coefficients(E)

        self.factor_kernel = self.context.kernel()
        factor_gram, self.factor_basis = Gram.fit(self.factor_kernel, z, landmark_rows)
        if self._factor_kernel_weight:
            gram.blend_with(factor_gram, self._factor_kernel_weight)
            del regression, factor_gram
            regression = _create_solver(gram)(SECOND_STAGE_PENALTY)
        self.embedder = regression.build_embedder(T, params.own)

    def index(self, candidates: Items) -> tuple[Tensor, Tensor]:
        """Return the embeddings of the distinct `candidates`, and each candidate's row in them."""
        partition = CandidatePartition.from_items(
            candidates,
            self.training_ids,
            self.mixture.formation,
            self.context.device,
            FLOAT32_BYTES * len(self.factor_basis),
        )
        row_blocks = partition.training_rows.split(CANDIDATE_BLOCK_SIZE)
        kernel_blocks = map(self._compute_kernel_values, partition.new_vector_blocks)
        blocks = chain(
            map(self.embedder.embed_training_candidates, row_blocks),
            map(self.embedder.embed_new_candidates, kernel_blocks),
        )
        # Concatenating the blocks would double the peak memory.
        first_block = next(blocks)
        row_count = int(partition.inverse_indices.max()) + 1
        embeddings = first_block.new_empty(row_count, first_block.shape[1])
        start = 0
        for block in chain([first_block], blocks):
            embeddings[start : start + len(block)] = block
            start += len(block)
        return embeddings, partition.inverse_indices

    def score(self, queries: Items, candidates: tuple[Tensor, Tensor]) -> Tensor:
        """Return the dot products of query and candidate embeddings, (queries, candidates)."""
        candidate_embeddings, inverse_indices = candidates
        vectors = torch.from_numpy(self.mixture.formation(queries)).to(self.context.device)
        query_embeddings = self.embedder.embed_queries(self._compute_kernel_values(vectors))
        return gather_columns(inner(query_embeddings, candidate_embeddings), inverse_indices)

    def state(self) -> State:
        """Serialise both stages."""
        return {
            "ids": self.training_ids,
            "mixture": self.mixture.export_state(),
            "first": [self.A, self.b],
            "second": self.factor_kernel.export_state(self.factor_basis),
            **self.embedder.export_state(),
        }

    def restore(self, state: State) -> None:
        """Restore both stages from `state`."""
        self.training_ids = state["ids"]
        self.mixture = KernelMixture.from_state(self.context, state["mixture"])
        self.A, self.b = state["first"]
        self.factor_kernel = self.context.kernel()
        self.factor_basis = self.factor_kernel.restore_state(state["second"])
        if "landmarks" in state:
            self.embedder = LandmarkListEmbedder.from_state(state)
        else:
            self.embedder = ExactListEmbedder.from_state(state, self.params.own)

    @property
    def _factor_kernel_weight(self) -> float:
        item_count = len(self.training_ids)
        return float(self.params.refine) * item_count / (item_count + HALF_WEIGHT_ITEM_COUNT)

    def _fit_first_stage(
        self, solve_regression: Callable[[float], Regression], E: Tensor
    ) -> tuple[Regression, Tensor]:
        """Select λ, and return the regression with its leave-one-out predictions of `E` (N, f)."""
        curve: list[dict[str, float]] = []
        sum_of_squares = float(E.square().sum()) or 1

        def evaluate_penalty(penalty: float) -> tuple[float, tuple[Regression, Tensor]]:
            regression = solve_regression(penalty)
            z = regression.predict_leave_one_out(E)
            loss = float((z - E).square().sum()) / sum_of_squares
            curve.append({"penalty": penalty, "loss": loss})
            self.context.progress("Solving", len(curve), len(curve) + 1)
            return loss, (regression, z)

        if self.params.penalty:
            _, (regression, z) = evaluate_penalty(self.params.penalty)
        else:
            regression, z = search_penalty(evaluate_penalty)
        self.context.progress("Solving", 1, 1)
        self.details |= {"penalty": regression.penalty, "curve": curve}
        return regression, z

    def _compute_kernel_values(self, vectors: Tensor) -> Tensor:
        """Return the second-stage kernel (n, m) between the formed `vectors` and the basis."""
        k = self.mixture.compute_matrix(vectors)
        if self._factor_kernel_weight:
            z = self.factor_kernel.prepare_points(torch.addmm(self.b, k, self.A))
            k.lerp_(
                self.factor_kernel.compute_matrix(z, self.factor_basis), self._factor_kernel_weight
            )
        return k


def _create_solver(gram: Gram) -> Callable[[float], Regression]:
    """Return a function that solves the regression on `gram` for a penalty."""
    if gram.landmark_rows is None:
        return partial(ExactRegression.of, gram.K)
    return partial(LandmarkRegression.from_nystrom, Nystrom.of(gram))
