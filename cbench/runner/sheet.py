"""Renders contact sheets of queries and their top results, like figure 5 of the RIF paper."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbench.data.ground_truth import ConceptGroundTruth
from cbench.data.keyframes import THUMBNAIL_SIZE, KeyFrame, encode_thumbnail
from cbench.evaluation.accumulator import RankingAccumulator
from cbench.models.model import Model
from cbench.runner.run_data import RunData
from cbench.runtime.html_templates import render_template
from cbench.runtime.output_paths import has_prefix

RANK_COUNT = 6
MAX_QUERY_COUNT = 24
MAX_QUERY_FRAME_COUNT = 4
# Every page that any release has written starts with these lines of templates/page.html.jinja.
PAGE_SIGNATURE = (
    b'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
    b'<meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


def render_sheet(
    title: str, run_data: RunData, model: Model, rankings: RankingAccumulator
) -> bytes:
    """Render a self-contained page with a row of top results for each sampled query.

    The queries are evenly spaced, so that none is selected for its result.

    Args:
        title: The page title.
        run_data: The evaluated data.
        model: The fitted model, which supplies each query's explanation.
        rankings: The top candidates of each query.

    Returns:
        The HTML page in UTF-8.
    """
    truth = run_data.truth
    query_ids = truth.get_judged_queries() or truth.queries
    sample_size = min(MAX_QUERY_COUNT, len(query_ids))
    sample_indices = np.linspace(0, len(query_ids) - 1, sample_size, dtype=int)
    sampled_ids = [query_ids[index] for index in sample_indices]
    explanations = model.explain(run_data.queries[map(truth.queries.index, sampled_ids)])
    rows = [
        _build_row(run_data, query_id, explanation, rankings.get_top_ids(query_id, RANK_COUNT))
        for query_id, explanation in zip(sampled_ids, explanations, strict=True)
    ]
    return _render_page(
        "sheet.html.jinja",
        title=title,
        rows=rows,
        query_count=len(query_ids),
        rank_count=RANK_COUNT,
        has_concepts=isinstance(truth, ConceptGroundTruth),
        has_explanations=any(explanations),
        is_truth_withheld=truth.is_withheld,
    )


def render_gallery(title: str, cards: Iterable[tuple[str, str, KeyFrame | None]]) -> bytes:
    """Render a self-contained page with a card for each item.

    Args:
        title: The page title.
        cards: The header, id and optional image of each item. The first card is highlighted.

    Returns:
        The HTML page in UTF-8.
    """
    encoded_cards = [
        (header, item_id, _encode_frame(frame) if frame else None)
        for header, item_id, frame in cards
    ]
    return _render_page("gallery.html.jinja", title=title, cards=encoded_cards)


def is_sheet(path: Path) -> bool:
    """Return whether the file `path` is the output of `render_sheet` or `render_gallery`."""
    return has_prefix(path, PAGE_SIGNATURE)


def _build_row(
    run_data: RunData, query_id: str, explanation: dict[str, list[str]], top_ids: Sequence[str]
) -> dict[str, Any]:
    truth = run_data.truth
    keyframes = run_data.task.keyframes or {}

    def build_item(item_id: str, max_frame_count: int) -> dict[str, Any]:
        frames = keyframes.get(item_id, ())[:max_frame_count]
        return {"id": item_id, "thumbnails": list(map(_encode_frame, frames)), "concepts": None}

    query = build_item(query_id, MAX_QUERY_FRAME_COUNT)
    candidates = [build_item(item_id, 1) for item_id in top_ids]
    if isinstance(truth, ConceptGroundTruth):
        query["concepts"] = truth.query_labels.get_concept_names(truth.row_by_id[query_id])
        for candidate in candidates:
            column = truth.column_by_id[candidate["id"]]
            candidate["concepts"] = truth.candidate_labels.get_concept_names(column)
    return {
        "query": query,
        "explanation": explanation,
        "candidates": candidates,
        "relevant_ids": truth.get_relevant_ids(query_id),
    }


def _encode_frame(frame: KeyFrame) -> str:
    """Return a JPEG thumbnail of `frame` in base64."""
    return base64.b64encode(encode_thumbnail(frame.load_image(THUMBNAIL_SIZE))).decode()


def _render_page(template_name: str, **variables: Any) -> bytes:
    # An id that comes from a file name may contain lone surrogates.
    return render_template("cbench.runner", template_name, **variables).encode(errors="replace")
