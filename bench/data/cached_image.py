"""Preprocessed images in the on-disk cache, compressed and readable one at a time."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from metrics.preprocessing.pipeline import PreprocessedImage


@dataclass(frozen=True)
class CachedImage:
    """The location and the checksum of a result of `compress_image`."""

    path: Path
    offset: int
    byte_count: int
    crc: int

    def read_image(self) -> PreprocessedImage | None:
        """Return None if the file was evicted or is corrupt."""
        with suppress(OSError):
            with self.path.open("rb") as file:
                file.seek(self.offset)
                compressed = file.read(self.byte_count)
            if zlib.crc32(compressed) == self.crc:
                return _decompress_image(compressed)
            self.path.unlink()  # The next command that loads the set writes the file again.
        return None


def compress_image(writing: PreprocessedImage) -> bytes:
    header = json.dumps(vars(writing) | {"image": writing.image.size}).encode()
    # For ink on white, run-length matching is both the fastest strategy and the most compact.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return compressor.compress(header + b"\n" + writing.image.tobytes()) + compressor.flush()


def _decompress_image(compressed: bytes) -> PreprocessedImage:
    header, _, pixels = zlib.decompress(compressed).partition(b"\n")
    values = json.loads(header)
    image = Image.frombytes("L", values["image"], pixels)
    box = values["box"] and tuple(values["box"])
    return PreprocessedImage(**values | {"image": image, "box": box})
