"""Replace a photo that is given as a style with the line that it shows."""

from dataclasses import replace

import numpy as np

from bench.data.samples import Sample, SampleInfo
from bench.support.errors import InputError
from bench.support.logging import logger
from metrics.preprocessing.photos import cut_line, locate_line

_MAX_SCAN_HEIGHT = 400  # of a sloping line at 300 dpi
_MIN_PHOTO_HEIGHT = 480  # unless it is a strip
_MIN_STRIP_ASPECT = 3
_MIN_INK_HEIGHT = 200
_MIN_INK_HEIGHT_IN_UNEVEN_LIGHT = 100
_MIN_LIGHT_RATIO = 1.25
_MIN_WHITE_LEVEL = 250
_MIN_LINE_ASPECT = 4  # A shorter run of ink has no reliable direction.
_MAX_ANGLE = 45
_MIN_TILT = 3
# How much larger the writing must become, for the cut line to replace the image.
_MIN_GAIN = 1.7
_MIN_EXPLAINED_GAIN = 1.15  # if neighboring lines or a tilt explain it


def extract_line(sample: Sample) -> Sample:
    """Return the line of a photo. An image that preprocessing alone handles is returned as is."""
    is_rejected = sample.blank or sample.line_count > 1
    if sample.is_known_line or not (is_rejected or _is_possible_photo(sample)):
        return sample
    photo = sample.load_image()
    line = locate_line(photo)
    if line is None or line.length < _MIN_LINE_ASPECT * line.core_height:
        return sample
    if abs(line.angle) > _MAX_ANGLE:
        raise InputError(
            f"The writing in {sample.path} is {abs(line.angle):.0f} degrees from horizontal, and "
            f"the limit is {_MAX_ANGLE}. Rotate the image upright."
        )
    if line.line_count > 1:
        return sample if is_rejected else replace(sample, line_count=line.line_count)
    entry = SampleInfo(sample.path, sample.writer, in_memory_image=cut_line(photo, line))
    extracted = Sample.from_entry(entry)
    gain = sample.ink_height / (extracted.ink_height * line.reduction_factor)
    is_explained = line.has_neighbors or abs(line.angle) >= _MIN_TILT
    min_gain = _MIN_EXPLAINED_GAIN if is_explained else _MIN_GAIN
    if extracted.blank or (gain < min_gain and not is_rejected):
        return sample
    logger.info(f"{sample.path} shows more than a level line, so the line is cut from it.")
    return extracted


def _is_possible_photo(sample: Sample) -> bool:
    # The strokes of a cropped word would be taken for several lines, or for a sideways one.
    width, height = sample.size
    if height < _MIN_PHOTO_HEIGHT and width < _MIN_STRIP_ASPECT * height:
        return False
    # A dark table can make a photo seem inverted, but its ink then lacks the shape of a line.
    if sample.inverted and sample.ink_aspect >= _MIN_LINE_ASPECT:
        return False
    if sample.background_level >= _MIN_WHITE_LEVEL:
        return sample.ink_height > _MAX_SCAN_HEIGHT
    if sample.ink_height >= _MIN_INK_HEIGHT or sample.size[1] > _MAX_SCAN_HEIGHT:
        return True
    return sample.ink_height >= _MIN_INK_HEIGHT_IN_UNEVEN_LIGHT and _has_uneven_light(sample)


def _has_uneven_light(sample: Sample) -> bool:
    levels = np.quantile(np.asarray(sample.load_image().convert("L")), 0.9, axis=0)
    low, high = np.quantile(levels, [0.1, 0.9])
    return bool(high > _MIN_LIGHT_RATIO * low)
