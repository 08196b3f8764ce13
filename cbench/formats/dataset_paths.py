"""Locates the tables of a dataset directory, and defines the file names of an export."""

from pathlib import Path

from cbench.errors import CbenchError, format_names

SPLITS = ("train", "val", "test")
RUN_NAME = "run.txt"
QRELS_NAME = "qrels.txt"
RANKING_NAME = "ranking.csv"
RELEVANCE_NAME = "relevance.csv"
# The suffixes that may replace .csv. A directory of Parquet files ends in .parquet too.
TABLE_SUFFIXES = (
    *(".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx"),
    *(".csv.gz", ".tsv.gz", ".jsonl.gz", ".ndjson.gz", ".json.gz"),
)


def any_case(path: Path) -> Path:
    """Find a file by case-insensitive name, as on Windows and macOS.

    Args:
        path: The expected path.

    Returns:
        The file that has this name, or `path` if there is none.

    Raises:
        CbenchError: Several files match.
    """
    matches = [] if path.exists() else list(path.parent.glob(path.name, case_sensitive=False))
    return _select_only_path(path, matches)


def find_table(path: Path) -> Path:
    """Find a CSV file by case-insensitive name, or else the same table in another file format.

    Args:
        path: The expected path, which ends in `.csv`.

    Returns:
        The table's file or directory, or `path` if there is none.

    Raises:
        CbenchError: Several files match.
    """
    path = any_case(path)
    if path.exists():
        return path
    matches = [
        candidate
        for candidate in path.parent.glob(f"{path.stem}.*", case_sensitive=False)
        if candidate.name[len(path.stem) :].lower() in TABLE_SUFFIXES
    ]
    return _select_only_path(path, matches)


def _select_only_path(default_path: Path, matches: list[Path]) -> Path:
    if len(matches) > 1:
        names = format_names(match.name for match in matches)
        raise CbenchError(f"{default_path.parent} contains {names}. Keep one.")
    return matches[0] if matches else default_path


def get_split_paths(data_directory: Path) -> dict[str, Path]:
    """Return the CSV path of each split's ids in `data_directory`.

    Args:
        data_directory: The dataset directory.

    Returns:
        The paths by split name. They may not exist.
    """
    return {name: any_case(data_directory / "split" / f"{name}.csv") for name in SPLITS}


def get_list_paths(data_directory: Path) -> dict[str, Path]:
    """Return the CSV path of each split's relevance lists in `data_directory`.

    Args:
        data_directory: The dataset directory.

    Returns:
        The paths by split name. They may not exist.
    """
    return {name: any_case(data_directory / f"relevance_{name}.csv") for name in SPLITS}
