"""Feature formation (CBVRP paper, section 4.1): converts an item's features to one vector."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbench.data.features import CacheableSummary, SummaryFunction, average_frames
from cbench.data.items import Items
from cbench.errors import CbenchError, format_names
from cbench.registry.shared_params import FeatureParams, FormationParams
from cbench.runtime.arrays import Float32Array
from cbench.runtime.digests import hash_file

logger = logging.getLogger("cbench")

# Standardising a nearly constant dimension would amplify a new item's noise into its largest value,
# so each standard deviation is at least this fraction of the feature's median standard deviation.
MIN_DEVIATION_FRACTION = 0.1
# A standard deviation below this fraction of the mean is float32 rounding error. Such a dimension
# has no scale to standardise by, and gets zero weight.
ROUNDING_TOLERANCE = 1e-6

_SOURCE_HASH = hash_file(Path(__file__))


@dataclass(frozen=True)
class FrameSummary(CacheableSummary):
    """Reduces frames (frames, d) to one vector, laid out as (differences, statistics, d / pool).

    Attributes:
        statistics: "mean" for the mean over time, or "all" for `compute_statistics`.
        deltas: Whether to also summarise the first and second differences between frames.
        pool: The number of adjacent dimensions over which each statistic is averaged.
    """

    statistics: str = "mean"
    deltas: bool = False
    pool: int = 1

    @classmethod
    def from_params(cls, params: FeatureParams) -> SummaryFunction:
        """Create the summary function that `params` specifies.

        Args:
            params: The learner's parameters. Only `FormationParams` has summary options.

        Returns:
            A `FrameSummary`, or `average_frames` for the default options, because a run has
            already computed the mean frames.
        """
        if not isinstance(params, FormationParams):
            return average_frames
        summary = cls(params.statistics, params.deltas, params.pool)
        return average_frames if summary == cls() else summary

    @property
    def cache_key(self) -> str:
        """The options and the hash of this source file."""
        return f"{self} {_SOURCE_HASH}"

    def __call__(self, frames: Float32Array) -> Float32Array:
        """Return the summary vector of `frames`, which has shape (frames, d)."""
        sequences = [frames]
        if self.deltas:
            first_differences = _compute_differences(frames)
            sequences += [first_differences, _compute_differences(first_differences)]
        summarise_frames = compute_statistics if self.statistics == "all" else average_frames
        rows = np.vstack([summarise_frames(sequence) for sequence in sequences])
        if self.pool > 1:
            start_indices = np.arange(0, rows.shape[1], min(self.pool, rows.shape[1]))
            pool_sizes = np.diff(start_indices, append=rows.shape[1])
            rows = np.add.reduceat(rows, start_indices, axis=1)
            rows /= pool_sizes
        return rows.astype(np.float32, copy=False).ravel()


def _compute_differences(frames: Float32Array) -> Float32Array:
    """Return the differences between consecutive `frames`, or zeros for a single frame."""
    return np.diff(frames, axis=0) if len(frames) > 1 else np.zeros_like(frames)


def compute_statistics(frames: Float32Array) -> Float32Array:
    """Compute seven statistics of each dimension over time.

    Args:
        frames: (frames, d) the frame vectors of one video.

    Returns:
        (7, d) the mean, minimum, lower quartile, median, upper quartile, maximum and standard
        deviation.
    """
    # One sort provides all five quantiles, which is several times faster than numpy.quantile.
    sorted_frames = np.sort(frames, axis=0)
    quantile_indices = np.linspace(0, len(frames) - 1, 5)
    lower_values = sorted_frames[np.floor(quantile_indices).astype(int)]
    upper_values = sorted_frames[np.ceil(quantile_indices).astype(int)]
    quantiles = lower_values + (upper_values - lower_values) * (quantile_indices % 1)[:, None]
    mean = average_frames(frames)
    deviation = np.sqrt(average_frames(np.square(frames - mean)))
    return np.vstack([mean, quantiles, deviation], dtype=np.float32)


@dataclass(frozen=True)
class Formation:
    """Summarises each feature over time, scales it, and concatenates the features.

    Create one with `Formation.fit`, and call it on items to get their vectors. To restore a saved
    formation, pass its `state` to the constructor.

    Attributes:
        params: The learner's parameters, which select the summary and the scaling.
        state: By feature name, an array (2, dimensions) of the fitted shift and divisor.
    """

    params: FeatureParams
    state: dict[str, Float32Array]

    @classmethod
    def fit(cls, params: FeatureParams, items: Items) -> Formation:
        """Fit the scaling of every feature of `items`.

        Args:
            params: The learner's parameters.
            items: The training items.

        Returns:
            The fitted formation.
        """
        summary = FrameSummary.from_params(params)
        return cls.from_samples(
            params, ((name, items.vectors(name, summary)) for name in items.features)
        )

    @classmethod
    def from_samples(
        cls, params: FeatureParams, samples: Iterable[tuple[str, Float32Array]]
    ) -> Formation:
        """Fit the scaling on sample vectors, such as individual frames.

        Args:
            params: The learner's parameters.
            samples: For each feature, its name and its training vectors (n, dimensions).

        Returns:
            The fitted formation.
        """
        state = {}
        for name, vectors in samples:
            shift = np.zeros(vectors.shape[1])
            divisor = np.ones(vectors.shape[1])
            if params.scaling == "standard":
                shift = vectors.mean(axis=0, dtype=np.float64)
                deviation = vectors.std(axis=0, dtype=np.float64)
                varying_mask = deviation > ROUNDING_TOLERANCE * np.abs(shift)
                if varying_mask.any():
                    min_deviation = MIN_DEVIATION_FRACTION * np.median(deviation[varying_mask])
                    deviation = np.maximum(deviation, min_deviation)
                else:
                    logger.info(
                        "The feature %r is constant on the training items, so it has no weight.",
                        name,
                    )
                divisor = np.where(varying_mask, deviation, np.inf)
            state[name] = np.array([shift, divisor], np.float32)
        return cls(params, state)

    def select_features(self, *names: str) -> Formation:
        """Restrict the formation to a subset of its features.

        Args:
            *names: The names of the features to select.

        Returns:
            A formation with the same scaling of those features.
        """
        return Formation(self.params, {name: self.state[name] for name in names})

    @property
    def feature_widths(self) -> dict[str, int]:
        """The number of dimensions of each formed feature, in concatenation order."""
        return {name: self.state[name].shape[1] for name in sorted(self.state)}

    def validate_items(self, items: Items) -> None:
        """Check that `items` has every fitted feature.

        Args:
            items: The items to check.

        Raises:
            CbenchError: A fitted feature is missing from `items`.
        """
        if missing_names := self.state.keys() - set(items.features):
            raise CbenchError(
                f"The model was fitted on the feature {format_names(missing_names)}, but these "
                f"items have {format_names(items.features) or 'none'}. Use the same features, or "
                "refit the model."
            )

    def scale_vectors(self, feature_name: str, vectors: Float32Array) -> Float32Array:
        """Scale the vectors of one feature in place.

        Args:
            feature_name: The name of a fitted feature.
            vectors: (n, dimensions) the vectors to scale.

        Returns:
            `vectors`, after scaling.

        Raises:
            CbenchError: The number of dimensions differs from that of the training vectors.
        """
        shift, divisor = self.state[feature_name]
        if vectors.shape[1] != len(shift):
            raise CbenchError(
                f"The feature {feature_name!r} has {vectors.shape[1]} dimensions, but the model "
                f"was fitted on {len(shift)}. Use the same features, or refit the model."
            )
        if self.params.scaling == "unit":
            norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
            vectors /= np.where(norms > 0, norms, 1)[:, None]
        vectors -= shift
        vectors /= divisor
        return vectors

    def __call__(self, items: Items) -> Float32Array:
        """Compute the formed vector of each item.

        Args:
            items: Items that have every fitted feature.

        Returns:
            (items, dimensions) the scaled features, concatenated in order of their names.

        Raises:
            CbenchError: A fitted feature is missing, or has a different number of dimensions.
        """
        self.validate_items(items)
        summary = FrameSummary.from_params(self.params)
        matrices = [
            self.scale_vectors(name, items.vectors(name, summary)) for name in self.feature_widths
        ]
        return np.hstack(matrices) if len(matrices) > 1 else matrices[0]
