"""Compares a complete `omks` command at the paper's scale with the training of a NumPy loop."""

import json

import numpy as np
import pytest
import torch

import cbench
from cbench_demo import DemoParams
from cbench_demo.generator import generate_task
from tests.benchmarks.measurement import measure_command, time_call
from tests.support.catalogue import Catalogue

SPLIT_SIZES = {"train": 4500, "val": 1000, "test": 4500}
VIDEO_COUNT = sum(SPLIT_SIZES.values())
DIMENSION_COUNT = 2560
TRIPLET_COUNT = 10**7
TIMED_TRIPLET_COUNT = 20_000


def generate_demo_catalogue():
    """Return the demo data at full size, with 2,048 mean-frame and 512 video dimensions."""
    task = generate_task(None, DemoParams(**SPLIT_SIZES, frame_size=2048, video_size=512))
    splits = {"train": task.train}
    relevance = {"train": task.relevance}
    for split_name, split in task.splits.items():
        splits[split_name] = split.queries
        relevance[split_name] = split.relevance
    features = {}
    for feature_name, feature in task.features.items():
        features[feature_name] = {
            video_id: np.atleast_2d(feature.read(video_id)).mean(axis=0)
            for video_id in task.splits["test"].candidates
        }
    return Catalogue(splits, relevance, features)


def generate_random_catalogue():
    """Return random features and lists. They cannot be learned, so far more updates are active."""
    rng = np.random.default_rng(0)
    video_ids = list(map(str, range(VIDEO_COUNT)))
    splits = {}
    relevance = {}
    start_index = 0
    for split_name, split_size in SPLIT_SIZES.items():
        end_index = start_index + split_size
        splits[split_name] = video_ids[start_index:end_index]
        relevance[split_name] = {
            query_id: list(map(str, rng.choice(end_index, 30, replace=False)))
            for query_id in splits[split_name]
        }
        start_index = end_index
    vectors = rng.standard_normal((VIDEO_COUNT, DIMENSION_COUNT), np.float32)
    return Catalogue(splits, relevance, {"all": dict(zip(video_ids, vectors, strict=True))})


def train_with_numpy(K, B, triplets):
    """Update B = A·K in-place, one triplet at a time. `K` and `B` have the shape (N, N)."""
    for p, plus, minus in triplets:
        loss = 1 - (K[p, plus] - K[p, minus] + K[p] @ (B[:, plus] - B[:, minus]))
        squared_norm = K[p, p] * (K[plus, plus] - 2 * K[plus, minus] + K[minus, minus])
        if loss > 0 and squared_norm > 0:
            B[p] += min(0.05, loss / squared_norm) * (K[plus] - K[minus])


def measure_numpy_seconds_per_triplet(catalogue):
    """Time `train_with_numpy` on `TIMED_TRIPLET_COUNT` triplets of `catalogue`."""
    rng = np.random.default_rng(0)
    training = catalogue.build_training()
    x = np.hstack([training.items.vectors(name) for name in training.items.features])  # (N, d)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    squared_norms = (x * x).sum(axis=1)
    distances = np.sqrt(np.maximum(squared_norms[:, None] + squared_norms - 2 * x @ x.T, 0))
    K = np.exp(-distances / (0.36 * distances.mean()))
    pairs = training.links[rng.integers(len(training.links), size=TIMED_TRIPLET_COUNT)]
    negatives = rng.integers(len(K), size=TIMED_TRIPLET_COUNT)
    triplets = np.column_stack([pairs, negatives]).tolist()
    _, seconds = time_call(train_with_numpy, K, np.zeros_like(K), triplets)
    return seconds / TIMED_TRIPLET_COUNT


def measure_peak_gflops():
    """Return the GFLOP/s of this machine's fastest float32 matrix product, in oneDNN or NumPy."""
    size = 4096
    matrix = torch.rand(size, size)
    durations = []
    for multiply, operand in ((cbench.inner, matrix), (np.matmul, matrix.numpy())):
        durations += [time_call(multiply, operand, operand)[1] for _ in range(3)]
    return 2 * size**3 / min(durations) / 1e9


def count_operations(active_update_count):
    """Return the floating-point operations of the matrix products, by phase.

    The count of the fit phase covers the Gram matrix, the triplet scores and the active updates.
    """
    N = SPLIT_SIZES["train"]
    Q = SPLIT_SIZES["test"]
    M = VIDEO_COUNT
    return {
        "fit": DIMENSION_COUNT * N * N + 2 * N * TRIPLET_COUNT + 3 * N * active_update_count,
        "score": 2 * DIMENSION_COUNT * (M * N + Q * M + Q * N) + 2 * Q * N * (N + M),
    }


def print_phase_rates(timings, active_update_count):
    """Print the duration and the GFLOP/s of the fit and score phases in `timings`."""
    peak_gflops = measure_peak_gflops()
    for phase, operation_count in count_operations(active_update_count).items():
        gflops = operation_count / timings[phase] / 1e9
        print(
            f"{phase}: {timings[phase]:.1f} s, {gflops:.0f} GFLOP/s, "
            f"{gflops / peak_gflops:.0%} of the peak of {peak_gflops:.0f}"
        )


@pytest.mark.parametrize("data_kind", ["demo", "random"])
def test_omks_command_is_25_times_faster_than_numpy_training(benchmark, data_kind, tmp_path):
    catalogue = generate_demo_catalogue() if data_kind == "demo" else generate_random_catalogue()
    command = f"run --learner omks --kernel rbf --split test --set triplets={TRIPLET_COUNT}".split()
    command += [
        "--data",
        catalogue.write_directory(tmp_path / "data"),
        "--device=cpu",
        "--force",
        "--json",
    ]
    seconds_per_triplet = min(measure_numpy_seconds_per_triplet(catalogue) for _ in range(3))
    numpy_seconds = TRIPLET_COUNT * seconds_per_triplet

    stdout, _, peak_bytes = benchmark.pedantic(measure_command, command, rounds=3)
    result = json.loads(stdout)
    cbench_seconds = benchmark.stats["median"]
    speedup = numpy_seconds / cbench_seconds
    training_stats = result["details"]["members"][0]
    print(
        f"\n{data_kind} data, {training_stats['active'] / TRIPLET_COUNT:.0%} active updates: "
        f"cbench {cbench_seconds:.1f} s, NumPy {numpy_seconds:.0f} s, {speedup:.1f}×, "
        f"{peak_bytes / 1e9:.2f} GB"
    )
    print_phase_rates(result["timings"], training_stats["active"])
    assert training_stats["applied"] == TRIPLET_COUNT
    assert result["queries"] + result["left_out"] == SPLIT_SIZES["test"]
    assert result["candidates"] == VIDEO_COUNT
    if data_kind == "demo":
        assert result["metrics"]["recall@100"] > 5 * result["chance"]["recall@100"]
    assert speedup >= 25
    assert peak_bytes <= 2e9
