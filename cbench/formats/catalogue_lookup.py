"""Finds the ids of the dataset directory or export that contains a ground-truth file."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from cbench.formats.cells import Row
from cbench.formats.dataset_paths import QRELS_NAME, RELEVANCE_NAME, get_list_paths, get_split_paths
from cbench.formats.id_checks import KnownIds
from cbench.formats.id_columns import read_id_column
from cbench.formats.text import read_lines


def find_catalogue(path: Path, rows: Sequence[Row]) -> KnownIds | None:
    """Return the ids of the dataset or export to which `path` belongs.

    Args:
        path: A ground-truth file.
        rows: Its data rows.

    Returns:
        The ids, or None if `path` belongs to neither a dataset nor an export.

    Raises:
        CbenchError: A split or qrels file of that dataset or export is unreadable.
    """
    qrels_path = path.with_name(QRELS_NAME)
    if path.name == RELEVANCE_NAME and qrels_path.is_file():
        qrels_rows = map(str.split, read_lines(qrels_path))
        pairs = {tuple(map(unquote, fields[0:3:2])) for fields in qrels_rows}
        if all((cells[0], item) in pairs for _, cells in rows for item in cells[1:]):
            items = {item for row in rows for item in row.cells}
            return KnownIds({row.cells[0] for row in rows}, items, is_catalogue=True)
    for split, list_path in get_list_paths(path.parent).items():
        split_paths = get_split_paths(path.parent)
        if list_path == path and split_paths[split].is_file():
            ids_by_split = {
                name: read_id_column(split_path)
                for name, split_path in split_paths.items()
                if split_path.is_file()
            }
            return KnownIds(
                set(ids_by_split[split]),
                set[str]().union(*ids_by_split.values()),
                is_catalogue=True,
            )
    return None
