"""Opens and decodes a user's file, which may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from cbench.errors import CbenchError

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_delimited_text(path: Path) -> bool:
    """Return whether `load_table` reads `path` as delimited text."""
    suffixes = (*PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES, *SPREADSHEET_SUFFIXES)
    return not path.is_dir() and get_format_suffix(path) not in suffixes


def validate_not_pickle(path: Path) -> None:
    """Raise CbenchError if `path` has the suffix of a pickle."""
    if get_format_suffix(path) in PICKLE_SUFFIXES:
        raise CbenchError(
            f"{path} is a pickle, which is rejected because loading a pickle can execute "
            "arbitrary code. Save the data as Parquet or CSV, or arrays as .npz or safetensors."
        )


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open a user's file for reading, decompressed if its name ends in `.gz`.

    Args:
        path: The file.

    Yields:
        The open file.

    Raises:
        CbenchError: The file is a pickle or is missing, or opening or reading it fails.
    """
    validate_not_pickle(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except FileNotFoundError:
        raise CbenchError(f"{path} is missing. Add it, or check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CbenchError(
            f"{path} is not a complete gzip file: {error}. Download or compress it again."
        ) from None
    except OSError as error:
        raise CbenchError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """Open a user's file as UTF-8, with or without a byte-order mark. Lines end in `\\n`.

    Args:
        path: The file.

    Yields:
        The open file.

    Raises:
        CbenchError: The file is a pickle, is missing or unreadable, or is not UTF-8.
    """
    with open_binary(path) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
        try:
            yield text
        except UnicodeDecodeError:
            raise build_encoding_error(path) from None


def read_lines(path: Path) -> list[str]:
    """Return the lines of a user's text file, without line terminators.

    Args:
        path: A UTF-8 file, which may be gzipped.

    Returns:
        The lines, including the empty ones.

    Raises:
        CbenchError: The file is missing, unreadable or not UTF-8.
    """
    with open_text(path) as file:
        return file.read().split("\n")


def build_encoding_error(path: Path) -> CbenchError:
    """Return the error for a file that is not UTF-8."""
    return CbenchError(f"{path} is not UTF-8 text. Save it again as UTF-8.")


def build_corruption_error(path: Path, error: BaseException) -> CbenchError:
    """Return the error for the table at `path`, whose library has raised `error`."""
    reason = str(error).partition("\n")[0][:200]
    return CbenchError(
        f"{path} cannot be read: {reason}. Save it again as CSV or JSON Lines in UTF-8, "
        "Parquet or xlsx, with the matching suffix."
    )
