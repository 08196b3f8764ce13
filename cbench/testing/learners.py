"""The conformance check for learners."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbench.data.features import Feature, ValidatedFeature, average_frames
from cbench.data.task import Task
from cbench.evaluation.accumulator import validate_scores
from cbench.models.concept_scores import compute_concept_scores
from cbench.models.model import Model
from cbench.models.seeded_fitting import fit_model
from cbench.registry.components import Need
from cbench.registry.plugin_registry import Registry, normalise_plugins
from cbench.runner.config import RunConfig, expand_optional_path
from cbench.runner.plan import RunPlan, resolve_config
from cbench.runner.preparation import prepare_context
from cbench.runner.run_data import RunData, load_run_data
from cbench.runtime import isolation
from cbench.runtime.arrays import FloatArray
from cbench.store import model_files
from cbench.store.model_origin import ModelOrigin
from cbench.testing.rule_checker import (
    BATCH_INDEPENDENCE,
    DECLARED_NEEDS,
    DETERMINISM,
    SAVE_AND_LOAD,
    SEEDING_HINT,
    RuleChecker,
)
from cbench.testing.sample_data import SMALL_DATASET_PARAMS

SEED = 7


def check_learner(
    name: str,
    *,
    kernel: str | None = None,
    dataset: str | None = None,
    data: str | Path | None = None,
    params: Mapping[str, Any] | None = None,
    saves: bool = True,
    plugins: Iterable[object] = (),
) -> None:
    """Check a learner's determinism, batch independence, saved state and declared needs.

    Args:
        name: The name of the learner.
        kernel: The name of its kernel.
        dataset: The name of the dataset. The default is a small synthetic dataset.
        data: The dataset directory.
        params: Parameter values by key, as in `--set`.
        saves: Whether to check saving and loading. Pass False if the model has no `state` method.
        plugins: Plugin file paths, modules or objects to use in addition to the installed plugins.

    Raises:
        AssertionError: The learner violates a rule.
        CbenchError: An argument is invalid.
    """
    plugins = normalise_plugins(plugins)
    config = RunConfig(
        learner=name,
        kernel=kernel,
        dataset=dataset,
        data_directory=expand_optional_path(data),
        params=params or {},
        seed=SEED,
        device="cpu",
    )
    plan = _resolve_with_small_dataset(config, Registry(plugins))
    task = load_run_data(plan).task
    checker = RuleChecker(plan.learner_spec.learner)

    # This fit runs first, so that an unrelated exception is not reported as an undeclared need.
    outputs_with_all_needs = _FittedRun.from_plan(_declare_all_needs(plan, task)).compute_outputs()
    with checker.assert_no_exception(DECLARED_NEEDS, "with only its declared inputs"):
        fitted_run = _FittedRun.from_plan(plan)
        outputs = fitted_run.compute_outputs()
    checker.assert_equal(
        outputs,
        _FittedRun.from_plan(plan).compute_outputs(),
        DETERMINISM,
        f"two fits with the same seed score differently. {SEEDING_HINT}",
    )
    checker.assert_close(
        outputs,
        fitted_run.compute_outputs(one_query_per_batch=True),
        BATCH_INDEPENDENCE,
        "a query scores differently in a batch of one. Fit scalers in fit, not in score",
    )
    checker.assert_close(
        outputs,
        outputs_with_all_needs,
        DECLARED_NEEDS,
        "it scores differently with undeclared inputs. Add every input that it reads to needs",
    )
    queries = fitted_run.run_data.queries
    has_sequences = any(map(queries.is_sequence, queries.features))
    if has_sequences and "sequences" not in plan.learner_spec.resolve_needs({"features"}):
        error_context = "it does not declare sequences, but on vectors"
        with checker.assert_no_exception(DECLARED_NEEDS, error_context):
            _FittedRun.from_plan(_replace_sequences_with_means(plan, task)).compute_outputs()
    if saves:
        checker.assert_true(
            type(fitted_run.model).state is not Model.state,
            SAVE_AND_LOAD,
            "its model has no state method. Add state and restore, or pass saves=False",
        )
        with checker.assert_no_exception(SAVE_AND_LOAD, "when saved and loaded"):
            reloaded_outputs = fitted_run.reload_model(plugins).compute_outputs()
        checker.assert_close(
            outputs,
            reloaded_outputs,
            SAVE_AND_LOAD,
            "the loaded model scores differently. Include every fitted value in state",
        )


@dataclass(frozen=True)
class _FittedRun:
    """A model that was fitted as in a run, with its plan and data."""

    plan: RunPlan
    run_data: RunData
    model: Model

    @classmethod
    def from_plan(cls, plan: RunPlan) -> _FittedRun:
        """Load the data of `plan`, and fit its learner."""
        run_data = load_run_data(plan)
        with fit_model(plan.learner_spec, run_data.training, prepare_context(plan)) as model:
            return cls(plan, run_data, model)

    def compute_outputs(self, one_query_per_batch: bool = False) -> FloatArray:
        """Return one row per query: its candidate scores, followed by any concept scores."""
        learner = self.plan.learner_spec.learner
        queries = self.run_data.queries
        candidates = self.run_data.candidates
        batches = [queries]
        if one_query_per_batch:
            # The reverse order also detects state that persists between calls.
            batches = [queries[[index]] for index in reversed(range(len(queries)))]
        batch_outputs = []
        with isolation.seed_generators(SEED):
            candidate_index = self.model.index(candidates)
            for batch in batches:
                scores = self.model.score(batch, candidate_index)
                columns = [validate_scores(scores, batch.ids, candidates.ids, learner.name)]
                if learner.detects:
                    concepts = self.run_data.concepts
                    columns.append(
                        compute_concept_scores(self.model, batch, concepts, learner.name)
                    )
                batch_outputs.append(np.hstack(columns))
        return np.vstack(batch_outputs[::-1])

    def reload_model(self, plugins: list[object]) -> _FittedRun:
        """Return a copy whose model has been saved, and loaded again with `plugins`."""
        with tempfile.TemporaryDirectory() as model_directory:
            model_files.save_model(
                self.model,
                self.plan.learner_spec,
                self.run_data.training.items,
                None,
                ModelOrigin(),
                Path(model_directory),
            )
            model = model_files.load_model(model_directory, device="cpu", plugins=plugins)
            return replace(self, model=model)


def _resolve_with_small_dataset(config: RunConfig, registry: Registry) -> RunPlan:
    """Resolve `config`, with small default sizes if its dataset is a demo dataset."""
    dataset_name = resolve_config(config, registry).dataset.name
    size_settings = {
        f"{dataset_name}.{key}": value
        for key, value in SMALL_DATASET_PARAMS.get(dataset_name, {}).items()
        if key not in config.params
    }
    return resolve_config(replace(config, params={**size_settings, **config.params}), registry)


def _declare_all_needs(plan: RunPlan, task: Task) -> RunPlan:
    """Return a plan whose learner declares every input that `task` provides.

    Reading an undeclared input may raise no exception: without `relevance`, the links are empty.
    """
    input_by_need: dict[Need, object] = {
        "relevance": task.relevance or task.labels,
        "order": task.relevance,
        "features": task.features,
    }
    available_needs = [need for need, value in input_by_need.items() if value]
    learner = plan.learner_spec.learner
    learner = replace(learner, needs=(*learner.needs, *available_needs))
    return replace(plan, learner_spec=replace(plan.learner_spec, learner=learner))


def _replace_sequences_with_means(plan: RunPlan, task: Task) -> RunPlan:
    """Return a plan whose dataset is `task` with each sequence averaged into one vector."""

    def create_mean_feature(name: str) -> Feature:
        feature = ValidatedFeature(name, task.features[name], task.train[0])
        return Feature(lambda item_id: average_frames(np.atleast_2d(feature.read_item(item_id))))

    features = {name: create_mean_feature(name) for name in task.features}
    vector_task = replace(task, features=features)
    return replace(plan, dataset=replace(plan.dataset, target=lambda *_: vector_task))
