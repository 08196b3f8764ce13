"""Terminal output: a command's result on stdout, and messages and progress on stderr."""

import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

lazy import rich.console
lazy import rich.progress

from cbench.runtime.progress import ProgressCallback

# C0 and C1 controls except tab and newline, and the characters that override text direction.
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Return `text` with each terminal control character replaced by its Python escape."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


class _EscapingStream(io.TextIOWrapper):
    """A text stream that escapes control characters."""

    def write(self, text: str, /) -> int:
        """Write `text` with control characters escaped, and return its original length."""
        super().write(escape_control_characters(text))
        return len(text)


@contextmanager
def reserve_stdout() -> Iterator[io.TextIOWrapper]:
    """Reserve stdout for the command's result.

    File descriptor 1 is redirected to stderr for the rest of the process, so that output from
    plugins and compilers cannot corrupt the result.

    Yields:
        A stream on the original stdout, which escapes control characters.
    """
    sys.stdout.flush()
    binary_stdout = os.fdopen(os.dup(1), "wb")
    with _EscapingStream(
        binary_stdout, sys.stdout.encoding, "replace", line_buffering=binary_stdout.isatty()
    ) as stream:
        os.dup2(2, 1)
        yield stream


def print_message(message: object) -> None:
    """Print `message` to stderr, with control characters escaped."""
    # sys.stderr is looked up on each call, because Rich replaces it while progress bars are active.
    print(escape_control_characters(str(message)), file=sys.stderr)


def print_table(stream: TextIO, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first column is left-aligned and whose other columns are right-aligned.

    Args:
        stream: The output stream.
        headers: The header of each column.
        rows: The cells of each row. Line breaks in a cell are replaced by spaces.
    """
    table = [
        [escape_control_characters(" ".join(cell.splitlines())) for cell in row]
        for row in (headers, *rows)
    ]
    label_width, *value_widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for label, *values in table:
        aligned_values = map(str.rjust, values, value_widths, strict=False)
        print(label.ljust(label_width), *aligned_values, sep="  ", file=stream)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Report progress on stderr.

    Yields:
        A callback that updates progress bars if stderr is a terminal, and otherwise prints a line
        at each 25% of a step.
    """
    if not sys.stderr.isatty():
        yield _create_line_callback()
        return
    with _create_progress_display() as display:
        yield _create_bar_callback(display)


def _create_line_callback() -> ProgressCallback:
    """Return a callback that prints a line when a step starts and at each 25% of it."""
    last_percentages: dict[str, int] = {}

    def print_progress(label: str, completed_count: int, total_count: int) -> None:
        percentage = 25 * (4 * completed_count // max(total_count, 1))
        if last_percentages.get(label) != percentage:
            print_message(f"{label}: {percentage}%")
        last_percentages[label] = percentage

    return print_progress


def _create_bar_callback(display: rich.progress.Progress) -> ProgressCallback:
    """Return a callback that updates one bar of `display` for each label."""
    task_ids: dict[str, rich.progress.TaskID] = {}

    def update_bar(label: str, completed_count: int, total_count: int) -> None:
        if label not in task_ids:
            task_ids[label] = display.add_task(escape_control_characters(label))
        display.update(task_ids[label], completed=completed_count, total=total_count)

    return update_bar


def _create_progress_display() -> rich.progress.Progress:
    """Return a transient display on stderr that prints labels as plain text, never as markup."""
    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        console=rich.console.Console(file=sys.stderr, markup=False, emoji=False, highlight=False),
        transient=True,
    )
