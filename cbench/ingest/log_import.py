"""Converts an interaction log to splits and relevance lists."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbench.data import splitting
from cbench.data.events import Events
from cbench.errors import CbenchError, format_names
from cbench.formats.dataset_paths import SPLITS, find_table, get_list_paths, get_split_paths
from cbench.formats.feature_files import read_feature_ids
from cbench.formats.id_columns import format_id_rows
from cbench.formats.logs import LogConfig
from cbench.ingest.events import parse_end_time, read_events
from cbench.runtime import files
from cbench.runtime.arrays import BoolArray, Float64Array
from cbench.runtime.output_paths import validate_output_directory
from cbench.runtime.progress import ProgressCallback, ignore_progress
lazy from cbench.registry.dataset_detection import find_recognising_datasets
lazy from cbench.registry.plugin_registry import Registry

logger = logging.getLogger("cbench")

# The attribute names of these reports are keys of the `--json` output.


@dataclass(frozen=True)
class LogSplit:
    """The statistics of one split that `from_log` wrote.

    Attributes:
        items: The number of items.
        empty_lists: The number of items whose relevance list is empty.
        end: The time before which events were used for its lists, or None if all were used.
    """

    items: int
    empty_lists: int
    end: str | None


@dataclass(frozen=True)
class LogReport:
    """The result of `from_log`.

    Attributes:
        columns: The names of the columns that were read as user, item and time.
        rows: The number of rows in the log.
        counted_rows: The number of rows that reach every minimum in `least`.
        splits: The statistics of each split, by name.
        left_out: The ids that are not in any split, by reason.
    """

    columns: dict[str, str]
    rows: int
    counted_rows: int
    splits: dict[str, LogSplit]
    left_out: dict[str, list[str]]


def from_log(
    source: str | Path,
    out: str | Path,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    least: Mapping[str, float | str] | None = None,
    random: bool = False,
    ends: Sequence[str | float] = (),
    shares: Sequence[float | str] = (60, 20, 20),
    least_users: int = 5,
    least_shared: int = 2,
    top: int = 30,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> LogReport:
    """Build splits and relevance lists from an interaction log, like `cbench data from-log`.

    Args:
        source: The log, with one row per event.
        out: The dataset directory to write.
        user: The name or number of the user column. By default it is detected.
        item: The name or number of the item column. By default it is detected.
        time: The name or number of the time column. By default it is detected.
        delimiter: The cell delimiter, or None to detect it.
        header: Whether the log starts with a header, or None to detect it.
        least: The minimum value of a counted row, by column, such as `{"rating": 4}`.
        random: Whether to split at random instead of by time.
        ends: The end times of train and val. By default they are derived from `shares`.
        shares: The relative sizes of train, val and test.
        least_users: The minimum number of users of an item in a split.
        least_shared: The minimum number of users that a listed item shares with its query.
        top: The maximum length of a relevance list.
        seed: The seed for the random split and for tie-breaking.
        force: Whether to replace the existing splits and lists in `out`. A table in a format
            other than CSV is not deleted, but is no longer read.
        progress: Called with a label, the completed count and the total count.

    Returns:
        The statistics of the log and the splits, and the excluded ids.

    Raises:
        CbenchError: An argument or the log is invalid, a split would be empty, or the files in
            `out` cannot be replaced.
    """
    log_path = files.expand_path(source)
    output_directory = files.expand_path(out)
    minimums = {str(name): _parse_number("--least", value) for name, value in (least or {}).items()}
    weights = [_parse_number("--shares", value) for value in shares]
    if len(weights) != len(SPLITS) or min(weights) <= 0:
        shares_text = ",".join(f"{weight:g}" for weight in weights)
        raise CbenchError(
            f"Invalid --shares {shares_text}; expected three positive numbers, such as 60,20,20."
        )
    if min(least_users, least_shared, top) < 1:
        raise CbenchError(
            "--least-users, --least-shared and --top must each be at least 1, but they are "
            f"{least_users}, {least_shared} and {top}."
        )
    if random and (time or ends):
        raise CbenchError(
            "--random conflicts with --time and --ends. Remove --random, or "
            "remove --time and --ends."
        )
    _validate_output(output_directory, log_path, force)

    progress("Reading", 0, 1)
    events = read_events(log_path, LogConfig(user, item, time, minimums, random, delimiter, header))
    progress("Reading", 1, 1)
    has_features, ids_not_in_log = _match_features(events.ids, output_directory, log_path)
    eligibility_times = np.where(
        has_features, events.compute_eligibility_times(least_users), np.inf
    )
    is_eligible = np.isfinite(eligibility_times)
    if is_eligible.sum() < len(SPLITS):
        raise CbenchError(
            f"Only {is_eligible.sum()} of the {len(events.ids):,} items in {log_path} are "
            f"eligible. Lower --least-users from {least_users}, or check --user, --item and "
            "--least."
        )

    if "time" in events.columns:
        end_times = _resolve_end_times(events, eligibility_times, ends, weights)
        split_indices = splitting.split_by_time(events.first_times, eligibility_times, end_times)
        hint = "Add --random, or change --ends"
    elif ends:
        raise CbenchError(f"--ends requires a time column in {log_path}. Specify it with --time.")
    else:
        if not random:
            logger.info("%s has no time column, so the split is random.", log_path)
        end_times = (np.inf, np.inf, np.inf)
        split_indices = splitting.split_at_random(events.ids, eligibility_times, weights, seed)
        hint = "Change --shares"

    rows_by_split = {}
    split_reports = {}
    for index, (name, end_time) in enumerate(zip(SPLITS, end_times, strict=True)):
        query_count = int(np.count_nonzero(split_indices == index))
        if not query_count:
            raise CbenchError(
                f"No item of {log_path} with {least_users} users is assigned to {name}. "
                f"{hint} or --least-users."
            )
        rows = []
        for query, related_ids in events.iter_split_lists(
            split_indices,
            index,
            end_time,
            list_length=top,
            min_shared_users=least_shared,
            seed=seed,
        ):
            rows.append([query, *related_ids])
            progress(f"Listing {name}", len(rows), query_count)
        empty_list_count = sum(len(row) == 1 for row in rows)
        if empty_list_count == query_count:
            raise CbenchError(
                f"No {name} item of {log_path} shares {least_shared} users with another. "
                f"{hint} or --least-shared."
            )
        rows_by_split[name] = rows
        end_text = events.format_time(end_time) if end_time < np.inf else None
        split_reports[name] = LogSplit(query_count, empty_list_count, end_text)

    is_eligible_too_late = is_eligible & (split_indices < 0)
    if is_eligible_too_late.sum() > is_eligible.sum() / 2:
        logger.warning(
            "Most items reach --least-users only after their split ends. --random includes them."
        )
    _write_tables(output_directory, rows_by_split)
    ids = np.array(events.ids, object)
    excluded_ids = {
        "no_features": ids[~has_features].tolist(),
        "few_users": ids[has_features & ~is_eligible].tolist(),
        "few_users_in_time": ids[is_eligible_too_late].tolist(),
        "not_in_log": ids_not_in_log,
    }
    return LogReport(
        events.columns, events.row_count, events.counted_row_count, split_reports, excluded_ids
    )


def _parse_number(option: str, value: float | str) -> float:
    with suppress(ValueError):
        if math.isfinite(float(value)):
            return float(value)
    raise CbenchError(f"{option}: {value!r} is not a finite number, such as 3.5.")


def _get_table_paths(output_directory: Path) -> list[Path]:
    """Return the CSV paths of the splits and the lists in `output_directory`."""
    return [*get_split_paths(output_directory).values(), *get_list_paths(output_directory).values()]


def _validate_output(output_directory: Path, log_path: Path, force: bool) -> None:
    """Raise CbenchError unless splits and lists may be written to `output_directory`."""
    _validate_layout(output_directory)
    paths = _get_table_paths(output_directory)
    validate_output_directory(output_directory, "--out", inputs=[log_path], replaced_files=paths)
    existing_names = [table.name for table in map(find_table, paths) if table.exists()]
    if existing_names and not force:
        raise CbenchError(
            f"{output_directory} already contains {format_names(existing_names)}. "
            "Choose another --out, or add --force to replace all its splits and lists."
        )


def _validate_layout(output_directory: Path) -> None:
    """Raise CbenchError if splits and lists would shadow another dataset in `output_directory`."""
    if (
        not output_directory.is_dir()
        or find_table(get_list_paths(output_directory)["train"]).exists()
    ):
        return
    layouts = [
        name for name in find_recognising_datasets(Registry(), output_directory) if name != "folder"
    ]
    if layouts:
        raise CbenchError(
            f"{output_directory} contains a dataset in the layout {layouts[0]}. Splits and lists "
            "there would change the task that its files, such as labels, define. "
            "Choose another --out."
        )


def _match_features(
    ids: list[str], data_directory: Path, log_path: Path
) -> tuple[BoolArray, list[str]]:
    """Match the log's `ids` with the features in `data_directory`.

    Returns:
        The mask of the `ids` that have every feature, and the other ids that have any feature.

    Raises:
        CbenchError: A feature covers none of `ids`.
    """
    ids_by_feature = read_feature_ids(data_directory)
    for name, covered_ids in ids_by_feature.items():
        if covered_ids.isdisjoint(ids):
            raise CbenchError(
                f"No item of {log_path}, such as {format_names(ids)}, has the feature {name!r} in "
                f"{data_directory}, which covers {format_names(covered_ids)}. "
                "Check --item, or use the same id format in both."
            )
    complete_ids = set(ids).intersection(*ids_by_feature.values())
    ids_not_in_log = set[str]().union(*ids_by_feature.values()).difference(ids)
    return np.array([item in complete_ids for item in ids]), sorted(ids_not_in_log)


def _resolve_end_times(
    events: Events,
    eligibility_times: Float64Array,
    requested_ends: Sequence[str | float],
    weights: Sequence[float],
) -> splitting.PeriodEnds:
    """Parse `requested_ends`, or derive the period ends from `weights` if it is empty."""
    if not requested_ends:
        return splitting.compute_period_ends(events.first_times, eligibility_times, weights)
    end_times = [parse_end_time(str(end), events) for end in requested_ends]
    if len(end_times) != 2 or end_times[0] >= end_times[1]:
        raise CbenchError(
            f"Invalid --ends {','.join(map(str, requested_ends))}; expected two increasing times: "
            "the end of train, then the end of val."
        )
    return end_times[0], end_times[1], np.inf


def _write_tables(output_directory: Path, rows_by_split: Mapping[str, list[list[str]]]) -> None:
    """Write the splits and lists. An interruption never leaves mixed versions loadable."""
    shadowed_names = [
        str(table.relative_to(output_directory))
        for path in _get_table_paths(output_directory)
        if (table := find_table(path)) != path
    ]
    split_paths = get_split_paths(output_directory)
    list_paths = get_list_paths(output_directory)
    contents = {}
    for name in SPLITS:
        contents[split_paths[name]] = format_id_rows(row[:1] for row in rows_by_split[name])
        contents[list_paths[name]] = format_id_rows(rows_by_split[name])
    # The files are renamed in reverse order when the block ends, so split/train.csv is the last.
    with ExitStack() as pending_files:
        for path, content in contents.items():
            file = pending_files.enter_context(files.open_atomic(path))
            file.write(content)
            file.flush()
        _invalidate_training_split(split_paths["train"])
    if shadowed_names:
        logger.warning(
            "The new CSV files in %s take precedence over %s. Those files were not deleted, and "
            "are no longer read.",
            output_directory,
            ", ".join(shadowed_names),
        )


def _invalidate_training_split(path: Path) -> None:
    """Make every run fail until the training split at `path` is written again."""
    if set(path.parent.glob("train.*", case_sensitive=False)) - {path}:
        # Deleting the CSV file could expose an old training split in another format.
        files.write_atomic(path, b"")
    else:
        files.resolve_path(path).unlink(missing_ok=True)
