"""The pytrec_eval measure for each cbench metric that needs only a ranking and its truth."""

TREC_MEASURES = {
    "map": "map",
    "map@10": "map_cut_10",
    "precision@10": "P_10",
    "recall@20": "recall_20",
    "hit@5": "success_5",
    "mrr": "recip_rank",
    "ndcg": "ndcg",
    "ndcg@10": "ndcg_cut_10",
}
