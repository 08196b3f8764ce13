"""Writes the optional outputs of a run: the model, the exported rankings and the sheet."""

from functools import partial
from pathlib import Path

from cbench.data.items import Items
from cbench.data.training import Training
from cbench.evaluation.accumulator import RankingAccumulator
from cbench.formats import export
from cbench.models.concept_scores import compute_concept_scores
from cbench.models.model import Model
from cbench.runner import sheet
from cbench.runner.output_options import OutputOptions
from cbench.runner.plan import RunPlan
from cbench.runner.run_data import RunData
from cbench.runtime import files
from cbench.store import model_files
from cbench.store.model_origin import ModelOrigin
from cbench.store.results import format_settings


def get_required_depth(outputs: OutputOptions) -> int:
    """Return the number of top-ranked ids per query that `outputs` require."""
    export_depth = outputs.export_depth if outputs.export_directory else 0
    sheet_depth = sheet.RANK_COUNT if outputs.sheet_path else 0
    return max(export_depth, sheet_depth)


def write_outputs(
    outputs: OutputOptions,
    plan: RunPlan,
    run_data: RunData,
    model: Model,
    rankings: RankingAccumulator,
) -> None:
    """Write each requested output.

    Args:
        outputs: The validated output paths.
        plan: The plan of the run.
        run_data: The data of the run.
        model: The fitted model.
        rankings: The rankings, with at least `get_required_depth(outputs)` ids per query.
    """
    if outputs.model_directory is not None:
        save_fitted_model(
            model, plan, run_data.training, run_data.candidates, outputs.model_directory
        )
    if outputs.export_directory is not None:
        get_ranking = partial(rankings.get_top_ids, k=outputs.export_depth)
        export.write_export(
            outputs.export_directory, run_data.submission_queries, get_ranking, run_data.truth
        )
    if outputs.sheet_path is not None:
        page = sheet.render_sheet(_format_sheet_title(plan, run_data), run_data, model, rankings)
        files.write_atomic(outputs.sheet_path, page)


def save_fitted_model(
    model: Model, plan: RunPlan, training: Training, indexed_items: Items, model_directory: Path
) -> None:
    """Save a model with the origin of its training data.

    Args:
        model: The fitted model.
        plan: The plan that the model was fitted with.
        training: The input that the model was fitted on.
        indexed_items: The items whose concept scores are saved for `cbench search`, if the learner
            detects concepts.
        model_directory: The directory to write.
    """
    learner = plan.learner_spec.learner
    origin = ModelOrigin.from_dataset(
        plan.dataset.name,
        plan.dataset_params,
        plan.config.data_directory,
        training.items,
        model_directory,
    )
    concept_index = None
    if learner.detects:
        concepts = training.labels.concepts if training.labels else ()
        scores = compute_concept_scores(model, indexed_items, concepts, learner.name)
        concept_index = {"concepts": concepts, "ids": indexed_items.ids, "scores": scores}
    model_files.save_model(
        model, plan.learner_spec, training.items, concept_index, origin, model_directory
    )


def _format_sheet_title(plan: RunPlan, run_data: RunData) -> str:
    title = f"{plan.learner_spec.learner.name} on {run_data.task.title}"
    if run_data.task.synthetic:
        title += " (synthetic)"
    settings = format_settings(plan.serialise_params(), plan.get_changed_keys())
    return ", ".join([title, run_data.split, *settings])
