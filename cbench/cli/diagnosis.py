"""Diagnostics of the installation: library versions, plugins, devices and KeOps."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version

import torch

from cbench.errors import CbenchError
from cbench.models import keops
from cbench.registry.plugin_registry import HOOK_NAMES, Registry
from cbench.store import code_fingerprint

DISTRIBUTION_NAME = "cbench-video"
DEVELOPMENT_EXTRAS = ("bench", "dev")
KEOPS_SUCCESS_STATUS = "compiles"
KEOPS_TIMEOUT_SECONDS = 600
KEOPS_PROBE_SOURCE = (
    "import sys; from cbench.models import keops; keops.validate_installation(sys.argv[1])"
)


@dataclass(frozen=True)
class Diagnosis:
    """The report that `cbench doctor` prints.

    Attributes:
        versions: The versions of Python, cbench and each library that cbench can use, by name.
            The value is None for a library that is not installed.
        missing_extras: The extras that have a library that is not installed.
        plugins: The kind and name of each component, by plugin.
        faults: An error message for each plugin or component that fails to load, and for each
            name that is registered twice.
        devices: A description of the CPU and of each GPU, by device name.
        keops: For each device type, `compiles` or the reason that KeOps fails.
    """

    versions: dict[str, str | None]
    missing_extras: list[str]
    plugins: dict[str, list[str]]
    faults: list[str]
    devices: dict[str, str]
    keops: dict[str, str]


def diagnose(*, quick: bool = False, plugins: Iterable[object] = ()) -> Diagnosis:
    """Check the installation, as `cbench doctor` does.

    Args:
        quick: Whether to skip the KeOps compilation test.
        plugins: Plugins to load in addition to the installed ones: paths, modules or objects.

    Returns:
        The versions, plugins, plugin errors, devices and KeOps status.
    """
    registry = Registry(plugins)
    errors = [*registry.load_errors, *registry.find_conflicts()]
    components_by_plugin = defaultdict(list)
    for component_type in HOOK_NAMES:
        for registration in registry.get_registrations(component_type):
            component = registration.component
            components_by_plugin[registration.plugin_label].append(
                f"{component.kind} {component.name}"
            )
            try:
                for target in component.get_targets():
                    component.load_target(target)
            except CbenchError as error:
                errors.append(str(error))
    extra_by_library = _get_extra_by_library()
    versions = {name: _get_version(name) for name in (DISTRIBUTION_NAME, *extra_by_library)}
    missing_extras = {
        extra for library, extra in extra_by_library.items() if extra and not versions[library]
    }
    devices = _describe_devices()
    device_types = ["cpu", "cuda"] if len(devices) > 1 else ["cpu"]
    return Diagnosis(
        versions={"python": platform.python_version(), **versions},
        missing_extras=sorted(missing_extras),
        plugins=dict(sorted(components_by_plugin.items())),
        faults=errors,
        devices=devices,
        keops={} if quick else {name: _probe_keops(name) for name in device_types},
    )


def _get_extra_by_library() -> dict[str, str | None]:
    """Map each dependency of cbench to the smallest extra that installs it, or None if required."""
    libraries_by_extra: dict[str | None, list[str]] = defaultdict(list)
    for requirement in requires(DISTRIBUTION_NAME) or ():
        extra_match = re.search(r"extra == .([\w-]+)", requirement)
        library = re.split(r"[^\w.-]", requirement)[0]
        libraries_by_extra[extra_match[1] if extra_match else None].append(library)
    extras = [extra for extra in libraries_by_extra if extra not in DEVELOPMENT_EXTRAS]
    # Later entries overwrite earlier ones, so small extras and required libraries sort last.
    extras.sort(key=lambda extra: (extra is None, -len(libraries_by_extra[extra])))
    extra_by_library = {name: extra for extra in extras for name in libraries_by_extra[extra]}
    extra_by_library.pop(DISTRIBUTION_NAME, None)
    return dict(sorted(extra_by_library.items()))


def _get_version(distribution: str) -> str | None:
    """Return the installed version of `distribution`, or None if it is not installed."""
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def _describe_devices() -> dict[str, str]:
    """Return a description of the CPU and of each GPU, by device name."""
    hardware = code_fingerprint.describe_hardware("cpu")
    cpu_summary = "{system}, {instructions}, {cores} cores, {threads} threads".format(**hardware)
    devices = {"cpu": f"{cpu_summary}, {hardware['memory'] / 1e9:.1f} GB"}
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    for index in range(gpu_count):
        gpu = torch.cuda.get_device_properties(index)
        devices[f"cuda:{index}"] = f"{gpu.name}, {gpu.total_memory / 1e9:.1f} GB"
    return devices


def _probe_keops(device: str) -> str:
    """Compile a KeOps formula for `device`, and return `compiles` or the reason for the failure.

    The probe runs in a subprocess with an empty cache, because a cached formula needs no compiler.
    """
    try:
        with tempfile.TemporaryDirectory(
            dir=keops.get_formula_cache_directory()
        ) as cache_directory:
            process = subprocess.run(
                [sys.executable, "-P", "-c", KEOPS_PROBE_SOURCE, device],
                env={**os.environ, "KEOPS_CACHE_FOLDER": cache_directory},
                capture_output=True,
                errors="replace",
                timeout=KEOPS_TIMEOUT_SECONDS,
                text=True,
            )
    except (CbenchError, OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if process.returncode == 0:
        return KEOPS_SUCCESS_STATUS
    _, error_prefix, message = process.stderr.rpartition("CbenchError: ")
    if error_prefix:
        return message.strip()
    return f"The compilation test exited with status {process.returncode}: {message[-300:].strip()}"
