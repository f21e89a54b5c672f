"""The cache's location, its locks, and directories that concurrent commands create only once."""

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from bench.support.errors import InputError
from bench.support.files import TEMPORARY_PREFIX, list_files, remove_path
from bench.support.hashing import compute_file_digest
from bench.support.logging import logger

_SILENT_WAIT_SECONDS = 2  # Ranks that cut the same pages wait briefly for each one.
_CONTENTS_LIST = ".htgbench-contents"
"""A JSON object with the SHA-256 of each file of a cached directory, by relative path."""


def get_cache_root() -> Path:
    root = os.environ.get("HTGBENCH_CACHE") or platformdirs.user_cache_path("htgbench")
    return Path(root).expanduser()


def get_cache_directory(*parts: str) -> Path:
    """Return a subdirectory of the cache, creating it if needed."""
    directory = get_cache_root().joinpath(*parts)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def get_lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def is_locked(lock_path: Path) -> bool:
    try:
        with FileLock(lock_path, timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def lock_cache_path(path: Path) -> Iterator[None]:
    """Hold the lock of `path`, waiting for any other holder. A killed process holds no lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(get_lock_path(path))
    try:
        lock.acquire(timeout=_SILENT_WAIT_SECONDS)
    except Timeout:
        logger.info(f"Waiting for another command, which is writing {path}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def get_or_create_directory(directory: Path, populate: Callable[[Path], None]) -> Path:
    """Return `directory`, creating it under a lock unless it matches its contents list.

    `populate` receives a temporary path that does not exist yet, and writes the files there.
    """
    if not _is_complete(directory):
        with lock_cache_path(directory):
            if not _is_complete(directory):
                _create_directory(directory, populate)
    return directory


def list_recorded_files(directory: Path) -> list[Path]:
    """Return the files that `get_or_create_directory` wrote, ending with the contents list."""
    digests = _read_contents_list(directory)
    if digests is None:
        return []
    files = [
        path
        for path in directory.rglob("*")
        if path.relative_to(directory).as_posix() in digests and not path.is_symlink()
    ]
    return [*filter(Path.is_file, files), directory / _CONTENTS_LIST]


def _read_contents_list(directory: Path) -> dict[str, str] | None:
    try:
        digests = json.loads((directory / _CONTENTS_LIST).read_bytes())
    except (OSError, ValueError):
        return None
    return digests if isinstance(digests, dict) else None


def _is_complete(directory: Path) -> bool:
    digests = _read_contents_list(directory) or {}
    try:
        matches = (compute_file_digest(directory / name) == digests[name] for name in digests)
        return bool(digests) and all(matches)
    except (OSError, ValueError):
        return False


def _check_no_overwrite(source_directory: Path, target_directory: Path) -> None:
    """Raise InputError if merging `source_directory` into `target_directory` changes a file."""
    for source in list_files(source_directory):
        target = target_directory / source.relative_to(source_directory)
        if target.exists() and not filecmp.cmp(source, target, shallow=False):
            raise InputError(
                f"{target} would be overwritten, and htgbench has no record of writing it. "
                f"Move {target_directory} away, or set HTGBENCH_CACHE to another directory."
            )


def _create_directory(directory: Path, populate: Callable[[Path], None]) -> None:
    if directory.exists():
        if not directory.resolve().is_relative_to(get_cache_root().resolve()):
            raise InputError(
                f"{directory} differs from what htgbench writes there. Move it away, or give "
                "another directory."
            )
        logger.info(f"{directory} is corrupt; creating it again.")
    temporary = directory.with_name(f"{TEMPORARY_PREFIX}-{directory.name}")
    remove_path(temporary)  # A killed process may have left it.
    try:
        populate(temporary)
        if directory.exists() and not (directory / _CONTENTS_LIST).exists():
            _check_no_overwrite(temporary, directory)
        digests = {
            path.relative_to(temporary).as_posix(): compute_file_digest(path)
            for path in list_files(temporary)
        }
        (temporary / _CONTENTS_LIST).write_text(json.dumps(digests))
        if directory.exists():  # Move file by file, since another command may be reading them.
            shutil.copytree(temporary, directory, copy_function=shutil.move, dirs_exist_ok=True)
        else:
            temporary.replace(directory)
    finally:
        remove_path(temporary)
