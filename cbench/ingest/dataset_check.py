"""Reports the contents of a dataset, and the errors that would stop a run on it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbench.data.features import Feature, ValidatedFeature, average_frames
from cbench.data.ground_truth import GroundTruth
from cbench.data.keyframes import KeyFrame, map_keyframes
from cbench.data.loading import build_task, resolve_dataset
from cbench.data.task import Split, Task
from cbench.errors import CbenchError
from cbench.evaluation.metrics import Metric
from cbench.ingest.duplicates import Duplicate, find_near_duplicates
from cbench.ingest.popularity import evaluate_popularity
from cbench.registry.plugin_registry import Registry
from cbench.runner.run_data import KEYFRAMES_FEATURE_NAME, resolve_split
from cbench.runtime.arrays import Float32Array
from cbench.runtime.files import expand_path

# The attribute names of these reports are keys of the `--json` output.


@dataclass(frozen=True)
class SplitReport:
    """The statistics of one split.

    Attributes:
        items: The number of queries.
        candidates: The number of candidates.
        empty_lists: The number of queries without a relevant item, or None without ground truth.
        unknown_ids: The ids that are in a relevance list but not in any split.
        unreachable_links: The number of list entries that no ranking can contain: unknown ids,
            items of later splits and the query itself.
    """

    items: int
    candidates: int
    empty_lists: int | None
    unknown_ids: list[str]
    unreachable_links: int


@dataclass(frozen=True)
class FeatureReport:
    """The invalid and duplicated values of one feature.

    Attributes:
        dimensions: The most common dimensionality, or None for key-frames or if no value is valid.
        missing: The ids whose value is absent or unreadable.
        non_finite: The ids whose value contains NaN or infinity.
        misshapen: The ids whose value has an invalid shape or dtype.
        near_duplicates: The items that have a near-duplicate in an earlier split.
    """

    dimensions: int | None
    missing: list[str]
    non_finite: list[str]
    misshapen: list[str]
    near_duplicates: list[Duplicate]


@dataclass(frozen=True)
class DataReport:
    """The result of `check_data`.

    Attributes:
        title: The title of the dataset.
        synthetic: Whether the data is generated.
        splits: The report of each split, by name.
        features: The report of each feature, by name.
        popularity: The `split`, `metrics` and `chance` values of ranking the candidates by their
            number of related training items, or None if an error prevents that.
        faults: The messages of the errors that would stop a run.
    """

    title: str
    synthetic: bool
    splits: dict[str, SplitReport]
    features: dict[str, FeatureReport]
    popularity: dict[str, Any] | None
    faults: list[str]


def check_data(
    data: str | Path | None = None,
    *,
    dataset: str | None = None,
    params: Mapping[str, Any] | None = None,
    near: float = 0.99,
    plugins: Iterable[object] = (),
) -> DataReport:
    """Validate a dataset and compute its statistics, like `cbench data check`.

    Args:
        data: The dataset directory.
        dataset: The dataset name. By default it is detected from `data`.
        params: The dataset's parameters, as for `--set`.
        near: The minimum cosine similarity of a near-duplicate.
        plugins: Plugins to load in addition to the installed ones.

    Returns:
        The report, which lists the errors that would stop a run.

    Raises:
        CbenchError: `near` is out of range, or the dataset cannot be read.
    """
    if not 0 < near <= 1:
        raise CbenchError(f"--near {near}: expected a cosine above 0 and at most 1, such as 0.99.")
    registry = Registry(plugins)
    data_directory = None if data is None else expand_path(data)
    component, dataset_params = resolve_dataset(registry, dataset, data_directory, params or {})
    task = build_task(component, data_directory, dataset_params)
    errors: list[str] = []
    popularity = None
    with _collect_error(errors):
        metrics = [Metric.from_name(name, registry) for name in component.metrics]
        popularity = evaluate_popularity(task, resolve_split(task, data_directory, None), metrics)
    for name in task.splits:
        with _collect_error(errors):
            task.validate_split(name)

    splits = {"train": Split(task.train, task.train, task.relevance), **task.splits}
    known_ids = {item for split in splits.values() for item in (*split.queries, *split.candidates)}
    split_reports = {name: _check_split(task, split, known_ids) for name, split in splits.items()}
    errors += [
        f"No {name} item of {task.title} has a relevant item. Check its lists or labels."
        for name, report in split_reports.items()
        if report.items and report.empty_lists == report.items
    ]
    split_ids = [split.queries for split in splits.values()]
    feature_reports = {
        name: _check_feature(name, feature, sorted(known_ids), split_ids, near, errors)
        for name, feature in sorted(task.features.items())
    }
    if task.keyframes:
        feature_reports[KEYFRAMES_FEATURE_NAME] = _check_keyframes(
            task.keyframes, split_ids, errors
        )
    unique_errors = list(dict.fromkeys(errors))
    return DataReport(
        task.title, task.synthetic, split_reports, feature_reports, popularity, unique_errors
    )


@contextmanager
def _collect_error(errors: list[str]) -> Iterator[None]:
    """Suppress a CbenchError, and append its message to `errors`."""
    try:
        yield
    except CbenchError as error:
        errors.append(str(error))


def _check_split(task: Task, split: Split, known_ids: set[str]) -> SplitReport:
    query_count = len(split.queries)
    candidate_count = len(split.candidates)
    has_unlabelled_items = task.labels is not None and not known_ids <= set(task.labels.ids)
    if not query_count or not candidate_count or has_unlabelled_items:
        return SplitReport(query_count, candidate_count, None, [], 0)
    truth = GroundTruth.from_split(task, split)
    listed_ids = {item for items in (split.relevance or {}).values() for item in items}
    return SplitReport(
        items=query_count,
        candidates=candidate_count,
        empty_lists=None if truth.is_withheld else query_count - len(truth.get_judged_queries()),
        unknown_ids=sorted(listed_ids - known_ids),
        unreachable_links=sum(len(truth.get_unranked_gains(query)) for query in truth.queries),
    )


def _check_feature(
    name: str,
    feature: Feature,
    ids: Sequence[str],
    split_ids: Sequence[Sequence[str]],
    min_cosine: float,
    errors: list[str],
) -> FeatureReport:
    """Validate each value as a run does, and append the first error of each kind to `errors`.

    The expected shape is the most common one.
    """
    vectors: dict[str, Float32Array] = {}
    shapes: dict[str, tuple[int, int]] = {}
    invalid_ids: dict[str, list[str]] = {"missing": [], "non_finite": [], "misshapen": []}
    first_errors: dict[str, str] = {}
    for item in ids:
        error_kind = "missing"
        try:
            raw_value = np.asarray(feature.read(item))
            is_float_array = raw_value.dtype.kind == "f" and raw_value.ndim in (1, 2)
            error_kind = "non_finite" if is_float_array and raw_value.size else "misshapen"
            single_item_feature = Feature({item: raw_value}.__getitem__, feature.source)
            value = ValidatedFeature(name, single_item_feature, item).read_item(item)
        except CbenchError as error:
            invalid_ids[error_kind].append(item)
            first_errors.setdefault(error_kind, str(error))
        else:
            vectors[item] = average_frames(np.atleast_2d(value))
            shapes[item] = (value.ndim, value.shape[-1])
    expected_shape = Counter(shapes.values()).most_common(1)[0][0] if shapes else None
    mismatched_ids = [item for item, shape in shapes.items() if shape != expected_shape]
    if mismatched_ids:
        vectors = {item: vectors[item] for item, shape in shapes.items() if shape == expected_shape}
        with _collect_error(errors):
            ValidatedFeature(name, feature, next(iter(vectors))).read_item(mismatched_ids[0])
    errors += first_errors.values()
    return FeatureReport(
        dimensions=expected_shape[1] if expected_shape else None,
        missing=invalid_ids["missing"],
        non_finite=invalid_ids["non_finite"],
        misshapen=sorted(invalid_ids["misshapen"] + mismatched_ids),
        near_duplicates=list(find_near_duplicates(vectors, split_ids, min_cosine)),
    )


def _check_keyframes(
    keyframes: Mapping[str, Sequence[KeyFrame]],
    split_ids: Sequence[Sequence[str]],
    errors: list[str],
) -> FeatureReport:
    """Find undecodable and duplicated key-frames, and append the first error to `errors`."""
    error_by_id: dict[str, str] = {}
    earlier_id_by_digest: dict[bytes, str] = {}
    duplicates: dict[str, Duplicate] = {}
    for ids in split_ids:
        frames = [(item, frame) for item in ids for frame in keyframes.get(item, ())]
        decoding_errors = map_keyframes(_find_decoding_error, [frame for _, frame in frames])
        for (item, _), message in zip(frames, decoding_errors, strict=True):
            if message:
                error_by_id[item] = message
        digests = [(frame.digest, item) for item, frame in frames if item not in error_by_id]
        for digest, item in digests:
            if digest in earlier_id_by_digest:
                duplicates[item] = Duplicate(item, earlier_id_by_digest[digest], 1.0)
        earlier_id_by_digest = dict(digests) | earlier_id_by_digest
    errors += list(error_by_id.values())[:1]
    return FeatureReport(None, sorted(error_by_id), [], [], list(duplicates.values()))


def _find_decoding_error(frame: KeyFrame) -> str | None:
    try:
        frame.load_image(min_size=1)
    except CbenchError as error:
        return str(error)
    return None
