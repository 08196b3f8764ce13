"""Recommendations from a saved model, for one query or for a whole catalogue."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cbench.errors import CbenchError
from cbench.inference.catalogue import Catalogue
from cbench.inference.catalogue_item import CatalogueItem
from cbench.inference.prediction_files import (
    PREDICTION_SUFFIXES,
    is_prediction_file,
    write_prediction_file,
)
from cbench.inference.ranker import CatalogueRanker, IdSelection, open_ranker
from cbench.registry.dataset_detection import create_dataset_detector
from cbench.runner import sheet
from cbench.runner.output_options import validate_sheet_path
from cbench.runtime import files
from cbench.runtime.output_paths import validate_output_file
from cbench.runtime.validation import validate_count
from cbench.video.media import is_media


class Neighbour(NamedTuple):
    """An item in the results of `similar`.

    Attributes:
        rank: The 1-based rank of the item.
        id: The item id.
        score: The model's score. Scores are comparable only within one query.
    """

    rank: int
    id: str
    score: float


def similar(
    model: str | Path,
    query: str | Path | int,
    *,
    top: int = 10,
    candidates: IdSelection | None = None,
    page: str | Path | None = None,
    **catalogue_options: Any,
) -> list[Neighbour]:
    """Find the items most related to a query, as `cbench similar` does.

    Args:
        model: The directory of a saved model.
        query: An item id, or the path of a video or image file.
        top: The maximum number of items to return.
        candidates: The ids that may be returned, as a collection or a file with one id per line.
            By default the whole catalogue.
        page: The path of an HTML page of thumbnails to write, as with `--sheet`.
        **catalogue_options: `data`, `dataset` and `params` select the catalogue, by default the
            one that the model was fitted on. `new` adds videos, images or directories of features
            to it. `device`, `plugins` and `progress` are as in `run`.

    Returns:
        The neighbours, in rank order.

    Raises:
        CbenchError: If the model or the catalogue cannot be loaded, `query` or a candidate is
            unknown, `top` is not a positive integer, or `page` must not be overwritten.
    """
    validate_count("--top", top)
    page_path = None if page is None else files.expand_path(page)

    def validate_output(inputs: Sequence[object], plugins: Sequence[object]) -> None:
        if page_path is not None:
            validate_sheet_path(page_path, [*inputs, query, candidates], plugins)

    with open_ranker(model, validate_output, **catalogue_options) as ranker:
        query_item = _resolve_query(ranker.catalogue, query)
        ((columns, scores),) = ranker.rank_candidates([query_item], candidates, top)
        item_ids = sorted(ranker.catalogue.items)
        neighbours = [
            Neighbour(index + 1, item_ids[column], float(scores[index]))
            for index, column in enumerate(columns)
        ]
        if page_path is not None:
            _write_gallery(page_path, ranker, query_item, neighbours)
    return neighbours


def predict(
    model: str | Path,
    out: str | Path | None = None,
    *,
    top: int = 30,
    queries: IdSelection | None = None,
    candidates: IdSelection | None = None,
    **catalogue_options: Any,
) -> pl.DataFrame:
    """Rank the related items of every item in a catalogue, as `cbench predict` does.

    Args:
        model: The directory of a saved model.
        out: The `.csv` or `.parquet` file to write, or None to write nothing.
        top: The maximum number of items per query.
        queries: The query ids, as a collection or a file with one id per line. By default the
            whole catalogue.
        candidates: The ids that may be returned, in the same forms as `queries`.
        **catalogue_options: `data`, `dataset`, `params`, `new`, `device`, `plugins` and
            `progress`, as in `similar`.

    Returns:
        A table with the columns `query`, `rank`, `item` and `score`.

    Raises:
        CbenchError: If the model or the catalogue cannot be loaded, a query or a candidate is
            unknown, `top` is not a positive integer, or `out` has another suffix or must not be
            overwritten.
    """
    output_path = None if out is None else files.expand_path(out)
    if output_path is not None and (
        output_path.suffix.lower() not in PREDICTION_SUFFIXES or output_path.is_dir()
    ):
        raise CbenchError(f"--out {output_path}: specify a file that ends in .csv or .parquet.")
    validate_count("--top", top)

    def validate_output(inputs: Sequence[object], plugins: Sequence[object]) -> None:
        if output_path is not None:
            validate_output_file(
                output_path,
                "--out",
                inputs=[*inputs, *plugins, queries, candidates],
                is_previous_output=is_prediction_file,
                is_dataset=create_dataset_detector(plugins),
            )

    with open_ranker(model, validate_output, **catalogue_options) as ranker:
        items = ranker.catalogue.items
        query_ids = ranker.resolve_ids(queries, "--queries")
        query_items = [items[query_id] for query_id in query_ids]
        columns, scores = zip(*ranker.rank_candidates(query_items, candidates, top), strict=True)
    row_counts = [len(query_columns) for query_columns in columns]
    ranks = [np.arange(1, row_count + 1, dtype=np.int32) for row_count in row_counts]
    table = pl.DataFrame(
        {
            "query": pl.Series(query_ids).gather(np.repeat(np.arange(len(query_ids)), row_counts)),
            "rank": np.concatenate(ranks),
            "item": pl.Series(sorted(items)).gather(np.concatenate(columns)),
            "score": np.concatenate(scores),
        }
    )
    if output_path is not None:
        write_prediction_file(output_path, table)
    return table


def _resolve_query(catalogue: Catalogue, query: str | Path | int) -> CatalogueItem:
    """Return the item for `query`. An id takes precedence over a file, unless `query` is a Path."""
    query_text = str(query)
    if not isinstance(query, Path) and query_text in catalogue.items:
        return catalogue.items[query_text]
    path = files.expand_path(query_text)
    if path.is_file():
        return catalogue.resolve_query_file(path)
    hint = "Check the path" if is_media(path) else f"An example id is {min(catalogue.items)!r}"
    raise CbenchError(f"{query_text!r} is neither an id of the catalogue nor a file. {hint}.")


def _write_gallery(
    path: Path, ranker: CatalogueRanker, query_item: CatalogueItem, neighbours: list[Neighbour]
) -> None:
    """Write an HTML page with the thumbnails of `query_item` and its `neighbours` to `path`."""
    cards = [("Query", query_item.id, query_item.find_thumbnail())]
    for rank, item_id, score in neighbours:
        thumbnail = ranker.catalogue.items[item_id].find_thumbnail()
        cards.append((f"{rank}. score {score:.4g}", item_id, thumbnail))
    title = f"Related to {query_item.id}, by {ranker.learner_name}"
    files.write_atomic(path, sheet.render_gallery(title, cards))
