"""Runs the processor and the model of one feature on frames or clips."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

import torch
from PIL.Image import Image

from cbench.errors import CbenchError
from cbench.models import processors
from cbench.models.backbones import Backbone, are_vectors_equal, convert_to_float32_array
from cbench.models.embeddings import has_class_token, pool_hidden_state
from cbench.models.pretrained import wrap_checkpoint_errors
from cbench.models.processors import PIXEL_VALUES_KEY, ModelInput
from cbench.runtime.arrays import Float32Array
from cbench.runtime.devices import has_intel_cpu
from cbench.video.extraction_config import ExtractionConfig
from cbench.video.fast_preprocessing import (
    find_equivalent_steps,
    matches_processor,
    preprocess_image,
)

FRAMES_PER_BATCH = {"cpu": 8, "cuda": 64}
PROBE_SIZES = ((320, 240), (240, 320))


def has_fast_bfloat16(device: str) -> bool:
    """Return whether `device` is a CPU that multiplies matrices faster in bfloat16 than float32."""
    if device != "cpu":
        return False
    # Intel's AVX-512 BF16 instructions have half the throughput of float32, so Intel needs AMX.
    capability = "amx_bf16" if has_intel_cpu() else "avx512_bf16"
    return bool(torch.cpu.get_capabilities().get(capability))


class FeatureExtractor:
    """The processor and the model of one feature. The weights are loaded on first use.

    Attributes:
        process_frame: Converts one RGB frame to a model input. It is thread-safe.
        batch_size: The maximum number of inputs of `embed_batch`.
    """

    def __init__(self, config: ExtractionConfig, device: str) -> None:
        """Load the processor.

        Args:
            config: The feature.
            device: `cpu` or `cuda`.

        Raises:
            CbenchError: The model is unavailable, or has no usable processor.
        """
        self._config = config
        self._device = device
        self._model_directory = config.find_model_directory()
        with self._wrap_errors():
            if config.clip_length:
                self._processor = processors.load_frame_processor(self._model_directory)
            else:
                self._processor = processors.load_image_processor(self._model_directory)
            self._probes = [self._create_probe(seed, size) for seed, size in enumerate(PROBE_SIZES)]
            # A format 1 feature applies its recorded steps, so new vectors equal the stored ones.
            steps = config.format_1 or find_equivalent_steps(self._processor)
        self.process_frame: Callable[[Image], ModelInput] = (
            partial(preprocess_image, steps) if steps else self._processor
        )
        # A processor that preserves the aspect ratio returns inputs that cannot share a batch.
        has_fixed_shape = len({probe[PIXEL_VALUES_KEY].shape for probe in self._probes}) == 1
        frames_per_batch = FRAMES_PER_BATCH[device] if has_fixed_shape else 1
        self.batch_size = max(1, frames_per_batch // config.frames_per_input)

    def embed_batch(self, inputs: Sequence[ModelInput]) -> Float32Array:
        """Embed one batch.

        Args:
            inputs: Up to `batch_size` processed frames, or clips of stacked frames.

        Returns:
            An array of shape (inputs, dimensions).

        Raises:
            CbenchError: The model fails, or the feature has incompatible format 1 vectors.
        """
        with self._wrap_errors():
            return convert_to_float32_array(
                self._backbone.embed_batch(inputs, self.batch_size).vectors
            )

    def matches_format_1(self) -> bool:
        """Return whether this format 1 feature equals the result of a new extraction."""
        with self._wrap_errors():
            return self._matches_format_1(self._load_backbone(), max_shift=0)

    def _matches_format_1(self, backbone: Backbone, max_shift: int) -> bool:
        assert self._config.format_1
        return _matches_format_1_pooling(backbone) and matches_processor(
            self._config.format_1, self._processor, max_shift
        )

    def _wrap_errors(self) -> AbstractContextManager[None]:
        return wrap_checkpoint_errors(
            f"Cannot extract features with {self._config.model}",
            "Use an image or video model with its processor and safetensors weights.",
        )

    def _create_probe(self, seed: int, size: tuple[int, int]) -> ModelInput:
        frame = self._processor(processors.create_probe_image(seed, size))
        return (
            processors.stack_inputs([frame] * self._config.clip_length)
            if self._config.clip_length
            else frame
        )

    def _load_backbone(self) -> Backbone:
        return Backbone(self._model_directory, self._device, self._probes[0])

    @cached_property
    def _backbone(self) -> Backbone:
        backbone = self._load_backbone()
        if self._config.format_1 and not self._matches_format_1(backbone, max_shift=1):
            raise CbenchError(
                f"The stored features of {self._config.model} have extraction format 1, and were "
                "computed without that model's own processor or embedding. New vectors differ, "
                "and cannot be mixed with them. Extract all videos into a new --out directory, "
                "and fit any saved model again."
            )
        if has_fast_bfloat16(self._device):
            if backbone.convert_to_bfloat16(self._probes[1]):
                return backbone
            del backbone
            backbone = self._load_backbone()
        backbone.check_determinism()
        return backbone


def _matches_format_1_pooling(backbone: Backbone) -> bool:
    """Return whether the pooling of format 1 reproduces the probe vector of `backbone`."""
    model = backbone.model
    output = backbone.probe_output
    # Format 1 already used the embeddings of timm models and of X-CLIP.
    if output.hidden_state is None or hasattr(model, "get_video_features"):
        return True
    # Format 1 did not disable the random mask of ViT-MAE.
    if getattr(model.config, "model_type", None) == "vit_mae":
        return False
    format_1_vectors = pool_hidden_state(output.hidden_state, has_class_token(model))
    return are_vectors_equal(format_1_vectors, output.vectors)


def are_features_equal(config: ExtractionConfig, other_config: ExtractionConfig) -> bool:
    """Compare two configs that have the same checkpoint and frame rate.

    Args:
        config: The config whose model path is used.
        other_config: The config to compare with. At least one of the two has format 1.

    Returns:
        Whether both produce the same vectors.

    Raises:
        CbenchError: The model is unavailable, or fails.
    """
    if config.format_1 and other_config.format_1:
        return config.format_1 == other_config.format_1
    format_1_config = config.model_copy(
        update={"format_1": config.format_1 or other_config.format_1}
    )
    return FeatureExtractor(format_1_config, "cpu").matches_format_1()
