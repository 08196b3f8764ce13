"""Converts images to model inputs with the preprocessing that a checkpoint defines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbench.errors import require_extra
from cbench.models.pretrained import read_checkpoint_config

PIXEL_VALUES_KEY = "pixel_values"
"""The key of the image tensor in the output of an `ImageProcessor`."""
VIDEO_PIXEL_VALUES_KEY = "pixel_values_videos"

type ModelInput = dict[str, Tensor]
"""Tensors by argument name. The pixels of an image usually have shape (channels, height, width)."""


@dataclass(frozen=True)
class ImageProcessor:
    """The preprocessing of a checkpoint.

    Attributes:
        function: The function that converts one RGB image to a model input.
        settings: The configuration of a transformers image processor. It is empty for other kinds.
    """

    function: Callable[[Image.Image], ModelInput]
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, image: Image.Image) -> ModelInput:
        """Convert the RGB `image` to its model input, without a batch axis."""
        return self.function(image)


def load_image_processor(model_directory: Path, square_size: int | None = None) -> ImageProcessor:
    """Load the checkpoint's transformers image processor, or its timm transform.

    Args:
        model_directory: The checkpoint.
        square_size: If given, the images are already squares of this size in pixels, and the
            processor neither resizes nor crops them.

    Returns:
        The processor.

    Raises:
        CbenchError: The checkpoint is a timm model, and timm is not installed.
    """
    if timm_config := read_checkpoint_config(model_directory).get("pretrained_cfg"):
        return _load_timm_transform(timm_config, square_size)
    from transformers import AutoImageProcessor

    # With the Pillow backend, the pixels do not depend on whether torchvision is installed.
    processor = AutoImageProcessor.from_pretrained(
        model_directory, backend="pil", trust_remote_code=False
    )
    if square_size:
        processor.do_resize = False
        processor.do_center_crop = False

    def process_image(image: Image.Image) -> ModelInput:
        batch = processor([image], return_tensors="pt")
        return {name: value.squeeze(0) for name, value in batch.items() if torch.is_tensor(value)}

    return ImageProcessor(process_image, processor.to_dict())


def load_frame_processor(model_directory: Path) -> ImageProcessor:
    """Load the processor of a video model: its video processor, or else its image processor.

    It is applied to one frame at a time, so that no clip is in memory at full resolution.

    Args:
        model_directory: The checkpoint.

    Returns:
        A processor whose pixel values have the shape (channels, height, width).

    Raises:
        CbenchError: The checkpoint has a video processor, and torchvision is not installed.
    """
    from transformers.models.auto import video_processing_auto

    processor_config = video_processing_auto.get_video_processor_config(model_directory)
    if "video_processor_type" not in processor_config:
        image_processor = load_image_processor(model_directory)
        # The image processor of a video model adds a time axis.
        return ImageProcessor(
            lambda frame: {PIXEL_VALUES_KEY: image_processor(frame)[PIXEL_VALUES_KEY].squeeze(0)},
            image_processor.settings,
        )
    require_extra("torchvision", "timm", "A model with a video processor")
    auto_class: Any = video_processing_auto.AutoVideoProcessor
    processor = auto_class.from_pretrained(model_directory, trust_remote_code=False)

    def process_frame(frame: Image.Image) -> ModelInput:
        batch = processor(
            [np.array(frame)[None]],
            do_sample_frames=False,
            input_data_format="channels_last",
            return_tensors="pt",
        )
        return {
            PIXEL_VALUES_KEY: batch[
                VIDEO_PIXEL_VALUES_KEY if VIDEO_PIXEL_VALUES_KEY in batch else PIXEL_VALUES_KEY
            ][0, 0]
        }

    return ImageProcessor(process_frame)


def _load_timm_transform(timm_config: dict[str, Any], square_size: int | None) -> ImageProcessor:
    require_extra("timm", "timm", "A timm model")
    import timm.data

    timm_data: Any = timm.data
    transform_options = timm_data.resolve_data_config(pretrained_cfg=timm_config)
    if square_size:
        transform_options |= {"input_size": (3, square_size, square_size), "crop_pct": 1.0}
    transform = timm_data.create_transform(**transform_options)
    return ImageProcessor(lambda image: {PIXEL_VALUES_KEY: transform(image)})


def stack_inputs(inputs: Sequence[ModelInput]) -> ModelInput:
    """Stack equally shaped `inputs` along a new first axis, to form a clip or a batch."""
    return {name: torch.stack([model_input[name] for model_input in inputs]) for name in inputs[0]}


def create_probe_image(seed: int, size: tuple[int, int]) -> Image.Image:
    """Create a synthetic image with both coarse and fine detail.

    Args:
        seed: The seed of the random content.
        size: The (width, height) in pixels.

    Returns:
        An RGB image.
    """
    generator = np.random.default_rng(seed)

    def create_noise_image(resolution: int) -> Image.Image:
        noise = generator.integers(0, 256, (resolution, resolution, 3), np.uint8)
        return Image.fromarray(noise).resize(size)

    coarse_image = create_noise_image(3 + seed)
    fine_image = create_noise_image(64)
    return Image.blend(coarse_image, fine_image, 0.3)
