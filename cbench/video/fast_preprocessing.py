"""Resizes, crops and normalises a frame in one pass, where that matches its processor.

It resamples only the cropped region, and is 2 to 5 times as fast as a processor on HD frames.
"""

from itertools import product

import numpy as np
import torch
from PIL.Image import Image

from cbench.models.processors import (
    PIXEL_VALUES_KEY,
    ImageProcessor,
    ModelInput,
    create_probe_image,
)
from cbench.video.extraction_config import PreprocessingSteps

# The sizes cover landscape, portrait and upscaled images, with both odd and even crop margins.
PROBE_SIZES = ((640, 360), (360, 640), (500, 375), (427, 240), (97, 61), (61, 99))
# The scale is 0 to 255. Resizing and cropping in one step rounds differently.
MAX_PIXEL_ERROR = 2.5


def preprocess_image(steps: PreprocessingSteps, image: Image) -> ModelInput:
    """Apply `steps` to an RGB `image`."""
    if isinstance(steps.resize, int):
        height = steps.resize * image.height // min(image.size)
        width = steps.resize * image.width // min(image.size)
    else:
        height, width = steps.resize
    row_count, column_count = steps.crop or (height, width)
    left = max(0, (width - column_count) // 2)
    top = max(0, (height - row_count) // 2)
    x_range = [min(edge, width) * image.width / width for edge in (left, left + column_count)]
    y_range = [min(edge, height) * image.height / height for edge in (top, top + row_count)]
    source_box = (x_range[0], y_range[0], x_range[1], y_range[1])
    cropped_image = image.resize((column_count, row_count), steps.resample, source_box)
    pixels = torch.from_numpy(np.array(cropped_image)) / 255
    normalised_pixels = (pixels - torch.tensor(steps.mean)) / torch.tensor(steps.std)
    return {PIXEL_VALUES_KEY: normalised_pixels.movedim(-1, 0)}


def matches_processor(steps: PreprocessingSteps, processor: ImageProcessor, max_shift: int) -> bool:
    """Compare preprocessing steps with a processor.

    Args:
        steps: The candidate preprocessing.
        processor: The processor of the checkpoint.
        max_shift: The maximum offset between the crops, in pixels. Format 1 rounded half of an odd
            margin down, and timm rounds it to even.

    Returns:
        Whether `steps` reproduce the pixels of `processor` on every probe image.
    """
    pixel_scale = 255 * torch.tensor(steps.std).view(-1, 1, 1)
    for size in PROBE_SIZES:
        image = create_probe_image(0, size)
        actual = preprocess_image(steps, image)[PIXEL_VALUES_KEY]
        model_input = processor(image)
        expected = model_input[PIXEL_VALUES_KEY]
        if model_input.keys() != {PIXEL_VALUES_KEY} or actual.shape != expected.shape:
            return False
        _, height, width = actual.shape
        pixel_errors = (
            (actual[:, top:, left:] - expected[:, : height - top, : width - left]) * pixel_scale
            for top, left in product(range(max_shift + 1), repeat=2)
        )
        if not any(error.abs().max() <= MAX_PIXEL_ERROR for error in pixel_errors):
            return False
    return True


def find_equivalent_steps(processor: ImageProcessor) -> PreprocessingSteps | None:
    """Return steps that reproduce the pixels of `processor` on every probe image, or None."""
    settings = processor.settings
    match settings.get("size"):
        case {"shortest_edge": resize, **other_limits} if not any(other_limits.values()):
            pass
        case {"height": height, "width": width}:
            resize = (height, width)
        case _:
            return None
    try:
        crop = settings["crop_size"] if settings.get("do_center_crop") else None
        steps = PreprocessingSteps(
            resize=resize,
            crop=crop and (crop["height"], crop["width"]),
            resample=settings["resample"],
            mean=settings["image_mean"],
            std=settings["image_std"],
        )
    except KeyError, ValueError:
        return None
    return steps if matches_processor(steps, processor, max_shift=0) else None
