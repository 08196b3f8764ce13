"""Tests of the learner `relearn`: its loss, augmentation and reranking."""

import numpy as np
import pytest
import torch

import cbench
from cbench_relearn.augmentation import NoiseAugmentation, compute_strided_means
from cbench_relearn.model import compute_relearning_loss

FAST_PARAMS = {"epochs": 1, "patience": 0, "size": 16}


def test_loss_sums_both_hinge_terms_and_the_ceiling_term_over_negative_pairs():
    s = torch.tensor([[0.9, 0.8, 0.0], [0.1, 0.5, 0.4], [0.7, -0.3, 0.2]])
    negative_mask = torch.tensor([[0, 1, 1], [1, 0, 1], [0, 1, 0]], dtype=torch.bool)
    # The nonzero terms are 0.1 + 0.5 + 0.75 for the pair (0, 1), 0.05 for (1, 0), and
    # 0.1 + 0.4 + 0.35 for (1, 2).
    loss = compute_relearning_loss(s, negative_mask, margin=0.2, ceiling=0.05)
    assert loss.item() == pytest.approx(2.25)


def test_strided_means_average_every_third_frame_at_each_offset():
    frames = np.arange(7, dtype=np.float32)[:, None] ** 2
    np.testing.assert_allclose(compute_strided_means(frames, stride=3)[:, 0], [13, 15, 8.5, 14.5])
    assert compute_strided_means(frames[1:3], stride=3)[:, 0].tolist() == [2.5, 1, 4, 1]


def test_noise_affects_half_of_the_values_and_scales_with_the_standard_deviation():
    torch.manual_seed(0)
    vectors = torch.randn(20_000, 2) * torch.tensor([1, 10])
    noise = NoiseAugmentation(vectors, noise_scale=0.5)(torch.arange(20_000)) - vectors
    assert (noise != 0).float().mean() == pytest.approx(0.5, abs=0.02)
    assert noise[noise[:, 1] != 0, 1].std() == pytest.approx(5, rel=0.05)


def test_reranking_averages_a_training_candidate_with_the_first_items_of_its_list(
    catalogue, run_learner, data_directory
):
    relevance = catalogue.lists["train"]
    relevance["v000"] = []
    relevance["v001"] = ["v006", "v061"]
    catalogue.write_directory(data_directory)
    queries = catalogue.build_items("val")
    candidates = catalogue.build_items("train", "val")

    def compute_scores(neighbour_count):
        run_learner("relearn", params={**FAST_PARAMS, "rerank": neighbour_count}, save="model")
        model = cbench.load_model("model")
        return model.score(queries, model.index(candidates)).cpu()

    base_scores = compute_scores(neighbour_count=0)
    reranked_scores = compute_scores(neighbour_count=3)
    for column, item_id in enumerate(candidates.ids):
        relevant_rows = [int(relevant_id[1:]) for relevant_id in relevance.get(item_id, [])]
        neighbour_rows = [row for row in relevant_rows if row < 60][:3]
        expected = base_scores[:, [column, *neighbour_rows]].mean(dim=1)
        torch.testing.assert_close(reranked_scores[:, column], expected)


def test_list_order_invalidates_only_the_results_of_learners_that_need_it(
    catalogue, run_learner, data_directory
):
    run_learner("relearn", params=FAST_PARAMS)
    run_learner("popularity")
    catalogue.lists["train"]["v000"].reverse()
    catalogue.write_directory(data_directory)
    assert not run_learner("relearn", params=FAST_PARAMS).cached
    assert run_learner("popularity").cached
    assert "list order" in cbench.leaderboard()


def test_duplicate_candidates_do_not_change_the_scores_of_other_candidates(catalogue, run_learner):
    run_learner("relearn", params=FAST_PARAMS, save="model")
    catalogue.features["visual"]["v061"] = catalogue.features["visual"]["v060"]
    model = cbench.load_model("model")
    items = catalogue.build_items("train", "val")
    scores = model.score(items, model.index(items))
    torch.testing.assert_close(model.score(items, model.index(items[59:63])), scores[:, 59:63])


def test_lists_without_in_batch_negatives_are_rejected(catalogue, run_learner, data_directory):
    catalogue.lists["train"] = {query_id: ["v000"] for query_id in catalogue.splits["train"]}
    catalogue.write_directory(data_directory)
    with pytest.raises(cbench.CbenchError, match="no triplet"):
        run_learner("relearn", params=FAST_PARAMS)
