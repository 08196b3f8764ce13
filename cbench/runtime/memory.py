"""Rejects an operation that would exceed the free memory, before the system kills the process."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cbench.errors import CbenchError

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller ("" in cgroup v2, "memory" in v1): the limit file, the usage file, and the prefix
# of the keys in memory.stat.
CGROUP_LAYOUTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _read_cgroup_free_bytes(controller: str, cgroup: Path) -> int:
    """Return the unused part of the limit of `cgroup`, plus its reclaimable page cache."""
    limit_name, usage_name, key_prefix = CGROUP_LAYOUTS[controller]
    directory = CGROUP_ROOT / controller / cgroup.relative_to("/")
    limit_bytes = int((directory / limit_name).read_text())
    used_bytes = int((directory / usage_name).read_text())
    counters = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    cache_bytes = sum(int(counters[key_prefix + key]) for key in ("inactive_file", "active_file"))
    return limit_bytes - used_bytes + cache_bytes


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes of each enclosing cgroup. Containers and SLURM set such limits."""
    if not CGROUP_MEMBERSHIP_PATH.exists():
        return
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controller, cgroup_name = line.split(":", 2)
        if controller not in CGROUP_LAYOUTS:
            continue
        for cgroup in (Path(cgroup_name), *Path(cgroup_name).parents):
            # An ancestor may be outside the mount namespace, or have the limit "max".
            with suppress(OSError, ValueError, KeyError):
                yield _read_cgroup_free_bytes(controller, cgroup)


def _iter_rlimit_free_bytes() -> Iterator[int]:
    """Yield the unused part of the process's address-space and data-segment limits."""
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        used_bytes_by_resource = {psutil.RLIMIT_AS: usage.vms, psutil.RLIMIT_DATA: usage.data}
        for resource, used_bytes in used_bytes_by_resource.items():
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                yield soft_limit - used_bytes


def get_free_memory(device: str = "cpu") -> int:
    """Return the number of bytes that this process can still allocate on `device`."""
    if device == "cuda":
        import torch

        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]
    available_bytes = psutil.virtual_memory().available
    return max(0, min([available_bytes, *_iter_rlimit_free_bytes(), *_iter_cgroup_free_bytes()]))


def check_memory(required_bytes: int, operation: str, hint: str, device: str = "cpu") -> None:
    """Check that an operation fits in the free memory, including cgroup and process limits.

    Args:
        required_bytes: The estimated memory that the operation allocates.
        operation: The operation's description, as the subject of the error message.
        hint: A sentence that explains how to reduce `required_bytes`.
        device: "cpu" or "cuda".

    Raises:
        CbenchError: `required_bytes` exceeds the free memory of `device`.
    """
    free_bytes = get_free_memory(device)
    if required_bytes > free_bytes:
        raise CbenchError(
            f"{operation} needs about {required_bytes / 1e9:.1f} GB of {device} memory, "
            f"and {free_bytes / 1e9:.1f} GB are free. {hint}"
        )
