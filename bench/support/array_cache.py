"""An on-disk cache of array rows by content key.

Each write creates a new file, so processes share the cache without locks, even on a network drive.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from bench.support.archives import open_archive, read_array
from bench.support.cache import get_cache_directory
from bench.support.cache_contents import FEATURES, list_cache_entries
from bench.support.distributed import DistributedContext
from bench.support.files import write_atomically
from bench.support.hashing import compute_digest
from bench.support.logging import show_progress
from metrics.features import Array

T = TypeVar("T")

MAX_CACHE_BYTES = 10 * 2**30
"""Above this total over all namespaces, the least recently used files are evicted."""

_READ_ERRORS = (OSError, ValueError, LookupError)
"""A corrupt file is a cache miss. Its timestamp is not updated, so LRU eviction removes it."""


class ArrayCache:
    """The rows of one computation. `namespace` lists every version and setting that affects it."""

    def __init__(self, *namespace: object) -> None:
        self.directory = get_cache_directory(FEATURES.name, compute_digest(*namespace)[:32])

    def get_or_compute_many(
        self,
        inputs: Mapping[str, T],
        compute: Callable[[list[T]], Array],
        *,
        batch_size: int,
        description: str,
        distributed: DistributedContext,
    ) -> dict[str, Array]:
        """Return the row for each key of `inputs`, on every rank.

        `compute` maps up to `batch_size` uncached inputs to one row each. Ranks divide the keys,
        and store each batch at once, so an interrupted call resumes.
        """
        local_keys = distributed.shard(list(inputs))
        rows = self._read_rows(set(local_keys))
        missing_keys = [key for key in local_keys if key not in rows]
        with show_progress(None, description, total=len(missing_keys)) as bar:
            for start in range(0, len(missing_keys), batch_size):
                keys = missing_keys[start : start + batch_size]
                new_rows = compute([inputs[key] for key in keys])
                self.store_rows(keys, new_rows)
                rows.update(zip(keys, new_rows, strict=True))
                bar.update(len(keys))
        if missing_keys:
            evict_lru_files()
        return {key: row for shard in distributed.all_gather(rows) for key, row in shard.items()}

    def get_or_compute(self, compute: Callable[[], Array]) -> Array:
        """Return the single array of a namespace that has no other keys."""
        if rows := self._read_rows({""}):
            return rows[""]
        row = compute()
        self.store_rows([""], row[None])
        return row

    def create_lookup(self) -> Callable[[str], Array | None]:
        """Return a function from a key to its row or None, for keys that are not known in advance.

        It does not see rows that are stored later, and keeps each file that it reads in memory.
        """
        paths_by_key = defaultdict(list)
        for path in self._list_files():
            for key in _read_keys(path):
                paths_by_key[key].append(path)
        read_file = cache(_read_file)

        def find_row(key: str) -> Array | None:
            files = map(read_file, paths_by_key.get(key, ()))
            return next((rows[key] for rows in files if key in rows), None)

        return find_row

    def get_file_path(self, keys: Sequence[str]) -> Path:
        """Return the path that `store_rows` writes for `keys`."""
        return self.directory / f"{compute_digest(keys)[:32]}.npz"

    def store_rows(self, keys: Sequence[str], rows: Array, prefix: bytes | bytearray = b"") -> None:
        """Write one file. Call `evict_lru_files` after the last of many.

        The file starts with `prefix`, which zip readers skip. It is for data that is read by
        offset, and that must be evicted together with the rows that locate it.
        """
        with write_atomically(self.get_file_path(keys)) as temporary, temporary.open("wb") as file:
            file.write(prefix)
            np.savez(file, keys=np.array(keys), rows=rows)

    def _read_rows(self, keys: set[str]) -> dict[str, Array]:
        # A view would keep the file's other rows in memory.
        return {
            key: row.copy()
            for path in self._list_files()
            if not keys.isdisjoint(_read_keys(path))
            for key, row in _read_file(path).items()
            if key in keys
        }

    def _list_files(self) -> list[Path]:
        return sorted(self.directory.glob("[!.]*.npz"))


def _read_keys(path: Path) -> list[str]:
    with suppress(*_READ_ERRORS), open_archive(path) as archive:
        return read_array(archive, "keys").tolist()
    return []


def _read_file(path: Path) -> dict[str, Array]:
    """Return the file's rows by key, and mark it as recently used."""
    with suppress(*_READ_ERRORS), open_archive(path) as archive:
        keys, rows = read_array(archive, "keys").tolist(), read_array(archive, "rows")
        with suppress(OSError):  # The file may belong to another user.
            os.utime(path)
        return dict(zip(keys, rows, strict=True))
    return {}


def evict_lru_files() -> None:
    """Delete the least recently used files until the rest fit in `MAX_CACHE_BYTES`."""
    statuses = {}
    for path in list_cache_entries(FEATURES):
        with suppress(OSError):  # Another process may be evicting too.
            statuses[path] = path.stat()
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_CACHE_BYTES:
            with suppress(OSError):
                path.unlink()
