"""Reads a ranking or its ground truth from one JSON object, such as ranx writes."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbench.errors import CbenchError, format_names
from cbench.formats.cells import is_padding
from cbench.formats.grades import downcast_grades, validate_grades
from cbench.formats.pairs import Layout, Pairs
from cbench.formats.text import get_format_suffix, open_text

INFINITIES = (-np.inf, np.inf)


def read_nested_json(path: Path, is_truth: bool) -> Pairs | None:
    """Read `{query: {item: score or grade}}`, as ranx writes it, or `{query: [item, ...]}`.

    Args:
        path: The file.
        is_truth: Whether the file is ground truth rather than a ranking.

    Returns:
        The pairs, or None if the file is JSON Lines or has a suffix other than `.json`.

    Raises:
        CbenchError: The file is not valid JSON with either structure.
    """

    def build_object(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(entries)
        if len(result) < len(entries):
            key_counts = Counter(key for key, _ in entries)
            duplicate_keys = format_names(key for key, count in key_counts.items() if count > 1)
            raise CbenchError(f"{path}: an object repeats the key {duplicate_keys}. Keep one.")
        return result

    if get_format_suffix(path) != ".json":
        return None
    with open_text(path) as file:
        text = file.read()
    try:
        document = json.loads(text, object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return None
        raise CbenchError(f"{path} is not valid JSON: {error}. Save it again.") from None
    value_types = set(map(type, document.values())) if isinstance(document, dict) else set()
    if value_types == {list}:
        return _convert_json_lists(path, document, is_truth)
    if value_types & {str, int} and dict not in value_types:
        return None
    if value_types != {dict}:
        raise CbenchError(
            f"{path}: expected {{query: {{item: number}}}}, {{query: [item, ...]}} or JSON Lines."
        )
    values = []
    for query, entries in document.items():
        for item, value in entries.items():
            if not isinstance(value, int | float) or not (
                abs(value) < 1e308 or value in INFINITIES
            ):
                raise CbenchError(
                    f"{path}: invalid value {value!r:.40} for the item {item!r} of the query "
                    f"{query!r}; expected a number."
                )
            values.append(value)
    lists = {query: list(entries) for query, entries in document.items()}
    pairs = replace(Pairs.from_lists(path, lists, is_truth), value=np.array(values, np.float64))
    if not is_truth:
        return replace(pairs, layout=Layout.SCORED_PAIRS)
    validate_grades(pairs)
    return downcast_grades(replace(pairs, layout=Layout.QRELS))


def _convert_json_lists(path: Path, document: dict[str, list[Any]], is_truth: bool) -> Pairs:
    for query, items in document.items():
        for item in items:
            if type(item) not in (str, int) or item == "" or is_padding(str(item)):
                raise CbenchError(
                    f"{path}: invalid id {item!r:.40} for the query {query!r}; "
                    "expected a string or an integer, and no padding."
                )
    lists = {query: list(map(str, items)) for query, items in document.items()}
    return Pairs.from_lists(path, lists, is_truth)
