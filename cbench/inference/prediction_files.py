"""The CSV and Parquet files that `cbench predict` writes."""

from pathlib import Path

import polars as pl

from cbench.formats.formula_escaping import escape_formula, report_formula_ids
from cbench.runtime import files
from cbench.runtime.output_paths import has_prefix

PREDICTION_COLUMNS = ["query", "rank", "item", "score"]
PREDICTION_SUFFIXES = (".csv", ".parquet")


def write_prediction_file(path: Path, table: pl.DataFrame) -> None:
    """Write `table` atomically to `path`, as Parquet for the suffix .parquet, or else as CSV."""
    with files.open_atomic(path) as file:
        if path.suffix.lower() == ".parquet":
            table.write_parquet(file)
        else:
            _escape_ids(table).write_csv(file)


def is_prediction_file(path: Path) -> bool:
    """Return whether `path` is a CSV or Parquet file with the `PREDICTION_COLUMNS`."""
    if not has_prefix(path, b"PAR1"):
        return has_prefix(path, ",".join(PREDICTION_COLUMNS).encode())
    try:
        with path.open("rb") as file:
            return list(pl.read_parquet_schema(file)) == PREDICTION_COLUMNS
    except pl.exceptions.PolarsError:
        return False


def _escape_ids(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with each id escaped that a spreadsheet would evaluate as a formula."""
    formula_ids = report_formula_ids(pl.concat([table["query"], table["item"]]).unique())
    if not formula_ids:
        return table
    replacements = {item_id: escape_formula(item_id) for item_id in formula_ids}
    return table.with_columns(pl.col("query", "item").replace(replacements))
