"""Stored results. Each is a JSON record, with its per-query values or submission attached."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    FiniteFloat,
    NonNegativeInt,
    PrivateAttr,
    StringConstraints,
)

from cbench.errors import CbenchError
from cbench.evaluation.metrics import format_metric_label, split_metric_name
from cbench.runtime import files

logger = logging.getLogger("cbench")

RESULT_FORMAT = 4
MODEL_RECORD_NAME = "model.json"

MetricName = Annotated[
    str, StringConstraints(pattern=r"^[^@:]+(@[1-9][0-9]{0,8}|@1000000000)?(:new)?$")
]


class Result(BaseModel):
    """The record of a run. The field names are the keys of the stored JSON file.

    Attributes:
        format: The version of the file format.
        key: The SHA-256 hash of the run's inputs.
        created: The time of the run, in UTC.
        confirmed: `created`, or the time when the result was reused after a result of different
            code had been stored.
        dataset: The dataset's name.
        title: The dataset's title.
        synthetic: Whether the dataset is synthetic.
        split: The evaluated split.
        task: A hash of the queries, candidates, ground truth and training ids. Results are
            comparable if it is equal.
        features: The hash of each feature that the learner received.
        links: The hash of the training links or labels, if the learner received them.
        order: The hash of the order of the links, if the learner received it.
        fit_on: The training data: "train" or "train+val".
        learner: The learner's name.
        kernels: The names of its kernels.
        params: The values of all parameters, by component.
        changed: The `component.parameter` keys that have non-default values.
        seed: The random seed.
        device: "cpu" or "cuda".
        backend: The kernel backend.
        metrics: The mean of each metric.
        chance: The expected value of each metric under a random ranking.
        counts: The number of values in each metric's mean.
        queries: The number of evaluated queries.
        left_out: The number of queries that were excluded because they have no relevant item.
        candidates: The number of candidates.
        details: The values that the learner reports about its fit.
        timings: The seconds spent in each phase.
        peak_memory: The peak resident memory of the process, in bytes.
        code: The source hash of each package.
        versions: The version of each library and pretrained model.
        hardware: A description of the machine.
        files: The file name of each attachment, by role: "values" or "submission".
        external: Whether the ranking was imported from another system.
        tuning: The search that selected the parameters, if any.
        evaluators: The hash of each metric's code.
        lower_is_better: The names in `metrics` for which a lower value is better.
        copies: The number of queries that are exact copies of training items, if it is known.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = RESULT_FORMAT
    key: str
    created: AwareDatetime
    confirmed: AwareDatetime
    dataset: str
    title: str
    synthetic: bool
    split: str
    task: str
    features: dict[str, str]
    links: str | None
    # Added in format 2. The defaults are correct for all results of format 1.
    order: str | None = None
    fit_on: str = "train"
    learner: str
    kernels: list[str]
    params: dict[str, dict[str, Any]]
    changed: list[str]
    seed: int
    device: str
    backend: str
    metrics: dict[MetricName, FiniteFloat]
    chance: dict[str, FiniteFloat]
    counts: dict[str, int]
    queries: int
    left_out: int
    candidates: int
    details: dict[str, Any]
    timings: dict[str, FiniteFloat]
    peak_memory: int
    code: dict[str, str]
    versions: dict[str, str]
    hardware: dict[str, Any]
    files: dict[str, str] = {}
    # Added in format 3.
    external: bool = False
    tuning: dict[str, Any] | None = None
    evaluators: dict[str, str] = {}
    # Added in format 4.
    lower_is_better: list[str] = []
    copies: NonNegativeInt | None = None
    _path: Path | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        """Compare the stored fields with those of `other`, and ignore `path`."""
        return isinstance(other, Result) and vars(self) == vars(other)

    @property
    def path(self) -> Path | None:
        """The JSON file that the result was read from, if any."""
        return self._path

    def get_attachment_path(self, role: str) -> Path:
        """Locate an attachment, and verify its hash.

        Args:
            role: "values" or "submission".

        Returns:
            The attachment's path.

        Raises:
            CbenchError: The result has no such attachment, or the file is missing or corrupt.
        """
        if self._path is None or role not in self.files:
            raise CbenchError(f"{self._path or self.method} has no {role} file. Repeat the run.")
        files.read_attachment(self._path.parent, self.files[role])
        return self._path.with_name(Path(self.files[role]).name)

    @property
    def dataset_label(self) -> str:
        """The dataset's title and the split, for display."""
        title = f"{self.title} (synthetic)" if self.synthetic else self.title
        return f"{title}, {self.split}"

    @property
    def method(self) -> str:
        """The learner's name for display, with its kernels and any non-default `fit_on`."""
        if self.external:
            return f"{self.learner} (external)"
        label = self.learner
        if self.kernels:
            label += f" ({'+'.join(self.kernels)})"
        if self.fit_on != "train":
            label += f", {self.fit_on}"
        return label

    @property
    def approximation_labels(self) -> list[str]:
        """The labels of the approximations that the learner selected automatically."""
        return describe_approximation(self.learner, self.details, self.changed)

    def get_evaluator_hash(self, metric: str) -> str | None:
        """Look up the hash of the code that computed a metric.

        Args:
            metric: A name in `metrics`.

        Returns:
            The hash, or None if it was not recorded.
        """
        return self.evaluators.get(split_metric_name(metric)[0])

    def is_truncated(self, metric: str) -> bool:
        """Test whether the ranking is too short for a metric.

        Args:
            metric: A name in `metrics`.

        Returns:
            Whether the ranking is external and ends before the last rank that `metric` reads.
        """
        _, cutoff, is_new_only = split_metric_name(metric)
        required_depth = self.candidates - 1
        if cutoff and not is_new_only:
            required_depth = min(required_depth, cutoff)
        return self.external and self.details.get("depth", required_depth) < required_depth

    @property
    def size_summary(self) -> str:
        """The query and candidate counts, for display."""
        exclusion_note = f" ({self.left_out:,} more have no relevant item)" if self.left_out else ""
        return f"{self.queries:,} queries{exclusion_note}, {self.candidates:,} candidates"

    def format_metric_name(self, metric: str) -> str:
        """Format a metric's name for a table header.

        Args:
            metric: A name in `metrics`.

        Returns:
            The name, with a direction marker if lower is better.
        """
        return format_metric_label(metric, metric in self.lower_is_better)

    def describe_copies(self) -> str | None:
        """Return a sentence that reports `copies` and the compared inputs, or None if it is 0."""
        if not self.copies:
            return None
        verb_phrase = "is an exact copy" if self.copies == 1 else "are exact copies"
        return (
            f"{self.copies:,} of {self.queries:,} queries {verb_phrase} of {self.fit_on} items "
            f"(identical {'+'.join(self.features)}), which can inflate the scores."
        )


def describe_approximation(
    learner_name: str, details: dict[str, Any], changed_keys: list[str]
) -> list[str]:
    """Describe a landmark approximation that a learner selected automatically.

    Args:
        learner_name: The learner's name.
        details: The values that the learner reports about its fit.
        changed_keys: The `component.parameter` keys that have non-default values.

    Returns:
        One label with the landmark count, or none if the fit was exact or the user set the count.
    """
    landmark_count = details.get("landmarks")
    if not isinstance(landmark_count, int) or f"{learner_name}.landmarks" in changed_keys:
        return []
    return [f"{landmark_count:,} landmarks"]


def format_setting_value(value: Any) -> str:
    """Format the recorded parameter `value` in `--set` syntax."""
    if isinstance(value, list):
        return "+".join(map(format_setting_value, value))
    return value if isinstance(value, str) else json.dumps(value)


def format_settings(
    params: Mapping[str, Mapping[str, Any]], changed_keys: Iterable[str]
) -> list[str]:
    """Format the non-default parameters of a run.

    Args:
        params: The recorded parameter values, by component.
        changed_keys: The `component.parameter` keys that have non-default values.

    Returns:
        A `parameter=value` string for each of `changed_keys`.
    """
    settings = []
    for key in changed_keys:
        component_name, _, param_name = key.rpartition(".")
        settings.append(f"{param_name}={format_setting_value(params[component_name][param_name])}")
    return settings


def save_result(
    result: Result, results_directory: Path, attachments: Mapping[str, tuple[str, bytes]]
) -> Path:
    """Write a result's attachments and then its record, so that a record is always complete.

    Args:
        result: The result to store.
        results_directory: The output directory.
        attachments: The file suffix and the content of each attachment, by role.

    Returns:
        The path of the JSON record.

    Raises:
        WriteError: A file cannot be written.
    """
    slug = re.sub("[^a-z0-9]+", "-", f"{result.title[:40]} {result.method}".lower())
    stem = f"{slug[:100].strip('-')}-{result.key[:16]}"
    attachment_names = {
        role: files.write_attachment(results_directory, stem, suffix, content)
        for role, (suffix, content) in attachments.items()
    }
    path = results_directory / f"{stem}.json"
    _write_record(result.model_copy(update={"files": attachment_names}), path)
    return path


def _write_record(result: Result, path: Path) -> None:
    files.write_atomic(path, f"{result.model_dump_json(indent=1)}\n".encode())


def read_result(path: Path) -> Result:
    """Read one stored result.

    Args:
        path: The JSON record.

    Returns:
        The result. Its attachments are not verified.

    Raises:
        CbenchError: The file is unreadable, is not a valid result, or has a newer format.
    """
    try:
        record = json.loads(path.read_bytes())
        files.validate_format_version(path, "result", record["format"], RESULT_FORMAT)
        result = Result.model_validate(record)
        result._path = path.absolute()
        return result
    except OSError, ValueError, LookupError, TypeError, RecursionError:
        raise CbenchError(
            f"{path} is corrupt or not a result. Repeat the run, or remove the file."
        ) from None


def find_result(
    results_directory: Path, key: str, stored_results: list[Result] | None = None
) -> tuple[Result, Path] | None:
    """Look up a stored result for reuse, and update its `confirmed` time if necessary.

    Args:
        results_directory: The directory to search, excluding subdirectories.
        key: The result's key.
        stored_results: The value of `load_directory_results(results_directory)`. A caller that
            looks up many keys passes it to avoid repeated reads.

    Returns:
        The result and its path, or None if it is missing or one of its files is corrupt.
    """
    for path in sorted(results_directory.glob(f"[!.]*-{key[:16]}.json")):
        try:
            result = read_result(path)
            for attachment_name in result.files.values():
                files.read_attachment(results_directory, attachment_name)
        except CbenchError:
            logger.warning("The stored result %s is incomplete or corrupt. Recomputing it.", path)
            continue
        if result.key == key:
            stored_results = stored_results or load_directory_results(results_directory)
            return _confirm_result(result, path, stored_results), path
    return None


def load_directory_results(results_directory: Path) -> list[Result]:
    """Return the valid results in `results_directory`, excluding subdirectories."""
    return _read_results(results_directory.glob("[!.]*.json"), logger.debug)


def _confirm_result(result: Result, path: Path, stored_results: list[Result]) -> Result:
    """Set `result.confirmed` to now if one of `stored_results` is later and used different code.

    After a code change is reverted, leaderboards must treat the reused result as the newer one.
    """
    later_results = (
        stored_result
        for stored_result in stored_results
        if stored_result.confirmed > result.confirmed
    )
    if any(_has_version_conflict(result, later_result) for later_result in later_results):
        result = result.model_copy(update={"confirmed": datetime.now(UTC)})
        try:
            _write_record(result, path)
        except OSError as error:
            logger.warning(
                "%s Until the file is updated, leaderboards treat it as outdated.", error
            )
    return result


def _has_version_conflict(result: Result, other_result: Result) -> bool:
    """Return whether `result` and `other_result` used different versions of the same package."""
    versions = result.code | result.versions
    other_versions = other_result.code | other_result.versions
    return any(versions.get(name, version) != version for name, version in other_versions.items())


def _read_results(paths: Iterable[Path], log_error: Callable[[str], None]) -> list[Result]:
    results = []
    for path in sorted(paths):
        if path.name == MODEL_RECORD_NAME:
            continue
        try:
            results.append(read_result(path))
        except CbenchError as error:
            log_error(str(error))
    return results


def load_results(folder: str | Path = "results") -> list[Result]:
    """Load all stored results. A corrupt file is skipped with a warning.

    Args:
        folder: The directory to search, including subdirectories.

    Returns:
        The results, sorted by path.
    """
    return _read_results(files.expand_path(folder).rglob("[!.]*.json"), logger.warning)


def load_scored_results(results_directory: str | Path) -> list[Result]:
    """Load the stored results that have metrics, which excludes submissions.

    Args:
        results_directory: The directory to search, including subdirectories.

    Returns:
        The results, sorted by path.

    Raises:
        CbenchError: No result has metrics.
    """
    scored_results = [result for result in load_results(results_directory) if result.metrics]
    if not scored_results:
        raise CbenchError(
            f"{results_directory} contains no result with metrics. "
            "Use `cbench run` first, or check --results."
        )
    return scored_results
