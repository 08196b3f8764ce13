"""Locates a pretrained model in a directory, or at a revision on the model hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from cbench.errors import CbenchError, require_extra
from cbench.runtime.digests import hash_path
from cbench.runtime.files import expand_path


def resolve_model_name(value: Any) -> Any:
    """Return the absolute path if `value` names a directory, and otherwise `value` itself.

    Raises:
        ValueError: `value` has the form of a path, and is not a directory.
    """
    if not isinstance(value, str | Path):
        return value
    path = expand_path(value)
    if path.is_dir():
        return path.resolve()
    if isinstance(value, Path) or path.is_absolute() or value.startswith("."):
        raise ValueError("it is not a directory")
    return value


PretrainedModelName = Annotated[str | Path, BeforeValidator(resolve_model_name)]
"""The type of a parameter that is a name on the model hub, or a checkpoint directory."""


@dataclass(frozen=True)
class PretrainedModel:
    """A checkpoint on the local disk.

    Attributes:
        directory: The directory that contains its files.
        revision: The commit on the model hub, or the hash of a user's directory.
    """

    directory: Path
    revision: str

    @classmethod
    def from_name(cls, model: str | Path, revision: str | None = None) -> PretrainedModel:
        """Locate a checkpoint, and download its missing files.

        Offline, the hub client returns the most recent download.

        Args:
            model: A name on the model hub, or a directory as a `Path`.
            revision: The required revision. By default, the latest revision is used.

        Returns:
            The checkpoint.

        Raises:
            CbenchError: The model is unavailable, or its revision differs from `revision`.
        """
        require_extra("transformers", "video", str(model))
        if isinstance(model, Path):
            checkpoint = cls(model, hash_path(model))
        else:
            checkpoint = _download_checkpoint(model, revision)
        if revision not in (None, checkpoint.revision):
            raise CbenchError(
                f"{model} has changed since it was used: its revision is {checkpoint.revision}; "
                f"expected {revision}. Restore it, or extract and fit again."
            )
        return checkpoint


def read_checkpoint_config(model_directory: Path) -> dict[str, Any]:
    """Read the config.json of a checkpoint.

    Args:
        model_directory: The checkpoint.

    Returns:
        The parsed file.

    Raises:
        OSError: The file is not readable.
        ValueError: The file is not valid JSON.
    """
    return dict(json.loads((model_directory / "config.json").read_bytes()))


@contextmanager
def wrap_checkpoint_errors(summary: str, hint: str) -> Iterator[None]:
    """Report any exception from loading or running a checkpoint as a user error.

    Args:
        summary: The description of the failed operation, without a full stop.
        hint: A sentence that states the fix.

    Raises:
        CbenchError: The block raised an exception. The message is `summary (cause). hint`.
    """
    try:
        yield
    except CbenchError:
        raise
    except Exception as error:  # The exception types depend on the model that the user chose.
        cause = str(error).strip().partition("\n")[0]
        raise CbenchError(f"{summary} ({cause}). {hint}") from None


def _download_checkpoint(model: str, revision: str | None) -> PretrainedModel:
    from huggingface_hub import snapshot_download

    try:
        file_patterns = ["*.json", "*.safetensors"]
        directory = Path(snapshot_download(model, revision=revision, allow_patterns=file_patterns))
    except Exception as error:  # The client propagates the exceptions of its HTTP library.
        cause = str(error).strip().partition("\n")[0]
        raise CbenchError(
            f"Cannot download {model!r} from the model hub: {cause} "
            "Check the name and the network, or use a directory that contains the model."
        ) from None
    return PretrainedModel(directory, directory.name)
