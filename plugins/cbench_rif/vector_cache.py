"""Caches computed vectors between runs. The cache is safe to delete."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np

from cbench import CbenchError
from cbench.runtime import Float32Array, get_cache_directory


class VectorCache:
    """A key-value store of vectors, in one SQLite file per `name`. Concurrent runs can share it."""

    def __init__(self, name: str) -> None:
        self._path = get_cache_directory() / f"vectors-{name[:32]}.sqlite"

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
                connection.execute("create table if not exists vectors (key primary key, vector)")
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise CbenchError(
                f"Cannot use the cache {self._path}: {error}. "
                "Remove it, or set CBENCH_CACHE to a writable directory."
            ) from None

    def load_vectors(self, keys: Iterable[bytes]) -> dict[bytes, Float32Array]:
        """Return the cached vectors by key. Any of `keys` that is not cached is omitted.

        Raises:
            CbenchError: The cache file is not usable.
        """
        vectors = {}
        with self._open_transaction() as connection:
            for key in keys:
                cursor = connection.execute("select vector from vectors where key = ?", [key])
                if row := cursor.fetchone():
                    vectors[key] = np.frombuffer(row[0], "<f4")
        return vectors

    def save_vectors(self, vectors: Mapping[bytes, Float32Array]) -> None:
        """Store `vectors`, by key, in one transaction.

        Raises:
            CbenchError: The cache file is not usable.
        """
        rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
        with self._open_transaction() as connection:
            connection.executemany("insert or ignore into vectors values (?, ?)", rows)
