"""Isolated Chinese characters of CASIA-HWDB (Liu et al., 2011), in one .gnt file per writer."""

import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from bench.data.dataset import DatasetIndex, index_by_stem, split_by_writer
from bench.data.manifest import MANIFEST_NAME, read_manifest, write_manifest
from bench.data.samples import SampleInfo, clean_text
from bench.support.assets import Assets
from bench.support.cache import get_cache_directory, get_or_create_directory
from bench.support.errors import CorruptFileError, InputError
from bench.support.files import list_files
from bench.support.hashing import compute_file_digest
from bench.support.logging import show_progress

_RECORD_HEADER = struct.Struct("<I2sHH")
"""A record's size in bytes, its character in GBK, and its width and height."""


def build_index(root: Path | None, _: Assets) -> DatasetIndex:
    paths = list_files(root) if root else []
    paths_by_writer = index_by_stem(path for path in paths if path.suffix.lower() == ".gnt")
    if not paths_by_writer:
        raise InputError(
            "CASIA is not shipped with htgbench, and no .gnt file was found. Unpack the .gnt "
            "files from https://nlpr.ia.ac.cn/databases/handwriting into --data-root."
        )
    entries = []
    for writer, path in show_progress(paths_by_writer.items(), "Unpacking CASIA", unit="writer"):
        directory = get_cache_directory("datasets", "casia") / compute_file_digest(path)[:16]
        get_or_create_directory(directory, partial(_unpack_gnt, path))
        characters = read_manifest(directory / MANIFEST_NAME)
        entries += [SampleInfo(entry.path, writer, entry.text) for entry in characters]
    return DatasetIndex("gnt", split_by_writer(entries))


def _unpack_gnt(path: Path, directory: Path) -> None:
    directory.mkdir()
    rows = []
    for index, (text, image) in enumerate(_iter_records(path)):
        image.save(directory / f"{index}.png", compress_level=1)
        rows.append((f"{index}.png", "", text, ""))
    write_manifest(directory / MANIFEST_NAME, rows)


def _iter_records(path: Path) -> Iterator[tuple[str, Image.Image]]:
    data, offset = path.read_bytes(), 0
    while offset < len(data) or not offset:  # An empty file is corrupt too.
        try:
            size, code, width, height = _RECORD_HEADER.unpack_from(data, offset)
            if size != _RECORD_HEADER.size + width * height or not width * height:
                raise ValueError
            pixels = data[offset + _RECORD_HEADER.size : offset + size]
            yield clean_text(code.decode("gbk")), Image.frombytes("L", (width, height), pixels)
        except (struct.error, ValueError):
            raise CorruptFileError(
                f"{path} is corrupt at byte {offset:,}. Unpack it again."
            ) from None
        offset += size
