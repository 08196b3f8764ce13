"""Devices, seeds, memory, atomic files and caches."""

lazy from cbench.runtime.arrays import BoolArray, Float32Array, Float64Array, Int8Array, Int64Array
lazy from cbench.runtime.cache_directories import get_cache_directory
lazy from cbench.runtime.compilation import jit_compile
lazy from cbench.runtime.digests import hash_json, hash_path
lazy from cbench.runtime.files import iter_files, validate_format_version
lazy from cbench.runtime.isolation import use_deterministic_cudnn
lazy from cbench.runtime.memory import check_memory
lazy from cbench.runtime.parallel import map_in_threads
lazy from cbench.runtime.progress import ProgressCallback, ignore_progress

__all__ = [
    "BoolArray",
    "Float32Array",
    "Float64Array",
    "Int8Array",
    "Int64Array",
    "ProgressCallback",
    "check_memory",
    "get_cache_directory",
    "hash_json",
    "hash_path",
    "ignore_progress",
    "iter_files",
    "jit_compile",
    "map_in_threads",
    "use_deterministic_cudnn",
    "validate_format_version",
]
