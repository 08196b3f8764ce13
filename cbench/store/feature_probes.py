"""Detects input features that differ from those that a saved model was fitted on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbench.data.items import Items
from cbench.errors import CbenchError
from cbench.runtime.arrays import Float32Array

PROBE_COUNT = 16
# The maximum distance from a probe vector, as a fraction of the norm of the probes' standard
# deviation. Repeating an extraction with the same model changes a vector by much less.
RELATIVE_TOLERANCE = 0.25


@dataclass(frozen=True)
class FeatureProbes:
    """A sample of the training items' features, which is saved with a model.

    Attributes:
        item_ids: The ids of the sampled items.
        feature_vectors: By feature name, the items' vectors or mean frames, (items, dimensions).
    """

    item_ids: list[str]
    feature_vectors: Mapping[str, Float32Array]

    @classmethod
    def from_items(cls, training_items: Items) -> FeatureProbes:
        """Sample up to `PROBE_COUNT` evenly spaced items of `training_items`."""
        stride = max(len(training_items) // PROBE_COUNT, 1)
        items = training_items[::stride][:PROBE_COUNT]
        return cls(list(items.ids), {name: items.vectors(name) for name in items.features})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> FeatureProbes:
        """Deserialise the `record` that `to_record` returned."""
        return cls(record["ids"], record["vectors"])

    def to_record(self) -> dict[str, Any]:
        """Serialise the probes under the keys of the model format."""
        return {"ids": self.item_ids, "vectors": self.feature_vectors}

    def validate_items(self, items: Items) -> None:
        """Check that a model's input has the features that the model was fitted on.

        Args:
            items: The input. Values are compared for those items that are also probes.

        Raises:
            CbenchError: A feature has a different dimension count, or different values.
        """
        probe_indices = {item_id: index for index, item_id in enumerate(self.item_ids)}
        common_rows = [row for row, item_id in enumerate(items.ids) if item_id in probe_indices]
        common_items = items[common_rows]
        probe_rows = [probe_indices[item_id] for item_id in common_items.ids]
        for name in sorted(self.feature_vectors.keys() & set(items.features)):
            probe_vectors = self.feature_vectors[name].astype(np.float64)
            dimension_count = items.get_dimensions(name)
            if dimension_count != probe_vectors.shape[1]:
                raise CbenchError(
                    f"The feature {name!r} has {dimension_count} dimensions, but the model was "
                    f"fitted on {probe_vectors.shape[1]}. Use the same features, or fit it again."
                )
            if not len(common_items):
                continue
            expected_vectors = probe_vectors[probe_rows]
            distances = np.linalg.norm(common_items.vectors(name) - expected_vectors, axis=1)
            max_distance = RELATIVE_TOLERANCE * np.linalg.norm(probe_vectors.std(axis=0))
            # This term tolerates half-precision rounding if the vectors are almost identical.
            max_distance += 1e-3 * np.linalg.norm(probe_vectors.mean(axis=0))
            if np.median(distances) > max_distance:
                raise CbenchError(
                    f"The feature {name!r} is not the one that the model was fitted on: training "
                    f"items such as {common_items.ids[0]!r} have different values. Use the same "
                    "features, or fit it again. If these are different videos, use different ids."
                )

    def wrap_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that validates each `Items` argument and then calls `method`."""

        def call_with_validation(*args: Any, **kwargs: Any) -> Any:
            for argument in (*args, *kwargs.values()):
                if isinstance(argument, Items):
                    self.validate_items(argument)
            return method(*args, **kwargs)

        return call_with_validation
