"""Reads the events of an interaction log, and parses times in the log's unit."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from cbench.data.events import Events, deduplicate_pairs
from cbench.errors import CbenchError
from cbench.formats.logs import LogConfig, read_log
from cbench.formats.times import ISO_DATE_DESCRIPTION, infer_units_per_second, parse_iso_date


def read_events(path: Path, config: LogConfig) -> Events:
    """Read an interaction log.

    Args:
        path: The log file.
        config: Its columns and dialect, and the minimum values of a counted row.

    Returns:
        The earliest counted row of each (item, user) pair.

    Raises:
        CbenchError: The log is invalid, or no row satisfies `config.minimums`.
    """
    log = read_log(path, config)
    counted_row_count = int(log.counted_mask.sum())
    if not counted_row_count:
        minimums_text = ", ".join(f"{name}={value}" for name, value in config.minimums.items())
        raise CbenchError(
            f"No row of {path} satisfies --least {minimums_text}. Lower the minimum values."
        )
    first_times = np.full(len(log.item_ids), np.inf)
    np.minimum.at(first_times, log.items, log.times)
    # A slice avoids copying the columns.
    rows = log.counted_mask if config.minimums else slice(None)
    items, users, times = deduplicate_pairs(log.items[rows], log.users[rows], log.times[rows])
    return Events(
        ids=log.item_ids,
        first_times=first_times,
        items=items,
        users=users,
        times=times,
        row_count=len(log.items),
        counted_row_count=counted_row_count,
        columns=log.columns,
        has_dates=log.has_dates,
    )


def parse_end_time(text: str, events: Events) -> float:
    """Parse a value of `--ends`.

    Args:
        text: A number or an ISO date.
        events: The events of the log.

    Returns:
        The time in the unit of `events.times`.

    Raises:
        CbenchError: `text` is invalid, or is a date although the log's times are not Unix times.
    """
    with suppress(ValueError):
        if not events.has_dates and math.isfinite(float(text)):
            return float(text)
    units_per_second = 1.0 if events.has_dates else infer_units_per_second(events.times)
    if units_per_second is None:
        raise CbenchError(
            f"--ends {text}: the log's times are not Unix times. "
            f"Write a number such as {events.format_time(float(events.times[0]))}."
        )
    seconds = parse_iso_date(text.strip())
    if seconds is None:
        raise CbenchError(f"--ends {text}: expected {ISO_DATE_DESCRIPTION}.")
    return seconds * units_per_second
