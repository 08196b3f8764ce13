"""A frozen, pretrained image model that converts key-frames to vectors."""

import inspect
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbench import CbenchError, KeyFrame, inner, pixels
from cbench.models import (
    PIXEL_VALUES_KEY,
    Backbone,
    BackboneOutput,
    ImageProcessor,
    PretrainedModel,
    are_vectors_equal,
    convert_to_float32_array,
    create_probe_image,
    load_image_processor,
    read_checkpoint_config,
    wrap_checkpoint_errors,
)
from cbench.runtime import (
    Float32Array,
    ProgressCallback,
    hash_json,
    hash_path,
    ignore_progress,
    validate_format_version,
)
from cbench_rif.vector_cache import VectorCache

BATCH_SIZE = 16
# This applies to a model that takes a sequence of patches, and so has no input size.
DEFAULT_IMAGE_SIZE = 224
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class ImageEncoder:
    """Encodes images, resized to a square without cropping, and caches the vectors by content.

    A vector is the model's embedding. If that is the class token, the mean of the patch tokens is
    appended.

    Attributes:
        size: The side length of the resized images, in pixels.
    """

    FORMAT = 2
    """The version of the computation. Store it with anything that is fitted on the vectors."""

    def __init__(
        self,
        checkpoint: PretrainedModel,
        size: int | None,
        device: str,
        vector_format: int = FORMAT,
    ) -> None:
        """Create the encoder. The weights are loaded when the cache lacks an image.

        Args:
            checkpoint: The pretrained image model.
            size: The side length in pixels. By default, it is the output size of the processor.
            device: `cpu` or `cuda`.
            vector_format: The `FORMAT` of the vectors that the caller was fitted on.

        Raises:
            CbenchError: The processor cannot be loaded, or `vector_format` is too new.
        """
        validate_format_version(checkpoint.directory, "vector", vector_format, self.FORMAT)
        self._model_directory = checkpoint.directory
        self._device = device
        self._vector_format = vector_format
        self.size = size or self._find_input_size()
        # The cache key covers the source file of each step of the computation.
        pipeline_steps = (
            ImageEncoder,
            Backbone,
            BackboneOutput,
            pixels,
            inner,
            load_image_processor,
        )
        code_hashes = [hash_path(Path(inspect.getfile(step))) for step in pipeline_steps]
        library_names = ["torch", "transformers", "pillow"]
        with self._wrap_errors():
            if "pretrained_cfg" in read_checkpoint_config(checkpoint.directory):
                library_names.append("timm")
            library_versions = [version(name) for name in library_names]
        self._cache = VectorCache(
            hash_json([checkpoint.revision, self.size, device, code_hashes, library_versions])
        )

    def encode_frames(
        self, frames: Sequence[KeyFrame], progress: ProgressCallback = ignore_progress
    ) -> Float32Array:
        """Encode key-frames that are not yet cached, and return the vectors of all.

        Args:
            frames: The key-frames.
            progress: A callback that receives a label, the completed count and the total count.

        Returns:
            An array of shape (frames, dimensions).

        Raises:
            CbenchError: The model fails, or its vectors differ from those of `vector_format`.
        """
        if self._vector_format == 1 and not self._matches_format_1:
            raise CbenchError(
                f"The saved model was fitted on vectors of {self._model_directory} that cbench "
                "0.4.0 computed without that model's own processor or embedding. Current vectors "
                "differ, and cannot be mixed with them. Fit the model again."
            )
        frame_by_digest = {frame.digest: frame for frame in frames}
        vectors = self._cache.load_vectors(frame_by_digest)
        missing_digests = [digest for digest in frame_by_digest if digest not in vectors]
        for start in range(0, len(missing_digests), BATCH_SIZE):
            digests = missing_digests[start : start + BATCH_SIZE]
            batch = [frame_by_digest[digest] for digest in digests]
            new_vectors = dict(zip(digests, self._encode_batch(batch), strict=True))
            self._cache.save_vectors(new_vectors)
            vectors |= new_vectors
            progress("Encoding key-frames", start + len(batch), len(missing_digests))
        return np.stack([vectors[frame.digest] for frame in frames])

    def _wrap_errors(self) -> AbstractContextManager[None]:
        return wrap_checkpoint_errors(
            f"{self._model_directory} does not work as an image model",
            "Use a transformers or timm image model with its processor and safetensors weights, "
            "and a size that it accepts.",
        )

    def _find_input_size(self) -> int:
        with self._wrap_errors():
            processor = load_image_processor(self._model_directory)
            probe_image = create_probe_image(0, (DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE))
            pixel_values = processor(probe_image)[PIXEL_VALUES_KEY]
        return min(pixel_values.shape[1:]) if pixel_values.ndim == 3 else DEFAULT_IMAGE_SIZE

    @cached_property
    def _processor(self) -> ImageProcessor:
        return load_image_processor(self._model_directory, self.size)

    @cached_property
    def _probe_image(self) -> Image.Image:
        return create_probe_image(0, (self.size, self.size))

    @cached_property
    def _backbone(self) -> Backbone:
        backbone = Backbone(self._model_directory, self._device, self._processor(self._probe_image))
        backbone.check_determinism()
        return backbone

    def _encode_batch(self, frames: Sequence[KeyFrame]) -> Float32Array:
        images = pixels(frames, self.size, self.size, "RGB").transpose(0, 2, 3, 1)
        with self._wrap_errors():
            inputs = [self._processor(Image.fromarray(image)) for image in images]
            output = self._backbone.embed_batch(inputs, BATCH_SIZE)
            return convert_to_float32_array(self._append_mean_patch(output))

    def _append_mean_patch(self, output: BackboneOutput) -> Tensor:
        probe_output = self._backbone.probe_output
        if output.hidden_state is None or probe_output.hidden_state is None:
            return output.vectors
        if not are_vectors_equal(probe_output.hidden_state[:, 0], probe_output.vectors):
            return output.vectors
        return torch.cat([output.vectors, output.hidden_state[:, 1:].mean(dim=1)], dim=1)

    @cached_property
    def _matches_format_1(self) -> bool:
        """Whether format 1, with its fixed normalisation and pooling, computed equal vectors."""
        with self._wrap_errors():
            processor_config = json.loads(
                (self._model_directory / "preprocessor_config.json").read_bytes()
            )
            pixel_values = self._processor(self._probe_image)[PIXEL_VALUES_KEY]
            output = self._backbone.probe_output
        # Format 1 did not disable the random mask of ViT-MAE.
        is_masked = read_checkpoint_config(self._model_directory).get("model_type") == "vit_mae"
        hidden_state = output.hidden_state
        if is_masked or hidden_state is None:
            return False
        mean = torch.tensor(processor_config.get("image_mean") or IMAGENET_MEAN)
        std = torch.tensor(processor_config.get("image_std") or IMAGENET_STD)
        format_1_pixels = (torch.from_numpy(np.array(self._probe_image)) / 255 - mean) / std
        if hidden_state.ndim == 4:
            format_1_vectors = hidden_state.mean(dim=(2, 3))
        else:
            format_1_vectors = torch.cat(
                [hidden_state[:, 0], hidden_state[:, 1:].mean(dim=1)], dim=1
            )
        are_pixels_equal = are_vectors_equal(format_1_pixels.movedim(-1, 0), pixel_values)
        return are_pixels_equal and are_vectors_equal(
            format_1_vectors, self._append_mean_patch(output)
        )
