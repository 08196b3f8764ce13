"""The four hooks. A plugin is a module that implements any of them."""

from collections.abc import Iterable

import pluggy

from cbench.registry.components import Dataset, Evaluator, Learner, Similarity

hookspec = pluggy.HookspecMarker("cbench")
hookimpl = pluggy.HookimplMarker("cbench")
"""The decorator that marks a plugin's function as the implementation of a hook."""


@hookspec
def cbench_datasets() -> Iterable[Dataset]:
    """Return the datasets that the plugin declares."""
    return ()


@hookspec
def cbench_similarities() -> Iterable[Similarity]:
    """Return the kernels that the plugin declares."""
    return ()


@hookspec
def cbench_learners() -> Iterable[Learner]:
    """Return the learners that the plugin declares."""
    return ()


@hookspec
def cbench_evaluators() -> Iterable[Evaluator]:
    """Return the metrics that the plugin declares."""
    return ()
