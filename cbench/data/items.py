"""The read-only view of items that is passed to a learner."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from cbench.data.features import Feature, SummaryFunction, ValidatedFeature, average_frames
from cbench.data.keyframes import KeyFrame
from cbench.errors import CbenchError, create_unknown_name_error
from cbench.runtime.arrays import Float32Array

KeyFrames = Mapping[str, Sequence[KeyFrame]]


class Items:
    """A sequence of items with their features. Every returned array is a copy.

    Indexing with a slice or with row indices returns a subset. Use `Items.of` to create one.

    Attributes:
        ids: The item ids, in row order.
    """

    def __init__(
        self,
        ids: Sequence[str],
        features: Mapping[str, ValidatedFeature],
        keyframes: KeyFrames | None = None,
    ) -> None:
        self.ids = tuple(ids)
        self._features = dict(features)
        self._keyframes = keyframes

    @classmethod
    def of(
        cls, ids: Sequence[str], features: Mapping[str, Feature], keyframes: KeyFrames | None = None
    ) -> Items:
        """Create items from a dataset's features and key-frames.

        Args:
            ids: The item ids. The first item defines the expected shape of each feature.
            features: The features, by name.
            keyframes: The key-frames of each item, by id.

        Returns:
            The items, with their features sorted by name.

        Raises:
            CbenchError: A feature value of the first item is invalid.
        """
        validated_features = {
            name: ValidatedFeature(name, feature, ids[0])
            for name, feature in sorted(features.items())
        }
        return cls(ids, validated_features, keyframes)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Iterable[int]) -> Items:
        ids = self.ids[rows] if isinstance(rows, slice) else [self.ids[row] for row in rows]
        return Items(ids, self._features, self._keyframes)

    def select_features(self, *names: str, keyframes: bool = False) -> Items:
        """Restrict the items to a subset of their features.

        Args:
            *names: The features to include.
            keyframes: Whether to include the key-frames.

        Returns:
            A view with the same ids.

        Raises:
            CbenchError: A feature name is unknown.
        """
        features = {name: self._get_feature(name) for name in names}
        return Items(self.ids, features, self._keyframes if keyframes else None)

    @property
    def has_keyframes(self) -> bool:
        """Whether the items have key-frames."""
        return bool(self._keyframes)

    def keyframes(self) -> list[tuple[KeyFrame, ...]]:
        """Get the key-frames.

        Returns:
            A tuple of key-frames for each item.

        Raises:
            CbenchError: The items have no key-frames.
        """
        if not self._keyframes:
            raise CbenchError("The model requires key-frames, but the items have no key-frames.")
        return [tuple(self._keyframes[item]) for item in self.ids]

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(self._features)

    def is_sequence(self, name: str) -> bool:
        """Test whether a feature is a sequence of frame vectors.

        Args:
            name: The feature name.

        Returns:
            True for a sequence, and False for one vector per item.

        Raises:
            CbenchError: `name` is unknown.
        """
        return self._get_feature(name).is_sequence

    def get_dimensions(self, name: str) -> int:
        """Get the dimensionality of a feature.

        Args:
            name: The feature name.

        Returns:
            The length of the feature's vector, or of each of its frames.

        Raises:
            CbenchError: `name` is unknown.
        """
        return int(self._get_feature(name).dimensions)

    def frames(self, name: str) -> Iterator[Float32Array]:
        """Read a feature lazily, one item at a time.

        Args:
            name: The feature name.

        Returns:
            An iterator over each item's (frames, dimensions) array. A vector is a single frame.

        Raises:
            CbenchError: `name` is unknown, or a value is invalid.
        """
        feature = self._get_feature(name)
        return (np.atleast_2d(feature.read_item(item)) for item in self.ids)

    def vectors(self, name: str, summarise: SummaryFunction | None = None) -> Float32Array:
        """Read a feature as one vector per item.

        Args:
            name: The feature name.
            summarise: Reduces a sequence to a vector. The default is the mean over time.

        Returns:
            An (items, dimensions) array.

        Raises:
            CbenchError: `name` is unknown, or a value is invalid.
        """
        return self._get_feature(name).read_vectors(self.ids, summarise or average_frames)

    def _get_feature(self, name: str) -> ValidatedFeature:
        if name not in self._features:
            raise create_unknown_name_error("feature", name, self._features)
        return self._features[name]
