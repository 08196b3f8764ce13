"""Locates the source files, imports and distributions of modules, without importing them."""

import ast
import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path

from cbench.runtime import disk_cache
from cbench.runtime.digests import hash_file, hash_json

# Matches `name`, `name/...` or `name.py,...` on a line of top_level.txt or RECORD.
_TOP_LEVEL_PATTERN = re.compile(r"\n(\w+)(?=[/\n]|\.(?:[\w-]+\.)?(?:py|pyc|so|pyd),)")
# A change to this module invalidates its entries in the disk cache.
_SOURCE_HASH = hash_file(Path(__file__))


def find_module_roots(module_name: str) -> list[Path]:
    """Return the package directories or the file of the top-level module `module_name`."""
    try:
        spec = find_spec(module_name)
    except ValueError:  # A module that was created in memory has no spec.
        return []
    if spec is None:
        return []
    locations = spec.submodule_search_locations or ([spec.origin] if spec.origin else [])
    return [path for path in map(Path, locations) if path.exists()]


def find_imports(paths: Iterable[Path]) -> frozenset[str]:
    """Return the top-level modules that the .py files among `paths` import."""
    return _parse_imports_cached(tuple(path.read_bytes() for path in paths if path.suffix == ".py"))


@cache
def _parse_imports_cached(sources: tuple[bytes, ...]) -> frozenset[str]:
    # Parsing is the slowest step of loading a stored result.
    source_hashes = [hashlib.sha256(source).hexdigest() for source in sources]
    cache_key = [_SOURCE_HASH, sys.version, source_hashes]
    if (cached_entry := disk_cache.load_entry(cache_key)) is not None:
        return frozenset(str(cached_entry, "utf-8").split())
    module_names = frozenset[str]().union(*map(iter_imports, sources))
    disk_cache.save_entry(cache_key, [" ".join(module_names).encode()])
    return module_names


def iter_imports(source: bytes) -> Iterator[str]:
    """Yield the top-level module of each absolute import in the Python code `source`."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The error is reported if the run imports the file.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def map_module_distributions() -> dict[str, list[Distribution]]:
    """Return the installed distributions that provide each top-level module, in path order."""
    # Installing or removing a distribution changes the modification time of its directory.
    directories = [Path(entry).absolute() for entry in sys.path]
    path_state = tuple(
        (directory, directory.stat().st_mtime_ns if directory.exists() else 0)
        for directory in directories
    )
    return _scan_distributions(path_state)


@lru_cache(1)
def _scan_distributions(path_state: tuple[tuple[Path, int], ...]) -> dict[str, list[Distribution]]:
    """Read the module names of all distributions. `path_state` is only the cache key.

    `packages_distributions` takes half a second, because it locates every installed file.
    """
    distributions_by_module = defaultdict(list)
    for distribution in distributions():
        manifest_text = (
            distribution.read_text("top_level.txt") or distribution.read_text("RECORD") or ""
        )
        for module_name in set(_TOP_LEVEL_PATTERN.findall(f"\n{manifest_text}\n")):
            distributions_by_module[module_name].append(distribution)
    return dict(distributions_by_module)


@lru_cache(1024)
def read_distribution_version(distribution: Distribution) -> tuple[str, str]:
    """Return the name and the version of `distribution`.

    An install from git or a directory can change without a new version number, so a hash of its
    files is appended to its version.
    """
    metadata = distribution.metadata
    version = metadata["Version"]
    if distribution.read_text("direct_url.json") is not None:
        version += f"#{hash_json(distribution.read_text('RECORD'))[:16]}"
    return metadata["Name"], version
