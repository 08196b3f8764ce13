"""The listwise learner: a network that maps a video to a distribution over the training items."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from cbench import EpochModel, Formation, Items, State, Training, inner
from cbench.models import AveragedAdam, Dropout, gather_columns, get_landmark_count
from cbench_lists.candidates import CandidatePartition
from cbench_lists.targets import build_targets

HIDDEN_DROPOUT = 0.5
WEIGHT_DECAY = 0.05
# Mixup: each input and its target are interpolated with another example, up to this weight.
MAX_MIXUP_WEIGHT = 0.7
FLOAT64_BYTES = 8

ListwiseIndex = tuple[CandidatePartition, list[Tensor], Tensor]
"""The partition, the new candidates' normalised predictions in blocks, and the score offsets."""


class Listwise(EpochModel):
    """Predicts each list as a softmax Q over the training items, trained with cross-entropy.

    Attributes:
        output_ids: The item of each output unit: all training items, or the landmarks.
        prior: (outputs,) the smoothed mean of the target distributions.
        score_offsets: With landmarks, the offset that makes each training item's score reflect
            its prior over all training items. Otherwise empty.
    """

    divergence_hint = "Lower learning_rate, or use scaling=standard."
    output_ids: list[str]
    score_offsets: dict[str, float]

    def footprint(self, train: Items, candidates: int) -> int:
        """Estimate the peak bytes of the dense targets or of the index."""
        item_count = len(train)
        output_count = get_landmark_count(self.params, item_count) or item_count
        row_count = max(2 * item_count, item_count + candidates)
        return FLOAT64_BYTES * output_count * row_count + super().footprint(train, candidates)

    def fit(self, training: Training) -> None:
        """Train the network, and free the training tensors."""
        super().fit(training)
        del self._inputs, self._targets, self._optimiser

    def start(self, training: Training) -> int:
        """Build the targets and a network that predicts the prior. Return the steps per epoch."""
        params = self.params
        items = training.items
        item_count = len(items)
        landmark_count = get_landmark_count(params, item_count, training.total_item_count)
        self.details["landmarks"] = landmark_count
        self.formation = Formation.fit(params, items)
        example_rows = np.unique(training.links[:, 0])
        T = build_targets(training, params)[example_rows]

        # Both priors include one extra uniform list, so that no item starts with probability 0.
        full_prior = ((1 / T.sum(axis=1)) @ T + 1 / item_count) / (len(example_rows) + 1)
        output_columns = np.sort(np.argsort(-full_prior, kind="stable")[:landmark_count])
        output_count = len(output_columns)
        self.output_ids = [items.ids[column] for column in output_columns]
        T = T[:, output_columns]
        nonempty_mask = T.sum(axis=1) > 0
        if not nonempty_mask.all():
            example_rows = example_rows[nonempty_mask]
            T = T[nonempty_mask]
        self._inputs = self._form_vectors(items[example_rows])
        self._targets = nn.functional.normalize(
            torch.from_numpy(T.toarray()).to(self.context.device), p=1
        )
        self.prior = (self._targets.sum(dim=0) + 1 / output_count) / (len(example_rows) + 1)

        self.score_offsets = {}
        if landmark_count:
            offsets = np.log(item_count * full_prior)
            offsets[output_columns] -= np.log(output_count * self.prior.cpu().numpy())
            self.score_offsets = dict(zip(items.ids, offsets.tolist(), strict=True))

        network = self._build_network()
        output_layer_state = {
            "weight": torch.zeros(output_count, params.hidden),
            "bias": self.prior.log(),
        }
        network[-1].load_state_dict(output_layer_state)
        self._optimiser = AveragedAdam(network, params.learning_rate, WEIGHT_DECAY)
        self.network = self._optimiser.averaged_network
        return max(math.ceil(len(example_rows) / params.batch), self.min_steps_per_epoch)

    def step(self) -> float:
        """Train on one mixup batch, and return its loss."""
        batch_size = self.params.batch
        device = self.context.device
        rows, mixup_rows = torch.randint(len(self._inputs), (2, batch_size), device=device)
        mixup_weights = MAX_MIXUP_WEIGHT * torch.rand(batch_size, 1, device=device)
        inputs = self._inputs[rows].lerp_(self._inputs[mixup_rows], mixup_weights)
        targets = self._targets[rows].lerp_(self._targets[mixup_rows], mixup_weights)
        loss = nn.functional.cross_entropy(self._optimiser.network(inputs), targets)
        return self._optimiser.apply_step(loss)

    def index(self, candidates: Items) -> ListwiseIndex:
        """Predict the lists of the new `candidates`."""
        output_count = len(self.output_ids)
        partition = CandidatePartition.from_items(
            candidates,
            self.output_ids,
            self.formation,
            self.context.device,
            FLOAT64_BYTES * output_count,
        )
        # Agreement on a popular item is less informative. With this normaliser, two videos that
        # both predict the prior have the score log(1 / outputs).
        normaliser = output_count * self.prior
        prediction_blocks = [
            self._predict_log_probabilities(vectors).exp_().div_(normaliser)
            for vectors in partition.new_vector_blocks
        ]
        offsets = [self.score_offsets.get(item_id, 0) for item_id in candidates.ids]
        return partition, prediction_blocks, normaliser.new_tensor(offsets)

    def score(self, queries: Items, candidates: ListwiseIndex) -> Tensor:
        """Score an output item by log Q, and any other by the overlap of the predicted lists."""
        partition, prediction_blocks, offsets = candidates
        log_Q = self._predict_log_probabilities(self._form_vectors(queries))
        Q = log_Q.exp()
        score_blocks = [log_Q[:, partition.training_rows]]
        score_blocks += [inner(Q, block).log_() for block in prediction_blocks]
        scores = gather_columns(torch.cat(score_blocks, dim=1), partition.inverse_indices)
        return scores.add_(offsets)

    def state(self) -> State:
        """Serialise the network, its output items and their priors."""
        return {
            "ids": self.output_ids,
            "formation": self.formation.state,
            "prior": self.prior,
            "shifts": self.score_offsets,
            "network": dict(self.network.state_dict()),
        }

    def restore(self, state: State) -> None:
        """Restore the trained network from `state`."""
        self.output_ids = state["ids"]
        self.prior = state["prior"]
        self.score_offsets = state.get("shifts", {})
        self.formation = Formation(self.params, state["formation"])
        # Initialising the layers must not advance the caller's random generator.
        with torch.random.fork_rng([]):
            self.network = self._build_network().eval().requires_grad_(False)
        self.network.load_state_dict(state["network"])

    def _build_network(self) -> nn.Sequential:
        params = self.params
        return nn.Sequential(
            Dropout(params.dropout),
            nn.Linear(sum(self.formation.feature_widths.values()), params.hidden),
            nn.GELU(),
            Dropout(HIDDEN_DROPOUT),
            nn.Linear(params.hidden, len(self.output_ids)),
        ).to(self.context.device)

    def _form_vectors(self, items: Items) -> Tensor:
        return torch.from_numpy(self.formation(items)).to(self.context.device)

    def _predict_log_probabilities(self, vectors: Tensor) -> Tensor:
        """Return log Q (n, outputs) for the formed `vectors` (n, d)."""
        logits: Tensor = self.network(vectors)
        # Q underflows less in float64, which uses too much memory at the scale of landmarks.
        if not self.score_offsets:
            logits = logits.double()
        return logits.log_softmax(dim=1)
