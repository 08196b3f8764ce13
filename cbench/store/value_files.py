"""Writes and reads the Parquet attachment that contains a result's values per query or concept."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose
from typing import Any

import numpy as np
import polars as pl

from cbench.errors import CbenchError
from cbench.evaluation.metrics import MetricValues
from cbench.runtime.arrays import Float64Array
from cbench.store.results import Result


def serialise_values(metric_values: Sequence[MetricValues]) -> dict[str, tuple[str, bytes]]:
    """Serialise `metric_values` as the `attachments` argument of `save_result`."""
    frames = []
    for entry in metric_values:
        columns = {
            "metric": str(entry.metric),
            "unit": entry.metric.evaluator.unit,
            "id": entry.ids,
            "value": entry.values,
        }
        frames.append(pl.DataFrame(columns))
    buffer = io.BytesIO()
    pl.concat(frames).write_parquet(buffer)
    return {"values": (".parquet", buffer.getvalue())}


@dataclass(frozen=True)
class MetricSample:
    """The values of one metric, for one or more seeds.

    Attributes:
        unit: "query", "concept" or "run".
        ids: The sorted ids of the queries or concepts.
        values: The metric's values, (seeds, ids).
    """

    unit: str
    ids: pl.Series
    values: Float64Array

    @property
    def is_testable(self) -> bool:
        """Whether a significance test is possible. A run-level metric has no sample variance."""
        return len(self.ids) > 1


class ValueFiles:
    """The values of several results, read in one scan, which is twice as fast as separate reads.

    Args:
        results: The results whose attachments to read.
        metrics: The names of the metrics to load.
    """

    def __init__(self, results: Iterable[Result], metrics: Sequence[str]) -> None:
        self._paths_by_key: dict[str, str] = {}
        results_by_key = {result.key: result for result in results}
        for key, result in results_by_key.items():
            # A corrupt file is reported only if `get_sample` requests its values.
            with suppress(CbenchError):
                self._paths_by_key[key] = result.get_attachment_path("values").as_posix()
        self._partitions: dict[tuple[Any, ...], pl.DataFrame] = {}
        if paths := sorted(set(self._paths_by_key.values())):
            scan = pl.scan_parquet(paths, glob=False, include_file_paths="file")
            frame = scan.filter(pl.col("metric").is_in(metrics)).collect()
            self._partitions = frame.partition_by("file", "metric", as_dict=True)

    def _get_result_sample(self, result: Result, metric: str) -> MetricSample:
        path = self._paths_by_key.get(result.key) or result.get_attachment_path("values").as_posix()
        partition = self._partitions.get((path, metric))
        if partition is None or not isclose(
            partition["value"].to_numpy().mean(), result.metrics[metric], abs_tol=1e-12
        ):
            raise CbenchError(
                f"{result.path} is corrupt: its {metric} is not the mean of its values. "
                "Repeat the run with --force."
            )
        ids = partition["id"]
        values = partition["value"].to_numpy()
        if not ids.is_sorted():
            values = values[ids.arg_sort()]
            ids = ids.sort()
        return MetricSample(partition["unit"][0], ids, values[None])

    def get_sample(self, seed_results: Sequence[Result], metric: str) -> MetricSample:
        """Stack the values of a metric over seeds.

        Args:
            seed_results: Results that differ only in their seeds.
            metric: The metric's name.

        Returns:
            A sample with one row for each result.

        Raises:
            CbenchError: A result is corrupt, or the results have values for different ids.
        """
        samples = [self._get_result_sample(result, metric) for result in seed_results]
        validate_paired_samples(samples, metric, seed_results[0])
        values = np.vstack([sample.values for sample in samples])
        return MetricSample(samples[0].unit, samples[0].ids, values)


def validate_paired_samples(samples: Sequence[MetricSample], metric: str, result: Result) -> None:
    """Check that samples have the same ids. A change to a metric's plugin can alter them.

    Args:
        samples: The samples to compare.
        metric: The metric's name, for the error message.
        result: The result that the error message identifies.

    Raises:
        CbenchError: The ids differ.
    """
    if not all(sample.ids.equals(samples[0].ids) for sample in samples[1:]):
        raise CbenchError(
            f"{result.path} has {metric} for different {pluralise_unit(samples[0].unit)} than the "
            "results that it is compared with. Repeat the runs."
        )


def pluralise_unit(unit: str) -> str:
    """Return the plural of `unit`, which is "query", "concept" or "run"."""
    return "queries" if unit == "query" else f"{unit}s"
