"""Starts a local Dask cluster, or connects to the user's scheduler."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, SpecCluster

from cbench.errors import CbenchError
from cbench.runtime import devices

NETWORK_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
LOCAL_DASK_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Compiled code can block a worker's heartbeat for the duration of a run.
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.profile.enabled": False,
    # A learner may start child processes.
    "distributed.worker.daemon": False,
}


def get_threads_per_worker(worker_count: int) -> int:
    """Return OMP_NUM_THREADS if it is set, or else the CPU count divided by `worker_count`."""
    variable_value = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(variable_value) if variable_value.isdecimal() else CPU_COUNT // worker_count)


def build_worker_environments(worker_count: int, gpu_count: int) -> list[dict[str, str]]:
    """Assign one visible GPU to each worker, in round-robin order.

    Args:
        worker_count: The number of workers.
        gpu_count: The number of visible GPUs, which may be 0.

    Returns:
        The environment variables to set for each worker.
    """
    if not gpu_count:
        return [{} for _ in range(worker_count)]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices:
        gpu_ids = [gpu_id.strip() for gpu_id in visible_devices.split(",")[:gpu_count]]
    else:
        gpu_ids = [str(index) for index in range(gpu_count)]
    return [{"CUDA_VISIBLE_DEVICES": gpu_id} for gpu_id in islice(cycle(gpu_ids), worker_count)]


@contextmanager
def start_local_cluster(worker_count: int) -> Iterator[Client]:
    """Start a cluster that listens only on the loopback interface, and stop it on exit.

    Args:
        worker_count: The number of worker processes.

    Yields:
        A client of the cluster.
    """
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(LOCAL_DASK_CONFIG))
        # A Nanny sets its worker's variables, such as OMP_NUM_THREADS=1, in this process too.
        for name in dask.config.get("distributed.nanny.pre-spawn-environ"):
            stack.callback(_restore_environment_variable, name, os.environ.get(name))
        temporary_directory = stack.enter_context(
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        )
        worker_options = {
            **NETWORK_OPTIONS,
            "nthreads": 1,
            "memory_limit": 0,
            "local_directory": temporary_directory,
            "silence_logs": logging.CRITICAL,
        }
        environments = build_worker_environments(worker_count, _count_gpus())
        worker_specs = {
            index: {"cls": Nanny, "options": {**worker_options, "env": environment}}
            for index, environment in enumerate(environments)
        }
        scheduler_spec = {"cls": Scheduler, "options": {**NETWORK_OPTIONS, "port": 0}}
        cluster = SpecCluster(worker_specs, scheduler_spec, silence_logs=logging.CRITICAL)
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Client]:
    """Connect to the user's scheduler, and disconnect on exit without stopping it.

    Args:
        address: The address of the scheduler.

    Yields:
        A client of the scheduler.

    Raises:
        CbenchError: The connection fails.
    """
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CbenchError(
            f"--scheduler {address}: {error}. Pass the address that `dask scheduler` printed."
        ) from None
    with client:
        yield client


def _count_gpus() -> int:
    if devices.predict_device("auto") != "cuda":
        return 0
    import torch

    return torch.cuda.device_count()


def _restore_environment_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
