"""Generates the synthetic demo dataset.

Each video has three latent factors: a topic, which determines the videos that are relevant to it;
a popularity, which is a relevance bias; and a style, which does not affect relevance. Its
features are a noisy projection of all three, in which style has the largest variance. The raw
features therefore retrieve poorly, and a learner improves by recovering topic and popularity.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbench import Feature, Split, Task
from cbench.runtime import Float64Array
from cbench_demo import DemoParams

GENRE_COUNT = 12
TOPIC_DIMENSIONS = 8
STYLE_DIMENSIONS = 8
MAX_LIST_LENGTH = 30
MIN_FRAME_COUNT = 6
MAX_FRAME_COUNT = 40


@dataclass(frozen=True)
class _FeatureGenerator:
    """Projects a video's latent factors, and adds noise that is seeded by the video's id.

    Attributes:
        latent_factors: (videos, factors) the latent factors of all videos.
        projection: (factors, dimensions) the projection to the feature space.
        seed: The seed of the dataset, and the 1-based index of the feature.
        is_sequence: Whether to generate frames (frames, dimensions) instead of one vector.
    """

    latent_factors: Float64Array
    projection: Float64Array
    seed: tuple[int, int]
    is_sequence: bool

    def __call__(self, item_id: str) -> NDArray[np.float32]:
        """Return the feature of the video `item_id`."""
        row = int(item_id)
        rng = np.random.default_rng([*self.seed, row])
        # A matrix product would round differently on different machines.
        signal = (self.latent_factors[row, :, None] * self.projection).sum(axis=0)
        frame_count = int(rng.integers(MIN_FRAME_COUNT, MAX_FRAME_COUNT, endpoint=True))
        if self.is_sequence:
            noise = 2 * rng.standard_normal((frame_count, len(signal)), np.float32)
        else:
            noise = rng.standard_normal(len(signal), np.float32)
        return np.asarray(signal.astype(np.float32) + noise)


def generate_task(data_directory: None, params: DemoParams) -> Task:
    """Generate the demo task.

    Args:
        data_directory: Unused, because the dataset reads no files.
        params: The split sizes, the feature dimensions and the seed.

    Returns:
        A synthetic task with the features `frames` and `video`, and the splits `val` and `test`.
    """
    rng = np.random.default_rng(params.world)
    video_count = params.train + params.val + params.test
    genre_centres = rng.standard_normal((GENRE_COUNT, TOPIC_DIMENSIONS))
    genres = rng.integers(GENRE_COUNT, size=video_count)
    topics = genre_centres[genres] + 0.7 * rng.standard_normal((video_count, TOPIC_DIMENSIONS))
    popularity = rng.standard_normal(video_count)
    styles = 2.5 * rng.standard_normal((video_count, STYLE_DIMENSIONS))
    latent_factors = np.column_stack([topics, popularity, styles])
    factor_count = latent_factors.shape[1]

    features = {}
    feature_widths = {"frames": params.frame_size, "video": params.video_size}
    for feature_number, (name, width) in enumerate(feature_widths.items(), 1):
        projection = rng.standard_normal((factor_count, width)) / factor_count**0.5
        seed = (params.world, feature_number)
        generator = _FeatureGenerator(latent_factors, projection, seed, name == "frames")
        features[name] = Feature(generator)

    ids = [str(row) for row in range(video_count)]
    unit_topics = topics / np.linalg.norm(topics, axis=1, keepdims=True)
    splits = {}
    start = 0
    for name, split_size in {"train": params.train, "val": params.val, "test": params.test}.items():
        end = start + split_size
        relevance = {}
        for query_row in range(start, end):
            rows = _sample_relevant_rows(query_row, unit_topics[:end], popularity[:end], rng)
            relevance[ids[query_row]] = [ids[row] for row in rows]
        splits[name] = Split(ids[start:end], ids[:end], relevance)
        start = end
    training_split = splits.pop("train")
    return Task(
        "demo", features, training_split.queries, training_split.relevance, splits, synthetic=True
    )


def _sample_relevant_rows(
    query_row: int, unit_topics: Float64Array, popularity: Float64Array, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Sample the list of `query_row` by topic similarity and popularity, most relevant first."""
    noise = rng.gumbel(size=len(popularity))
    affinity = 6 * unit_topics @ unit_topics[query_row] + popularity + noise
    affinity[query_row] = -np.inf
    list_length = min(int(rng.integers(2 * MAX_LIST_LENGTH)), MAX_LIST_LENGTH)
    top_rows = np.argpartition(-affinity, list_length)[:list_length]
    return np.asarray(top_rows[np.argsort(-affinity[top_rows])], np.intp)
