"""`check_learner` detects each injected bug, and names the violated rule."""

import numpy as np
import pytest

import cbench
from cbench import testing
from tests.support.catalogue import Plugin

SHARED_RNG = np.random.default_rng(0)


class ValidModel(cbench.Model):
    def fit(self, training):
        self.weights = np.random.default_rng(self.context.seed).random(8)

    def get_vectors(self, items):
        return items.vectors("video")

    def score(self, queries, candidates):
        return self.get_vectors(queries) * self.weights @ self.get_vectors(candidates).T

    def state(self):
        return {"weights": self.weights}

    def restore(self, state):
        self.weights = state["weights"]


class NondeterministicModel(ValidModel):
    def fit(self, training):
        self.weights = SHARED_RNG.random(8)


class BatchDependentModel(ValidModel):
    def get_vectors(self, items):
        return items.vectors("video") - items.vectors("video").mean(0)


class IncorrectRestoreModel(ValidModel):
    def restore(self, state):
        self.weights = 1


class UnserialisableModel(ValidModel):
    def state(self):
        return {"weights": object()}


class StatelessModel(ValidModel):
    state = cbench.Model.state


class LinkReadingModel(ValidModel):
    def fit(self, training):
        self.weights = np.arange(8.0) + len(training.links)


class OrderReadingModel(ValidModel):
    def fit(self, training):
        self.weights = training.places[:8]


class SequenceReadingModel(ValidModel):
    def get_vectors(self, items):
        return np.array([frames[1, :8] for frames in items.frames("frames")])


def check_model_class(model_class, needs=("features",), **options):
    plugin = Plugin(cbench.Learner("custom", model_class, needs=needs))
    testing.check_learner("custom", plugins=[plugin], **options)


@pytest.mark.parametrize(
    ("model_class", "expected_message"),
    [
        (NondeterministicModel, "determinism"),
        (BatchDependentModel, "batch"),
        (IncorrectRestoreModel, "save and load: the loaded"),
        (UnserialisableModel, "save and load: when saved"),
        (StatelessModel, "save and load: its model has no state"),
        (LinkReadingModel, "declared needs: it scores differently"),
        (OrderReadingModel, "declared needs: with only its declared inputs"),
        (SequenceReadingModel, "declared needs: it does not declare sequences"),
    ],
)
def test_invalid_learner_fails(model_class, expected_message):
    with pytest.raises(AssertionError, match=f"learner 'custom' fails {expected_message}"):
        check_model_class(model_class)


def test_learners_pass_with_correct_declarations():
    check_model_class(ValidModel)
    check_model_class(LinkReadingModel, ("features", "relevance"))
    check_model_class(SequenceReadingModel, ("sequences",))
    check_model_class(StatelessModel, saves=False)
