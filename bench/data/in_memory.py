"""Image sets that Python callers pass in: PIL images, arrays, tensors and paths."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench.data.image_io import normalize_image, open_image
from bench.data.padding import crop_padding
from bench.data.samples import SampleInfo, clean_text
from bench.support.errors import InputError
from metrics.features import Array

ValueRange = tuple[float, float]

_CHANNEL_COUNTS = (1, 3, 4)
_DTYPE_RANGES = {"bool": (0, 1), "uint8": (0, 255), "uint16": (0, 65_535)}


@dataclass(frozen=True)
class Images:
    """Images, optionally with one writer ID, one text and one unpadded size for each."""

    images: Iterable[Any]
    writers: Iterable[Any] | None = None
    texts: Iterable[str] | None = None
    value_range: ValueRange | None = None
    """The values of black and of white in arrays and tensors, such as (-1, 1)."""
    widths: Iterable[Any] | None = None
    """Each image's width in pixels before it was padded at the right."""
    heights: Iterable[Any] | None = None
    """Each image's height in pixels before it was padded at the bottom."""


def list_in_memory_entries(
    source: Any, name: str, *, allow_empty: bool = False
) -> list[SampleInfo]:
    """List an `Images`, a mapping from writer ID to images, or an iterable of images.

    `name` is the caller's parameter name, for error messages and the entries' paths.
    """
    inputs = source if isinstance(source, Images) else Images(source)
    if isinstance(inputs.images, Mapping):
        if inputs.writers is not None:
            raise InputError(f"{name} names its writers twice. Give a mapping or `writers`.")
        by_writer = {
            writer: _list_images(images, f"{name}[{writer!r}]")
            for writer, images in inputs.images.items()
        }
        inputs = replace(
            inputs,
            images=[image for images in by_writer.values() for image in images],
            writers=[writer for writer, images in by_writer.items() for _ in images],
        )
    per_image = inputs.writers, inputs.texts, inputs.widths, inputs.heights
    is_batch = any(isinstance(values, Sized) and len(values) == 3 for values in per_image)
    images = _list_images(inputs.images, name, is_batch=is_batch)
    if not (images or allow_empty):
        raise InputError(f"{name} contains no images; expected at least one.")
    writers = _list_labels(inputs.writers, len(images), f"{name} writers")
    texts = _list_labels(inputs.texts, len(images), f"{name} texts")
    if any(writers) and not all(writers):
        raise InputError(f"{name}[{writers.index('')}] has no writer. Give each image its writer.")
    widths = _list_sizes(inputs.widths, len(images), f"{name} widths")
    heights = _list_sizes(inputs.heights, len(images), f"{name} heights")
    arrays = {
        index: _to_channels_last(image, f"{name}[{index}]")
        for index, image in enumerate(images)
        if not isinstance(image, str | PathLike | Image.Image)
    }
    unpadded = [array[: heights[index], : widths[index]] for index, array in arrays.items()]
    _check_value_range(unpadded, inputs.value_range, name)
    entries = []
    for index, (image, writer, text) in enumerate(zip(images, writers, texts, strict=True)):
        path, width, height = Path(f"{name}[{index}]"), widths[index], heights[index]
        if isinstance(image, str | PathLike):
            if not (width or height):
                entries.append(SampleInfo(Path(image), writer, text))
                continue
            image = open_image(Path(image))
        elif index in arrays:
            image = _quantize(arrays[index], inputs.value_range)
        cropped = crop_padding(normalize_image(image, path), width, height, str(path))
        # An image whose only color was in its padding becomes grayscale.
        image = normalize_image(cropped, path) if width or height else cropped
        entries.append(SampleInfo(path, writer, text, in_memory_image=image))
    return entries


def to_pil_image(image: Any, name: str, value_range: ValueRange | None = None) -> Image.Image:
    """Convert one PIL image, array or tensor as a set's images are. Errors call it `name`."""
    if not isinstance(image, Image.Image):
        array = _to_channels_last(image, name)
        _check_value_range([array], value_range, name)
        image = _quantize(array, value_range)
    return normalize_image(image, Path(name))


def _list_images(images: Any, name: str, *, is_batch: bool = False) -> list[Any]:
    """`is_batch` means that the shape (3, H, W) is known to be three images."""
    shape = tuple(getattr(images, "shape", ()))
    is_single_image = len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNEL_COUNTS)
    if len(shape) == 3 and shape[0] == 3 and not is_batch:
        raise InputError(
            f"{name} has the shape {shape}, which may be one color image or three grayscale "
            "images. Give a list, or a batch of shape (N, C, H, W)."
        )
    if is_single_image or isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise InputError(
            f"{name} is not a set of images. Give a list of them, or a batch of shape (N, H, W), "
            "(N, C, H, W) or (N, H, W, C)."
        )
    return list(images)


def _list_values(values: Any, image_count: int, name: str) -> list[Any]:
    """Return one Python scalar for each image, or None for each if `values` is None."""
    if values is None:
        return [None] * image_count
    values = values.tolist() if hasattr(values, "tolist") else values
    is_scalar = isinstance(values, str) or not isinstance(values, Iterable)
    values = [values] if is_scalar else list(values)
    if len(values) != image_count:
        raise InputError(
            f"There are {len(values):,} {name} for {image_count:,} images; expected one per image."
        )
    return [value.item() if hasattr(value, "item") else value for value in values]


def _list_labels(labels: Any, image_count: int, name: str) -> list[str]:
    values = _list_values(labels, image_count, name)
    return ["" if value is None else clean_text(str(value)) for value in values]


def _list_sizes(sizes: Any, image_count: int, name: str) -> list[int | None]:
    values = _list_values(sizes, image_count, name)
    if sizes is None:
        return values
    for value in values:
        if type(value) not in (int, float) or not (value >= 1 and value % 1 == 0):
            raise InputError(f"The {name} include {value!r}; expected pixel counts from 1.")
    return [int(value) for value in values]


def _to_channels_last(image: Any, name: str) -> Array:
    """Return an array or a tensor as an array of shape (H, W, C)."""
    if hasattr(image, "detach"):  # A tensor, which may be on a GPU, in a graph, or in bf16.
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
        image = image.numpy()
    if isinstance(image, np.ndarray) and image.dtype.kind in "buif" and image.size:
        if image.ndim == 3 and image.shape[0] in _CHANNEL_COUNTS:
            return image.transpose(1, 2, 0)
        if image.ndim == 2 or (image.ndim == 3 and image.shape[2] in _CHANNEL_COUNTS):
            return np.atleast_3d(image)
    problem = f"has the shape {image.shape}" if hasattr(image, "shape") else "is not an image"
    raise InputError(
        f"{name} {problem}. Give a path, a PIL image, or numbers of shape (H, W), (C, H, W) or "
        "(H, W, C), with 1, 3 or 4 channels."
    )


def _check_value_range(arrays: Sequence[Array], value_range: ValueRange | None, name: str) -> None:
    """Raise InputError if the values exceed `value_range` or, without it, imply no range."""
    arrays = [array for array in arrays if value_range or array.dtype.name not in _DTYPE_RANGES]
    if not arrays:
        return
    low = float(np.min([array.min() for array in arrays]))
    high = float(np.max([array.max() for array in arrays]))
    prefix = f"The {name} images have values from {low:.3g} to {high:.3g}"
    if not np.isfinite([low, high]).all():
        raise InputError(f"{prefix}; expected finite values.")
    if value_range is None:
        # Only ink near 0 on a background near 1 is unambiguous. Faint ink could be in (-1, 1).
        if 0 <= low < 0.25 and 0.75 < high <= 1:
            return
        raise InputError(
            f"{prefix}, so their range is unclear. Give uint8 images, or the values of black and "
            "white: bench.Images(images, value_range=(-1, 1))."
        )
    black, white = value_range
    tolerance = abs(white - black) / 4  # Generators overshoot slightly. The excess is clipped.
    if black == white or low < min(value_range) - tolerance or high > max(value_range) + tolerance:
        raise InputError(f"{prefix}, which do not fit the value_range {value_range}. Correct it.")


def _quantize(array: Array, value_range: ValueRange | None) -> Image.Image:
    black, white = value_range or _DTYPE_RANGES.get(array.dtype.name, (0, 1))
    levels = ((array.astype(np.float32) - black) * (255 / (white - black))).round().clip(0, 255)
    levels = np.nan_to_num(levels, copy=False)  # Only padding that is cropped later can be NaN.
    return Image.fromarray((levels[..., 0] if array.shape[2] == 1 else levels).astype(np.uint8))
