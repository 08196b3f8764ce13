"""Opens the sheet of a workbook that contains the table."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import fastexcel
import polars as pl

from cbench.errors import CbenchError, format_names
from cbench.formats.cells import Row
from cbench.formats.column_names import normalise_column_name
from cbench.formats.headers import HEADER_SEARCH_ROWS
from cbench.formats.text import build_corruption_error, open_binary


@dataclass(frozen=True)
class Sheet:
    """A sheet of the workbook at `path`, with all of its cells as text in `text_cells`."""

    path: Path
    workbook: fastexcel.ExcelReader
    name: str
    text_cells: pl.DataFrame

    def iter_rows(self) -> Iterator[Row]:
        """Yield the non-empty rows as trimmed text."""
        for line, cells in enumerate(self.text_cells.iter_rows(), 1):
            row = Row(line, [(cell or "").strip() for cell in cells])
            if any(row.cells):
                yield row

    def read_typed_cells(self, skipped_count: int) -> pl.DataFrame:
        """Return the cells below `skipped_count` rows with their types and full precision."""
        with _translate_errors(self.path):
            return self.workbook.load_sheet(
                self.name, header_row=None, skip_rows=skipped_count, schema_sample_rows=None
            ).to_polars()


def open_sheet(path: Path, column_names: Collection[str]) -> Sheet:
    """Open the only sheet with data, or else the only one with one of `column_names`.

    Args:
        path: The workbook.
        column_names: The names that the columns of the table may have.

    Returns:
        The sheet.

    Raises:
        CbenchError: The workbook at `path` is corrupt, or has no such sheet.
    """
    with open_binary(path) as file:
        content = file.read()
    sheets = []
    with _translate_errors(path):
        workbook = fastexcel.read_excel(content)
        for name in workbook.sheet_names:
            cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            sheets.append(Sheet(path, workbook, name, cells.to_polars()))
    sheets = [sheet for sheet in sheets if any(sheet.iter_rows())]
    if not sheets:
        raise CbenchError(f"{path} is empty; expected a table. Check the file.")
    expected_names = set(map(normalise_column_name, column_names))

    def has_expected_name(sheet: Sheet) -> bool:
        cells = (
            cell for row in islice(sheet.iter_rows(), HEADER_SEARCH_ROWS) for cell in row.cells
        )
        return not expected_names.isdisjoint(map(normalise_column_name, cells))

    candidates = list(filter(has_expected_name, sheets)) or sheets
    if len(candidates) > 1:
        names = format_names(sheet.name for sheet in candidates)
        raise CbenchError(f"{path} has tables on the sheets {names}. Keep one sheet.")
    return candidates[0]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except fastexcel.FastExcelError as error:
        raise build_corruption_error(path, error) from None
