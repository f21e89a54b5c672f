"""Content hashes for cache keys and random seeds."""

import hashlib
import json
import time
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import numpy as np

_TIMESTAMP_RESOLUTION_SECONDS = 2  # FAT's, which is the coarsest.


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 of JSON values and dataclasses, whose field names are hashed too."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=asdict).encode()).hexdigest()


def compute_file_digest(path: Path, algorithm: str = "sha256") -> str:
    """Return a file's hash, memoized by the file's status, since training repeats the call."""
    status = path.stat()
    times = status.st_mtime, status.st_ctime
    # A second write to a file that has just changed could get the same timestamp.
    is_recent = time.time() - max(times) < _TIMESTAMP_RESOLUTION_SECONDS
    hash_file = _hash_file.__wrapped__ if is_recent else _hash_file
    return hash_file(path, algorithm, (status.st_dev, status.st_ino, status.st_size, *times))


@lru_cache
def _hash_file(path: Path, algorithm: str, cache_key: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def derive_seed(*parts: object) -> int:
    """Return a 60-bit seed that depends only on `parts`."""
    return int(compute_digest(*parts)[:15], 16)


def create_rng(*parts: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))
