"""IMGUR5K (Krishnan et al., 2021; CC BY-NC 4.0). As in CONSTANT, each photo is one writer."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from PIL import Image

from bench.data.dataset import DatasetIndex, find_file
from bench.data.image_io import MAX_PIXELS, is_image, open_image
from bench.data.samples import SampleInfo
from bench.support.assets import Assets
from bench.support.cache import get_cache_directory, get_or_create_directory
from bench.support.documents import read_json_file, validate_schema, wrap_parse_errors
from bench.support.errors import InputError
from bench.support.files import list_files
from bench.support.hashing import compute_digest, compute_file_digest
from bench.support.logging import show_progress

Box = Sequence[float]
"""The center's x and y, the width, the height, and the counterclockwise angle in degrees."""

_MISSING_VALUE = "."
_CONSTANT_LABEL = re.compile("[A-Za-z]{0,10}")
"""CONSTANT's filter. An empty label passes it, and is skipped later as untranscribed."""
_DOWNLOAD_HINT = (
    "Run the download script of https://github.com/facebookresearch/IMGUR5K-Handwriting-Dataset "
    "and give its directory as --data-root."
)


class _Annotation(TypedDict):
    word: str
    bounding_box: Any


class _AnnotationFile(TypedDict):
    index_to_ann_map: dict[str, list[str]]
    """Annotation IDs by photo ID."""
    ann_id: dict[str, _Annotation]


def build_index(root: Path | None, _: Assets) -> DatasetIndex:
    index = DatasetIndex("annotations")
    # Both files are parsed first, so that an invalid one is reported before any cropping.
    annotations = {}
    for split in ("train", "test"):
        path = find_file(root, f"imgur5k_annotations_{split}.json", "IMGUR5K", _DOWNLOAD_HINT)
        annotations[split] = list(read_annotations(path, index))
    photo_paths = {photo.stem: photo for photo in list_files(root or path) if is_image(photo)}
    for split, words_by_photo in annotations.items():
        for photo_id, words in show_progress(words_by_photo, "Cropping words", unit="photo"):
            if photo_id not in photo_paths:
                index.skipped["photo that was not downloaded"].append(photo_id)
                continue
            photo_path, boxes = photo_paths[photo_id], [box for _, box in words]
            key = compute_digest(compute_file_digest(photo_path), boxes)[:16]
            directory = get_cache_directory("datasets", "imgur5k") / key
            try:
                get_or_create_directory(directory, partial(_save_crops, photo_path, boxes))
            except InputError:
                index.skipped["unreadable photo"].append(photo_id)
                continue
            for number, (text, _box) in enumerate(words):
                index.entries.append(SampleInfo(directory / f"{number}.png", photo_id, text, split))
    return index


def read_annotations(
    path: Path, index: DatasetIndex
) -> Iterator[tuple[str, list[tuple[str, Box]]]]:
    """Yield each photo's ID with its (label, box) pairs. Others are added to `index.skipped`."""
    document = validate_schema(read_json_file(path), _AnnotationFile, path)
    for photo_id, annotation_ids in document["index_to_ann_map"].items():
        with wrap_parse_errors(path):
            annotations = [(name, document["ann_id"][name]) for name in annotation_ids]
        words: list[tuple[str, Box]] = []
        for name, annotation in annotations:
            label, box_text = annotation["word"], annotation["bounding_box"]
            if _MISSING_VALUE in (label, box_text):
                index.skipped["no label or no box"].append(name)
            elif not _CONSTANT_LABEL.fullmatch(label):
                index.skipped["not a word of up to 10 letters in A-Z and a-z"].append(name)
            elif (box := _parse_box(box_text)) is None:
                index.skipped["malformed box"].append(name)
            elif min(box[2:4]) < 1 or box[2] * box[3] > MAX_PIXELS:
                index.skipped["box of no usable size"].append(name)
            else:
                words.append((label, box))
        if words:
            yield photo_id, words


def _parse_box(text: Any) -> Box | None:
    """Return None unless `text` lists five finite numbers. FJ3A3M4_0's box is truncated."""
    try:
        box = tuple(map(float, json.loads(text)))
    except (TypeError, ValueError):
        return None
    return box if len(box) == 5 and all(map(math.isfinite, box)) else None


def _save_crops(photo_path: Path, boxes: Sequence[Box], directory: Path) -> None:
    image = open_image(photo_path)
    directory.mkdir()
    for number, box in enumerate(boxes):
        crop_rotated_box(image, box).save(directory / f"{number}.png", compress_level=1)


def crop_rotated_box(image: Image.Image, box: Box) -> Image.Image:
    """Return the region `box` of `image`, rotated upright. Pixels outside `image` are white."""
    x, y, width, height, angle = box
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    left, top = x - (cos * width + sin * height) / 2, y - (cos * height - sin * width) / 2
    size, matrix = (round(width), round(height)), (cos, sin, left, -sin, cos, top)
    return image.transform(
        size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor="white"
    )
