"""The optional `concepts.csv`, which declares concepts and their roles."""

import logging
from collections.abc import Collection
from pathlib import Path

from cbench import CbenchError
from cbench.data import normalise_concept_name
from cbench.formats import find_table, read_table

logger = logging.getLogger("cbench")


def read_declared_concepts(data_directory: Path) -> set[str]:
    """Return the normalised name of each concept in the concepts.csv of `data_directory`."""
    return {normalise_concept_name(row["concept"]) for _, row in _read_rows(data_directory)}


def read_roles(data_directory: Path, concepts: Collection[str]) -> dict[str, str]:
    """Read the concept roles from concepts.csv.

    Args:
        data_directory: The dataset directory, which need not contain the file.
        concepts: The dataset's concepts. A row for any other concept is logged and skipped.

    Returns:
        `foreground` or `background`, for each of `concepts` that has a role.

    Raises:
        CbenchError: If a role is invalid, or a concept has two different roles.
    """
    roles: dict[str, str] = {}
    concept_by_key = {normalise_concept_name(name): name for name in concepts}
    for location, row in _read_rows(data_directory):
        concept = concept_by_key.get(normalise_concept_name(row["concept"]))
        role = row["role"].casefold()
        if role not in ("foreground", "background", ""):
            raise CbenchError(
                f"{location}: invalid role {row['role']!r}; expected foreground or background."
            )
        if concept is None:
            logger.info("%s: no shot is labelled for %r.", location, row["concept"])
        elif role and roles.setdefault(concept, role) != role:
            raise CbenchError(
                f"{location}: the role {role!r} of {concept!r} conflicts with its previous role "
                f"{roles[concept]!r}. Remove one of the rows."
            )
    return roles


def _read_rows(data_directory: Path) -> list[tuple[str, dict[str, str]]]:
    """Return the location and cells of each row of concepts.csv, if `data_directory` has it."""
    path = find_table(data_directory / "concepts.csv")
    return read_table(path, ("concept", "role")) if path.exists() else []
