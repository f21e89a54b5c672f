"""Listing and deleting the files that htgbench wrote in the cache directory.

`HTGBENCH_CACHE` may name a directory that also holds the user's files, under any name. A file is
deleted only if a checksum file or a contents list records it, or if it has htgbench's format.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from safetensors import SafetensorError, safe_open

from bench.support.archives import open_archive
from bench.support.assets import ASSETS
from bench.support.cache import get_cache_root, get_lock_path, is_locked, list_recorded_files
from bench.support.download import list_download_files
from bench.support.errors import InputError
from bench.support.files import TEMPORARY_PREFIX, remove_path

_KEY_PATTERN = "[0-9a-f]" * 32
_PARQUET_PATTERN = f"parquet/{'[0-9a-f]' * 16}"


@dataclass(frozen=True)
class CachePart:
    """One subdirectory of the cache."""

    name: str
    patterns: Sequence[str]
    """Globs, relative to the subdirectory, for the paths that htgbench may have written."""
    list_written_files: Callable[[Path], list[Path]]
    """Given such a path, returns the files that htgbench did write for it."""

    def find_paths(self, patterns: Iterable[str]) -> list[Path]:
        directory = get_cache_root() / self.name
        return sorted(path for pattern in patterns for path in directory.glob(pattern))


def _list_encoded_shard(path: Path) -> list[Path]:
    with safe_open(path, "np") as shard:
        is_shard = "hash" in (shard.metadata() or {}) and "image.starts" in shard.offset_keys()
    return [path] if is_shard else []


def _list_feature_archive(path: Path) -> list[Path]:
    with open_archive(path) as archive:
        return [path] if sorted(archive.namelist()) == ["keys.npy", "rows.npy"] else []


def _list_training_state(path: Path) -> list[Path]:
    with open_archive(path) as archive:
        names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        pickled = b"".join(map(archive.read, names))
    return [path] if b"optimizers" in pickled and b"unlogged" in pickled else []


FEATURES = CachePart("features", [f"{_KEY_PATTERN}/{_KEY_PATTERN}.npz"], _list_feature_archive)


def get_cache_parts(dataset_patterns: Sequence[str]) -> dict[str, CachePart]:
    """Return every part by name. `dataset_patterns` are the datasets' `cache_pattern` values."""
    downloads = [asset.filename for asset in ASSETS.values() if not asset.repository]
    parts = (
        CachePart("downloads", downloads, list_download_files),
        CachePart("datasets", [*dataset_patterns, _PARQUET_PATTERN], list_recorded_files),
        CachePart("pages", [_KEY_PATTERN], list_recorded_files),
        CachePart("lines", [f"{_KEY_PATTERN}/{'[0-9]' * 5}.safetensors"], _list_encoded_shard),
        FEATURES,
        CachePart("judges", [f"{_KEY_PATTERN}.pt"], _list_training_state),
    )
    return {part.name: part for part in parts}


def _list_candidates(part: CachePart) -> list[Path]:
    if part.name == "downloads":  # A checksum file can outlive its download.
        return [get_cache_root() / part.name / filename for filename in part.patterns]
    return part.find_paths(part.patterns)


def list_cache_entries(part: CachePart) -> list[Path]:
    """List the files that htgbench wrote in `part`, and the temporary paths of killed commands."""
    files = []
    for candidate in _list_candidates(part):
        if not candidate.is_symlink():
            with suppress(OSError, InputError, SafetensorError):  # It has another format.
                files += part.list_written_files(candidate)
    temporary = {PurePosixPath(name).with_name(f"{TEMPORARY_PREFIX}*") for name in part.patterns}
    return files + part.find_paths(map(str, temporary))


def compute_size(path: Path) -> int:
    """Return the size in bytes of a file, or of all files in a directory."""
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):  # Another command may have just renamed it.
            total += 0 if file.is_dir() else file.stat().st_size
    return total


def clear_cache(parts: Sequence[CachePart]) -> list[Path]:
    """Delete the entries of `parts` and the directories left empty.

    Return the paths that match a pattern but were kept, because htgbench did not write them.
    """
    paths = []
    for part in parts:
        lock_paths = part.find_paths(get_lock_path(Path(name)).as_posix() for name in part.patterns)
        if any(map(is_locked, lock_paths)):
            raise InputError(
                f"Another command is writing to the cache part {part.name!r}. Wait for it to end."
            )
        paths += list_cache_entries(part) + lock_paths
    root = get_cache_root()
    directories = {parent for path in paths for parent in path.relative_to(root).parents[:-1]}
    for path in paths:
        remove_path(path)
    for directory in sorted(directories, reverse=True):  # Children precede their parents.
        with suppress(OSError):
            (root / directory).rmdir()
    return [path for part in parts for path in _list_candidates(part) if path.exists()]
