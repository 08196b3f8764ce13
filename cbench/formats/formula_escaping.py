"""Escapes the CSV cells that a spreadsheet would evaluate as formulas, reversibly."""

import logging
import re
from collections.abc import Iterable

from cbench.errors import format_names

logger = logging.getLogger("cbench")

# An id such as -a1_b calls no function, and is not escaped. An id that is already escaped gets
# another apostrophe, so distinct ids stay distinct.
FORMULA_PATTERN = re.compile(r"'*([=+@\t\r]|-.*[^\w.-])")


def escape_formula(cell: str) -> str:
    """Return `cell`, prefixed with an apostrophe if it matches `FORMULA_PATTERN`."""
    return f"'{cell}" if FORMULA_PATTERN.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`. A cell that it cannot have escaped is returned unchanged."""
    return cell[1:] if cell.startswith("'") and FORMULA_PATTERN.match(cell) else cell


def report_formula_ids(ids: Iterable[str]) -> set[str]:
    """Return the `ids` that `escape_formula` changes, and log a warning if there are any."""
    formula_ids = set(filter(FORMULA_PATTERN.match, ids))
    if formula_ids:
        logger.warning(
            "A spreadsheet would evaluate %s, so the CSV output prefixes each with an apostrophe.",
            format_names(formula_ids),
        )
    return formula_ids
