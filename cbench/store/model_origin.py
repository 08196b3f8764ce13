"""The dataset that a saved model was fitted on, and how its features were extracted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from cbench.data.items import Items
from cbench.registry.params import Params
from cbench.runtime import files
from cbench.video.extraction_config import ExtractionConfig, read_configs


@dataclass(frozen=True)
class ModelOrigin:
    """The provenance of a saved model. Model formats 1 to 3 read as the defaults.

    Attributes:
        dataset_name: The dataset's name.
        relative_data_path: The dataset's directory, relative to the model's, so that both can
            be moved together.
        params: The dataset's parameters, as JSON values.
        uses_keyframes: Whether the model reads key-frames.
        extraction_records: By feature name, the serialised `ExtractionConfig` of each feature that
            was extracted from videos.
    """

    dataset_name: str | None = None
    relative_data_path: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    uses_keyframes: bool = False
    extraction_records: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dataset(
        cls,
        dataset_name: str,
        params: Params,
        data_directory: Path | None,
        training_items: Items,
        model_directory: Path,
    ) -> ModelOrigin:
        """Describe the dataset of a model that is being saved.

        Args:
            dataset_name: The dataset's name.
            params: The dataset's parameters.
            data_directory: The dataset's directory, or None if it reads no files.
            training_items: The items that the model was fitted on.
            model_directory: The directory in which the model is saved.

        Returns:
            The origin to save with the model.
        """
        configs = read_configs(data_directory) if data_directory else {}
        extracted_names = [name for name in training_items.features if name in configs]
        return cls(
            dataset_name,
            files.get_relative_path(data_directory, model_directory) if data_directory else None,
            to_jsonable_python(dict(params)),
            training_items.has_keyframes,
            {name: configs[name].to_record() for name in extracted_names},
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> ModelOrigin:
        """Deserialise the `record` that `to_record` returned. Missing keys have the defaults."""
        return cls(
            record.get("dataset"),
            record.get("data"),
            record.get("params", {}),
            record.get("keyframes", False),
            record.get("extraction", {}),
        )

    def to_record(self) -> dict[str, Any]:
        """Serialise the origin under the keys of the model format."""
        return {
            "dataset": self.dataset_name,
            "data": self.relative_data_path,
            "params": self.params,
            "keyframes": self.uses_keyframes,
            "extraction": self.extraction_records,
        }

    @property
    def extraction_configs(self) -> dict[str, ExtractionConfig]:
        """The deserialised `extraction_records`."""
        return {
            name: ExtractionConfig.from_record(record)
            for name, record in self.extraction_records.items()
        }
