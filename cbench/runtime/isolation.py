"""Sets the same global state for each run, and restores the caller's state afterwards."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np


@contextmanager
def seed_generators(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global random generators for the duration of a `with` block.

    If torch is imported, its settings that affect numerical results are overridden too.

    Args:
        seed: The seed for Python, NumPy and torch.
        device: "cpu", or "cuda" to include the current GPU.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if "torch" in sys.modules:
            _override_torch_state(stack, seed, device)
        yield


@contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    """Set the thread count of torch, BLAS and OpenMP for the duration of a `with` block.

    Args:
        thread_count: The number of threads, which determines the order of floating-point sums.
            None leaves it unchanged.
    """
    import torch
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if thread_count is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.enter_context(threadpool_limits(thread_count))
            torch.set_num_threads(thread_count)
        yield


def _override_torch_state(stack: ExitStack, seed: int, device: str) -> None:
    """Seed torch with `seed` and reset its global settings, until `stack` closes."""
    import torch

    def override_setting(
        getter: Callable[[], Any], setter: Callable[[Any], Any], value: Any
    ) -> None:
        stack.callback(setter, getter())
        setter(value)

    def set_default_device(default_device: torch.device) -> None:
        # With an explicit CPU default, torch intercepts every call, which is slow.
        torch.set_default_device(None if default_device.type == "cpu" else default_device)

    override_setting(torch.get_default_device, set_default_device, torch.device("cpu"))
    override_setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32)
    override_setting(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"
    )
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    gpu_indices = [torch.cuda.current_device()] if device == "cuda" else []
    stack.enter_context(torch.random.fork_rng(gpu_indices))
    stack.enter_context(torch.autocast(device, enabled=False))
    stack.enter_context(torch.enable_grad())
    torch.default_generator.manual_seed(seed)
    stack.enter_context(use_deterministic_cudnn(device))
    if gpu_indices:
        torch.cuda.manual_seed(seed)


def use_deterministic_cudnn(device: str) -> AbstractContextManager[Any]:
    """Disable cuDNN's defaults of TF32 precision and nondeterministic summation order.

    Args:
        device: "cpu" or "cuda".

    Returns:
        A context manager that applies the settings. It has no effect unless `device` is "cuda".
    """
    import torch

    if device != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False)
