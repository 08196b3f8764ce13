"""Reads, validates and summarises the features that a dataset supplies."""

import hashlib
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbench.errors import CbenchError
from cbench.runtime import digests, disk_cache
from cbench.runtime.arrays import Float32Array
from cbench.runtime.parallel import IO_THREAD_COUNT

SummaryFunction = Callable[[Float32Array], Float32Array]

MAX_BATCH_BYTES = 2**21
MAX_BATCH_SIZE = 16
MATRIX_BATCH_SIZE = 256
_CODE_VERSION = (digests.hash_file(Path(__file__)), np.__version__, platform.machine())


@dataclass(frozen=True)
class Feature:
    """A feature whose values are read one item at a time.

    Attributes:
        read: Maps an item id to its vector (dimensions,) or its sequence (frames, dimensions).
        source: Maps an item id to the location of its value, for error messages.
    """

    read: Callable[[str], ArrayLike]
    source: Callable[[str], str] | None = None


class FileReader(ABC):
    """A thread-safe `Feature.read` that reads each item's value from a file."""

    @abstractmethod
    def __call__(self, item: str) -> NDArray[Any]:
        """Return the value of the id `item` as a newly allocated array."""

    @abstractmethod
    def compute_signature(self, ids: Sequence[str]) -> str | None:
        """Compute a cache key from the files' paths and state, and from the reader's code.

        Args:
            ids: The items whose files the key covers.

        Returns:
            The key, or None if a file could be modified without changing the key.
        """


class MatrixReader(ABC):
    """A `Feature.read` whose vectors are in memory."""

    @abstractmethod
    def read_rows(self, ids: Sequence[str]) -> NDArray[Any]:
        """Return the vectors of `ids` as a newly allocated (items, dimensions) array."""

    def __call__(self, item: str) -> NDArray[Any]:
        return np.asarray(self.read_rows([item])[0])


class CacheableSummary(ABC):
    """A summary that is a pure function of the frames, and therefore thread-safe and cacheable."""

    @abstractmethod
    def __call__(self, frames: Float32Array) -> Float32Array:
        """Reduce the (frames, dimensions) array `frames` to one vector."""

    @property
    @abstractmethod
    def cache_key(self) -> str:
        """A string that identifies the summary's settings and code."""


class _Batch(NamedTuple):
    """The values and the summaries of consecutive items."""

    ids: Sequence[str]
    values: list[Float32Array]
    summaries: list[Float32Array]


class ValidatedFeature:
    """Reads a feature as finite float32 values of one shape.

    Args:
        name: The name of the feature.
        feature: The feature to read.
        reference_id: The item whose value defines the expected shape.

    Attributes:
        is_sequence: Whether each value is (frames, dimensions) and not (dimensions,).
        dimensions: The length of the last axis of each value.

    Raises:
        CbenchError: The value of `reference_id` is invalid.
    """

    def __init__(self, name: str, feature: Feature, reference_id: str) -> None:
        self._name = name
        self._feature = feature
        self._reference_id = reference_id
        self._summaries: dict[Hashable, dict[str, Float32Array]] = {}
        self._hashed_ids: Sequence[str] = ()
        self._signature: str | None = None
        value = self._read_float32(reference_id)
        self._validate_finite_value(reference_id, value)
        self.is_sequence = value.ndim == 2
        self.dimensions = value.shape[-1]
        self._batch_size = min(max(MAX_BATCH_BYTES // value.nbytes, 1), MAX_BATCH_SIZE)

    def read_item(self, item: str) -> Float32Array:
        """Read the value of one item.

        Args:
            item: The item id.

        Returns:
            A newly allocated array.

        Raises:
            CbenchError: The value is not numeric, is not finite or has the wrong shape.
        """
        value = self._read_and_validate_shape(item)
        self._validate_finite_value(item, value)
        return value

    def read_vectors(self, ids: Sequence[str], summarise: SummaryFunction) -> Float32Array:
        """Read one vector per item. Summaries are cached, since a candidate is often a query too.

        Args:
            ids: The item ids.
            summarise: Reduces a sequence to a vector. It is ignored for a vector feature.

        Returns:
            A newly allocated (items, dimensions) array.

        Raises:
            CbenchError: A value is invalid.
        """
        if isinstance(reader := self._feature.read, MatrixReader):
            return self._read_rows(reader, ids)
        if not ids:
            return np.empty((0, self.dimensions), np.float32)
        summarise = summarise if self.is_sequence else average_frames
        summaries = self._summaries.setdefault(summarise, {})
        missing_ids = [item for item in ids if item not in summaries]
        if summarise is not average_frames and not isinstance(summarise, CacheableSummary):
            summaries |= {item: summarise(self.read_item(item)) for item in missing_ids}
        elif missing_ids and set(missing_ids).issubset(self._hashed_ids):
            self._load_summaries(self._hashed_ids, self._signature, summarise)
        elif missing_ids:
            self._load_summaries(missing_ids, self._compute_signature(missing_ids), summarise)
        return np.array([summaries[item] for item in ids])

    def hash_values(self, ids: Sequence[str]) -> str:
        """Read, validate and hash values, bypassing the disk cache.

        Args:
            ids: The item ids.

        Returns:
            The hexadecimal SHA-256 of the ids, shapes and values.

        Raises:
            CbenchError: A value is invalid.
        """
        digest = hashlib.sha256()
        if isinstance(reader := self._feature.read, MatrixReader):
            for batch_ids in batched(ids, MATRIX_BATCH_SIZE, strict=False):
                _update_digest(digest, batch_ids, self._read_rows(reader, batch_ids))
        else:
            means = self._summaries.setdefault(average_frames, {})
            for batch in self._iter_batches(ids, average_frames):
                _update_digest(digest, batch.ids, batch.values)
                means.update(zip(batch.ids, batch.summaries, strict=True))
        return digest.hexdigest()

    def compute_digest(self, ids: Sequence[str]) -> str:
        """Hash values like `hash_values`, but use the disk cache if the files are unchanged.

        Args:
            ids: All the items that the run will read.

        Returns:
            The hexadecimal SHA-256 of the ids, shapes and values.

        Raises:
            CbenchError: A value is invalid.
        """
        signature = self._compute_signature(ids)
        self._hashed_ids = ids
        self._signature = signature
        if signature and (cached_digest := disk_cache.load_entry([_CODE_VERSION, signature])):
            return cached_digest.hex()
        digest = self.hash_values(ids)
        if signature and signature == self._compute_signature(ids):
            disk_cache.save_entry([_CODE_VERSION, signature], [bytes.fromhex(digest)])
            means = [self._summaries[average_frames][item] for item in ids]
            disk_cache.save_entry(_build_cache_key(signature, average_frames), means)
        return digest

    def validate_unchanged(self, digest: str) -> None:
        """Check that the feature files have not changed since `compute_digest` was called.

        Args:
            digest: The return value of `compute_digest`.

        Raises:
            CbenchError: The values now have a different digest.
        """
        if not isinstance(self._feature.read, FileReader):
            return
        if self._signature and self._signature == self._compute_signature(self._hashed_ids):
            return
        if self.hash_values(self._hashed_ids) != digest:
            raise CbenchError(
                f"Files of the feature {self._name!r} were changed during the run. "
                "Rerun the command."
            )

    def _describe_value(self, item: str) -> str:
        source = f" ({self._feature.source(item)})" if self._feature.source else ""
        return f"feature {self._name!r} of {item!r}{source}"

    def _read_float32(self, item: str) -> Float32Array:
        value = np.asarray(self._feature.read(item))
        if value.dtype.kind not in "fiub":
            raise CbenchError(
                f"The {self._describe_value(item)} has the dtype {value.dtype}; "
                "expected a numeric dtype. Save it as floats."
            )
        if value.ndim not in (1, 2) or value.size == 0:
            raise CbenchError(
                f"The {self._describe_value(item)} has the shape {value.shape}. "
                "Save it as (dimensions,) or (frames, dimensions), with at least one frame."
            )
        return _convert_to_float32(value, copy=not isinstance(self._feature.read, FileReader))

    def _read_and_validate_shape(self, item: str) -> Float32Array:
        value = self._read_float32(item)
        if (value.ndim == 2, value.shape[-1]) != (self.is_sequence, self.dimensions):
            expected_shape = (
                f"(frames, {self.dimensions})" if self.is_sequence else f"({self.dimensions},)"
            )
            raise CbenchError(
                f"The {self._describe_value(item)} has the shape {value.shape}, but the "
                f"{self._describe_value(self._reference_id)} has {expected_shape}. "
                "Extract both with the same model."
            )
        return value

    def _validate_finite_value(self, item: str, value: Float32Array) -> None:
        if not np.isfinite(value).all():
            description = "NaN" if np.isnan(value).any() else "an infinite value (as float32)"
            raise CbenchError(
                f"The {self._describe_value(item)} contains {description}. "
                "Extract it again, or remove the item from its split."
            )

    def _compute_signature(self, ids: Sequence[str]) -> str | None:
        reader = self._feature.read
        signature = reader.compute_signature(ids) if isinstance(reader, FileReader) else None
        return signature and digests.hash_json([self._name, ids, signature])

    def _read_rows(self, reader: MatrixReader, ids: Sequence[str]) -> Float32Array:
        rows = _convert_to_float32(reader.read_rows(ids), copy=False)
        finite_mask = np.isfinite(rows).all(axis=1)
        if not finite_mask.all():
            invalid_row = int(finite_mask.argmin())
            self._validate_finite_value(ids[invalid_row], rows[invalid_row])
        return rows

    def _load_summaries(
        self, ids: Sequence[str], signature: str | None, summarise: SummaryFunction
    ) -> None:
        """Add the summaries of `ids` to the memory cache, from the disk cache if possible."""
        rows: list[Float32Array]
        if signature and (entry := disk_cache.load_entry(_build_cache_key(signature, summarise))):
            rows = list(np.frombuffer(entry, np.float32).reshape(len(ids), -1))
        else:
            rows = [row for batch in self._iter_batches(ids, summarise) for row in batch.summaries]
            if signature and signature == self._compute_signature(ids):
                disk_cache.save_entry(_build_cache_key(signature, summarise), rows)
        self._summaries[summarise].update(zip(ids, rows, strict=True))

    def _iter_batches(self, ids: Sequence[str], summarise: SummaryFunction) -> Iterator[_Batch]:
        """Yield the values and summaries of `ids` in order, one batch at a time."""

        def read_batch(batch_ids: Sequence[str]) -> _Batch:
            if summarise is not average_frames:
                values = [self.read_item(item) for item in batch_ids]
                return _Batch(batch_ids, values, [summarise(value) for value in values])
            # A mean is finite only if all its frames are, which saves a pass over the frames.
            values = [self._read_and_validate_shape(item) for item in batch_ids]
            with np.errstate(invalid="ignore"):
                means = [average_frames(value) for value in values] if self.is_sequence else values
            if not np.isfinite(means).all():
                for item, value in zip(batch_ids, values, strict=True):
                    self._validate_finite_value(item, value)
            return _Batch(batch_ids, values, means)

        id_batches = batched(ids, self._batch_size, strict=False)
        # Reading a single vector takes less time than a thread switch under the GIL.
        if self.is_sequence and isinstance(self._feature.read, FileReader):
            # Unlike `map_in_threads`, a bounded buffer does not retain all the frames in memory.
            with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
                yield from pool.map(read_batch, id_batches, buffersize=IO_THREAD_COUNT + 1)
        else:
            yield from map(read_batch, id_batches)


def _convert_to_float32(value: NDArray[Any], copy: bool) -> Float32Array:
    if value.dtype == np.float32:
        return np.array(value, order="C", copy=True if copy else None)
    with np.errstate(over="ignore"):
        return value.astype(np.float32, order="C")


def _update_digest(
    digest: hashlib._Hash, ids: Sequence[str], values: Iterable[Float32Array]
) -> None:
    for item, value in zip(ids, values, strict=True):
        digest.update(repr((item, value.shape)).encode())
        digest.update(value)


def _build_cache_key(signature: str, summarise: SummaryFunction) -> object:
    summary_key = summarise.cache_key if isinstance(summarise, CacheableSummary) else "mean"
    return _CODE_VERSION, signature, summary_key


def average_frames(frames: Float32Array) -> Float32Array:
    """Average a sequence over time.

    The sum is computed in float64, so that the mean of identical frames equals that frame.

    Args:
        frames: A (frames, dimensions) array.

    Returns:
        The (dimensions,) mean, as float32.
    """
    return np.asarray(np.add.reduce(frames, 0, np.float64) / len(frames), np.float32)
