"""Loading a saved model with its catalogue, and ranking that catalogue for queries."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbench.data.tie_breaking import hash_ids
from cbench.errors import CbenchError, format_names
from cbench.evaluation import ranking
from cbench.evaluation.accumulator import get_query_blocks, validate_scores
from cbench.formats.id_columns import read_id_selection
from cbench.inference.catalogue import Catalogue
from cbench.inference.catalogue_item import CatalogueItem
from cbench.models.model import Model
from cbench.registry.plugin_registry import normalise_plugins
from cbench.runtime import files, isolation
from cbench.runtime.arrays import FloatArray, Int64Array
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.store.model_files import SavedModel

IdSelection = str | Path | Iterable[str]
"""A file with one item id per line, or a collection of item ids."""
OutputValidator = Callable[[Sequence[object], Sequence[object]], None]
"""A function that validates an output path against the catalogue's input paths and the plugins."""


@dataclass(frozen=True)
class CatalogueRanker:
    """A restored model and the catalogue that it ranks.

    Attributes:
        model: The restored model.
        learner_name: The name of the model's learner.
        catalogue: The items that can be queries and candidates.
    """

    model: Model
    learner_name: str
    catalogue: Catalogue

    def resolve_ids(self, selection: IdSelection | None, option: str) -> list[str]:
        """Resolve a selection of catalogue items.

        Args:
            selection: The selected ids, or None for the whole catalogue.
            option: The name of the command-line option, for error messages.

        Returns:
            The distinct ids in the order of `selection`, or all ids in sorted order.

        Raises:
            CbenchError: If `selection` is empty or has an id that is not in the catalogue.
        """
        known_ids = self.catalogue.items.keys()
        if selection is None:
            selection = sorted(known_ids)
        elif isinstance(selection, str | Path):
            selection = read_id_selection(files.expand_path(selection), known_ids)
        selected_ids = list(dict.fromkeys(map(str, selection)))
        if unknown_ids := set(selected_ids) - known_ids:
            raise CbenchError(
                f"{option} lists ids that are not in the catalogue: {format_names(unknown_ids)}. "
                "Remove each unknown id, or add its item with --new."
            )
        if not selected_ids:
            raise CbenchError(f"{option} lists no item. Write one id per line.")
        return selected_ids

    def rank_candidates(
        self, queries: Sequence[CatalogueItem], candidates: IdSelection | None, top: int
    ) -> Iterator[tuple[Int64Array, FloatArray]]:
        """Rank the candidates for each query.

        Args:
            queries: The query items. A query is never its own candidate.
            candidates: The ids that may be returned, or None for the whole catalogue.
            top: The maximum number of candidates per query.

        Yields:
            For each query, the indices of its top candidates in the sorted catalogue ids, and
            their scores.

        Raises:
            CbenchError: If `candidates` is invalid, or the model returns invalid scores.
        """
        catalogue = self.catalogue
        seed = self.model.context.seed
        item_ids = sorted(catalogue.items)
        column_by_id = {item_id: column for column, item_id in enumerate(item_ids)}
        candidate_ids = self.resolve_ids(candidates, "--candidates")
        candidate_mask = np.zeros((1, len(item_ids)), bool)
        candidate_mask[0, [column_by_id[item_id] for item_id in candidate_ids]] = True
        candidate_hashes = hash_ids(item_ids, seed, "candidate")
        # Every item is scored, because a learner may normalise its scores over the candidates.
        all_items = [catalogue.items[item_id] for item_id in item_ids]
        index = self.model.index(catalogue.build_model_input(all_items))
        for block in get_query_blocks(len(queries), len(item_ids)):
            batch = catalogue.build_model_input(queries[block])
            raw_scores = self.model.score(batch, index)
            scores = validate_scores(raw_scores, batch.ids, item_ids, self.learner_name)
            query_hashes = hash_ids(batch.ids, seed, "query")
            query_columns = np.array([column_by_id.get(query_id, -1) for query_id in batch.ids])
            score_block = ranking.ScoreBlock(
                scores, query_hashes, candidate_hashes, candidate_mask, query_columns
            )
            for padded_columns, row in zip(score_block.select_top(top), scores, strict=True):
                top_columns = padded_columns[padded_columns >= 0]
                yield top_columns, row[top_columns]
            catalogue.progress("Ranking", block.stop, len(queries))


@contextmanager
def open_ranker(
    model: str | Path,
    validate_output: OutputValidator,
    *,
    data: str | Path | None = None,
    dataset: str | None = None,
    params: Mapping[str, Any] | None = None,
    new: str | Path | Iterable[str | Path] = (),
    device: str = "auto",
    plugins: Iterable[object] = (),
    progress: ProgressCallback = ignore_progress,
) -> Iterator[CatalogueRanker]:
    """Restore a saved model and load its catalogue.

    Args:
        model: The directory of the saved model.
        validate_output: A check of the caller's output path, which runs before any slow work.
        data: The catalogue directory. By default the one that the model was fitted on.
        dataset: The dataset name. By default it is detected from `data`.
        params: The dataset's parameters.
        new: The paths of additional items: videos, images or directories of features.
        device: The compute device: `auto`, `cpu` or `cuda`.
        plugins: Plugins to load in addition to the installed ones.
        progress: The progress callback.

    Yields:
        The ranker. The features extracted from new files are deleted when the context exits.

    Raises:
        CbenchError: If the model or the catalogue cannot be loaded.
    """
    plugins = normalise_plugins(plugins)
    saved_model = SavedModel.from_directory(model)
    origin = saved_model.origin
    data_directory = None if data is None else files.expand_path(data)
    if data_directory is None and dataset is None:
        if origin.relative_data_path:
            data_directory = (
                files.expand_path(model).resolve() / origin.relative_data_path
            ).resolve()
        if origin.dataset_name is None or (data_directory and not data_directory.is_dir()):
            raise CbenchError(f"The catalogue of {model} was not found. Specify it with --data.")
        dataset = origin.dataset_name
        params = {**origin.params, **(params or {})}
    new_paths = [new] if isinstance(new, str | Path) else list(new)
    validate_output([data_directory, *new_paths, *(params or {}).values()], plugins)
    restored_model = saved_model.restore_model(device, "auto", plugins)
    context = restored_model.context
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        isolation.seed_generators(context.seed, context.device),
    ):
        catalogue = Catalogue(
            origin, saved_model.feature_names, Path(temporary_directory), context.device, progress
        )
        if data_directory and not (dataset or params):
            catalogue.add_path(data_directory, plugins)
        else:
            catalogue.add_dataset(data_directory, dataset, params, plugins)
        for path in new_paths:
            catalogue.add_path(files.expand_path(path), plugins)
        yield CatalogueRanker(restored_model, saved_model.record["learner"], catalogue)
