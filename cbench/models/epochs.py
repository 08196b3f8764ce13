"""The base class of iteratively trained models: early stopping, progress and the loss curve."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

from cbench.data.training import Training
from cbench.errors import CbenchError
from cbench.models.holdout import Holdout
from cbench.models.model import Model
from cbench.registry.shared_params import EpochParams
from cbench.runtime.isolation import seed_generators

logger = logging.getLogger("cbench")

FOLD_COUNT = 5
MIN_RELIABLE_QUERY_COUNT = 10
# Training has diverged if the loss reaches this multiple of the initial loss, even if it is finite.
MAX_LOSS_GROWTH = 100


class EpochModel(Model):
    """The base class of models that train in epochs, with early stopping.

    `fit` selects the epoch count on a held-out fifth of the training items, and then retrains on
    all of them. A subclass implements `start`, `step` and `score`, and `score` must work after any
    step. The learner's parameters must subclass `EpochParams`.

    `fit` adds three keys to `details`: `epochs` (the final epoch count), `curve` (the mean loss of
    each epoch) and, unless `patience` is 0, `search` (the loss and objective of each search epoch).

    Attributes:
        divergence_hint: The hint that ends the error message if the loss diverges.
        params_base: The class that the learner's parameters must subclass.
        min_steps_per_epoch: The minimum step count that `start` should return. On a small
            catalogue an epoch then makes several passes, so `patience` epochs span enough updates.
    """

    divergence_hint = "Check the learner's parameters."
    params_base: type[Any] = EpochParams
    min_steps_per_epoch = 16

    @abstractmethod
    def start(self, training: Training) -> int:
        """Reset the model to its untrained state. `fit` calls this before each training run.

        Args:
            training: The data to train on. During the search it excludes the held-out items.

        Returns:
            The number of steps per epoch.
        """

    @abstractmethod
    def step(self) -> float:
        """Update the model with one batch.

        Returns:
            The loss of the batch before the update.
        """

    def select_hyperparameters(self, objective: Callable[[], float]) -> None:
        """Select further hyperparameters after the last search epoch. The default selects none.

        Args:
            objective: Evaluates the model's current state on the held-out items. Higher is always
                better: the value is negated for a metric that declares `lower_is_better`.
        """

    def fit(self, training: Training) -> None:
        """Select the epoch count unless `patience` is 0, and train on all training items.

        Args:
            training: The training items and their links.

        Raises:
            CbenchError: The parameters do not subclass `params_base`, there are too few links
                for a holdout, or the loss diverges.
        """
        if not isinstance(self.params, self.params_base):
            raise CbenchError(
                f"{type(self).__name__} requires params=cbench.{self.params_base.__name__} or a "
                f"subclass of it, but its Learner declares {type(self.params).__name__}."
            )
        epoch_count = self.params.epochs
        if self.params.patience:
            # The random generators are restored afterwards, so the search affects the final model
            # only through the epoch count.
            with seed_generators(self.context.seed, self.context.device):
                epoch_count = self._select_epoch_count(training)
        losses = self._iter_epoch_losses(training, epoch_count, "Training")
        curve = [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses, 1)]
        self.details |= {"epochs": epoch_count, "curve": curve}

    def _select_epoch_count(self, training: Training) -> int:
        """Train on a subset of `training`, and return the best epoch by held-out objective."""
        progress_label = "Selecting the epoch count"
        objective = self.context.objective
        assert objective is not None
        holdout = next(
            Holdout.iter_folds(training, FOLD_COUNT, self.context.seed, objective.new_only)
        )

        def compute_objective() -> float:
            return holdout.compute_metric(holdout.iter_scores(self), objective)

        curve: list[dict[str, Any]] = []
        best_epoch = 0
        best_value = -math.inf
        losses = self._iter_epoch_losses(holdout.training, self.params.epochs, progress_label)
        for epoch, loss in enumerate(losses, 1):
            value = compute_objective()
            curve.append({"epoch": epoch, "loss": loss, "objective": value})
            oriented_value = objective.orient_value(value)
            if oriented_value > best_value:
                best_epoch = epoch
                best_value = oriented_value
            if epoch - best_epoch >= self.params.patience:
                break
        query_count = len(holdout.ground_truth.get_judged_queries(objective.new_only))
        if query_count < MIN_RELIABLE_QUERY_COUNT:
            logger.info(
                "Early stopping used only %d held-out list(s), so the epoch count is unreliable.",
                query_count,
            )
        elif len(curve) > 1 and len({point["objective"] for point in curve}) == 1:
            logger.info(
                "%s was the same after every epoch. Set objective to another metric.", objective
            )
        self.select_hyperparameters(lambda: objective.orient_value(compute_objective()))
        self.context.progress(progress_label, 1, 1)
        self.details["search"] = curve
        return best_epoch

    def _iter_epoch_losses(
        self, training: Training, epoch_count: int, progress_label: str
    ) -> Iterator[float]:
        """Reset the model, train it for `epoch_count` epochs, and yield each epoch's mean loss."""
        steps_per_epoch = self.start(training)
        max_loss = math.inf
        for epoch_index in range(epoch_count):
            losses: list[float] = []
            for step_index in range(steps_per_epoch):
                loss = self.step()
                losses.append(loss)
                # The negated comparison also rejects NaN.
                if not abs(loss) < max_loss:
                    raise CbenchError(
                        f"Training diverged: the loss reached {loss:.3g} in epoch "
                        f"{epoch_index + 1}. Nothing was stored. {self.divergence_hint}"
                    )
                if max_loss == math.inf:
                    max_loss = MAX_LOSS_GROWTH * max(abs(loss), 1)
                step_count = epoch_index * steps_per_epoch + step_index + 1
                self.context.progress(progress_label, step_count, epoch_count * steps_per_epoch)
            yield fmean(losses)
