"""The items that a saved model can rank: those of its dataset, and any added later."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cbench.data.features import Feature, ValidatedFeature
from cbench.data.items import Items
from cbench.data.loading import load_task
from cbench.errors import CbenchError, format_names
from cbench.formats.feature_files import read_features
from cbench.inference.catalogue_item import CatalogueItem
from cbench.registry.dataset_detection import find_recognising_datasets
from cbench.registry.plugin_registry import Registry
from cbench.runtime.digests import hash_file
from cbench.runtime.progress import ProgressCallback
from cbench.store.model_origin import ModelOrigin
from cbench.video import extraction
from cbench.video.clips import keyframes_of
from cbench.video.extraction_config import read_configs
from cbench.video.media import find_media, require_video_extra
lazy from cbench.video.networks import are_features_equal

logger = logging.getLogger("cbench")


@dataclass
class Catalogue:
    """A collection of items, restricted to the content that a saved model reads.

    Attributes:
        origin: The dataset and extraction settings of the saved model.
        feature_names: The model's features. This is None for a model of format 1, which does not
            record them and receives all features.
        temporary_directory: The directory for the features extracted from new files.
        device: The device for feature extraction.
        progress: The progress callback.
        items: The items by id.
    """

    origin: ModelOrigin
    feature_names: Sequence[str] | None
    temporary_directory: Path
    device: str
    progress: ProgressCallback
    items: dict[str, CatalogueItem] = field(default_factory=dict)

    def add_dataset(
        self,
        data_directory: Path | None,
        dataset: str | None,
        params: Mapping[str, Any] | None,
        plugins: list[object],
    ) -> None:
        """Add the items of all splits of a dataset, and those that have features but no split.

        Args:
            data_directory: The dataset directory, or None for a generated dataset.
            dataset: The dataset name, or None to detect it from `data_directory`.
            params: The dataset's parameters.
            plugins: The plugins to load in addition to the installed ones.

        Raises:
            CbenchError: If the dataset cannot be loaded, does not have the content that the model
                reads, or uses an existing id for a different item.
        """
        task = load_task(data_directory, dataset=dataset, params=params, plugins=plugins)
        split_ids = set(task.train)
        for split in task.splits.values():
            split_ids.update(split.queries, split.candidates)
        if self.origin.uses_keyframes and not task.keyframes:
            raise CbenchError(f"The model reads key-frames, and {task.title} has none.")
        features = self._select_features(task.features, data_directory)
        keyframes = task.keyframes or {}
        self._add_items(
            CatalogueItem(item_id, features, keyframes.get(item_id, ()), data_directory)
            for item_id in split_ids
        )
        if data_directory and _has_features(data_directory) and not self.origin.uses_keyframes:
            stored_features, stored_ids = read_features(data_directory)
            # If a shot consists of several files, the stored ids identify files instead of items.
            if stored_ids >= split_ids:
                self._add_feature_items(stored_features, stored_ids - split_ids, data_directory)

    def add_path(self, path: Path, plugins: list[object]) -> None:
        """Add the items at a path.

        Args:
            path: A dataset, a directory of features, a directory of videos and images, or one
                video or image file.
            plugins: The plugins to load in addition to the installed ones.

        Raises:
            CbenchError: If `path` has no content that the model can read, or uses an existing id
                for a different item.
        """
        if path.is_dir() and find_recognising_datasets(Registry(plugins), path):
            self.add_dataset(path, None, None, plugins)
        elif _has_features(path) and not self.origin.uses_keyframes:
            features, item_ids = read_features(path)
            self._add_feature_items(features, item_ids, path)
        else:
            media_paths, errors = find_media([path])
            if not media_paths:
                expected_content = (
                    "videos or images"
                    if self.origin.uses_keyframes
                    else "features, videos or images"
                )
                raise CbenchError(f"{path} contains no {expected_content}, which the model needs.")
            for message in errors:
                logger.warning("Skipped: %s", message)
            self._add_items(self._create_media_items(media_paths))

    def resolve_query_file(self, path: Path) -> CatalogueItem:
        """Find or create the item for a query file.

        Args:
            path: A video or image file.

        Returns:
            The catalogue's item with the same content, or else a new item. The new item is not
            added to the catalogue, so it is not a candidate.

        Raises:
            CbenchError: If the model's features cannot be extracted from `path`.
        """
        # Among duplicates, the item that is named after the file takes precedence.
        existing_items = sorted(
            self.items.values(), key=lambda item: (item.id != path.stem, item.id)
        )
        digest = hash_file(path)
        for item in existing_items:
            if item.read_source_digest() == digest:
                return item
        unique_id = path.name
        while unique_id in self.items:
            unique_id += "'"
        (new_item,) = self._create_media_items({unique_id: path})
        if self.origin.uses_keyframes:
            for item in existing_items:
                if self._has_same_content(item, new_item):
                    return item
        return new_item

    def build_model_input(self, items: Sequence[CatalogueItem]) -> Items:
        """Return `items`, which must not be empty, as the `Items` object that a model reads."""
        items_by_id = {item.id: item for item in items}

        def read_feature(name: str, item_id: str) -> Any:
            return items_by_id[item_id].features[name].read(item_id)

        features = {name: Feature(partial(read_feature, name)) for name in items[0].features}
        keyframes = (
            {item.id: item.keyframes for item in items} if self.origin.uses_keyframes else None
        )
        return Items.of(list(items_by_id), features, keyframes)

    def _select_features(
        self, features: Mapping[str, Feature], data_directory: Path | None
    ) -> dict[str, Feature]:
        """Return the model's subset of `features`, after checking how they were extracted."""
        if self.feature_names is None:
            self.feature_names = list(features)
        if missing_names := set(self.feature_names) - set(features):
            raise CbenchError(
                f"The model was fitted on the feature {format_names(missing_names)}, which is "
                f"missing from {data_directory or 'the dataset'}. Extract or import it there."
            )
        if data_directory:
            self._validate_extraction_configs(data_directory)
        return {name: features[name] for name in self.feature_names}

    def _validate_extraction_configs(self, data_directory: Path) -> None:
        """Raise CbenchError if `data_directory` was extracted differently from the model's data."""
        stored_configs = read_configs(data_directory)
        for name, expected_config in self.origin.extraction_configs.items():
            config = stored_configs.get(name, expected_config)
            if not config.has_same_model_and_frames(expected_config):
                raise CbenchError(
                    f"The feature {name!r} of {data_directory} was extracted with another model or "
                    "--fps than the saved model's. Pass the video files instead, or fit again."
                )
            has_other_format = config.format_1 != expected_config.format_1
            if has_other_format and not are_features_equal(config, expected_config):
                raise CbenchError(
                    f"The feature {name!r} of {data_directory} and that of the saved model have "
                    f"different extraction formats, whose vectors differ for {config.model}. "
                    "Extract all videos into a new --out directory, and fit again."
                )

    def _add_feature_items(
        self, stored_features: Mapping[str, Feature], item_ids: set[str], data_directory: Path
    ) -> None:
        """Add the `item_ids` with valid values in `stored_features`, and log the invalid ids."""
        features = self._select_features(stored_features, data_directory)
        valid_ids = set(item_ids)
        for name, feature in features.items():
            valid_ids &= self._find_valid_ids(name, feature, item_ids)
        if not valid_ids and not self.items:
            raise CbenchError(
                f"No item of {data_directory} has valid values for all of {format_names(features)}."
            )
        if invalid_ids := item_ids - valid_ids:
            logger.warning(
                "Skipped items whose feature in %s is missing, not finite or of an invalid shape: "
                "%s.",
                data_directory,
                format_names(invalid_ids),
            )
        self._add_items(
            CatalogueItem(item_id, features, (), data_directory) for item_id in valid_ids
        )

    def _find_valid_ids(self, name: str, feature: Feature, item_ids: set[str]) -> set[str]:
        """Return the subset of `item_ids` whose value of `feature` is valid in this catalogue.

        A value must have the shape of the existing items, or the most common shape if there are
        none yet.
        """
        shapes = {}
        for item_id in item_ids:
            with suppress(CbenchError):
                shapes[item_id] = _read_shape(name, feature, item_id)
        if reference_item := next(iter(self.items.values()), None):
            expected_shape = _read_shape(name, reference_item.features[name], reference_item.id)
        elif shapes:
            expected_shape, _ = Counter(shapes.values()).most_common(1)[0]
        else:
            return set()
        return {item_id for item_id, shape in shapes.items() if shape == expected_shape}

    def _create_media_items(self, media_paths: Mapping[str, Path]) -> list[CatalogueItem]:
        """Return an item for each id and file in `media_paths`, extracting the model's features."""
        configs = self.origin.extraction_configs
        if imported_names := set(self.feature_names or ()) - set(configs):
            raise CbenchError(
                f"The model needs the feature {format_names(imported_names)}, which cbench did not "
                "extract and cannot compute from a file. Add the item's features to the dataset, "
                "and pass its id."
            )
        features: Mapping[str, Feature] = {}
        output_directory = None
        if configs:
            require_video_extra()
            extraction_count = len(list(self.temporary_directory.iterdir()))
            output_directory = self.temporary_directory / str(extraction_count)
            result = extraction.update_features(
                output_directory, media_paths, configs, self.device, self.progress
            )
            if result.failed:
                raise CbenchError("\n".join(result.failed))
            features, _ = read_features(output_directory)
        items = []
        for item_id, path in media_paths.items():
            keyframes = keyframes_of(path) if self.origin.uses_keyframes else ()
            items.append(CatalogueItem(item_id, features, keyframes, output_directory, path))
        return items

    def _has_same_content(self, left: CatalogueItem, right: CatalogueItem) -> bool:
        """Return whether `left` and `right` have the same source file, key-frames or features."""
        left_digest = left.read_source_digest()
        right_digest = left_digest and right.read_source_digest()
        if right_digest:
            return left_digest == right_digest
        if self.origin.uses_keyframes:
            left_digests = [keyframe.digest for keyframe in left.keyframes]
            return left_digests == [keyframe.digest for keyframe in right.keyframes]
        return all(
            np.array_equal(feature.read(left.id), right.features[name].read(right.id))
            for name, feature in left.features.items()
        )

    def _add_items(self, items: Iterable[CatalogueItem]) -> None:
        """Add `items`. Raise CbenchError if an id already belongs to different content."""
        for item in items:
            existing_item = self.items.setdefault(item.id, item)
            if existing_item is not item and not self._has_same_content(existing_item, item):
                raise CbenchError(
                    f"{item.media_path or item.data_directory} would assign the id {item.id!r} to "
                    "a second, different item. Rename it."
                )


def _read_shape(name: str, feature: Feature, item_id: str) -> tuple[bool, int]:
    """Return whether the value of `feature` for `item_id` is a sequence, and its dimensions."""
    validated_feature = ValidatedFeature(name, feature, item_id)
    return validated_feature.is_sequence, validated_feature.dimensions


def _has_features(data_directory: Path) -> bool:
    """Return whether `data_directory` has a directory of features in either layout."""
    return (data_directory / "feature").is_dir() or (data_directory / "features").is_dir()
