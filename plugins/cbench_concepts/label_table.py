"""Parsing and validation of `labels.csv`, which has one row per image or clip."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cbench import CbenchError
from cbench.data import normalise_concept_name
from cbench.formats import find_table, read_table

SPLIT_NAMES = ("train", "val", "test")
# The strings that data frames and databases write for an empty cell.
NULL_MARKERS = ("nan", "na", "n/a", "#n/a", "<na>", "null", "none", "[]", "")


@dataclass(frozen=True)
class LabelRow:
    """A row of labels.csv.

    Attributes:
        location: The file and line of the row, for error messages.
        path: The image or clip. Its stem is the file's id.
        split: `train`, `val` or `test`.
        concepts: The concept names, as written.
        shot: The id of the shot that the file belongs to, or "" if the file is a whole shot.
    """

    location: str
    path: Path
    split: str
    concepts: list[str]
    shot: str


def read_label_rows(data_directory: Path) -> list[LabelRow]:
    """Read labels.csv.

    Args:
        data_directory: The dataset directory, to which the paths in the table are relative.

    Returns:
        The rows, in file order.

    Raises:
        CbenchError: If a row is invalid, or the table has no training or no evaluation split.
    """
    path = find_table(data_directory / "labels.csv")
    records = read_table(path, ("file", "split", "concepts"), ("shot",))
    rows = [_parse_row(data_directory, location, cells) for location, cells in records]
    split_names = {row.split for row in rows}
    if "train" not in split_names or len(split_names) < 2:
        raise CbenchError(
            f"{path} needs rows of the split train, and of val or test, but has the splits "
            f"{sorted(split_names)}. Add the missing split."
        )
    return rows


def group_rows_by_shot(rows: Sequence[LabelRow], has_features: bool) -> dict[str, list[LabelRow]]:
    """Group rows into shots. A row with an empty `shot` is a shot with the id of its file.

    Args:
        rows: The rows of labels.csv.
        has_features: Whether the dataset has features, which are looked up by file id.

    Returns:
        The rows of each shot, by shot id.

    Raises:
        CbenchError: If a file or an id is repeated, or a shot is in more than one split.
    """
    rows_by_shot: dict[str, list[LabelRow]] = defaultdict(list)
    row_by_key: dict[str | Path, LabelRow] = {}
    for row in rows:
        # A file's id must be unique only if it identifies a shot or a feature vector.
        key = row.path.stem if has_features or not row.shot else row.path
        first_row = row_by_key.setdefault(key, row)
        if first_row is not row:
            raise CbenchError(
                f"{row.location}: duplicate id {row.path.stem!r}, first used at "
                f"{first_row.location}. List each file once, with a unique name."
            )
        shot_id = row.shot or row.path.stem
        shot_rows = rows_by_shot[shot_id]
        if shot_rows and (shot_rows[0].split, shot_rows[0].shot) != (row.split, row.shot):
            raise CbenchError(
                f"{row.location}: the shot {shot_id!r} has split={row.split!r} and "
                f"shot={row.shot!r}, which conflicts with {shot_rows[0].location}. "
                "Use the same split and shot id in all rows of a shot."
            )
        shot_rows.append(row)
    return rows_by_shot


def collect_concepts(rows: Sequence[LabelRow], declared_keys: Collection[str]) -> list[str]:
    """Collect the distinct concepts, and reject names that indicate a formatting error.

    Args:
        rows: The rows of labels.csv.
        declared_keys: The normalised names in concepts.csv, which are always accepted.

    Returns:
        Each concept in its most frequent spelling.

    Raises:
        CbenchError: If no row has a concept, or a name is a null marker or appears to be several
            concepts joined by an invalid separator.
    """
    name_counts = Counter(name for row in rows for name in row.concepts)
    if not name_counts:
        raise CbenchError(
            f"{rows[0].location} and all other rows have no concept. Fill in the concepts column."
        )
    # The most frequent spelling sorts last, so it overwrites the other spellings.
    sorted_names = sorted(name_counts, key=lambda name: (name_counts[name], name))
    name_by_key = {normalise_concept_name(name): name for name in sorted_names}
    parts_by_key = {key: _split_at_list_separators(key) for key in name_by_key}
    part_counts = Counter(part for parts in parts_by_key.values() for part in parts)
    uses_pipe_separator = any(len(row.concepts) > 1 for row in rows)
    for key, name in name_by_key.items():
        parts = parts_by_key[key]
        is_joined_by_commas = len(parts) > 1 and any(part_counts[part] > 1 for part in parts)
        is_joined_by_spaces = (
            not uses_pipe_separator
            and " " in name
            and any(normalise_concept_name(word) in name_by_key for word in name.split())
        )
        is_malformed = is_joined_by_commas or is_joined_by_spaces or key in NULL_MARKERS
        if is_malformed and key not in declared_keys:
            location = next(row.location for row in rows if name in row.concepts)
            raise CbenchError(
                f"{location}: {name[:60]!r} is not a single concept name. Separate concepts with "
                "|, and leave the cell empty for no concept. If it is one concept, declare it in "
                "concepts.csv."
            )
    return list(name_by_key.values())


def _parse_row(data_directory: Path, location: str, cells: Mapping[str, str]) -> LabelRow:
    """Validate the `cells` of the row at `location`, and resolve its path in `data_directory`."""
    if not cells["file"]:
        raise CbenchError(f"{location}: the file cell is empty. Add a path, or remove the row.")
    split = cells["split"].casefold()
    if split not in SPLIT_NAMES:
        raise CbenchError(
            f"{location}: invalid split {cells['split'][:40]!r}; expected train, val or test."
        )
    if cells["shot"] and cells["shot"].casefold() in NULL_MARKERS:
        raise CbenchError(
            f"{location}: {cells['shot']!r} is not a shot id. Leave the cell empty for no shot."
        )
    path = data_directory / cells["file"].replace("\\", "/")
    concepts = [name for name in map(str.strip, cells["concepts"].split("|")) if name]
    return LabelRow(location, path, split, concepts, cells["shot"])


def _split_at_list_separators(name: str) -> set[str]:
    """Split `name` at commas and semicolons, and strip the quotes and brackets of list syntax."""
    return {part.strip(" '\"[]") for part in re.split("[,;]", name)}
