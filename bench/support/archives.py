"""Reading zip archives, including NumPy's .npz files and the files of `torch.save`."""

import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from bench.support.errors import CorruptFileError, InputError
from metrics.features import Array

MAX_UNPACKED_BYTES = 20 * 10**9
MAX_MEMBER_COUNT = 500_000

_ZIP_ERRORS = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeDecodeError)


@contextmanager
def open_archive(path: Path) -> Iterator[ZipFile]:
    """Open an archive that is within the size limits. Read errors become CorruptFileError."""
    try:
        with ZipFile(path) as archive:
            # `zipfile` never unpacks more than a member's declared size.
            sizes = [member.file_size for member in archive.infolist()]
            if len(sizes) > MAX_MEMBER_COUNT or sum(sizes) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB "
                    f"or {MAX_MEMBER_COUNT:,} files. Check the path, or unpack it yourself."
                )
            yield archive
    except _ZIP_ERRORS as error:
        raise CorruptFileError(
            f"{path} is corrupt, or is not a plain zip file ({error}). Download or save it again."
        ) from None


def read_array(archive: ZipFile, name: str) -> Array:
    """Read one array of an .npz file. Unlike `numpy.load`, check its CRC before its header."""
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)


def has_valid_crc(path: Path) -> bool:
    """Return whether every member matches its CRC, which `torch.load` does not check."""
    try:
        with open_archive(path) as archive:
            return archive.testzip() is None
    except (InputError, OSError):
        return False
