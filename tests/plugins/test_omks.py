"""The `omks` learner, checked against a direct implementation of the paper's equations."""

import numpy as np
import pytest
import torch

import cbench
from cbench.models import sample_landmark_rows
from cbench.registry import FeatureParams
from cbench_kernels.kernels import Cosine
from cbench_omks.member import Member, MemberIndex
from cbench_omks.parallel_solver import ParallelSolver
from cbench_omks.solver import SequentialSolver
from tests.support import reference_algorithms

KERNEL_NAMES = ["rbf", "cosine", "softmax"]


def standardise_vectors(catalogue, feature, *splits):
    training_vectors = catalogue.build_items("train").vectors(feature).astype(float)
    vectors = catalogue.build_items(*splits).vectors(feature)
    return (vectors - training_vectors.mean(0)) / training_vectors.std(0)


def compute_reference_gram(catalogue, kernel_name):
    vectors = standardise_vectors(catalogue, "visual", "train")
    return reference_algorithms.create_kernel(kernel_name, vectors)(vectors, vectors)


def sample_blocks(catalogue, *args):
    return list(cbench.TripletSampler(catalogue.build_training()).draw(*args))


def sample_triplets(catalogue, *args):
    return reference_algorithms.flatten_triplets(sample_blocks(catalogue, *args))


def score_with_saved_model(catalogue):
    model = cbench.load_model("model")
    return model.score(
        catalogue.build_items("val"), model.index(catalogue.build_items("train", "val"))
    ).cpu()


def run_reference_member(catalogue, kernel_name, feature, triplets, C, scale=0.36):
    """Return the reference implementation's scores, and its count of misordered triplets."""
    training_vectors = standardise_vectors(catalogue, feature, "train")
    queries = standardise_vectors(catalogue, feature, "val")
    candidates = standardise_vectors(catalogue, feature, "train", "val")
    kernel = reference_algorithms.create_kernel(kernel_name, training_vectors, scale)
    K = kernel(training_vectors, training_vectors)
    taus, misordered_count = reference_algorithms.compute_omks_steps(K, triplets, C, 1)
    scores = reference_algorithms.compute_omks_scores(
        kernel, training_vectors, triplets, taus, queries, candidates
    )
    return scores, misordered_count


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
@pytest.mark.parametrize(("run_length", "runs_per_block"), [(1, 512), (7, 150), (64, 5)])
@pytest.mark.parametrize(("C", "margin"), [(0.05, 1), (10, 0.5)])
@pytest.mark.parametrize("solver_class", [SequentialSolver, ParallelSolver])
def test_step_sizes_match_equation_1(
    catalogue, solver_class, kernel_name, run_length, runs_per_block, C, margin
):
    K = compute_reference_gram(catalogue, kernel_name)
    blocks = sample_blocks(catalogue, 2001, 0, run_length, runs_per_block)
    solver = solver_class(torch.tensor(K, dtype=torch.float32), C, margin)

    updates = list(solver.iter_updates(blocks))

    triplets = reference_algorithms.flatten_triplets(blocks)
    expected_taus, misordered_count = reference_algorithms.compute_omks_steps(
        K, triplets, C, margin
    )
    taus = np.concatenate([update.tau.ravel() for update in updates])
    np.testing.assert_allclose(taus, expected_taus, atol=1e-4)
    assert sum((update.gap <= 0).sum() for update in updates) == misordered_count
    assert expected_taus.any()
    assert C < 1 or not expected_taus.all()
    p, plus, minus = np.array(triplets).T
    expected_A = np.zeros_like(K)
    np.add.at(expected_A, (p, plus), expected_taus)
    np.add.at(expected_A, (p, minus), -expected_taus)
    np.testing.assert_allclose(solver.A, expected_A, atol=3e-4)


def test_parallel_solver_falls_back_to_sequential_when_it_does_not_converge(catalogue, monkeypatch):
    K = torch.tensor(compute_reference_gram(catalogue, "rbf"), dtype=torch.float32)
    blocks = sample_blocks(catalogue, 2000, 0, 10, 20)
    sequential_solver = SequentialSolver(K, 0.05, 1)
    list(sequential_solver.iter_updates(blocks))
    parallel_solver = ParallelSolver(K, 0.05, 1)
    updates = parallel_solver.iter_updates(blocks)

    # The first block must be solved without the fallback.
    with monkeypatch.context() as patch:
        patch.delattr(SequentialSolver, "iter_updates")
        next(updates)
    monkeypatch.setattr("cbench_omks.parallel_solver.MAX_ITERATIONS", 1)

    assert sum(update.tau.size for update in updates) == 1800
    np.testing.assert_allclose(parallel_solver.A, sequential_solver.A, atol=1e-4)


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
def test_scores_match_equation_2(catalogue, run_learner, kernel_name):
    params = {"triplets": 1500, "run": 8, "C": 0.3}
    learner_run = run_learner("omks", kernel=kernel_name, params=params, seed=3, save="model")

    triplets = sample_triplets(catalogue, 1500, 3, 8)
    expected_scores, _ = run_reference_member(catalogue, kernel_name, "visual", triplets, 0.3)
    np.testing.assert_allclose(score_with_saved_model(catalogue), expected_scores, atol=1e-4)
    assert learner_run.result.details["members"][0]["applied"] == 1500


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
@pytest.mark.parametrize("landmark_count", [5, 30])
def test_landmark_training_is_exact_for_the_nystrom_kernel(
    catalogue, run_learner, kernel_name, landmark_count
):
    params = {"triplets": 1500, "run": 8, "C": 0.3, "landmarks": landmark_count}
    learner_run = run_learner("omks", kernel=kernel_name, params=params, seed=3, save="model")

    x = standardise_vectors(catalogue, "visual", "train", "val")
    exact_K = reference_algorithms.create_kernel(kernel_name, x[:60])(x, x)
    K = reference_algorithms.compute_nystrom(exact_K, sample_landmark_rows(landmark_count, 60, 3))
    triplets = sample_triplets(catalogue, 1500, 3, 8, 128)
    taus, misordered_count = reference_algorithms.compute_omks_steps(K, triplets, 0.3, 1)
    rows = np.arange(80)
    nystrom_scores = reference_algorithms.compute_omks_scores(
        lambda a, b: K[np.ix_(a, b)], rows[:60], triplets, taus, rows[60:], rows
    )
    # The term κ(q, x) of equation 2 is not approximated.
    expected_scores = nystrom_scores + (exact_K - K)[60:]
    np.testing.assert_allclose(score_with_saved_model(catalogue), expected_scores, atol=2e-4)
    assert learner_run.result.details["landmarks"] == landmark_count
    assert learner_run.result.details["members"][0]["mistakes"] == misordered_count


def test_multiple_kernels_are_averaged_with_hedge_weights(catalogue, run_learner, data_directory):
    noise = np.random.default_rng(1).normal(size=(100, 4)).astype("f4")
    catalogue.features["noise"] = dict(zip(catalogue.features["visual"], noise, strict=True))
    catalogue.write_directory(data_directory)
    run_learner(
        "omks", kernel="rbf+cosine", params={"triplets": 600, "run": 2, "beta": 0.99}, save="model"
    )

    triplets = sample_triplets(catalogue, 600, 0, 2)
    member_results = [
        run_reference_member(catalogue, kernel_name, feature, triplets, 0.05)
        for kernel_name in ("rbf", "cosine")
        for feature in ("visual", "noise")
    ]
    weights = np.array([0.99**misordered_count for _, misordered_count in member_results])
    expected_scores = np.average([scores for scores, _ in member_results], axis=0, weights=weights)
    np.testing.assert_allclose(score_with_saved_model(catalogue), expected_scores, atol=1e-4)


def test_hedge_weights_sum_to_1_when_the_discount_underflows(run_learner):
    learner_run = run_learner("omks", kernel="rbf+cosine", params={"beta": 1e-30})
    assert sorted(member["weight"] for member in learner_run.result.details["members"]) == [0, 1]


def test_zero_triplets_rank_like_the_untrained_kernel(run_learner):
    assert (
        run_learner("omks", params={"triplets": 0}).metrics
        == run_learner("raw", kernel="rbf").metrics
    )


def test_triplet_count_accepts_scientific_notation(run_learner):
    assert run_learner("omks", params={"triplets": "2e3"}).result.details["triplets"] == 2000


def test_scores_that_underflow_in_float32_are_computed_in_float64(catalogue, run_learner):
    run_learner("omks", params={"triplets": 300, "run": 1, "scale": 0.005}, save="model")

    triplets = sample_triplets(catalogue, 300, 0, 1)
    expected_scores, _ = run_reference_member(catalogue, "rbf", "visual", triplets, 0.05, 0.005)
    assert (expected_scores.astype("f4") == 0).mean() > 0.5
    np.testing.assert_allclose(score_with_saved_model(catalogue), expected_scores, rtol=1e-2)


def test_cancellation_to_zero_does_not_trigger_float64_scoring():
    """Scoring in float64 would triple the memory of the index."""
    vectors = {"a": [1.0, 0.0], "b": [0.0, 1.0]}
    items = cbench.Items.of(["a", "b"], {"v": cbench.Feature(vectors.get)})
    formation = cbench.Formation.fit(FeatureParams(scaling="none"), items)
    kernel = Cosine(None)
    basis = kernel.prepare_points(torch.eye(1, 2))
    member = Member("cosine", formation, kernel, basis, A=-torch.eye(1))
    scores = MemberIndex(member, items, torch.tensor([-1, -1])).compute_scores(items, 1)
    assert scores.tolist() == [[0, 0], [0, 0.75]]
    assert scores.dtype == torch.float32


@pytest.mark.parametrize("kernel_name", ["rbf", "softmax"])
def test_scores_that_underflow_in_float64_are_ranked_by_the_kernel(run_learner, kernel_name):
    options = {"kernel": kernel_name, "params": {"scale": 1e-5}}
    assert run_learner("omks", **options).metrics == run_learner("raw", **options).metrics


@pytest.mark.parametrize("learner", ["omks", "raw"])
@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
class TestDegenerateFeatures:
    def test_constant_features_rank_like_random(
        self, catalogue, run_learner, data_directory, learner, kernel_name
    ):
        constant_vector = np.full(12, 0.1, "f4")
        catalogue.features["visual"] = dict.fromkeys(catalogue.features["visual"], constant_vector)
        catalogue.write_directory(data_directory)
        assert run_learner(learner, kernel=kernel_name).metrics == run_learner("random").metrics

    def test_dimensions_that_are_constant_in_training_are_ignored(
        self, catalogue, run_learner, data_directory, learner, kernel_name
    ):
        expected_metrics = run_learner(learner, kernel=kernel_name).metrics
        rng = np.random.default_rng(0)
        vectors = catalogue.features["visual"]
        training_ids = catalogue.splits["train"]
        catalogue.features["visual"] = {
            item_id: np.append(vector, 0 if item_id in training_ids else 100 * rng.random())
            for item_id, vector in vectors.items()
        }
        catalogue.features["rounding"] = {
            item_id: 0.1 + 1e-8 * rng.normal(size=64) for item_id in vectors
        }
        catalogue.write_directory(data_directory)
        assert run_learner(learner, kernel=kernel_name).metrics == pytest.approx(
            expected_metrics, abs=1e-3
        )

    def test_duplicate_videos_tie_exactly(
        self, catalogue, run_learner, data_directory, learner, kernel_name
    ):
        vectors = catalogue.features["visual"]
        for item_id in ("v001", "v059", "v079"):
            vectors[item_id] = vectors["v000"]
        catalogue.write_directory(data_directory)
        assert run_learner(learner, kernel=kernel_name, save="model").metrics["map"] > 0.3
        scores = score_with_saved_model(catalogue)
        assert (scores[:, [1, 59, 79]] == scores[:, [0]]).all()


def test_bandwidth_is_robust_to_one_outlier(catalogue, run_learner, data_directory):
    original_map = run_learner("omks", params={"scaling": "none"}).metrics["map"]
    catalogue.features["visual"]["v000"] *= 1e4
    catalogue.write_directory(data_directory)
    assert run_learner("omks", params={"scaling": "none"}).metrics["map"] > original_map - 0.05


def test_lists_without_any_triplet_are_rejected(catalogue, run_learner, data_directory):
    catalogue.lists["train"] = {"v000": catalogue.splits["train"]}
    catalogue.write_directory(data_directory)
    with pytest.raises(cbench.CbenchError, match="no triplet"):
        run_learner("omks", params={"mirror": "none"})


@pytest.mark.parametrize(
    ("dataset_name", "min_recall", "min_new_recall"),
    [("movie-posters", 0.145, 0.255), ("microvideo", 0.16, 0.22)],
)
def test_defaults_reach_the_target_recall_on_real_data(
    find_real_data, dataset_name, min_recall, min_new_recall
):
    metrics = cbench.run("omks", kernel="rbf", data=find_real_data(dataset_name)).metrics
    assert metrics["recall@100"] >= min_recall
    assert metrics["recall@100:new"] >= min_new_recall
