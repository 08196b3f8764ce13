"""Identifies the code, the libraries and the hardware that compute a result."""

import platform
import sys
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

import psutil

from cbench.registry.components import Evaluator
from cbench.registry.plugin_registry import Registration
from cbench.runtime import startup
from cbench.runtime.digests import hash_files, hash_json, list_visible_files
from cbench.store import dependencies

CORE_PACKAGE = "cbench"
# These subpackages of the core parse options and render stored results. They cannot change a
# result, so neither their files nor their imports are part of the fingerprint.
PRESENTATION_SUBPACKAGES = {"cli", "reporting"}
# The core uses these libraries to select and schedule runs. They cannot change a result either.
SCHEDULING_LIBRARIES = {"dask", "distributed", "optuna"}
# The prefix of the identifier that replaces the hash of code that does not match any source file.
UNVERIFIED_PREFIX = "unverified-"

# Each entry retains its object, so that no other object can reuse the `id`.
_unverified_ids: dict[int, tuple[object, str]] = {}


@dataclass(frozen=True)
class CodeFingerprint:
    """The code that a run depends on.

    Attributes:
        package_hashes: The source hash of the core, of each plugin used, and of local modules.
        library_versions: The version of Python, and of each installed library that those import.
        is_reusable: Whether all code is identified by files, so that a stored result can be reused.
        evaluator_hashes: By metric name, the hash of the metric's plugin file or packages.
    """

    package_hashes: dict[str, str]
    library_versions: dict[str, str]
    is_reusable: bool
    evaluator_hashes: dict[str, str]

    @classmethod
    def from_registrations(
        cls, registrations: Sequence[Registration], plugin_modules: Iterable[str | None]
    ) -> CodeFingerprint:
        """Follow the imports of the core and of a run's components, without importing them.

        Args:
            registrations: The components that the run uses.
            plugin_modules: The modules of all loaded plugins. Like local code, an imported plugin
                is identified by its source hash, not by its version.

        Returns:
            The fingerprint.
        """
        component_hashes = {}
        root_modules = {CORE_PACKAGE}
        plugin_file_imports: set[str] = set()
        evaluator_sources = {}
        for registration in registrations:
            component = registration.component
            # The hash of a plugin file is stored under this label, so that an edited copy with
            # a different file name still supersedes older results.
            label = f"{component.kind} {component.name}"
            references = [registration.module_name, *component.get_targets()]
            module_names = set(map(_get_top_level_module, references))
            if plugin_file := registration.plugin_file:
                component_hashes[label] = plugin_file.digest
                module_names.discard(plugin_file.module_name)
                plugin_file_imports.update(dependencies.iter_imports(plugin_file.source))
            if None in module_names or "__main__" in module_names:
                component_hashes[label] = _get_unverified_id(component.target)
            root_modules.update(name for name in module_names if name and name != "__main__")
            if isinstance(component, Evaluator):
                evaluator_sources[component.name] = {*module_names, label} - {CORE_PACKAGE}

        module_hashes, library_versions = _traverse_imports(
            root_modules | plugin_file_imports,
            root_modules | set(filter(None, map(_get_top_level_module, plugin_modules))),
        )
        package_hashes = dict(sorted((component_hashes | module_hashes).items()))
        is_verified = not any(
            digest.startswith(UNVERIFIED_PREFIX) for digest in package_hashes.values()
        )
        is_reusable = is_verified and all(
            registration.is_installed or registration.plugin_file for registration in registrations
        )
        evaluator_hashes = {}
        for metric_name, source_names in evaluator_sources.items():
            digests = [digest for name, digest in package_hashes.items() if name in source_names]
            evaluator_hashes[metric_name] = hash_json(digests)[:16]
        return cls(package_hashes, library_versions, is_reusable, evaluator_hashes)


def _traverse_imports(
    root_modules: set[str], hashed_modules: set[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Identify `root_modules` and the modules that they import, transitively.

    Args:
        root_modules: The top-level modules to start from.
        hashed_modules: The modules to identify by their source, even if they are installed.

    Returns:
        The source hashes by module, and the sorted versions of installed libraries by name. The
        imports of an installed library are not followed.
    """
    module_hashes = {}
    library_versions = {"python": platform.python_version()}
    distributions_by_module = dependencies.map_module_distributions()
    hashed_distributions: set[Distribution] = set()
    for module_name in hashed_modules:
        hashed_distributions.update(distributions_by_module.get(module_name, ()))
    visited_modules = {*sys.stdlib_module_names, "__main__"}
    pending_modules = root_modules - visited_modules
    while pending_modules:
        module_name = pending_modules.pop()
        visited_modules.add(module_name)
        roots = dependencies.find_module_roots(module_name)
        distributions = distributions_by_module.get(module_name, [])
        is_library = (
            module_name not in hashed_modules
            and distributions
            and hashed_distributions.isdisjoint(distributions)
            and all({"site-packages", "dist-packages"} & set(root.parts) for root in roots)
        )
        if is_library:
            # If two distributions have the same name, the first on sys.path takes precedence.
            library_versions.update(
                map(dependencies.read_distribution_version, reversed(distributions))
            )
        elif roots or module_name in hashed_modules:
            module_hashes[module_name], imported_modules = _scan_module(module_name, roots)
            pending_modules |= imported_modules - visited_modules
    return module_hashes, dict(sorted(library_versions.items()))


def _scan_module(module_name: str, roots: list[Path]) -> tuple[str, frozenset[str]]:
    """Return the source hash and the imports of `module_name`, whose files are under `roots`."""
    source_paths = []
    root_hashes = []
    for root in roots:
        paths = list_visible_files(root)
        if module_name == CORE_PACKAGE:
            paths = [path for path in paths if not _is_presentation_file(path.relative_to(root))]
        source_paths.extend(paths)
        root_hashes.append(hash_files(root, paths))
    source_hash = hash_json(root_hashes)
    if not roots or _is_modified_since_import(module_name, source_paths):
        source_hash = _get_unverified_id(sys.modules.get(module_name)) + source_hash[:16]
    imported_modules = dependencies.find_imports(source_paths)
    if module_name == CORE_PACKAGE:
        imported_modules -= SCHEDULING_LIBRARIES
    return source_hash, imported_modules


def _is_presentation_file(relative_path: Path) -> bool:
    return relative_path.parts[0] in PRESENTATION_SUBPACKAGES


def _is_modified_since_import(module_name: str, source_paths: Iterable[Path]) -> bool:
    if module_name not in sys.modules:
        return False
    earliest_import_time = startup.IMPORT_TIMESTAMP
    if module_name in startup.PRELOADED_MODULES and module_name != CORE_PACKAGE:
        earliest_import_time = psutil.Process().create_time()
    return any(earliest_import_time < path.stat().st_mtime <= time.time() for path in source_paths)


def _get_unverified_id(code_object: object) -> str:
    """Return a random identifier that is stable for `code_object` within this process."""
    new_entry = (code_object, UNVERIFIED_PREFIX + uuid.uuid4().hex)
    return _unverified_ids.setdefault(id(code_object), new_entry)[1]


def _get_top_level_module(reference: Any) -> str | None:
    """Return the top-level module of `reference`: a module name, lazy target or object."""
    module_name = (
        reference if isinstance(reference, str) else getattr(reference, "__module__", None)
    )
    return module_name.partition(":")[0].partition(".")[0] if module_name else None


def describe_hardware(device: str) -> dict[str, Any]:
    """Describe the machine, without any value that identifies the user.

    Args:
        device: "cpu", or "cuda" to include the GPU's name.

    Returns:
        The value of a result's `hardware` field.
    """
    import torch

    return {
        "system": f"{platform.system()} {platform.machine()}",
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": psutil.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory": psutil.virtual_memory().total,
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
    }
