"""The ranking metrics."""

import cbench


@cbench.hookimpl
def cbench_evaluators() -> list[cbench.Evaluator]:
    """Return the declarations of the built-in metrics."""
    return [
        cbench.Evaluator(
            "hit",
            "cbench_metrics.values:compute_hit",
            "1 if the top k contains a relevant item.",
            chance="cbench_metrics.chance:compute_hit",
        ),
        cbench.Evaluator(
            "recall",
            "cbench_metrics.values:compute_recall",
            "The fraction of the relevant items that are in the top k.",
            chance="cbench_metrics.chance:compute_recall",
        ),
        cbench.Evaluator(
            "precision",
            "cbench_metrics.values:compute_precision",
            "The number of relevant items in the top k, divided by k.",
            chance="cbench_metrics.chance:compute_precision",
        ),
        cbench.Evaluator(
            "map",
            "cbench_metrics.values:compute_average_precision",
            "The sum of the precisions at the relevant ranks, divided by the relevant item count.",
            cutoff="optional",
            chance="cbench_metrics.chance:compute_average_precision",
        ),
        cbench.Evaluator(
            "mrr",
            "cbench_metrics.values:compute_reciprocal_rank",
            "The reciprocal of the rank of the first relevant item.",
            cutoff="optional",
            chance="cbench_metrics.chance:compute_reciprocal_rank",
        ),
        cbench.Evaluator(
            "ndcg",
            "cbench_metrics.values:compute_ndcg",
            "Normalised discounted cumulative gain. The gain is the grade or shared-concept count.",
            cutoff="optional",
            chance="cbench_metrics.chance:compute_ndcg",
        ),
        cbench.Evaluator(
            "infap",
            "cbench_metrics.inferred:compute_infap",
            "Average precision, inferred from a sampled pool, as in trec_eval.",
            cutoff="none",
        ),
        cbench.Evaluator(
            "xinfap",
            "cbench_metrics.inferred:compute_xinfap",
            "Inferred AP from a stratified pool, as in NIST's sample_eval with the result size k.",
        ),
        cbench.Evaluator(
            "coverage",
            "cbench_metrics.values:compute_coverage",
            "The fraction of the candidates that are in any query's top k.",
            input="top",
            unit="run",
        ),
        cbench.Evaluator(
            "concept-map",
            "cbench_metrics.values:compute_concept_precision",
            "The detector's average precision for each concept, on the evaluated shots.",
            input="concepts",
            unit="concept",
            cutoff="optional",
            chance="cbench_metrics.chance:compute_concept_precision",
        ),
    ]
