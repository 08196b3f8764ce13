"""Tiny checkpoints with random weights, and the embedding that transformers defines for each."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as hf

BASE_CONFIG = {
    "hidden_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
VIT_CONFIG = BASE_CONFIG | {"image_size": 32, "patch_size": 8}
VIDEO_CONFIG = BASE_CONFIG | {"image_size": 32, "num_frames": 2}
TEXT_CONFIG = BASE_CONFIG | {"vocab_size": 50}
SQUARE_RESIZE_OPTIONS = {"size": {"height": 32, "width": 32}}
CROP_OPTIONS = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
CNN_CONFIG = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def get_pooled_output(model, inputs):
    return model(**inputs).pooler_output.flatten(1)


def get_class_token(model, inputs):
    return model.base_model(**inputs).last_hidden_state[:, 0]


def get_mean_token(model, inputs):
    return model.base_model(**inputs).last_hidden_state.mean(dim=1)


def get_image_features(model, inputs):
    return model.get_image_features(**inputs).pooler_output


def get_unmasked_class_token(model, inputs):
    model.config.mask_ratio = 0.0
    return get_class_token(model, inputs)


@dataclass(frozen=True)
class ModelFamily:
    """A model architecture, with its processor and its reference embedding.

    Attributes:
        model_class: The name of the model's class in transformers.
        config: The arguments of the model's config class.
        processor_class: The name of the processor's class in transformers.
        processor_options: The arguments of the processor.
        embed: A function that returns the expected embedding for a model and its inputs.
        is_video: Whether the model's input is a clip instead of an image.
    """

    model_class: str
    config: dict
    processor_class: str
    processor_options: dict
    embed: Callable
    is_video: bool = False

    def save_checkpoint(self, model_directory):
        """Save a new model and its processor to `model_directory`, and return both."""
        model_class = getattr(hf, self.model_class)
        with torch.random.fork_rng([]), torch.no_grad():
            torch.manual_seed(0)
            model = model_class(model_class.config_class(**self.config)).eval()
            # With the default initialisation, layer norm scales are 1 and deep activations vanish.
            for name, weight in model.named_parameters():
                if weight.ndim > 1:
                    torch.nn.init.kaiming_normal_(weight)
                else:
                    weight.normal_(1 if name.endswith("weight") else 0, 0.2)
        processor = getattr(hf, self.processor_class)(**self.processor_options)
        model.save_pretrained(model_directory)
        processor.save_pretrained(model_directory)
        return model.requires_grad_(False), processor


DUAL_ENCODER_CONFIG = {"text_config": TEXT_CONFIG, "vision_config": VIT_CONFIG}
VJEPA2_CONFIG = BASE_CONFIG | {
    "crop_size": 32,
    "frames_per_clip": 2,
    "num_pooler_layers": 1,
    "pred_hidden_size": 48,
    "pred_num_hidden_layers": 1,
    "pred_num_attention_heads": 2,
}
EFFICIENTNET_CONFIG = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
MOBILEVIT_CONFIG = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}
LEVIT_CONFIG = {
    "image_size": 64,
    "hidden_sizes": [16, 32, 48],
    "num_attention_heads": [2, 2, 2],
    "depths": [1, 1, 1],
    "key_dim": [8, 8, 8],
}
SWIN_CONFIG = {
    "image_size": 32,
    "embed_dim": 8,
    "depths": [1, 1],
    "num_heads": [1, 2],
    "window_size": 2,
}

MODEL_FAMILIES = {
    "dinov2": ModelFamily(
        "Dinov2Model", VIT_CONFIG, "BitImageProcessorPil", CROP_OPTIONS, get_pooled_output
    ),
    "dinov3": ModelFamily(
        "DINOv3ViTModel",
        VIT_CONFIG | {"num_register_tokens": 2},
        "DINOv3ViTImageProcessor",
        SQUARE_RESIZE_OPTIONS,
        get_pooled_output,
    ),
    "cvt": ModelFamily(
        "CvtModel",
        {"depth": [1, 2, 3], "embed_dim": [8, 12, 12]},
        "ViTImageProcessorPil",
        SQUARE_RESIZE_OPTIONS,
        lambda model, inputs: model(**inputs).cls_token_value,
    ),
    "vit": ModelFamily(
        "ViTModel", VIT_CONFIG, "ViTImageProcessorPil", SQUARE_RESIZE_OPTIONS, get_class_token
    ),
    "vit-classifier": ModelFamily(
        "ViTForImageClassification",
        VIT_CONFIG,
        "ViTImageProcessorPil",
        SQUARE_RESIZE_OPTIONS,
        get_class_token,
    ),
    "vit-mae": ModelFamily(
        "ViTMAEModel",
        VIT_CONFIG,
        "ViTImageProcessorPil",
        SQUARE_RESIZE_OPTIONS,
        get_unmasked_class_token,
    ),
    "beit": ModelFamily(
        "BeitModel", VIT_CONFIG, "BeitImageProcessorPil", SQUARE_RESIZE_OPTIONS, get_pooled_output
    ),
    "ijepa": ModelFamily(
        "IJepaModel", VIT_CONFIG, "ViTImageProcessorPil", SQUARE_RESIZE_OPTIONS, get_mean_token
    ),
    "swin": ModelFamily(
        "SwinModel", SWIN_CONFIG, "ViTImageProcessorPil", SQUARE_RESIZE_OPTIONS, get_pooled_output
    ),
    "clip": ModelFamily(
        "CLIPModel", DUAL_ENCODER_CONFIG, "CLIPImageProcessorPil", CROP_OPTIONS, get_image_features
    ),
    "clip-vision": ModelFamily(
        "CLIPVisionModelWithProjection",
        VIT_CONFIG,
        "CLIPImageProcessorPil",
        CROP_OPTIONS,
        lambda model, inputs: model(**inputs).image_embeds,
    ),
    "siglip": ModelFamily(
        "SiglipModel",
        DUAL_ENCODER_CONFIG,
        "SiglipImageProcessorPil",
        SQUARE_RESIZE_OPTIONS,
        get_image_features,
    ),
    "siglip2": ModelFamily(
        "Siglip2Model",
        {"text_config": TEXT_CONFIG, "vision_config": BASE_CONFIG | {"num_patches": 16}},
        "Siglip2ImageProcessorPil",
        {"max_num_patches": 16},
        get_image_features,
    ),
    "convnext": ModelFamily(
        "ConvNextModel",
        CNN_CONFIG | {"num_stages": 2},
        "ConvNextImageProcessorPil",
        {"size": {"shortest_edge": 32}},
        get_pooled_output,
    ),
    "resnet-uncropped": ModelFamily(
        "ResNetModel",
        CNN_CONFIG,
        "BitImageProcessorPil",
        CROP_OPTIONS | {"do_center_crop": False},
        get_pooled_output,
    ),
    "efficientnet": ModelFamily(
        "EfficientNetModel",
        EFFICIENTNET_CONFIG,
        "EfficientNetImageProcessorPil",
        SQUARE_RESIZE_OPTIONS,
        get_pooled_output,
    ),
    "mobilevit": ModelFamily(
        "MobileViTModel",
        MOBILEVIT_CONFIG,
        "MobileViTImageProcessorPil",
        CROP_OPTIONS,
        get_pooled_output,
    ),
    "levit": ModelFamily(
        "LevitModel",
        LEVIT_CONFIG,
        "LevitImageProcessorPil",
        {"size": {"shortest_edge": 64}, "crop_size": 64},
        get_pooled_output,
    ),
    "vivit": ModelFamily(
        "VivitModel", VIDEO_CONFIG, "VivitImageProcessor", CROP_OPTIONS, get_class_token, True
    ),
    "timesformer": ModelFamily(
        "TimesformerModel",
        VIDEO_CONFIG,
        "VideoMAEImageProcessorPil",
        CROP_OPTIONS,
        get_class_token,
        True,
    ),
    "videomae": ModelFamily(
        "VideoMAEModel", VIDEO_CONFIG, "VideoMAEVideoProcessor", CROP_OPTIONS, get_mean_token, True
    ),
    "videomae-classifier": ModelFamily(
        "VideoMAEForVideoClassification",
        VIDEO_CONFIG,
        "VideoMAEImageProcessorPil",
        CROP_OPTIONS,
        lambda model, inputs: model.fc_norm(get_mean_token(model, inputs)),
        True,
    ),
    "vjepa2": ModelFamily(
        "VJEPA2Model",
        VJEPA2_CONFIG,
        "VJEPA2VideoProcessor",
        {"crop_size": 32},
        get_mean_token,
        True,
    ),
    "vjepa2-classifier": ModelFamily(
        "VJEPA2ForVideoClassification",
        VJEPA2_CONFIG,
        "VJEPA2VideoProcessor",
        {"crop_size": 32},
        lambda model, inputs: model.pooler(model.vjepa2(**inputs).last_hidden_state),
        True,
    ),
}
