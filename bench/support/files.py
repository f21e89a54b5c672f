"""Reading text files, listing directories and writing files atomically."""

import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.support.encoding import decode_files
from bench.support.errors import InputError

MAX_TEXT_BYTES = 250 * 10**6
TEMPORARY_PREFIX = ".htgbench-part"
"""Starts the name of every file or directory that is still being written."""

_PREFIX_BYTES = 20_000
_REPLACE_TIMEOUT_SECONDS = 30
_SYSTEM_FILE_NAMES = {
    *("__macosx", "icon\r", "@eadir", "lost+found"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
}


def read_text(path: Path) -> str:
    """Read a user's text file, detecting its encoding with `decode_files`."""
    return read_texts([path])[path]


def read_texts(paths: Iterable[Path]) -> dict[Path, str]:
    """Read files that share a code page, which is detected from their combined text."""
    contents = {}
    for path in paths:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(
                f"{path} is over {MAX_TEXT_BYTES // 10**6} MB, the limit for a text file. "
                "Check the path, or split the file."
            )
        contents[path] = path.read_bytes()
    return decode_files(contents)


def read_text_prefix(path: Path) -> str:
    """Return the start of a file, to identify its format. Only ASCII and UTF-8 are reliable."""
    with path.open("rb") as file:
        return file.read(_PREFIX_BYTES).decode(errors="ignore").replace("\0", "").lstrip("\ufeff")


def list_files(root: Path) -> list[Path]:
    """List the files below `root` in order. Follow symlinks; skip hidden and system files."""
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}; expected a directory.")
    return list(_walk_directory(root, [root.resolve()]))


def _walk_directory(directory: Path, ancestors: list[Path]) -> Iterator[Path]:
    """`ancestors` are resolved paths. A symlink to one, or above one, is a cycle and is skipped."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILE_NAMES:
            continue
        if not path.is_dir():
            yield path
            continue
        resolved = path.resolve()
        if not any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
            yield from _walk_directory(path, [*ancestors, resolved])


def remove_path(path: Path) -> None:
    """Delete a file or a directory if it exists. A symlink is not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A process ID would not be unique among containers or machines that share the directory.
    temporary = path.with_name(f"{TEMPORARY_PREFIX}-{secrets.token_hex(8)}-{path.name[-50:]}")
    try:
        yield temporary
        _replace_file(temporary, path)
    except OSError as error:
        if error.errno and not error.filename:  # The error for a full disk names no file.
            error.filename = str(path)
        raise
    finally:
        remove_path(temporary)


def _replace_file(source: Path, target: Path) -> None:
    """Rename `source`. Windows raises PermissionError while `target` is open, so retry there."""
    deadline = time.monotonic() + _REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32" or not target.is_file() or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, unless the file already has that content."""
    encoded = text.encode(errors="backslashreplace")  # `text` may quote a non-Unicode file name.
    if not path.is_file() or path.read_bytes() != encoded:
        with write_atomically(path) as temporary:
            temporary.write_bytes(encoded)


def make_slug(*parts: str) -> str:
    """Return a portable file name made of the ASCII letters and numbers in `parts`."""
    return "-".join(re.findall(r"[a-z\d]+(?:\.\d+)?", " ".join(parts).lower(), re.ASCII))[-200:]


def get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` for storage, or absolute if their drives differ."""
    target = path.resolve()
    try:
        relative_path = os.path.relpath(target, directory.resolve())
    except ValueError:  # On Windows, no relative path leads to another drive or network share.
        return target.as_posix()
    return relative_path.replace(os.path.sep, "/")
