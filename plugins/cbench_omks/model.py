"""The OMKS learner: one member per kernel and feature group, combined with Hedge weights."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cbench import (
    Formation,
    Gram,
    Items,
    Kernel,
    Model,
    Nystrom,
    Points,
    State,
    Training,
    TripletSampler,
    inner,
)
from cbench.models import (
    BilinearSolver,
    find_training_rows,
    get_landmark_count,
    sample_landmark_rows,
)
from cbench_omks.member import Member, MemberIndex
from cbench_omks.parallel_solver import ParallelSolver
from cbench_omks.solver import SequentialSolver
from cbench_omks.training_stats import TrainingStats

TRIPLETS_PER_ITEM = 1200
# The triplets of a run reuse most of their computation, so runs are by default as long as
# possible while each anchor still has MIN_RUNS_PER_ANCHOR of them.
MIN_RUNS_PER_ANCHOR = 8
MAX_RUN_LENGTH = 256
# By default a member's weight is exp(−HEDGE_RATE × its fraction of misordered triplets). With a
# fixed β and millions of triplets, one member's weight would converge to 1.
HEDGE_RATE = 10
RUNS_PER_BLOCK = 512
# With landmarks, each run is corrected for every earlier run of its block, so blocks are shorter.
LANDMARK_RUNS_PER_BLOCK = 128
FLOAT32_BYTES = 4

Solver = SequentialSolver | ParallelSolver | BilinearSolver


class Omks(Model):
    """Learns a kernel similarity from triplets. See `updates` and `member` for the equations."""

    def footprint(self, train: Items, candidates: int) -> int:
        """Estimate peak bytes. A member stores N × m floats; fitting needs 3 to 4 × N × m."""
        item_count = len(train)
        kernel_count = len(self.context.kernels)
        member_count = kernel_count * len(self._group_features(train.features))
        landmark_count = get_landmark_count(self.params, item_count)
        fitting_row_count = (4 if landmark_count else 3) * item_count
        scoring_row_count = member_count * (item_count + candidates)
        row_count = member_count * item_count + max(fitting_row_count, scoring_row_count)
        matrix_bytes = FLOAT32_BYTES * row_count * (landmark_count or item_count)
        return matrix_bytes + kernel_count * super().footprint(train, candidates)

    def fit(self, training: Training) -> None:
        """Train every member on the same triplets, and compute the Hedge weights."""
        params = self.params
        seed = self.context.seed
        item_count = len(training.items)
        landmark_count = get_landmark_count(params, item_count, training.total_item_count)
        landmark_rows = None
        if landmark_count:
            landmark_rows = sample_landmark_rows(landmark_count, item_count, seed)
        triplet_count = params.triplets
        if triplet_count is None:
            triplet_count = TRIPLETS_PER_ITEM * item_count
        default_run_length = max(triplet_count // (MIN_RUNS_PER_ANCHOR * item_count), 1)
        run_length = params.run or min(default_run_length, MAX_RUN_LENGTH)
        runs_per_block = LANDMARK_RUNS_PER_BLOCK if landmark_count else RUNS_PER_BLOCK
        sampler = TripletSampler(training, params.mirror)
        member_details: list[dict[str, Any]] = []

        def train_solver(label: str, solver: Solver) -> None:
            stats = TrainingStats(triplet_count, params.margin)
            blocks = sampler.draw(triplet_count, seed, run_length, runs_per_block)
            for updates in solver.iter_updates(blocks):
                stats.add_updates(updates)
                self.context.progress(f"Training {label}", stats.applied_count, triplet_count)
            member_details.append({"name": label, **stats.to_details()})

        formation = Formation.fit(params, training.items)
        self.training_ids = list(training.items.ids) if landmark_count else []
        self.members: list[Member] = []
        for features in self._group_features(training.items.features):
            for kernel_name in self.context.kernels:
                kernel = self.context.kernel(kernel_name)
                member_formation = formation.select_features(*features)
                vectors = torch.from_numpy(member_formation(training.items)).to(self.context.device)
                label = f"{kernel_name} on {'+'.join(features)}"
                basis, A, residual_terms = self._fit_expansion(
                    kernel, vectors, landmark_rows, partial(train_solver, label)
                )
                self.members.append(
                    Member(kernel_name, member_formation, kernel, basis, A, residual_terms)
                )

        log_beta = math.log(params.beta) if params.beta else -HEDGE_RATE / max(triplet_count, 1)
        log_weights = [details["mistakes"] * log_beta for details in member_details]
        self.weights: list[float] = (
            torch.tensor(log_weights, dtype=torch.float64).softmax(dim=0).tolist()
        )
        for details, weight in zip(member_details, self.weights, strict=True):
            details["weight"] = weight
        self.details = {
            "triplets": triplet_count,
            "run": run_length,
            "members": member_details,
            "landmarks": landmark_count,
        }

    def index(self, candidates: Items) -> list[MemberIndex]:
        """Build each member's index of `candidates`."""
        bytes_per_candidate = FLOAT32_BYTES * sum(len(member.A) for member in self.members)
        training_rows = find_training_rows(
            candidates, self.training_ids, bytes_per_candidate, self.context.device
        )
        return [MemberIndex(member, candidates, training_rows) for member in self.members]

    def score(self, queries: Items, candidates: list[MemberIndex]) -> Tensor:
        """Return the weighted sum of the members' scores, (queries, candidates)."""
        member_scores = (
            member_index.compute_scores(queries, weight)
            for member_index, weight in zip(candidates, self.weights, strict=True)
        )
        return sum(member_scores, start=next(member_scores))

    def state(self) -> State:
        """Serialise the members and their weights under the keys of the model format."""
        member_states = [
            {
                "kernel": member.kernel_name,
                "formation": member.formation.state,
                **member.kernel.export_state(member.basis),
                "A": member.A,
                "own": member.residual_terms,
            }
            for member in self.members
        ]
        return {"members": member_states, "weights": self.weights, "ids": self.training_ids}

    def restore(self, state: State) -> None:
        """Restore the members and their weights from `state`."""
        self.weights = state["weights"]
        self.training_ids = state.get("ids", [])
        self.members = []
        for member_state in state["members"]:
            kernel = self.context.kernel(member_state["kernel"])
            member = Member(
                kernel_name=member_state["kernel"],
                formation=Formation(self.params, member_state["formation"]),
                kernel=kernel,
                basis=kernel.restore_state(member_state),
                A=member_state["A"],
                residual_terms=member_state.get("own"),
            )
            self.members.append(member)

    def _group_features(self, features: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Split `features` into the groups for which each kernel has a member."""
        mode = self.params.members
        if mode == "per-feature" or (mode == "auto" and len(self.context.kernels) > 1):
            return [(name,) for name in features]
        return [features]

    def _fit_expansion(
        self,
        kernel: Kernel,
        vectors: Tensor,
        landmark_rows: Tensor | None,
        train_solver: Callable[[Solver], None],
    ) -> tuple[Points, Tensor, Tensor | None]:
        """Fit `kernel` on `vectors` (N, d), and return a member's basis, A and residual terms."""
        gram, basis = Gram.fit(kernel, vectors, landmark_rows)
        if landmark_rows is None:
            solver_class = ParallelSolver if self.context.device == "cuda" else SequentialSolver
            solver = solver_class(gram.K, self.params.C, self.params.margin)
            # Free the Gram matrix before training: the sequential solver stores a copy.
            del gram
            train_solver(solver)
            return basis, solver.A, None
        nystrom = Nystrom.of(gram)
        del gram
        return basis, *self._fit_landmark_coefficients(nystrom, train_solver)

    def _fit_landmark_coefficients(
        self, nystrom: Nystrom, train_solver: Callable[[Solver], None]
    ) -> tuple[Tensor, Tensor]:
        """Learn W on the Nyström features, and convert it to A (m, m) and residual terms (N, m)."""
        solver = BilinearSolver(nystrom.phi, self.params.C, self.params.margin, nystrom.residual)
        train_solver(solver)
        # The initial W = I corresponds to the term κ(q, x), which scoring computes exactly.
        solver.Wt.diagonal().sub_(1)
        A = nystrom.whitening @ solver.Wt.T @ nystrom.whitening.T
        V = torch.from_numpy(solver.V).to(A).mul_(nystrom.residual[:, None])
        return A, inner(V, nystrom.whitening)
