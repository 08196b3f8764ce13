"""Evaluates a ranking file against a ground-truth file."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cbench.errors import CbenchError, format_names
from cbench.evaluation.judged_run import JudgedRun
from cbench.evaluation.metrics import Metric
from cbench.evaluation.ranks import Ranks, Top
from cbench.formats.pairs import decode_id
from cbench.formats.score_files import ReadOptions, read_ranking_and_truth
from cbench.registry.components import RELEVANCE_METRICS
from cbench.registry.plugin_registry import Registry
from cbench.runtime.files import expand_path

logger = logging.getLogger("cbench")

QRELS_METRICS = ("map", "precision@10", "recall@100", "mrr", "ndcg@10", "infap")
LIST_METRICS = tuple(name for name in RELEVANCE_METRICS if ":" not in name)
# NIST's result sizes for the ad-hoc search task and the concept detection task.
SEARCH_RESULT_SIZE = 1000
CONCEPT_RESULT_SIZE = 2000


class JudgedRankings(Protocol):
    """Rankings joined with their ground truth, as a source of evaluator inputs."""

    @property
    def queries(self) -> list[str]:
        """The ids of the queries that have a relevant item."""

    @property
    def ranks(self) -> Ranks:
        """The ranks of the relevant items."""

    def build_top(self, k: int | None) -> Top:
        """Return the first `k` ids of each ranking, or all of them if `k` is None."""


@dataclass(frozen=True)
class Scores:
    """The result of `score` or `score_rankings`.

    Attributes:
        metrics: The mean of each metric, by name.
        queries: The number of evaluated queries.
        left_out: The number of queries that were excluded because their relevance list is empty.
            A topic in qrels is never excluded.
        unranked: The number of evaluated queries without a ranking. Each scores 0.
        forms: The formats in which the ranking and the ground truth were read.
        values: The per-query values, by metric name and then by query id.
    """

    metrics: dict[str, float]
    queries: int
    left_out: int
    unranked: int
    forms: tuple[str, str]
    values: dict[str, dict[str, float]]


def score(
    ranking: str | Path,
    truth: str | Path,
    *,
    metrics: Sequence[str] = (),
    format: str = "auto",
    delimiter: str | None = None,
    header: bool | None = None,
    plugins: Iterable[object] = (),
) -> Scores:
    """Evaluate a ranking file against a ground-truth file, like `cbench score --truth`.

    Args:
        ranking: A TREC run, a submission, a long-format table or ranx's JSON.
        truth: Qrels, relevance lists, a long-format table or ranx's JSON.
        metrics: The metric names. The default depends on the format of `truth`.
        format: `auto`, `trec`, `lists` or `long`, or one for each file, as in `lists,long`.
        delimiter: The cell delimiter of each text file that contains it, or None to detect it.
        header: Whether the files start with a header, or None to apply the header rule.
        plugins: Plugins to load in addition to the installed ones.

    Returns:
        The mean and the per-query values of each metric.

    Raises:
        CbenchError: A file or an option is invalid, or the format of a file is ambiguous.
    """
    registry = Registry(plugins)
    requested_metrics = parse_ranking_metrics(metrics, registry)
    options = ReadOptions(format, delimiter, header)
    run, judgements = read_ranking_and_truth(expand_path(ranking), expand_path(truth), options)
    judged_run = JudgedRun.from_pairs(run, judgements)
    # trec_eval scores a topic without relevant items as 0. The CBVRP challenge excludes it.
    queries = (
        sorted(map(decode_id, judgements.queries)) if judgements.is_pool else judged_run.queries
    )
    if not queries:
        raise CbenchError(f"{truth} has no query with a relevant item. Check --truth.")
    if unranked_queries := set(queries) - set(map(decode_id, run.queries)):
        formatted_ids = format_names(unranked_queries)
        logger.info("%s has no ranking for %s, so each scores 0.", ranking, formatted_ids)
    selected_metrics = requested_metrics or parse_ranking_metrics(
        _get_default_metrics(judged_run), registry
    )
    means, values = compute_metrics(selected_metrics, judged_run, queries)
    if judged_run.queries and not len(judged_run.ranks.rank):
        logger.info("%s ranks no relevant item. Check that both files use the same ids.", ranking)
    return Scores(
        metrics=means,
        queries=len(queries),
        left_out=len(judgements.queries) - len(queries),
        unranked=len(unranked_queries),
        forms=(run.layout.value, judgements.layout.value),
        values=values,
    )


def parse_ranking_metrics(names: Sequence[str], registry: Registry) -> list[Metric]:
    """Parse the names of metrics that need only a ranking and its ground truth.

    Args:
        names: The metric names, or a single name.
        registry: The registry in which to look up the evaluators.

    Returns:
        The metrics.

    Raises:
        CbenchError: A name is invalid, or a metric needs a training split or a detector.
    """
    names = [names] if isinstance(names, str) else names
    metrics = [Metric.from_name(name, registry) for name in names]
    for metric in metrics:
        if metric.new_only or metric.evaluator.input == "concepts":
            raise CbenchError(
                f"The metric {metric} requires a training split or a concept detector. "
                "Use `cbench run`."
            )
    return metrics


def _get_default_metrics(judged_run: JudgedRun) -> Sequence[str]:
    if judged_run.truth.stratum is not None:
        is_concept_run = (judged_run.ranks.candidates > SEARCH_RESULT_SIZE).any()
        return [f"xinfap@{CONCEPT_RESULT_SIZE if is_concept_run else SEARCH_RESULT_SIZE}"]
    return QRELS_METRICS if judged_run.truth.is_pool else LIST_METRICS


def compute_metrics(
    metrics: Sequence[Metric], rankings: JudgedRankings, queries: Sequence[str]
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """Compute the `metrics` and `values` attributes of `Scores`.

    Args:
        metrics: The metrics to compute.
        rankings: The rankings and their ground truth.
        queries: The queries to average over. A query not in `rankings.queries` scores 0.

    Returns:
        The mean of each metric, and the values of each per-query metric by query id.

    Raises:
        CbenchError: An evaluator returns invalid values.
    """
    means = {}
    values = {}
    # Copying a dictionary is faster than building it.
    zero_by_query = dict.fromkeys(queries, 0.0)
    for metric in metrics:
        value_by_id = zero_by_query.copy() if metric.evaluator.unit == "query" else {}
        if rankings.queries:
            evaluator_input = _build_input(metric, rankings)
            result = metric.compute_values(evaluator_input, rankings.queries, include_chance=False)
            value_by_id.update(zip(result.ids, result.values.tolist(), strict=True))
        if metric.evaluator.unit == "query":
            values[str(metric)] = value_by_id
        means[str(metric)] = sum(value_by_id.values()) / max(len(value_by_id), 1)
    return means, values


def _build_input(metric: Metric, rankings: JudgedRankings) -> Ranks | Top:
    if metric.evaluator.input == "ranks":
        return rankings.ranks
    top = rankings.build_top(metric.k)
    logger.info("For %s, the candidates are the %d ids in the input.", metric, top.candidates)
    return top
