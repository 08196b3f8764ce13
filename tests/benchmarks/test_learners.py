"""Compares the training speed of oasis, fusedlstm and baseline with reference implementations."""

from functools import partial
from statistics import median

import numpy as np
import pytest
import torch
from pytorch_metric_learning import distances, losses, reducers
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import cbench
from cbench.evaluation.metrics import Metric
from cbench.models import Holdout
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runner.plan import resolve_config
from cbench.runner.run_data import load_run_data
from cbench.runtime import isolation
from cbench_demo import DemoParams
from cbench_demo.generator import generate_task
from cbench_oasis.model import RUNS_PER_STEP
from tests.benchmarks.measurement import time_call
from tests.support import reference_algorithms
from tests.support.catalogue import Catalogue, create_model

LSTM_VIDEO_COUNT = 3000
LSTM_BATCH_SIZE = 32
CURVE_POINT_COUNT = 20


def run_steps(model, step_count):
    for _ in range(step_count):
        model.step()


@pytest.mark.parametrize("video_count", [1000, 4500])
def test_oasis_trains_10_times_faster_than_numpy_loop(video_count):
    task = generate_task(None, DemoParams(train=video_count, video_size=512))
    vectors = {video_id: task.features["video"].read(video_id) for video_id in task.train}
    catalogue = Catalogue({"train": task.train}, {"train": task.relevance}, {"video": vectors})
    training = catalogue.build_training()
    model = create_model("oasis", epochs=5, patience=0, scaling="none", constant=0)
    cbench_seconds = median(time_call(model.fit, training)[1] for _ in range(3))

    triplet_count = model.details["triplets"]
    sampler = cbench.TripletSampler(training)
    blocks = sampler.draw(triplet_count, 0, model.params.run, RUNS_PER_STEP)
    triplets = reference_algorithms.flatten_triplets(blocks)
    x = training.items.vectors("video")  # (video_count, 512)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    W, numpy_seconds = time_call(reference_algorithms.train_oasis, x, triplets, model.params.C)
    speedup = numpy_seconds / cbench_seconds
    print(
        f"\noasis, {video_count:,} videos, {triplet_count:,} triplets: "
        f"cbench {cbench_seconds:.2f} s, NumPy {numpy_seconds:.1f} s, {speedup:.0f}×"
    )
    items = catalogue.build_items("train")[:200]
    scores = model.score(items, model.index(items))
    np.testing.assert_allclose(scores, x[:200] @ W @ x[:200].T, atol=2e-2)
    assert speedup >= 10


def generate_frame_catalogue():
    """Return a catalogue of random videos with 30 to 180 frames. A video's id is its row index."""
    rng = np.random.default_rng(0)
    video_ids = list(map(str, range(LSTM_VIDEO_COUNT)))
    # The videos are overlapping views of one array, to save memory.
    frame_buffer = rng.standard_normal((LSTM_VIDEO_COUNT + 180, 2048), np.float32)
    frames_by_id = {
        video_id: frame_buffer[index : index + rng.integers(30, 181)]
        for index, video_id in enumerate(video_ids)
    }
    vectors = rng.standard_normal((LSTM_VIDEO_COUNT, 512), np.float32)
    relevance = {}
    for query_id in video_ids:
        sampled_ids = map(str, rng.choice(LSTM_VIDEO_COUNT, 30, replace=False))
        relevance[query_id] = [video_id for video_id in sampled_ids if video_id != query_id]
    features = {"frames": frames_by_id, "video": dict(zip(video_ids, vectors, strict=True))}
    return Catalogue({"train": video_ids}, {"train": relevance}, features)


def measure_padded_lstm_throughput(features, training):
    """Return the triplets per second of an LSTM that encodes three padded videos per triplet."""
    lstm = nn.LSTM(2048, 512)
    projection = nn.Linear(1024, 256)
    optimiser = torch.optim.Adam([*lstm.parameters(), *projection.parameters()])

    def embed_videos(row_indices):
        sequences = [torch.from_numpy(features["frames"][str(row)]) for row in row_indices]
        hidden_states, _ = lstm(pad_sequence(sequences))  # (frames, videos, 512)
        last_frame_indices = [len(sequence) - 1 for sequence in sequences]
        final_states = hidden_states[last_frame_indices, range(len(sequences))]
        vectors = torch.from_numpy(np.stack([features["video"][str(row)] for row in row_indices]))
        return projection(torch.cat([final_states, vectors], dim=1))

    def train_on_block(block):
        triplet_indices = (block.anchors, block.positives[:, 0], block.negatives[:, 0])
        optimiser.zero_grad()
        nn.functional.triplet_margin_loss(*map(embed_videos, triplet_indices)).backward()
        optimiser.step()

    sampler = cbench.TripletSampler(training)
    blocks = sampler.draw(6 * LSTM_BATCH_SIZE, 0, 1, LSTM_BATCH_SIZE)
    return LSTM_BATCH_SIZE / median(time_call(train_on_block, block)[1] for block in blocks)


def test_fusedlstm_has_5_times_the_throughput_of_padded_lstm():
    catalogue = generate_frame_catalogue()
    training = catalogue.build_training()
    model = create_model("fusedlstm")
    with isolation.seed_generators(0):
        model.start(training)
        model.step()
        initial_details = dict(model.details)
        _, seconds = time_call(run_steps, model, 5)
    triplet_throughput = (model.details["triplets"] - initial_details["triplets"]) / seconds
    pair_throughput = (model.details["pairs"] - initial_details["pairs"]) / seconds
    reference_throughput = measure_padded_lstm_throughput(catalogue.features, training)
    print(
        f"\nfusedlstm, per second: {triplet_throughput:,.0f} triplets "
        f"({triplet_throughput / reference_throughput:.0f}×), {pair_throughput:.0f} pairs "
        f"({pair_throughput / reference_throughput:.0f}×); padded LSTM {reference_throughput:.1f}"
    )
    assert triplet_throughput >= 5 * reference_throughput
    # Triplets that share an anchor and a positive are less informative than independent triplets.
    assert pair_throughput >= 5 * reference_throughput


class MetricLearningModel:
    """The network, parameters and sampler of `baseline`, trained with pytorch-metric-learning.

    A batch has one positive per anchor. The library's fastest path compares each such pair with
    all the unrelated videos of the batch, using a pairwise similarity matrix.
    """

    def __init__(self, training, batch_size):
        params = create_model("baseline").params
        self.formation = cbench.Formation.fit(params, training.items)
        self.vectors = torch.from_numpy(self.formation(training.items))
        self.network = nn.Sequential(
            nn.Dropout(params.dropout), nn.Linear(self.vectors.shape[1], params.size)
        )
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), params.learning_rate, fused=True
        )
        # The margin is doubled, because cbench's shifted cosine has half the range of the cosine.
        self.loss_function = losses.TripletMarginLoss(
            2 * cbench.Kernel.margin,
            distance=distances.CosineSimilarity(),
            reducer=reducers.MeanReducer(),
        )
        self.sampler = cbench.TripletSampler(training)
        self.blocks = self.sampler.draw(None, torch.initial_seed(), 1, batch_size)

    def step(self):
        block = next(self.blocks)
        row_indices = np.concatenate([block.anchors, block.positives[:, 0]])
        related_mask = self.sampler.get_related_mask(block.anchors)[:, row_indices]
        unrelated_mask = torch.from_numpy(~related_mask)
        anchors, negatives = unrelated_mask.nonzero().T
        positives = anchors + len(block.anchors)
        self.optimiser.zero_grad()
        embeddings = self.network.train()(self.vectors[row_indices])
        self.loss_function(embeddings, indices_tuple=(anchors, positives, negatives)).backward()
        self.optimiser.step()

    @torch.no_grad()
    def index(self, items):
        vectors = torch.from_numpy(self.formation(items))
        return nn.functional.normalize(self.network.eval()(vectors))

    def score(self, queries, candidates):
        return self.index(queries) @ candidates.T


def create_baseline_model(training):
    """Return a `baseline` model that is ready for its first step on `training`."""
    model = create_model("baseline")
    model.start(training)
    return model


def measure_learning_curve(initialise_model, holdouts, step_count):
    """Train one model per holdout, and evaluate it at regular intervals.

    Args:
        initialise_model: Returns an untrained model for a `Training`.
        holdouts: The folds to train and evaluate on.
        step_count: The total number of training steps of each model.

    Returns:
        `CURVE_POINT_COUNT` rows of (training seconds, recall@100), averaged over `holdouts`.
    """
    metric = Metric.from_name("recall@100", Registry())
    curves = []
    for seed, holdout in enumerate(holdouts):
        curve = []
        with isolation.seed_generators(seed):
            model, training_seconds = time_call(initialise_model, holdout.training)
            for _ in range(CURVE_POINT_COUNT):
                _, interval_seconds = time_call(run_steps, model, step_count // CURVE_POINT_COUNT)
                training_seconds += interval_seconds
                recall = holdout.compute_metric(holdout.iter_scores(model), metric)
                curve.append((training_seconds, recall))
        curves.append(curve)
    return np.mean(curves, axis=0)


def find_time_to_recall(curve, target_recall):
    """Return the seconds at which `curve` first reaches `target_recall`, or infinity."""
    return next((seconds for seconds, recall in curve if recall >= target_recall), np.inf)


@pytest.mark.parametrize("dataset_name", ["demo", "movie-posters", "microvideo"])
def test_baseline_reaches_recall_of_pytorch_metric_learning_in_half_the_time(
    find_real_data, dataset_name
):
    data_directory = None if dataset_name == "demo" else find_real_data(dataset_name)
    plan = resolve_config(RunConfig("baseline", data_directory=data_directory), Registry())
    holdouts = list(Holdout.iter_folds(load_run_data(plan).training, 4, 1))
    # The first curve is a warm-up.
    measure_learning_curve(create_baseline_model, holdouts[:1], CURVE_POINT_COUNT)
    cbench_curve = measure_learning_curve(create_baseline_model, holdouts, 200)
    speedups = []
    for batch_size in (128, 256):
        create_reference_model = partial(MetricLearningModel, batch_size=batch_size)
        step_count = 64_000 // batch_size
        reference_curve = measure_learning_curve(create_reference_model, holdouts, step_count)
        # The reference curve is flat and noisy near its maximum, so the target is 98% of it.
        target_recall = 0.98 * max(recall for _, recall in reference_curve)
        reference_seconds = find_time_to_recall(reference_curve, target_recall)
        cbench_seconds = find_time_to_recall(cbench_curve, target_recall)
        speedup = reference_seconds / cbench_seconds
        print(
            f"\nbaseline on {dataset_name}, batch size {batch_size}, recall {target_recall:.4f}: "
            f"cbench {cbench_seconds:.2f} s, reference {reference_seconds:.2f} s, {speedup:.1f}×"
        )
        speedups.append(speedup)
    assert min(speedups) >= 2
