"""Converts a model's scores to the inputs of metrics, one block of queries at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cbench.data.ground_truth import GroundTruth, ListGroundTruth, RelevantPairs
from cbench.data.labels import Labels
from cbench.data.tie_breaking import hash_ids, sort_candidates
from cbench.errors import CbenchError
from cbench.evaluation import ranking
from cbench.evaluation.metric_accumulator import MetricAccumulator
from cbench.evaluation.metrics import Metric
from cbench.evaluation.ranks import Detections, RankBatch, join_rank_batches
from cbench.runtime.arrays import FloatArray, Int64Array, UInt64Array

MAX_BLOCK_QUERIES = 512
MAX_BLOCK_SCORES = 1 << 23
# A matrix product is up to a third slower if its row count is not a multiple of the SIMD width.
SIMD_WIDTH = 16
# Up to this mean number of relevant items, counting the higher scores is faster than sorting.
MAX_COUNTED_LIST_LENGTH = 128


def get_query_blocks(query_count: int, candidate_count: int) -> list[slice]:
    """Partition the queries into blocks, so that the full score matrix is never allocated.

    Args:
        query_count: The number of queries.
        candidate_count: The number of scores per query.

    Returns:
        Consecutive slices that cover all the queries.
    """
    block_size = max(1, min(MAX_BLOCK_QUERIES, MAX_BLOCK_SCORES // candidate_count))
    if block_size >= SIMD_WIDTH:
        block_size -= block_size % SIMD_WIDTH
    return [
        slice(start, min(start + block_size, query_count))
        for start in range(0, query_count, block_size)
    ]


class RankingAccumulator(MetricAccumulator):
    """Ranks candidates by a learner's scores, and accumulates the metrics of those rankings.

    Args:
        truth: The ground truth of the evaluated split.
        metrics: The metrics to compute. Concept metrics are ignored.
        seed: The seed for tie-breaking.
        learner_name: The learner's name, for error messages.
        depth: The minimum number of top items to store per query, for `get_top_ids`.
    """

    def __init__(
        self,
        truth: GroundTruth,
        metrics: Sequence[Metric],
        seed: int,
        learner_name: str,
        depth: int = 0,
    ) -> None:
        super().__init__(truth, metrics, depth)
        self._seed = seed
        self._learner_name = learner_name
        self._candidate_hashes = hash_ids(truth.candidates, seed, "candidate")

    def add_scores(self, queries: Sequence[str], scores: Any) -> None:
        """Rank the candidates for a block of queries.

        Args:
            queries: The query ids.
            scores: The learner's (queries, candidates) scores, as an array or a tensor.

        Raises:
            CbenchError: `scores` has the wrong shape or dtype, or contains NaN.
        """
        scores = validate_scores(scores, queries, self._truth.candidates, self._learner_name)
        query_hashes = hash_ids(queries, self._seed, "query")
        for new_only, depth in self._depths.items():
            if depth:
                block = self._create_block(queries, scores, query_hashes, new_only)
                top_columns = block.select_top(depth).astype(np.int32)
                for query, columns in zip(queries, top_columns, strict=True):
                    self._top_columns[query, new_only] = columns
        for new_only, evaluator in self._rank_evaluators.items():
            for batch in self._compute_ranks(queries, scores, query_hashes, new_only):
                evaluator.add_batch(batch)

    def _create_block(
        self, queries: Sequence[str], scores: FloatArray, query_hashes: UInt64Array, new_only: bool
    ) -> ranking.ScoreBlock:
        mask = self._truth.get_candidate_mask(queries, new_only)
        query_columns = self._truth.get_columns(queries)
        return ranking.ScoreBlock(scores, query_hashes, self._candidate_hashes, mask, query_columns)

    def _compute_ranks(
        self, queries: Sequence[str], scores: FloatArray, query_hashes: UInt64Array, new_only: bool
    ) -> list[RankBatch]:
        """Return the ranks of the relevant items of `queries`, by counting or by sorting."""
        if isinstance(self._truth, ListGroundTruth):
            pairs = self._truth.get_relevant_pairs(queries, new_only)
            pair_counts = np.bincount(pairs.rows, minlength=len(queries))
            if pair_counts.mean() <= MAX_COUNTED_LIST_LENGTH:
                block = self._create_block(queries, scores, query_hashes, new_only)
                return [_rank_by_counting(queries, block, pairs, pair_counts)]
        gains = self._truth.compute_gains(queries, new_only)

        def sort_row(row: int) -> RankBatch:
            columns = sort_candidates(
                scores[row], gains[row], query_hashes[row], self._candidate_hashes
            )
            return self._build_rank_batch(queries[row], columns, gains[row], new_only)

        def sort_rows(rows: slice) -> list[RankBatch]:
            return [sort_row(row) for row in range(len(queries))[rows]]

        return [batch for chunk in ranking.map_row_chunks(sort_rows, scores) for batch in chunk]


def _rank_by_counting(
    queries: Sequence[str], block: ranking.ScoreBlock, pairs: RelevantPairs, pair_counts: Int64Array
) -> RankBatch:
    """Return the ranks of `pairs` in `block`, whose candidate mask must have a single row."""
    ranks = block.compute_ranks(pair_counts, pairs.columns)
    order = np.argsort(pairs.rows * len(block.candidate_hashes) + ranks)
    mask = block.candidate_mask[0]
    is_candidate = (block.query_columns >= 0) & mask[block.query_columns]
    ranking_lengths = np.count_nonzero(mask) - is_candidate
    return RankBatch(
        queries, pair_counts, ranks[order], pairs.gains[order], pairs.grade_counts, ranking_lengths
    )


def build_detections(
    scores: FloatArray, scored_concepts: Sequence[str], labels: Labels, seed: int
) -> Detections:
    """Build the input of concept metrics from a detector's scores.

    Args:
        scores: (shots, scored concepts) the detector's scores.
        scored_concepts: The concept of each column of `scores`. All shots score 0 for a concept
            that has no column.
        labels: The labels of the evaluated shots.
        seed: The seed for tie-breaking.

    Returns:
        The detections of each concept that is present in `labels`.
    """
    labels = labels.drop_absent_concepts()
    column_by_concept = {concept: column for column, concept in enumerate(scored_concepts)}
    concept_scores = np.zeros((len(labels.concepts), len(labels.ids)), scores.dtype)
    shot_hashes = hash_ids(labels.ids, seed, "candidate")
    concept_hashes = hash_ids(labels.concepts, seed, "concept")
    batches = []
    for row, concept in enumerate(labels.concepts):
        if concept in column_by_concept:
            concept_scores[row] = scores[:, column_by_concept[concept]]
        gains = labels.shots[:, row].astype(np.int16)
        order = sort_candidates(concept_scores[row], gains, concept_hashes[row], shot_hashes)
        batches.append(RankBatch.from_gains(concept, gains.take(order), gains))
    _, ranks = join_rank_batches(batches)
    return Detections(labels.concepts, concept_scores, labels.shots.T.copy(), ranks)


def validate_scores(
    scores: Any,
    queries: Sequence[str],
    candidates: Sequence[str],
    learner_name: str,
    requirement: str = "Its score method must return one number for each query and candidate",
) -> FloatArray:
    """Validate a learner's scores, and convert them to floats.

    Args:
        scores: An array, a tensor or nested lists.
        queries: The id of each row.
        candidates: The id of each column.
        learner_name: The learner's name, for error messages.
        requirement: The sentence that describes the expected shape in an error message.

    Returns:
        A C-contiguous (queries, candidates) array of float32 or float64.

    Raises:
        CbenchError: `scores` has the wrong shape or dtype, or contains NaN.
    """
    if hasattr(scores, "detach"):
        scores = scores.detach().cpu()
        scores = scores.float() if scores.is_floating_point() and scores.itemsize < 4 else scores
    expected_shape = (len(queries), len(candidates))
    try:
        raw_scores = np.asarray(scores)
    except ValueError:
        raw_scores = np.asarray(scores, object)
    if raw_scores.shape != expected_shape or raw_scores.dtype.kind not in "fiub":
        raise CbenchError(
            f"The learner {learner_name!r} returned {raw_scores.dtype} scores of the shape "
            f"{raw_scores.shape}. {requirement}: {expected_shape}."
        )
    dtype = np.float32 if raw_scores.dtype == np.float32 else np.float64
    needs_copy = raw_scores.dtype != dtype or not raw_scores.flags.c_contiguous
    float_scores: FloatArray = np.empty(expected_shape, dtype) if needs_copy else raw_scores

    def convert_and_detect_nan(rows: slice) -> bool:
        if needs_copy:
            float_scores[rows] = raw_scores[rows]
        return bool(np.isnan(float_scores[rows].max(initial=0)))

    if any(ranking.map_row_chunks(convert_and_detect_nan, raw_scores)):
        row, column = np.argwhere(np.isnan(float_scores))[0]
        raise CbenchError(
            f"The learner {learner_name!r} scored {queries[row]!r} against {candidates[column]!r} "
            "as NaN. Nothing was stored. Check its parameters, or fix its plugin."
        )
    return float_scores
