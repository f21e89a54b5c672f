"""Locks and marker files that protect output paths from overwriting and concurrent commands."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bench.support.distributed import DistributedContext
from bench.support.errors import InputError
from bench.support.files import TEMPORARY_PREFIX, list_files, remove_path, write_text
from bench.support.hashing import compute_digest

UNFINISHED_MARKER = ".htgbench-unfinished"
"""Exists in an output directory until the command that writes it has succeeded."""

_KEY_MARKER = ".htgbench-key"
_LOCK_NAME = ".htgbench-lock"


@contextmanager
def open_output_directory(
    output_directory: Path, key: str, content_name: str, distributed: DistributedContext
) -> Iterator[None]:
    """Lock and mark `output_directory` for the job that `key` identifies. All ranks must enter.

    Raise InputError unless the directory is absent, empty or marked with the same `key`.
    `content_name` names the output in that message, as in "contains other <content_name>".
    """

    def check_key() -> None:
        check_output_directory(output_directory)
        if read_output_key(output_directory) not in (None, key) and list_files(output_directory):
            raise InputError(
                f"{output_directory} contains other {content_name}. Give a new directory."
            )

    def lock_and_mark() -> None:
        check_key()
        stack.enter_context(lock_output_directory(output_directory))
        check_key()  # Another command may have run since the first check.
        for path in list(output_directory.rglob(f"{TEMPORARY_PREFIX}*")):
            remove_path(path)  # A killed process left it.
        write_text(output_directory / _KEY_MARKER, key)
        (output_directory / UNFINISHED_MARKER).touch()

    with ExitStack() as stack:
        distributed.run_on_rank_zero(lock_and_mark)
        yield
        distributed.barrier()
        if distributed.rank == 0:
            (output_directory / UNFINISHED_MARKER).unlink()


def lock_output_directory(output_directory: Path) -> AbstractContextManager[None]:
    """Create and lock `output_directory`. Raise InputError if another process has locked it."""
    return _acquire_lock(output_directory / _LOCK_NAME, output_directory)


@contextmanager
def reserve_output_path(output_path: Path, distributed: DistributedContext) -> Iterator[None]:
    """Lock a new file or directory until the caller has written it.

    Raise InputError if `output_path` exists, or if another process has reserved it.
    """
    # The digest bounds the name's length. Some file systems ignore case, so the lock does too.
    lock_name = f"{_LOCK_NAME}-{compute_digest(output_path.name.casefold())[:16]}"

    def check_absent() -> None:
        if output_path.exists() or output_path.is_symlink():
            raise InputError(f"{output_path} already exists. Give a new path as --out.")

    def reserve() -> None:
        check_absent()
        stack.enter_context(_acquire_lock(output_path.parent / lock_name, output_path))
        check_absent()  # The previous lock holder may have written it since the first check.

    with ExitStack() as stack:
        distributed.run_on_rank_zero(reserve)
        yield


@contextmanager
def _acquire_lock(lock_path: Path, output_path: Path) -> Iterator[None]:
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another command is writing to {output_path}. Wait for it to end."
        ) from None
    with lock:
        try:
            yield
        finally:
            # filelock rejects a lock on an unlinked inode. On Windows it deletes the file itself.
            with suppress(OSError):
                lock_path.unlink()


def has_marker_file(directory: Path) -> bool:
    """Return whether `open_output_directory` has marked `directory`."""
    return (directory / _KEY_MARKER).is_file()


def read_output_key(directory: Path) -> str | None:
    """Return the key with which `directory` was last opened, or None if it never was."""
    if not has_marker_file(directory):
        return None
    return (directory / _KEY_MARKER).read_bytes().decode(errors="replace")


def check_output_directory(output_directory: Path, marker_name: str = _KEY_MARKER) -> None:
    """Raise InputError unless `output_directory` is absent, empty or has the file `marker_name`.

    Call it early in a command that does much work before it knows its key.
    """
    if output_directory.is_file():
        raise InputError(f"Output path {output_directory} is a file; expected a directory.")
    if not (output_directory / marker_name).is_file():
        check_no_other_files(output_directory, ())


def check_no_other_files(directory: Path, allowed_names: Collection[str]) -> None:
    """Raise InputError if `directory` has a visible file that is not in `allowed_names`."""
    allowed_paths = {directory / name for name in allowed_names}
    if directory.exists() and not allowed_paths.issuperset(list_files(directory)):
        raise InputError(f"{directory} already contains other files. Give a new directory.")
