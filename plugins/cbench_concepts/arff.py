"""A parser for Weka's ARFF files, dense or sparse."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbench import CbenchError
from cbench.formats import read_lines

QUOTED_STRING_REGEX = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Commas and whitespace both separate values, each brace is a token, and % starts a comment.
TOKEN_PATTERN = re.compile(rf"""{QUOTED_STRING_REGEX}|[{{}}]|%.*|[^\s,{{}}%]+""")
# A line without quotes, braces, comments or whitespace can be split at commas.
PLAIN_LINE_PATTERN = re.compile(r"""[^'"{%\s]*""")


@dataclass(frozen=True)
class Attribute:
    """An `@attribute` declaration.

    Attributes:
        name: The attribute name.
        kind: `numeric`, `nominal` or `text`. The values of a text attribute are not read.
        nominal_values: The allowed values of a nominal attribute.
    """

    name: str
    kind: str
    nominal_values: tuple[str, ...] = ()

    def parse_value(self, text: str) -> float:
        """Convert one value of this attribute to a number.

        Args:
            text: The unquoted value.

        Returns:
            The number, the index of a nominal value, or NaN for a missing or text value.

        Raises:
            ValueError: If `text` is not a valid value of this attribute.
        """
        if text == "?" or self.kind == "text":
            return np.nan
        return self.nominal_values.index(text) if self.nominal_values else float(text)


@dataclass(frozen=True)
class ArffFile:
    """The content of an ARFF file.

    Attributes:
        path: The file.
        attributes: The declared attributes, in column order.
        line_numbers: The line number of each data row.
        table: The parsed values, with the shape (rows, attributes).
    """

    path: Path
    attributes: list[Attribute]
    line_numbers: list[int]
    table: NDArray[np.float64]

    @classmethod
    def from_path(cls, path: Path) -> ArffFile:
        """Parse an ARFF file.

        Args:
            path: The file.

        Returns:
            Its attributes and data rows.

        Raises:
            CbenchError: If the file is malformed or has no data rows.
        """
        attributes: list[Attribute] = []
        rows_by_line: dict[int, list[float]] = {}
        in_data_section = False
        for line_number, line in enumerate(read_lines(path), start=1):
            location = f"{path}, line {line_number}"
            tokens = _tokenise_line(line.strip())
            if not tokens:
                continue
            keyword = tokens[0].lower()
            if in_data_section:
                rows_by_line[line_number] = _parse_row(tokens, attributes, location)
            elif keyword == "@attribute":
                attributes.append(_parse_attribute(tokens[1:], location))
            elif keyword == "@data":
                in_data_section = True
            elif keyword != "@relation":
                raise CbenchError(f"{location}: unexpected {line[:40]!r} before @data. Remove it.")
        if not rows_by_line:
            raise CbenchError(f"{path} has no rows after @data. Add at least one.")
        return cls(path, attributes, list(rows_by_line), np.array(list(rows_by_line.values())))


def _tokenise_line(line: str) -> list[str]:
    """Return the unquoted tokens of `line`, without its comment."""
    if PLAIN_LINE_PATTERN.fullmatch(line):
        return list(filter(None, line.split(",")))
    tokens = [token for token in TOKEN_PATTERN.findall(line) if token[0] != "%"]
    return [
        re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] in "'\"" else token for token in tokens
    ]


def _parse_attribute(tokens: list[str], location: str) -> Attribute:
    """Return the attribute declared by the `tokens` that follow `@attribute` at `location`."""
    match tokens:
        case [name, "{", *nominal_values, "}"] if nominal_values:
            return Attribute(name, "nominal", tuple(nominal_values))
        case [name, type_name, *_] if type_name.lower() in ("numeric", "real", "integer"):
            return Attribute(name, "numeric")
        case [name, type_name, *_] if type_name.lower() in ("string", "date"):
            return Attribute(name, "text")
    raise CbenchError(
        f"{location}: invalid declaration {' '.join(tokens)[:40]!r}; expected @attribute NAME, "
        "then numeric, string, date or {a,b}."
    )


def _parse_row(tokens: list[str], attributes: list[Attribute], location: str) -> list[float]:
    """Return a number for each of `attributes`, from the `tokens` of the row at `location`."""
    row = [0.0] * len(attributes)
    for column, text in _split_cells(tokens, len(attributes), location):
        try:
            row[column] = attributes[column].parse_value(text)
        except ValueError:
            attribute = attributes[column]
            allowed_values = attribute.nominal_values
            expected = f"one of {list(allowed_values)}" if allowed_values else "a number"
            raise CbenchError(
                f"{location}: invalid value {text[:40]!r} for attribute {attribute.name!r}; "
                f"expected {expected}."
            ) from None
    return row


def _split_cells(tokens: list[str], column_count: int, location: str) -> Iterable[tuple[int, str]]:
    """Return the column index and text of each cell in the `tokens` of a dense or sparse row."""
    if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
        raise CbenchError(
            f"{location} ends in an instance weight. cbench weights all rows equally, so remove it."
        )
    if tokens[0] == "{" and tokens[-1] == "}" and len(tokens) % 2 == 0:
        index_tokens = tokens[1:-1:2]
        for token in index_tokens:
            if not (token.isdecimal() and len(token) < 10 and int(token) < column_count):
                raise CbenchError(
                    f"{location}: invalid index {token[:40]!r}; "
                    f"expected an integer from 0 to {column_count - 1}."
                )
        return zip(map(int, index_tokens), tokens[2:-1:2], strict=True)
    if len(tokens) != column_count:
        raise CbenchError(
            f"{location} has {len(tokens)} value(s) for {column_count} attributes. "
            "Separate values with commas, and write ? for a missing value."
        )
    return enumerate(tokens)
