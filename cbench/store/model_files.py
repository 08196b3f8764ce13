"""Saves and loads a model: a directory with model.json and the safetensors file it references."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic_core import to_jsonable_python
from torch import Tensor

from cbench.data.items import Items
from cbench.errors import CbenchError
from cbench.models.learner_spec import LearnerSpec
from cbench.models.members import create_context
from cbench.models.model import Model, State
from cbench.registry.components import Component, Learner, Similarity
from cbench.registry.params import Params, resolve_params
from cbench.registry.plugin_registry import Registry
from cbench.runtime import devices, files
from cbench.runtime.output_paths import validate_output_directory
from cbench.store.feature_probes import FeatureProbes
from cbench.store.model_origin import ModelOrigin
from cbench.store.results import MODEL_RECORD_NAME

MODEL_FORMAT = 6
# The record keys of format 1.
BASE_RECORD_KEYS = {"learner", "params", "kernels", "seed", "state", "tensors"}
# By key, the format version that added it and its default value in earlier versions.
ADDED_RECORD_KEYS: dict[str, tuple[int, Any]] = {
    "members": (2, {}),
    "probes": (2, None),
    "concept_index": (3, None),
    "origin": (4, {}),
}


def validate_model_output(
    learner_spec: LearnerSpec, model_directory: Path, inputs: Iterable[object] = ()
) -> None:
    """Check, before fitting, that the model can be saved.

    Args:
        learner_spec: The learner, with its members.
        model_directory: The value of `--save`.
        inputs: The files and directories that the command reads.

    Raises:
        CbenchError: A learner does not implement `Model.state`, `model_directory` is not a valid
            output directory, or it contains a model.json that is not a supported model record.
    """
    for spec in learner_spec.all_specs:
        if getattr(spec.learner.load_target(), "state", Model.state) is Model.state:
            raise CbenchError(
                f"The learner {spec.learner.name!r} cannot be saved. Its model does not implement "
                "Model.state. Remove --save."
            )
    record_path = model_directory / MODEL_RECORD_NAME
    validate_output_directory(
        model_directory, "--save", inputs=inputs, replaced_files=[record_path]
    )
    if record_path.exists():
        _read_record(model_directory)


def save_model(
    model: Model,
    learner_spec: LearnerSpec,
    training_items: Items,
    concept_index: State | None,
    origin: ModelOrigin,
    model_directory: Path,
) -> None:
    """Write a fitted model, and replace any existing model in the directory.

    Args:
        model: The fitted model.
        learner_spec: Its learner, kernels, members and parameters.
        training_items: The items that it was fitted on, from which feature probes are sampled.
        concept_index: The concept scores for `cbench search`, if the learner detects concepts.
        origin: The dataset that it was fitted on.
        model_directory: The output directory.

    Raises:
        CbenchError: The model's state has a value of an unsupported type, or a write failed.
    """
    tensors: dict[str, Tensor] = {}

    def encode_value(value: Any) -> Any:
        """Convert `value` to JSON, with references to the arrays that it adds to `tensors`."""
        if isinstance(value, np.ndarray | Tensor):
            tensor_name = str(len(tensors))
            tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value.copy())
            tensors[tensor_name] = tensor.to("cpu", copy=True).contiguous()
            type_tag = "tensor" if isinstance(value, Tensor) else "array"
            return {type_tag: tensor_name}
        if isinstance(value, dict):
            return {"dict": [encode_value(pair) for pair in value.items()]}
        if isinstance(value, list | tuple):
            return [encode_value(element) for element in value]
        if isinstance(value, np.generic):
            value = value.item()
        if not isinstance(value, str | int | float | None):
            raise CbenchError(
                f"The learner {learner_spec.learner.name!r} cannot be saved: its state contains a "
                f"{type(value).__name__}. Only arrays, tensors and JSON values are supported."
            )
        return value

    record = {
        "format": MODEL_FORMAT,
        **_serialise_learner_spec(learner_spec),
        "seed": model.context.seed,
        "state": encode_value(model.state()),
        "probes": encode_value(FeatureProbes.from_items(training_items).to_record()),
        "concept_index": encode_value(concept_index),
        "origin": origin.to_record(),
    }
    _write_model_files(model_directory, record, tensors)


def _write_model_files(
    model_directory: Path, record: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Write `tensors` and then `record`, so that an interruption preserves the previous model."""
    record_path = model_directory / MODEL_RECORD_NAME
    previous_name = _read_record(model_directory)["tensors"] if record_path.exists() else None
    previous_path = model_directory / Path(previous_name).name if previous_name else None
    content = safetensors.torch.save(tensors)
    attachment_name = files.write_attachment(
        model_directory, "tensors", ".safetensors", content, permissions_from=previous_path
    )
    files.write_atomic(record_path, json.dumps({**record, "tensors": attachment_name}).encode())
    if previous_path and previous_path.name != attachment_name:
        previous_path.unlink(missing_ok=True)


def _serialise_learner_spec(learner_spec: LearnerSpec) -> dict[str, Any]:
    return {
        "learner": learner_spec.learner.name,
        "params": to_jsonable_python(dict(learner_spec.params)),
        "kernels": {
            name: to_jsonable_python(dict(params))
            for name, (_, params) in learner_spec.similarities.items()
        },
        "members": {
            label: _serialise_learner_spec(member) for label, member in learner_spec.members.items()
        },
    }


def _deserialise_learner_spec(record: dict[str, Any], registry: Registry) -> LearnerSpec:
    def parse_params(component: Component, values: dict[str, Any]) -> Params:
        return resolve_params({component.name: component.params}, values)[component.name]

    learner = registry.get_component(Learner, record["learner"])
    kernels = tuple(registry.get_component(Similarity, name) for name in record["kernels"])
    members = {
        label: _deserialise_learner_spec(member_record, registry)
        for label, member_record in record["members"].items()
    }
    learner_params = parse_params(learner, record["params"])
    similarities = {
        kernel.name: (kernel, parse_params(kernel, record["kernels"][kernel.name]))
        for kernel in kernels
    }
    return LearnerSpec(learner, kernels, members, learner_params, similarities)


def _read_record(model_directory: Path) -> dict[str, Any]:
    """Read model.json in `model_directory`, and add the keys that its format predates."""
    record_path = model_directory / MODEL_RECORD_NAME
    try:
        record: dict[str, Any] = json.loads(record_path.read_bytes())
        files.validate_format_version(model_directory, "model", record["format"], MODEL_FORMAT)
        for key, (first_format, default) in ADDED_RECORD_KEYS.items():
            if record["format"] < first_format:
                record[key] = default
        if missing_keys := {*BASE_RECORD_KEYS, *ADDED_RECORD_KEYS} - record.keys():
            raise KeyError(missing_keys)
    except OSError, ValueError, LookupError, TypeError:
        raise CbenchError(
            f"{record_path} is missing, corrupt or not from cbench. Specify another directory."
        ) from None
    return record


@dataclass(frozen=True)
class SavedModel:
    """The contents of a model directory.

    Attributes:
        record: The parsed model.json.
        tensors: The arrays that `record` references, by name.
    """

    record: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def from_directory(cls, path: str | Path) -> SavedModel:
        """Read a model's files, without loading its plugin.

        Args:
            path: The directory that `--save` wrote.

        Returns:
            The directory's contents.

        Raises:
            CbenchError: A file is missing or corrupt, or has a newer format.
        """
        model_directory = files.expand_path(path)
        record = _read_record(model_directory)
        content = files.read_attachment(model_directory, record["tensors"])
        return cls(record, safetensors.torch.load(content))

    def _decode_value(self, value: Any, device: str) -> Any:
        """Resolve the array references in the JSON `value`, and move its tensors to `device`."""
        match value:
            case {"tensor": name}:
                return self.tensors[name].to(device)
            case {"array": name}:
                return self.tensors[name].numpy()
            case {"dict": pairs}:
                return {key: self._decode_value(element, device) for key, element in pairs}
            case list():
                return [self._decode_value(element, device) for element in value]
        return value

    def _load_probes(self) -> FeatureProbes | None:
        probe_record = self._decode_value(self.record["probes"], "cpu")
        return None if probe_record is None else FeatureProbes.from_record(probe_record)

    @property
    def origin(self) -> ModelOrigin:
        """The dataset that the model was fitted on."""
        return ModelOrigin.from_record(self.record["origin"])

    @property
    def feature_names(self) -> list[str] | None:
        """The features that the model reads, or None for format 1, which does not record them."""
        probes = self._load_probes()
        return None if probes is None else list(probes.feature_vectors)

    def load_concept_index(self) -> Any:
        """Return a dict of `concepts`, shot `ids` and `scores`, or None if none was saved."""
        return self._decode_value(self.record["concept_index"], "cpu")

    def restore_model(self, device: str, backend: str, plugins: Iterable[object]) -> Model:
        """Instantiate the model, and restore its state.

        Args:
            device: "auto", "cpu" or "cuda".
            backend: "auto", "torch" or "keops".
            plugins: Plugins in addition to the installed ones.

        Returns:
            The model. Its `index`, `score` and `detect` methods validate their input features.

        Raises:
            CbenchError: The model's learner or kernel, or `device`, is not available.
        """
        device = devices.resolve_device(device)
        learner_spec = _deserialise_learner_spec(self.record, Registry(plugins))
        backend = devices.resolve_backend(backend)
        context = create_context(learner_spec, self.record["seed"], device, backend)
        model: Model = learner_spec.learner.load_target()(context)
        model.restore(self._decode_value(self.record["state"], device))
        if probes := self._load_probes():
            for method_name in ("index", "score", "detect"):
                vars(model)[method_name] = probes.wrap_method(getattr(model, method_name))
        return model


def load_model(
    path: str | Path, *, device: str = "auto", backend: str = "auto", plugins: Iterable[object] = ()
) -> Model:
    """Load a saved model.

    Args:
        path: The directory that `--save` wrote.
        device: "auto", "cpu" or "cuda".
        backend: The kernel backend: "auto", "torch" or "keops".
        plugins: Plugin files, modules or objects, in addition to the installed plugins.

    Returns:
        The fitted model, ready for calls to `index` and `score`.

    Raises:
        CbenchError: A file is missing, corrupt or of a newer format, or the model's learner or
            kernel, or `device`, is not available.
    """
    return SavedModel.from_directory(path).restore_model(device, backend, plugins)
