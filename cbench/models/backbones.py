"""Loads a frozen, pretrained network, and verifies its embedding on probe inputs."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbench.models.embeddings import BackboneOutput, EmbeddingFunction, iter_embedding_functions
from cbench.models.linalg import inner
from cbench.models.pretrained import read_checkpoint_config
from cbench.models.processors import PIXEL_VALUES_KEY, ModelInput, stack_inputs
from cbench.runtime.arrays import Float32Array
from cbench.runtime.devices import has_intel_cpu
from cbench.runtime.isolation import seed_generators

# `AutoModel` would drop the pooling or projection layers of these architectures.
HEAD_SUFFIXES = (
    "ForImageClassification",
    "ForVideoClassification",
    "WithProjection",
    "BlipForImageTextRetrieval",
)
# This matches a layer, at most one level deep, that projects image features to an embedding.
PROJECTION_PATTERN = re.compile(r"(\w+\.)?(vision|visual|image|video)_proj(ection)?(?=\.)")
MIN_BFLOAT16_COSINE = 0.9995
# This is a fraction of the distance between the vectors of two unrelated inputs. The cosine alone
# would accept a model whose vectors are all nearly parallel.
MAX_BFLOAT16_ERROR = 0.1
# This is a fraction of the vector's norm.
MAX_FLOAT32_ERROR = 1e-4


class Backbone:
    """A frozen model in float32, which uses the first embedding that its checkpoint supports.

    Attributes:
        model: The transformers or timm model.
        probe_output: The float32 embedding of `probe`, as a batch of one.
    """

    def __init__(self, model_directory: Path, device: str, probe: ModelInput) -> None:
        """Load the model. No code of the checkpoint is run, and nothing is unpickled.

        Args:
            model_directory: The checkpoint.
            device: `cpu` or `cuda`.
            probe: One input, on which the embedding is selected.

        Raises:
            ValueError: The checkpoint lacks weights of the encoder, has an image projection that
                the embedding does not use, or its output is not a vector.
        """
        self._device = device
        self._dtype = torch.float32
        self._probe = probe
        functions: Iterable[EmbeddingFunction]
        missing_keys: list[str] = []
        projection_names: set[str] = set()
        with seed_generators(0, device):
            if "pretrained_cfg" in read_checkpoint_config(model_directory):
                model = _load_timm_model(model_directory)
                functions = [lambda batch: BackboneOutput(model(batch[PIXEL_VALUES_KEY]))]
            else:
                model, missing_keys, projection_names = _load_transformers_model(model_directory)
                functions = iter_embedding_functions(model)
        self.model = _freeze_model(model, device)
        for function in functions:
            self._embedding_function = function
            with _record_calls(model, projection_names) as called_names:
                output = self._run_model([probe])
            if output and output.vectors.isfinite().all():
                break
        else:
            raise ValueError(
                f"it has no weights for {missing_keys[0]}"
                if missing_keys
                else "its output is not finite"
            )
        if output.vectors.shape[:-1] != (1,):
            raise ValueError(f"its output for one input has shape {tuple(output.vectors.shape)}")
        # Without its trained projection, a vector is unrelated to the model's embedding.
        if unused_names := projection_names - called_names:
            raise ValueError(f"its projection layer {min(unused_names)} is not supported")
        self.probe_output: BackboneOutput = output

    def check_determinism(self) -> None:
        """Raise ValueError if the vector of the probe depends on the random seed."""
        output = self._run_model([self._probe], seed=1)
        if not (output and are_vectors_equal(output.vectors, self.probe_output.vectors)):
            raise ValueError("its output is random")

    def convert_to_bfloat16(self, other_probe: ModelInput) -> bool:
        """Round the weights to bfloat16, which cannot be undone.

        Args:
            other_probe: An input unrelated to the probe. It determines the scale of the error.

        Returns:
            Whether the probe's vector still agrees with float32, also under another seed.
        """
        self._dtype = torch.bfloat16
        self.model.to(self._dtype)
        # Some models create float32 tensors in `forward`, and raise on the mixed types.
        with suppress(RuntimeError):
            output = self._run_model([self._probe], seed=1)
            other_output = self._run_model([other_probe])
            assert output and other_output
            expected_vectors = self.probe_output.vectors
            error_norm = torch.dist(output.vectors.float(), expected_vectors)
            probe_distance = torch.dist(other_output.vectors.float(), expected_vectors)
            cosine = torch.cosine_similarity(output.vectors.float(), expected_vectors)
            return bool(
                cosine >= MIN_BFLOAT16_COSINE and error_norm <= MAX_BFLOAT16_ERROR * probe_distance
            )
        return False

    def embed_batch(self, inputs: Sequence[ModelInput], batch_size: int) -> BackboneOutput:
        """Embed up to `batch_size` equally shaped inputs.

        The batch is padded to `batch_size`, since its shape decides the order of sums: a vector's
        last digits would otherwise depend on the number of other inputs.

        Args:
            inputs: The outputs of the model's processor.
            batch_size: The size to which the batch is padded.

        Returns:
            The output, with one row per input.

        Raises:
            ValueError: The output is not finite.
        """
        padding = [inputs[0]] * (batch_size - len(inputs))
        output = self._run_model([*inputs, *padding])
        if not (output and output.vectors.isfinite().all()):
            raise ValueError("its output is not finite")
        hidden_state = output.hidden_state
        return BackboneOutput(
            output.vectors[: len(inputs)],
            None if hidden_state is None else hidden_state[: len(inputs)],
        )

    def _run_model(self, inputs: Sequence[ModelInput], seed: int = 0) -> BackboneOutput | None:
        with seed_generators(seed, self._device), torch.no_grad():
            batch = {
                name: value.to(self._device, self._dtype if value.is_floating_point() else None)
                for name, value in stack_inputs(inputs).items()
            }
            return self._embedding_function(batch)


def are_vectors_equal(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two tensors are equal within float32 rounding error.

    Args:
        actual: The tensor to check.
        expected: The reference, whose norm scales the tolerance.

    Returns:
        False if the shapes differ, or the distance exceeds 1e-4 of the norm of `expected`.
    """
    if actual.shape != expected.shape:
        return False
    return bool(torch.dist(actual, expected) <= MAX_FLOAT32_ERROR * expected.norm())


def convert_to_float32_array(vectors: Tensor) -> Float32Array:
    """Copy a tensor to NumPy.

    Args:
        vectors: A tensor of any floating-point type, on any device.

    Returns:
        A float32 array that owns its memory, so a larger base tensor can be freed.
    """
    return np.array(vectors.float().cpu().numpy())


def _load_transformers_model(model_directory: Path) -> tuple[nn.Module, list[str], set[str]]:
    """Return the model, the checkpoint's missing weights, and its image projection layers."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(model_directory, trust_remote_code=False)
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    config.return_dict = True
    architecture = (config.architectures or [""])[0]
    model_class: Any = transformers.AutoModel
    if architecture.endswith(HEAD_SUFFIXES):
        model_class = getattr(transformers, architecture, model_class)
    model, loading_info = model_class.from_pretrained(
        model_directory,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        use_safetensors=True,
        trust_remote_code=False,
    )
    # The library initialises missing weights at random. Setting them to NaN exposes any output that
    # depends on them.
    weights = model.state_dict()
    missing_keys = sorted(
        key for key in loading_info["missing_keys"] if weights[key].is_floating_point()
    )
    for key in missing_keys:
        weights[key].fill_(torch.nan)
    checkpoint_keys = [*weights, *loading_info["unexpected_keys"]]
    projection_names = _find_projections(checkpoint_keys) - _find_projections(missing_keys)
    if hasattr(model, "get_text_features"):
        model.text_model = None
        model.prompts_generator = None
    return model, missing_keys, projection_names


def _find_projections(weight_keys: Iterable[str]) -> set[str]:
    """Return the names of the image projection layers that have any of `weight_keys`."""
    return {match[0] for key in weight_keys if (match := PROJECTION_PATTERN.match(key))}


@contextmanager
def _record_calls(model: nn.Module, layer_names: Set[str]) -> Iterator[set[str]]:
    """Yield a set that receives each of `layer_names` whose layer runs inside the block."""
    called_names: set[str] = set()
    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if name in layer_names:
                hook = layer.register_forward_hook(lambda *_, name=name: called_names.add(name))
                hooks.enter_context(hook)
        yield called_names


def _load_timm_model(model_directory: Path) -> nn.Module:
    import timm

    if not (model_directory / "model.safetensors").is_file():
        raise ValueError("it has no model.safetensors")
    model: nn.Module = timm.create_model(
        f"local-dir:{model_directory}", pretrained=True, num_classes=0
    )
    return model


def _freeze_model(model: nn.Module, device: str) -> nn.Module:
    # On Intel CPUs, torch's own product is about 10% faster than `inner`.
    if not has_intel_cpu():
        for layer in model.modules():
            if type(layer) is nn.Linear:
                vars(layer)["forward"] = partial(_apply_linear, layer)
    return model.to(device).eval().requires_grad_(False)


def _apply_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """Compute the layer's output through `inner`, which is faster in float32 on a CPU."""
    if x.dtype != torch.float32:
        return nn.functional.linear(x, layer.weight, layer.bias)
    y = inner(x.reshape(-1, x.shape[-1]), layer.weight).contiguous()
    return (y if layer.bias is None else y.add_(layer.bias)).view(*x.shape[:-1], -1)
