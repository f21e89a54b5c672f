"""Resumable HTTP downloads with checksum verification."""

import re
import shutil
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from bench.support.cache import lock_cache_path
from bench.support.files import TEMPORARY_PREFIX, write_text
from bench.support.hashing import compute_file_digest
from bench.support.logging import show_progress

_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 30


def has_checksum(path: Path, checksum: str | None) -> bool:
    """Return whether `path` matches `checksum`, given as ALGORITHM:HEX. None matches any file."""
    if checksum is None:
        return True
    algorithm, expected = checksum.split(":")
    return compute_file_digest(path, algorithm) == expected


def download_file(url: str, path: Path, checksum: str | None) -> Path:
    """Download `url` to `path`, unless `path` is already valid. Failure raises OSError.

    The SHA-256 of each download is stored in a checksum file. It distinguishes downloads from the
    user's files, and detects corruption when `checksum` is None.
    """

    def is_valid() -> bool:
        if checksum is None and _read_recorded_digest(path):
            return is_downloaded(path)
        return path.exists() and has_checksum(path, checksum)

    if not is_valid():
        with lock_cache_path(path):
            if not is_valid():
                _download_to_path(url, path, checksum)
    return path


def list_download_files(path: Path) -> list[Path]:
    """Return the files that `download_file` wrote for `path`, and none that the user put there."""
    if is_downloaded(path) and not path.is_symlink():
        return [path, _get_checksum_path(path)]
    return [_get_checksum_path(path)] if _read_recorded_digest(path) and not path.exists() else []


def is_downloaded(path: Path) -> bool:
    """Return whether `download_file` wrote `path`, and the file has not changed since."""
    digest = _read_recorded_digest(path)
    return digest is not None and path.is_file() and digest == compute_file_digest(path)


def _get_checksum_path(path: Path) -> Path:
    return Path(f"{path}.checksum")


def _read_recorded_digest(path: Path) -> str | None:
    try:
        content = _get_checksum_path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return content.decode() if re.fullmatch(rb"[0-9a-f]{64}", content) else None


def _download_to_path(url: str, path: Path, checksum: str | None) -> None:
    if path.is_symlink() or (path.exists() and not _read_recorded_digest(path)):
        raise OSError(
            f"{path} fails its checksum, and htgbench has no record of writing it; "
            "move it away to allow the download"
        )
    partial_path = path.with_name(f"{TEMPORARY_PREFIX}-{path.name}")
    # Browsers and htgbench 0.1.0 both use this name, so the file is copied and never modified.
    external_partial_path = Path(f"{path}.part")
    if checksum and external_partial_path.is_file() and not partial_path.exists():
        shutil.copyfile(external_partial_path, partial_path)
    # A resumed download gets a second attempt, because its earlier bytes may be the corrupt ones.
    for _ in range(2 if partial_path.exists() else 1):
        _download_remaining_bytes(url, partial_path, path.name)
        if has_checksum(partial_path, checksum):
            write_text(_get_checksum_path(path), compute_file_digest(partial_path))
            partial_path.replace(path)
            return
        partial_path.unlink()
    raise OSError(f"the downloaded file does not have the checksum {checksum}")


def _download_remaining_bytes(url: str, partial_path: Path, description: str) -> None:
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"User-Agent": "htgbench"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The file is already complete.
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        offset = 0
    total = None if response.length is None else offset + response.length
    bar = show_progress(None, description, initial=offset, total=total, unit="B", unit_scale=True)
    with response, bar, partial_path.open("ab" if offset else "wb") as file:
        while chunk := response.read1(_CHUNK_BYTES):
            file.write(chunk)
            bar.update(len(chunk))
        if total is not None and file.tell() < total:
            raise OSError("the connection closed early; the same command resumes the download")
