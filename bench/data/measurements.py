"""Per-image results of the preprocessing, and their cache."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from bench.data.cached_image import CachedImage, compress_image
from bench.support.array_cache import MAX_CACHE_BYTES, ArrayCache, evict_lru_files
from bench.support.errors import InputError
from bench.support.logging import show_progress
from bench.support.worker_pool import map_in_workers
from metrics.features import Array
from metrics.near_duplicates.perceptual_hash import compute_perceptual_hash
from metrics.near_duplicates.thumbnails import make_thumbnail
from metrics.preprocessing import pipeline
from metrics.preprocessing.pipeline import PreprocessedImage, preprocess_image, run_pipeline
from metrics.preprocessing.version_1 import preprocess_image_version_1

VERSION = 1
"""Increment it after any change to the fields of `Measurements`, or to how one is computed."""

PREPROCESSORS: dict[int, Callable[[Image.Image], PreprocessedImage]] = {
    1: preprocess_image_version_1,
    pipeline.VERSION: preprocess_image,
}
_BINARY_FIELDS = ("thumbnail", "perceptual_hash")
_MIN_CACHED_COUNT = 256  # A smaller set is preprocessed in about a second.
_ROWS_PER_CACHE_FILE = 256
_MAX_CACHED_PIXELS = 2**22  # It bounds the memory of the images that wait to be written.
_MAX_IMAGE_BYTES_PER_SET = MAX_CACHE_BYTES // 4  # More could evict the set's own features.

LazyImage = tuple[Callable[[], Image.Image], str | None]
"""A function that loads an image, and the image's pixel digest if that is known."""


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """What preprocessing finds in one image. The cache stores these field names."""

    pixel_digest: str
    ink_digest: str
    """The hash of the cropped ink, so that margins and polarity affect no order and no seed."""
    aspect: float
    """The ink's width divided by the image's height."""
    ink_aspect: float
    """The ink's width divided by the ink's height."""
    ink_height: int
    size: tuple[int, int]
    margin: float
    """The fraction of the image that lies outside the box around the ink."""
    blank: bool
    inverted: bool
    background_level: int
    line_count: int
    """The number of text lines in the image. It is above 1 for a page."""
    preprocessing_version: int
    thumbnail: bytes = field(repr=False)
    perceptual_hash: bytes = field(repr=False)
    cached_image: CachedImage | None = field(default=None, compare=False, repr=False)
    """The preprocessed image, if it is in the on-disk cache."""


def compute_image_digest(image: Image.Image) -> str:
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).hexdigest()


def measure_image(image: Image.Image, preprocessing_version: int) -> Measurements:
    writing = PREPROCESSORS[preprocessing_version](image)
    return _measure_writing(writing, compute_image_digest(image), preprocessing_version)


def _measure_writing(
    writing: PreprocessedImage, pixel_digest: str, preprocessing_version: int
) -> Measurements:
    image, ink, blank = writing.image, writing.crop(), writing.box is None
    return Measurements(
        pixel_digest=pixel_digest,
        ink_digest=compute_image_digest(ink),
        aspect=ink.width / image.height,
        ink_aspect=ink.width / ink.height,
        ink_height=ink.height,
        size=image.size,
        margin=0 if blank else 1 - ink.width * ink.height / (image.width * image.height),
        blank=blank,
        inverted=writing.is_inverted,
        background_level=writing.background_level,
        line_count=writing.line_count,
        preprocessing_version=preprocessing_version,
        thumbnail=make_thumbnail(ink),
        perceptual_hash=compute_perceptual_hash(ink),
    )


def measure_images(
    images: Sequence[LazyImage], preprocessing_version: int, *, cache_images: bool
) -> list[Measurements | InputError]:
    """Return each image's measurements, or the InputError that loading it raised.

    Preprocessing costs more than decoding, so the results for a large set are cached by pixel
    digest: its measurements and, with `cache_images`, its preprocessed images. An image is decoded
    at most once, and not at all if its digest is known and cached.
    """
    is_large = len(images) >= _MIN_CACHED_COUNT
    cache_images = cache_images and is_large and preprocessing_version == pipeline.VERSION
    caches = _open_caches(preprocessing_version, cache_images) if is_large else []
    lookups = [(cache.create_lookup(), cache.directory) for cache in caches]
    preprocess = run_pipeline if cache_images else PREPROCESSORS[preprocessing_version]

    def find_measurements(pixel_digest: str) -> Measurements | None:
        for find_row, directory in lookups:
            if row := find_row(pixel_digest):
                return _parse_row(row, directory)
        return None

    def get_measurements(lazy_image: LazyImage) -> Measurements | InputError | _NewRow:
        load_image, known_digest = lazy_image
        if known_digest and (cached := find_measurements(known_digest)):
            return cached
        try:
            image = load_image()
        except InputError as error:
            return error
        pixel_digest = known_digest or compute_image_digest(image)
        if cached := find_measurements(pixel_digest):
            return cached
        writing = preprocess(image)
        is_stored = cache_images and image.width * image.height <= _MAX_CACHED_PIXELS
        return _NewRow(
            _measure_writing(writing, pixel_digest, preprocessing_version),
            compress_image(writing) if is_stored else b"",
        )

    results: list[Measurements | InputError] = []
    memoizes = not is_large or preprocess is preprocess_image
    measured = map_in_workers(get_measurements, images, memoizes=memoizes)
    pending = iter(show_progress(measured, "Reading", total=len(images), unit="image"))
    has_cache_grown, image_byte_count = False, 0
    while batch := list(islice(pending, _ROWS_PER_CACHE_FILE)):
        new_rows = {row.pixel_digest: row for row in batch if isinstance(row, _NewRow)}
        new = {key: row.measurements for key, row in new_rows.items()}
        if caches and new:
            compressed = {key: row.compressed_image for key, row in new_rows.items()}
            image_byte_count += sum(map(len, compressed.values()))
            is_within_limit = image_byte_count <= _MAX_IMAGE_BYTES_PER_SET
            new = _store_rows(caches[-1], new, compressed if is_within_limit else {})
            has_cache_grown = True
        results += [new[row.pixel_digest] if isinstance(row, _NewRow) else row for row in batch]
    if has_cache_grown:
        evict_lru_files()
    return results


@dataclass(frozen=True)
class _NewRow:
    measurements: Measurements
    compressed_image: bytes
    """Empty if the image is not to be cached."""

    @property
    def pixel_digest(self) -> str:
        return self.measurements.pixel_digest


def _open_caches(preprocessing_version: int, cache_images: bool) -> list[ArrayCache]:
    """Return the caches to search. The last one receives the new rows."""
    names = ["preprocessed images"] if preprocessing_version == pipeline.VERSION else []
    if not cache_images:
        names.append("measurements")
    return [ArrayCache(name, VERSION, preprocessing_version) for name in names]


def _store_rows(
    cache: ArrayCache, batch: Mapping[str, Measurements], compressed_images: Mapping[str, bytes]
) -> dict[str, Measurements]:
    """Write one file, and return `batch` with the location of each image in that file."""
    path, prefix, stored = cache.get_file_path(list(batch)), bytearray(), dict(batch)
    for key, compressed in compressed_images.items():
        if compressed:
            location = CachedImage(path, len(prefix), len(compressed), zlib.crc32(compressed))
            stored[key] = replace(batch[key], cached_image=location)
            prefix += compressed
    cache.store_rows(list(batch), np.array(list(map(_serialize_row, stored.values()))), prefix)
    return stored


def _serialize_row(row: Measurements) -> bytes:
    values = dict(vars(row))
    if image := values.pop("cached_image"):  # The cache directory may be moved.
        values["cached_image"] = image.path.name, image.offset, image.byte_count, image.crc
    return json.dumps(values, default=bytes.hex).encode()


def _parse_row(row: Array, directory: Path) -> Measurements:
    values = json.loads(row.item())
    values |= {name: bytes.fromhex(values[name]) for name in _BINARY_FIELDS}
    if "cached_image" in values:
        name, *location = values["cached_image"]
        values["cached_image"] = CachedImage(directory / Path(name).name, *location)
    return Measurements(**values | {"size": tuple(values["size"])})
