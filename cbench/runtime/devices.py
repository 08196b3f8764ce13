"""Selects the device and the kernel backend."""

import ctypes
import sys
from typing import Literal, get_args

from cbench.errors import CbenchError, create_unknown_name_error

Device = Literal["auto", "cpu", "cuda"]
Backend = Literal["auto", "torch", "keops"]


def resolve_backend(backend: str) -> str:
    """Resolve the `--backend` option.

    Args:
        backend: "auto", "torch" or "keops".

    Returns:
        "torch" or "keops". "auto" resolves to "torch", which was faster at every measured size.

    Raises:
        CbenchError: `backend` is unknown.
    """
    if backend not in get_args(Backend):
        raise create_unknown_name_error("backend", backend, get_args(Backend))
    return "torch" if backend == "auto" else backend


def validate_device(device: str) -> None:
    """Raise CbenchError unless `device` is "auto", "cpu" or "cuda"."""
    if device not in get_args(Device):
        raise create_unknown_name_error("device", device, get_args(Device))


def predict_device(device: str) -> str:
    """Resolve the `--device` option without importing torch, to look up a stored result.

    Args:
        device: "auto", "cpu" or "cuda".

    Returns:
        "cpu" or "cuda". "auto" resolves to "cuda" if the CUDA driver initialises, although torch
        may be unable to use it.

    Raises:
        CbenchError: `device` is unknown.
    """
    validate_device(device)
    if device != "auto":
        return device
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "cpu"
    return "cuda" if driver.cuInit(0) == 0 else "cpu"


def resolve_device(device: str) -> str:
    """Resolve the `--device` option to a device that torch can use.

    Args:
        device: "auto", "cpu" or "cuda".

    Returns:
        "cpu" or "cuda". "auto" resolves to "cuda" if torch can use a GPU.

    Raises:
        CbenchError: `device` is unknown, or is "cuda" and torch cannot use a GPU.
    """
    import torch

    if predict_device(device) == "cuda" and torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise CbenchError(
            f"--device cuda: torch {torch.__version__} cannot detect a GPU. "
            "Install a CUDA build of torch and a driver, or use --device cpu."
        )
    return "cpu"


def has_intel_cpu() -> bool:
    """Return whether the CPU is Intel's, which determines the fastest matrix product."""
    import torch

    return "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
