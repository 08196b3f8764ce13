"""Defines an extracted feature by its model, the model's revision and the sampled frames."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cbench.errors import CbenchError
from cbench.models.pretrained import (
    PretrainedModel,
    read_checkpoint_config,
    resolve_model_name,
    wrap_checkpoint_errors,
)
from cbench.runtime import files

FORMAT_VERSION = 2
RECORD_NAME = "extraction.json"
DEFAULT_FRAME_MODEL = "facebook/dinov2-small"
DEFAULT_MOTION_MODEL = "microsoft/xclip-base-patch32"
MODEL_ALIASES = {"inception": "timm/inception_v3.tv_in1k"}
# Kinetics, on which most video models are trained, has clips of ten seconds.
WINDOW_SECONDS = 10
MAX_WINDOW_COUNT = 8
CLIP_LENGTH_KEYS = ("num_frames", "frames_per_clip")


class PreprocessingSteps(BaseModel):
    """The resize, central crop and normalisation of a frame.

    Attributes:
        resize: The length of the shorter side, or (height, width).
        crop: The (height, width) of the crop, or None.
        resample: The code of a Pillow resampling filter.
        mean: The value to subtract from each channel, on a scale of 0 to 1.
        std: The value by which each channel is then divided.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    resize: int | tuple[int, int]
    crop: tuple[int, int] | None
    resample: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class ExtractionConfig(BaseModel):
    """The definition of one feature.

    Attributes:
        model: A name on the model hub, or an absolute directory.
        revision: The commit on the hub, or the hash of the directory.
        fps: The sampled frames per second for an image model, or None.
        clip_length: The number of frames per window for a video model, or None.
        format_1: The steps that replace the processor, if the feature was created in format 1.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: str
    revision: str
    fps: float | None
    clip_length: int | None = Field(validation_alias="clip")
    format_1: PreprocessingSteps | None = None

    @property
    def frames_per_input(self) -> int:
        """The number of frames in one model input."""
        return self.clip_length or 1

    @classmethod
    def from_model(cls, model: str | Path, fps: float | None) -> ExtractionConfig:
        """Define a new feature.

        Args:
            model: A name on the model hub, an alias or a directory.
            fps: The frame rate for an image model, or None for a video model.

        Returns:
            The config of the model's current revision.

        Raises:
            CbenchError: The model is not found, or its type (image or video) conflicts with `fps`.
        """
        source = resolve_model_source(model)
        checkpoint = PretrainedModel.from_name(source)
        with wrap_checkpoint_errors(
            f"Cannot read the config.json of {model}", "Use a transformers or timm model."
        ):
            clip_length = _find_clip_length(read_checkpoint_config(checkpoint.directory))
            config = cls.from_record(
                {
                    "model": str(source),
                    "revision": checkpoint.revision,
                    "fps": fps,
                    "clip": clip_length,
                }
            )
        if clip_length and fps:
            raise CbenchError(f"{model} is a video model. Pass it to --motion.")
        if not clip_length and not fps:
            raise CbenchError(f"{model} is an image model. Pass it to --frames.")
        return config

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> ExtractionConfig:
        """Parse `record`, an output of `to_record`.

        Raises:
            ValueError: A field is missing, unknown or invalid.
        """
        fields = dict(record)
        step_names = fields.keys() & PreprocessingSteps.model_fields.keys()
        steps = {name: fields.pop(name) for name in step_names}
        return cls.model_validate({**fields, "format_1": steps or None})

    def to_record(self) -> dict[str, Any]:
        """Return the stored form. A format 1 feature retains the fields of that format."""
        record = {
            "model": self.model,
            "revision": self.revision,
            "fps": self.fps,
            "clip": self.clip_length,
        }
        return record | dict(self.format_1 or {})

    def find_model_directory(self) -> Path:
        """Return the directory of the recorded revision, downloading it if necessary.

        Raises:
            CbenchError: The model is unavailable, or has changed.
        """
        source = Path(self.model) if Path(self.model).is_absolute() else self.model
        return PretrainedModel.from_name(source, self.revision).directory

    def has_same_model_and_frames(self, other_config: ExtractionConfig) -> bool:
        """Return whether `other_config` samples the same frames for the same checkpoint."""
        return (
            self.revision == other_config.revision
            and self.fps == other_config.fps
            and self.clip_length == other_config.clip_length
        )

    def compute_sample_times(self, duration_seconds: float) -> list[float]:
        """Return the times of the frames to sample from a video of `duration_seconds`."""
        if self.fps:
            frame_count = max(1, math.ceil((duration_seconds - 1e-3) * self.fps))
            return [index / self.fps for index in range(frame_count)]
        assert self.clip_length
        window_count = min(max(1, round(duration_seconds / WINDOW_SECONDS)), MAX_WINDOW_COUNT)
        stride = duration_seconds / window_count
        offsets = ((np.arange(self.clip_length) + 0.5) / self.clip_length - 0.5) * min(
            stride, WINDOW_SECONDS
        )
        centres = [(index + 0.5) * stride for index in range(window_count)]
        return [centre + float(offset) for centre in centres for offset in offsets]


def _find_clip_length(model_config: Mapping[str, Any]) -> int | None:
    sections = (model_config, model_config.get("vision_config") or {})
    clip_lengths = (section.get(key) for section in sections for key in CLIP_LENGTH_KEYS)
    return next(filter(None, clip_lengths), None)


def resolve_model_source(model: str | Path) -> str | Path:
    """Return the name of `model` on the hub, or its absolute directory.

    Raises:
        CbenchError: `model` is a path, and not a directory.
    """
    try:
        source: str | Path = resolve_model_name(MODEL_ALIASES.get(str(model), model))
    except ValueError as error:
        raise CbenchError(f"Cannot use the model {model}: {error}. Check the path.") from None
    return source


def derive_feature_name(model: str | Path) -> str:
    """Return the last component of `model`, without the separators of `--set features`."""
    return re.sub(r"[^\w.-]+", "-", Path(resolve_model_source(model)).name).lower()


def read_configs(data_directory: Path) -> dict[str, ExtractionConfig]:
    """Return the configs of the features extracted into `data_directory`, by feature name.

    Raises:
        CbenchError: extraction.json is corrupt, or has a newer format.
    """
    path = data_directory / RECORD_NAME
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        files.validate_format_version(path, "extraction", record["format"], FORMAT_VERSION)
        features = dict(record["features"])
        configs = {name: ExtractionConfig.from_record(fields) for name, fields in features.items()}
        if record["format"] == 1 and not all(config.format_1 for config in configs.values()):
            raise ValueError
    except ValueError, LookupError, TypeError:
        raise CbenchError(
            f"{path} is corrupt. Restore it, or extract into a new directory."
        ) from None
    return configs


def write_configs(data_directory: Path, configs: Mapping[str, ExtractionConfig]) -> None:
    """Record `configs`, by feature name, in `data_directory` for later extractions."""
    features = {name: config.to_record() for name, config in configs.items()}
    text = json.dumps({"format": FORMAT_VERSION, "features": features}, indent=1)
    files.write_atomic(data_directory / RECORD_NAME, f"{text}\n".encode())
