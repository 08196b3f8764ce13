"""Evaluates an external ranking by the runner's rules, and stores it as a result."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy import polars as pl

from cbench.data.ground_truth import GroundTruth
from cbench.data.loading import build_task, resolve_dataset
from cbench.errors import CbenchError, format_names
from cbench.evaluation.metric_accumulator import MetricAccumulator
from cbench.evaluation.metrics import Metric
from cbench.evaluation.scoring import Scores
from cbench.formats.score_files import ReadOptions, read_ranking
from cbench.registry.plugin_registry import Registry
from cbench.runner.run_data import resolve_split
from cbench.runner.runner import Run
from cbench.runtime import files
from cbench.runtime.arrays import Int64Array
from cbench.runtime.digests import hash_json, serialise_params
from cbench.runtime.output_paths import validate_output_directory
from cbench.runtime.validation import validate_seed
from cbench.store import value_files
from cbench.store.code_fingerprint import CodeFingerprint
from cbench.store.results import Result, load_results, read_result, save_result

logger = logging.getLogger("cbench")


def store_ranking(
    ranking: str | Path,
    name: str,
    *,
    dataset: str | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    params: Mapping[str, Any] | None = None,
    metrics: Sequence[str] = (),
    seed: int = 0,
    format: str = "auto",
    delimiter: str | None = None,
    header: bool | None = None,
    results: str | Path = "results",
    plugins: Iterable[object] = (),
) -> Run:
    """Evaluate a ranking file on a dataset and store the result, like `cbench score --name`.

    Args:
        ranking: The ranking file, in any format that `score` reads.
        name: The method name to show in leaderboards.
        dataset: The dataset name. By default it is detected from `data`.
        data: The dataset directory.
        split: The evaluated split. The default is `val` if the dataset has one, or else `test`.
        params: The dataset's parameters, as for `--set`.
        metrics: The metric names. The default is the dataset's metrics.
        seed: A label that distinguishes repeated runs of the same method.
        format: `auto`, `trec`, `lists` or `long`.
        delimiter: The cell delimiter, or None to detect it.
        header: Whether the file starts with a header, or None to detect it.
        results: The results directory.
        plugins: Plugins to load in addition to the installed ones.

    Returns:
        The stored result and its path.

    Raises:
        CbenchError: An argument or the file is invalid, the split has no ground truth, or a
            different ranking is already stored with this `name` and `seed`.
    """
    validate_seed(seed)
    name = name.strip()
    if not name:
        raise CbenchError("--name is empty. Pass the name that the leaderboard should show.")
    ranking_path = files.expand_path(ranking)
    results_directory = files.expand_path(results)
    validate_output_directory(results_directory, "--results")
    registry = Registry(plugins)
    data_directory = None if data is None else files.expand_path(data)
    dataset_component, dataset_params = resolve_dataset(
        registry, dataset, data_directory, params or {}
    )
    task = build_task(dataset_component, data_directory, dataset_params)
    split = resolve_split(task, data_directory, split)
    truth = GroundTruth.from_split(task, task.splits[split])
    split_label = f"the {split} split of {task.title}"
    judged_queries = truth.get_judged_queries()
    if not judged_queries:
        raise CbenchError(f"There is no ground truth in {split_label}. Choose another --split.")
    requested_names = [metrics] if isinstance(metrics, str) else metrics
    selected_metrics = _select_metrics(requested_names, dataset_component.metrics, truth, registry)
    read_options = ReadOptions(format, delimiter, header)
    rankings = read_ranking(ranking_path, truth.queries, truth.candidates, read_options)
    columns_by_query = _convert_to_columns(rankings, truth, ranking_path, split_label)
    accumulator = MetricAccumulator(truth, selected_metrics, include_chance=False)
    for query, columns in columns_by_query.items():
        accumulator.add_ranking(query, columns)
    metric_values = [accumulator.compute_metric(metric) for metric in selected_metrics]

    ranking_hash = hash_json({query: rankings.get(query, []) for query in judged_queries})
    identity = (True, truth.fingerprint, name, seed)
    _validate_no_conflict(results_directory, identity, ranking_hash)
    registrations = [
        registry.get_registration(type(metric.evaluator), metric.evaluator.name)
        for metric in selected_metrics
    ]
    evaluator_hashes = CodeFingerprint.from_registrations(
        registrations, registry.module_names
    ).evaluator_hashes
    timestamp = datetime.now(UTC)
    result = Result(
        key=hash_json(
            [identity, ranking_hash, sorted(map(str, selected_metrics)), evaluator_hashes]
        ),
        created=timestamp,
        confirmed=timestamp,
        dataset=dataset_component.name,
        title=task.title,
        synthetic=task.synthetic,
        split=split,
        task=truth.fingerprint,
        features={},
        links=None,
        learner=name,
        kernels=[],
        params={dataset_component.name: serialise_params(dataset_params)},
        changed=[],
        seed=seed,
        device="cpu",
        backend="torch",
        metrics={str(entry.metric): float(entry.values.mean()) for entry in metric_values},
        chance={},
        counts={str(entry.metric): len(entry.ids) for entry in metric_values},
        queries=len(judged_queries),
        left_out=len(truth.queries) - len(judged_queries),
        candidates=len(truth.candidates),
        details={
            "ranking": ranking_hash,
            "depth": max(len(columns) for columns in columns_by_query.values()),
            "unranked": sum(not len(columns) for columns in columns_by_query.values()),
        },
        timings={},
        peak_memory=0,
        code={},
        versions={"cbench-video": version("cbench-video")},
        hardware={},
        external=True,
        evaluators=evaluator_hashes,
        lower_is_better=[str(metric) for metric in selected_metrics if metric.lower_is_better],
    )
    path = save_result(result, results_directory, value_files.serialise_values(metric_values))
    return Run(read_result(path), path, cached=False)


def _select_metrics(
    requested_names: Sequence[str],
    default_names: Sequence[str],
    truth: GroundTruth,
    registry: Registry,
) -> list[Metric]:
    """Return the requested metrics, or else the default metrics that a ranking supports."""
    metrics_by_name = {}
    for name in requested_names or default_names:
        metric = Metric.from_name(name, registry)
        if metric.supports_ranking(truth):
            metrics_by_name[str(metric)] = metric
        elif requested_names:
            raise CbenchError(
                f"{metric} cannot be computed from a ranking on this split. Remove that metric."
            )
    if not metrics_by_name:
        raise CbenchError(
            f"No default metric of this dataset ({', '.join(default_names)}) can be computed "
            "from a ranking. Pass --metric."
        )
    return list(metrics_by_name.values())


def _convert_to_columns(
    rankings: Mapping[str, list[str]], truth: GroundTruth, path: Path, split_label: str
) -> dict[str, Int64Array]:
    """Return the ranking of each judged query as candidate indices, without the query itself."""
    hint = "Check --data, --dataset and --split, and use the dataset's ids."
    if rankings.keys().isdisjoint(truth.queries):
        raise CbenchError(
            f"{path} has no query of {split_label}: it has {format_names(rankings)}. {hint}"
        )
    if unknown_queries := rankings.keys() - truth.queries:
        query_names = format_names(unknown_queries)
        logger.info("Ignoring the queries that are not in %s: %s.", split_label, query_names)
    ids_by_query = {
        query: [item_id for item_id in rankings.get(query, ()) if item_id != query]
        for query in truth.get_judged_queries()
    }
    if unknown_ids := set().union(*ids_by_query.values()) - truth.column_by_id.keys():
        raise CbenchError(
            f"{path} ranks ids that are not candidates of {split_label}: "
            f"{format_names(unknown_ids)}. {hint}"
        )
    if unranked_queries := [query for query, ids in ids_by_query.items() if not ids]:
        query_names = format_names(unranked_queries)
        logger.info("%s has no ranking for %s, so each scores 0.", path, query_names)
    return {query: truth.get_columns(ids) for query, ids in ids_by_query.items()}


def _validate_no_conflict(
    results_directory: Path, identity: tuple[bool, str, str, int], ranking_hash: str
) -> None:
    """Raise CbenchError if a stored result has this `identity` and a different `ranking_hash`."""
    for result in load_results(results_directory):
        stored_identity = (result.external, result.task, result.learner, result.seed)
        if stored_identity == identity and result.details.get("ranking") != ranking_hash:
            raise CbenchError(
                f"{result.path} contains another ranking named {result.learner!r}. Use another "
                "--name, use another --seed for a repeat of that method, or remove that file."
            )


def load_scores(result: Result) -> Scores:
    """Load the stored values of an external result.

    Args:
        result: A result that `store_ranking` stored.

    Returns:
        Its values, in the form that `cbench.score` returns.
    """
    table = pl.read_parquet(result.get_attachment_path("values"), glob=False).filter(unit="query")
    values_by_metric = {
        str(metric): dict(rows["id", "value"].iter_rows())
        for (metric,), rows in table.partition_by("metric", as_dict=True).items()
    }
    return Scores(
        metrics=result.metrics,
        queries=result.queries,
        left_out=result.left_out,
        unranked=result.details["unranked"],
        forms=(result.method, result.dataset_label),
        values=values_by_metric,
    )
