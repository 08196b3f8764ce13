"""The text output of the `cbench data` commands."""

from typing import TextIO

from cbench.cli import terminal
from cbench.errors import format_names
lazy from cbench.ingest.dataset_check import DataReport, FeatureReport
lazy from cbench.ingest.feature_import import ImportReport
lazy from cbench.ingest.log_import import LogReport

EXCLUSION_LABELS = {
    "no_features": "Excluded, with a missing feature",
    "few_users": "Excluded, with too few users",
    "few_users_in_time": "Excluded, with too few users before their split ends",
    "not_in_log": "With features, but not in the log",
}
SPLIT_HEADERS = ("split", "items", "candidates", "empty lists", "unknown ids", "unreachable links")
FEATURE_ISSUES = ("missing", "non-finite", "misshapen", "near-duplicates")


def print_feature_import(stream: TextIO, report: ImportReport) -> None:
    """Print the size and the unmatched ids of the imported feature in `report` to `stream`."""
    print(f"{report.path}: {report.items:,} items, {report.dimensions:,} dimensions", file=stream)
    _print_ids(stream, "Not in the dataset, so stored as new items", report.not_in_dataset)
    missing_status = "filled with the training mean" if report.filled else "without this feature"
    _print_ids(stream, f"Not in the file, so {missing_status}", report.not_in_file)


def print_log_import(stream: TextIO, report: LogReport) -> None:
    """Print the columns, splits and excluded items of the imported log in `report` to `stream`."""
    column_text = ", ".join(f"{role} {column!r}" for role, column in report.columns.items())
    split_method = "by time" if "time" in report.columns else "at random"
    print(
        f"{report.counted_rows:,} of {report.rows:,} rows; {column_text}; split {split_method}\n",
        file=stream,
    )
    rows = [
        [name, _format_count(split.items), _format_count(split.empty_lists), split.end or "-"]
        for name, split in report.splits.items()
    ]
    terminal.print_table(stream, ["split", "items", "empty lists", "events before"], rows)
    print(file=stream)
    for reason, ids in report.left_out.items():
        _print_ids(stream, EXCLUSION_LABELS[reason], ids)


def print_data_report(stream: TextIO, report: DataReport) -> None:
    """Print the splits, features and popularity baseline of `report` to `stream`."""
    title = f"{report.title} (synthetic)" if report.synthetic else report.title
    print(f"{title}\n", file=stream)
    _print_splits(stream, report)
    print(file=stream)
    _print_features(stream, report)
    _print_popularity_baseline(stream, report)


def _print_splits(stream: TextIO, report: DataReport) -> None:
    """Print the counts of each split in `report`, and then its unknown ids."""
    rows = []
    for name, split in report.splits.items():
        counts = (
            split.items,
            split.candidates,
            split.empty_lists,
            len(split.unknown_ids),
            split.unreachable_links,
        )
        rows.append([name, *map(_format_count, counts)])
    terminal.print_table(stream, SPLIT_HEADERS, rows)
    for name, split in report.splits.items():
        _print_ids(stream, f"Unknown in the {name} lists", split.unknown_ids)


def _print_features(stream: TextIO, report: DataReport) -> None:
    """Print the issue counts of each feature in `report`, and then the affected ids."""
    rows = []
    for name, feature in report.features.items():
        counts = [feature.dimensions, *map(len, _group_ids_by_issue(feature).values())]
        rows.append([name, *map(_format_count, counts)])
    terminal.print_table(stream, ["feature", "dimensions", *FEATURE_ISSUES], rows)
    for name, feature in report.features.items():
        for issue, ids in _group_ids_by_issue(feature).items():
            _print_ids(stream, f"{name}, {issue}", ids)


def _group_ids_by_issue(feature: FeatureReport) -> dict[str, list[str]]:
    """Return the affected ids of `feature` for each of `FEATURE_ISSUES`."""
    duplicate_pairs = [f"{pair.item} ~ {pair.earlier}" for pair in feature.near_duplicates]
    id_lists = (feature.missing, feature.non_finite, feature.misshapen, duplicate_pairs)
    return dict(zip(FEATURE_ISSUES, id_lists, strict=True))


def _print_popularity_baseline(stream: TextIO, report: DataReport) -> None:
    """Print the metrics of the popularity baseline in `report`, if it has any."""
    baseline = report.popularity
    if not baseline or not baseline["metrics"]:
        return
    chance_cells = {name: f"{value:.4f}" for name, value in baseline["chance"].items()}
    rows = [
        [name, f"{value:.4f}", chance_cells.get(name, "")]
        for name, value in baseline["metrics"].items()
    ]
    print(file=stream)
    terminal.print_table(stream, [f"metric on {baseline['split']}", "popularity", "chance"], rows)


def _print_ids(stream: TextIO, label: str, ids: list[str]) -> None:
    """Print `label` with the count and a truncated list of `ids`, unless `ids` is empty."""
    if ids:
        print(f"{label}: {len(ids):,} ({format_names(ids)})", file=stream)


def _format_count(count: int | None) -> str:
    """Return `count` with thousands separators, or a dash if it is None."""
    return "-" if count is None else f"{count:,}"
