"""Reads the embedding of an image or a clip from the different kinds of transformers model."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cbench.models.processors import PIXEL_VALUES_KEY, VIDEO_PIXEL_VALUES_KEY, ModelInput

POOLED_OUTPUT_NAMES = ("image_embeds", "video_embeds", "pooler_output", "cls_token_value")


@dataclass(frozen=True)
class BackboneOutput:
    """The output of a model for a batch.

    Attributes:
        vectors: The embeddings, of shape (batch, dimensions).
        hidden_state: The last layer, of shape (batch, tokens, channels) or
            (batch, channels, height, width), if the model exposes it.
    """

    vectors: Tensor
    hidden_state: Tensor | None = None


type EmbeddingFunction = Callable[[ModelInput], BackboneOutput | None]
"""A function that embeds a batch, or returns None if the model lacks the output that it reads."""


def iter_embedding_functions(model: Any) -> Iterator[EmbeddingFunction]:
    """Yield the functions that may apply to a transformers `model`, in order of preference."""
    if hasattr(model, "get_text_features"):
        for method_name in ("get_video_features", "get_image_features"):
            if hasattr(model, method_name):
                yield partial(_read_pooled_output, getattr(model, method_name))
    if type(model).__name__.endswith("WithProjection"):
        yield partial(_read_pooled_output, model.forward)
    if hasattr(model, "vision_proj") and hasattr(model, "vision_model"):
        yield partial(_project_class_token, model.vision_model.forward, model.vision_proj)
    is_classifier = type(model).__name__.endswith("Classification")
    base_model = model.base_model if is_classifier else model
    encoder = getattr(base_model, "vision_model", base_model)
    # ViT, DeiT and ViViT inherit BERT's dense pooler, which their own classifiers bypass.
    # `save_pretrained` stores it even where it was never trained.
    if not hasattr(getattr(encoder, "pooler", None), "dense"):
        yield partial(_read_pooled_output, encoder.forward)
    if is_classifier:
        for layer_name in ("classifier", "head"):
            if hasattr(model, layer_name):
                yield partial(_read_classifier_input, model, encoder, getattr(model, layer_name))
    yield partial(_pool_last_layer, encoder.forward, has_class_token(encoder))


def has_class_token(model: nn.Module) -> bool:
    """Return whether the first token of `model` is a learned class token."""
    names = (name for name, _ in model.named_parameters())
    return any(name.endswith(("cls_token", "class_embedding")) for name in names)


def pool_hidden_state(hidden_state: Tensor, use_first_token: bool) -> Tensor:
    """Reduce a hidden state to one vector per input.

    Args:
        hidden_state: Feature maps, which are averaged, tokens, or vectors.
        use_first_token: Whether tokens are reduced to the first token instead of their mean.

    Returns:
        A float32 tensor of shape (batch, channels).
    """
    hidden_state = hidden_state.float()
    if hidden_state.ndim == 4:
        return hidden_state.mean(dim=(2, 3))
    if hidden_state.ndim == 3:
        return hidden_state[:, 0] if use_first_token else hidden_state.mean(dim=1)
    return hidden_state


def _call_method(method: Any, batch: ModelInput) -> Any:
    """Call a model's bound `method` with the tensors of `batch` that it declares."""
    parameters = inspect.signature(method).parameters
    pixels = batch[PIXEL_VALUES_KEY]
    arguments: dict[str, Any] = {name: batch[name] for name in batch if name in parameters}
    arguments[
        VIDEO_PIXEL_VALUES_KEY if VIDEO_PIXEL_VALUES_KEY in parameters else PIXEL_VALUES_KEY
    ] = pixels
    if "skip_predictor" in parameters:
        arguments["skip_predictor"] = True
    config = method.__self__.config
    if config.model_type == "vit_mae":
        # The patches are sorted by `noise`, which is random by default.
        patch_count = (pixels.shape[-2] // config.patch_size) * (
            pixels.shape[-1] // config.patch_size
        )
        arguments["noise"] = torch.arange(patch_count, device=pixels.device).repeat(len(pixels), 1)
    return method(**arguments)


def _read_pooled_output(method: Any, batch: ModelInput) -> BackboneOutput | None:
    output = _call_method(method, batch)
    for name in POOLED_OUTPUT_NAMES:
        if (pooled_output := output.get(name)) is not None:
            vectors = pool_hidden_state(pooled_output, use_first_token=True)
            return BackboneOutput(vectors, output.get("last_hidden_state"))
    return None


def _project_class_token(method: Any, projection: nn.Module, batch: ModelInput) -> BackboneOutput:
    """Compute the embedding that the retrieval model of BLIP matches with text."""
    hidden_state = _call_method(method, batch)[0]
    return BackboneOutput(projection(hidden_state[:, 0]), hidden_state)


def _read_classifier_input(
    model: nn.Module, encoder: nn.Module, classifier: nn.Module, batch: ModelInput
) -> BackboneOutput:
    hidden_states: list[Tensor] = []
    classifier_inputs: list[Tensor] = []
    with (
        encoder.register_forward_hook(lambda _, __, output: hidden_states.append(output[0])),
        classifier.register_forward_pre_hook(lambda _, inputs: classifier_inputs.append(inputs[0])),
    ):
        _call_method(model.forward, batch)
    vectors = pool_hidden_state(classifier_inputs[0], use_first_token=True)
    return BackboneOutput(vectors, hidden_states[0])


def _pool_last_layer(method: Any, use_first_token: bool, batch: ModelInput) -> BackboneOutput:
    hidden_state = _call_method(method, batch)[0]
    return BackboneOutput(pool_hidden_state(hidden_state, use_first_token), hidden_state)
