"""A parser for the `.ann` files of TRECVID's collaborative annotation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbench import CbenchError
from cbench.data import normalise_concept_name
from cbench.formats import read_lines

# Positive, negative and skipped votes are bit flags, so that the votes on a key-frame can be ORed.
VOTE_FLAGS = {"P": 1, "N": 2, "S": 0}
# The label for each union of flags. It is unknown (−1) with no P or N vote, and with both.
LABEL_BY_FLAGS = np.array([-1, 1, 0, -1], np.int8)
# This replaces the delimiters and quotes that a spreadsheet adds with spaces.
DELIMITER_TRANSLATION = str.maketrans(dict.fromkeys(',;|"', " "))
ANNOTATION_PATTERN = re.compile(r"shot\d+_\d|\s[PNS]\s*$", re.IGNORECASE)


class Annotations(NamedTuple):
    """The merged votes of all annotation files.

    Attributes:
        concepts: The concept names, in the order of the columns of `label_matrix`.
        label_matrix: The labels, with the shape (key-frames, concepts).
        locations: The file and line of the first annotation, by row of each annotated key-frame.
    """

    concepts: list[str]
    label_matrix: NDArray[np.int8]
    locations: dict[int, str]


def read_annotations(
    paths: Iterable[Path], row_by_frame: Mapping[str, int], standard_concepts: Iterable[str]
) -> Annotations:
    """Read annotation files and merge their votes.

    Args:
        paths: The `.ann` files.
        row_by_frame: The row of the label matrix for each lowercase key-frame name.
        standard_concepts: The preferred spellings of concept names.

    Returns:
        The concepts, the label matrix and the location of each key-frame's first annotation.

    Raises:
        CbenchError: If a line is malformed, or refers to a key-frame that is not in `row_by_frame`.
    """
    name_by_key = {normalise_concept_name(name): name for name in standard_concepts}
    flags_by_concept: dict[str, bytearray] = defaultdict(lambda: bytearray(len(row_by_frame)))
    locations: dict[int, str] = {}

    @cache
    def get_vote_flags(concept: str) -> bytearray:
        return flags_by_concept[name_by_key.setdefault(normalise_concept_name(concept), concept)]

    @cache
    def find_row(frame_name: str) -> int | None:
        return row_by_frame.get(re.split(r"[/\\]", frame_name.lower())[-1].removesuffix(".jpg"))

    for path in paths:
        for line_number, concept, frame_name, flag in _iter_votes(path):
            row = find_row(frame_name)
            if row is None:
                raise CbenchError(
                    f"{path}, line {line_number}: the key-frame {frame_name[:80]} is missing. "
                    "Add its .jpg, or remove the line."
                )
            get_vote_flags(concept)[row] |= flag
            if row not in locations:
                locations[row] = f"{path}, line {line_number}"
    flag_matrix = np.array(list(flags_by_concept.values()), np.uint8)  # (concepts, key-frames)
    return Annotations(list(flags_by_concept), LABEL_BY_FLAGS[flag_matrix].T, locations)


def _iter_votes(path: Path) -> Iterator[tuple[int, str, str, int]]:
    """Yield the line number, concept, key-frame name and vote flag of each annotation in `path`.

    The concept of a two-column line is the stem of `path`.
    """
    default_concept = path.stem
    lines = "\n".join(read_lines(path)).translate(DELIMITER_TRANSLATION).split("\n")
    # Leading lines with no key-frame and no vote are a title or a header. If no line has either,
    # nothing is skipped, so that the first line is reported as invalid.
    start_index = next(
        (index for index, line in enumerate(lines) if ANNOTATION_PATTERN.search(line)), 0
    )
    for line_number, cells in enumerate(map(str.split, lines[start_index:]), start=start_index + 1):
        if not cells or cells[0][0] == "#":
            continue
        flag = VOTE_FLAGS.get(cells[-1].upper())
        if len(cells) not in (2, 6) or flag is None:
            raise CbenchError(
                f"{path}, line {line_number}: {' '.join(cells)[:80]!r} is not an annotation. Write "
                "the tool, group, concept, video, key-frame and P, N or S, or only the last two."
            )
        concept = cells[2] if len(cells) == 6 else default_concept
        yield line_number, concept, cells[-2], flag
