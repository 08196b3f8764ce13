"""Classifies the text of cells: numbers, times, missing values and id patterns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# The number of leading rows from which a layout is recognised.
SAMPLE_ROW_COUNT = 400
DELIMITERS = "\t,;| "
NUMBER_PATTERN = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
FRACTION_PATTERN = re.compile(r"-?\d*\.\d+(e[+-]?\d+)?|\d+e[+-]\d+", re.IGNORECASE)
DATE_PATTERN = re.compile(r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d\d? [A-Za-z]{3} \d{4})([ T].*)?")
# Unix times from 1973 to 2286. The ranges of seconds, milliseconds and so on do not overlap.
MIN_EPOCH_SECONDS = 1e8
MAX_EPOCH_SECONDS = 1e10
# The case-sensitive markers that data frames and databases write for a missing value.
MISSING_MARKERS = (
    *("nan", "NaN", "NULL", "null", "None", "N/A", "n/a", "#N/A", "<NA>", "\\N", "-", "-1"),
)
# These markers are also plausible ids.
AMBIGUOUS_MISSING_MARKERS = ("NA", "na", "NAN", "none", "NONE")
_PADDING_MARKERS = frozenset(map(str.lower, MISSING_MARKERS + AMBIGUOUS_MISSING_MARKERS))


class Row(NamedTuple):
    """The trimmed cells of a row, and the 1-based line on which it starts."""

    line: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        """Return the cell at `index`, which is empty beyond the end of the row."""
        return self.cells[index] if index < len(self.cells) else ""


def is_padding(cell: str) -> bool:
    """Return whether `cell` is a missing-value marker in any letter case."""
    return cell.lower() in _PADDING_MARKERS


def parse_number(cell: str) -> float | None:
    """Return the value of `cell`, which may have a decimal comma, or None for other text."""
    return float(cell.replace(",", ".")) if NUMBER_PATTERN.fullmatch(cell) else None


def is_time(cell: str) -> bool:
    """Return whether `cell` is a date, or a number of at least `MIN_EPOCH_SECONDS`."""
    return bool(DATE_PATTERN.fullmatch(cell)) or (parse_number(cell) or 0) >= MIN_EPOCH_SECONDS


def mask_digits(cell: str) -> str:
    """Return `cell` with each run of digits replaced by 0."""
    return re.sub(r"\d+", "0", cell)


def mask_characters(cell: str) -> str:
    """Return `cell` with each run of digits replaced by 0, and each run of letters by a."""
    return re.sub(r"[^\W\d]+", "a", mask_digits(cell))


def is_sequence(cells: Sequence[str]) -> bool:
    """Return whether `cells` are consecutive integers from 0 or 1, as in `query,1,2,3`."""
    return any(
        all(cell == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1)
    )


def is_permutation(cells: Sequence[str]) -> bool:
    """Return whether `cells` are 0 to n - 1, or 1 to n, in any order."""
    return is_sequence(sorted(cells, key=lambda cell: (len(cell), cell)))
