"""Benchmarks commands on synthetic data of ten times the paper's size. This takes about an hour."""

import json

import numpy as np
import polars as pl
import pytest

from tests.benchmarks.measurement import measure_command
from tests.support.catalogue import Catalogue

SPLIT_SIZES = {"train": 45_000, "val": 10_000, "test": 45_000}
VIDEO_COUNT = sum(SPLIT_SIZES.values())
DIMENSION_COUNT = 512
GENRE_COUNT = 100
LIST_LENGTH = 30
MAX_MEMORY_BYTES = 8e9


def generate_catalogue():
    """Return a catalogue in which each relevance list contains videos of the query's genre.

    As in the demo, the features mix topic, popularity and an irrelevant style of higher variance.
    """
    rng = np.random.default_rng(0)
    genres = rng.integers(GENRE_COUNT, size=VIDEO_COUNT)
    popularity = rng.standard_normal(VIDEO_COUNT)
    genre_centres = rng.standard_normal((GENRE_COUNT, 8))
    topics = genre_centres[genres] + 0.7 * rng.standard_normal((VIDEO_COUNT, 8))
    styles = 2.5 * rng.standard_normal((VIDEO_COUNT, 8))
    latent_factors = np.column_stack([topics, popularity, styles])
    factor_count = latent_factors.shape[1]
    projection = rng.standard_normal((factor_count, DIMENSION_COUNT))
    vectors = (latent_factors @ projection / factor_count**0.5).astype(np.float32)
    vectors += rng.standard_normal(vectors.shape, np.float32)
    topics /= np.linalg.norm(topics, axis=1, keepdims=True)

    video_ids = np.arange(VIDEO_COUNT).astype(str)
    splits = {}
    relevance = {}
    start_index = 0
    for split_name, split_size in SPLIT_SIZES.items():
        end_index = start_index + split_size
        splits[split_name] = video_ids[start_index:end_index].tolist()
        relevance[split_name] = {}
        for genre in range(GENRE_COUNT):
            candidate_indices = np.flatnonzero(genres[:end_index] == genre)
            query_indices = candidate_indices[candidate_indices >= start_index]
            logits = 6 * topics[query_indices] @ topics[candidate_indices].T
            logits += popularity[candidate_indices]
            logits += rng.gumbel(size=logits.shape)
            logits[query_indices[:, None] == candidate_indices] = -np.inf
            top_indices = candidate_indices[np.argsort(-logits)[:, :LIST_LENGTH]]
            query_ids = video_ids[query_indices].tolist()
            relevance[split_name] |= zip(query_ids, video_ids[top_indices].tolist(), strict=True)
        start_index = end_index
    features = {"video": dict(zip(video_ids.tolist(), vectors, strict=True))}
    return Catalogue(splits, relevance, features)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return generate_catalogue().write_directory(tmp_path_factory.mktemp("scale"))


@pytest.mark.parametrize(
    ("learner", "max_minutes"),
    [("raw", 10), ("omks", 10), ("ridge", 10), ("baseline", 10), ("relearn", 10), ("ensemble", 30)],
)
def test_run_stays_within_time_and_memory_limits(
    benchmark, data_directory, tmp_path, learner, max_minutes
):
    command = ["run", "--learner", learner, "--data", data_directory, "--split", "test", "--json"]
    command += ["--device", "cpu", "--results", tmp_path]
    stdout, seconds, peak_bytes = benchmark.pedantic(measure_command, command)
    result = json.loads(stdout)
    recall = result["metrics"]["recall@100"]
    timings = result["timings"]
    print(
        f"\n{learner}: {seconds:.0f} s, fit {timings['fit']:.0f} s, "
        f"score {timings['score']:.0f} s, {peak_bytes / 1e9:.1f} GB, recall@100 {recall:.3f}"
    )
    assert (result["queries"], result["candidates"]) == (SPLIT_SIZES["test"], VIDEO_COUNT)
    assert recall > 5 * result["chance"]["recall@100"]
    assert seconds <= 60 * max_minutes
    assert peak_bytes <= MAX_MEMORY_BYTES


def test_predict_for_all_videos_stays_within_time_and_memory_limits(
    benchmark, data_directory, tmp_path
):
    model_directory = tmp_path / "model"
    output_path = tmp_path / "related.parquet"
    fit_command = ["fit", "--learner", "ridge", "--data", data_directory, "--save", model_directory]
    measure_command(*fit_command, "--device", "cpu")
    predict_command = ["predict", model_directory, "--out", output_path, "--device", "cpu"]
    _, seconds, peak_bytes = benchmark.pedantic(measure_command, predict_command)
    print(f"\npredict: {seconds:.0f} s, {peak_bytes / 1e9:.1f} GB")
    predictions = pl.read_parquet(output_path)
    assert len(predictions) == 30 * VIDEO_COUNT
    assert (predictions["query"] != predictions["item"]).all()
    assert seconds <= 600
    assert peak_bytes <= MAX_MEMORY_BYTES
