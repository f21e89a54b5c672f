"""The conditions under which a set of real lines is scored as if it were generated.

A condition is the unperturbed set, a defect at one strength, or a harmless perturbation. Its name
is a key of `scores.json`, and the name of a harmless perturbation is also part of its seed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bench.data.samples import SampleInfo
from bench.studies.sensitivity import perturbations
from bench.studies.sensitivity.backgrounds import (
    BACKGROUND_CHANGES,
    BackgroundChange,
    stain_background,
)
from bench.support.hashing import create_rng

Lines = Sequence[SampleInfo]
"""In-memory grayscale lines, grouped by writer, with equally many per writer."""

BASELINE_CONDITION = "undamaged"
STRENGTHS = {"1/3": 1 / 3, "2/3": 2 / 3, "1": 1.0}
_FORMATS = ((".tif", "L"), (".bmp", "RGB"), (".png", "RGBA"), (".png", "P"), (".pgm", "L"))


def iter_conditions(lines: Lines, seed: int) -> Iterator[tuple[str, Lines]]:
    """Yield each condition's name and lines, starting with the unperturbed set."""
    yield BASELINE_CONDITION, lines
    for name, perturb in DEFECTS.items():
        for key, strength in STRENGTHS.items():
            yield f"{name} {key}", perturb(lines, strength, seed)
    for name, perturb_harmlessly in HARMLESS_PERTURBATIONS.items():
        yield name, perturb_harmlessly(lines, create_rng(name, seed))


def _replace_image(line: SampleInfo, image: Image.Image) -> SampleInfo:
    return replace(line, in_memory_image=image)


def _perturb_images(
    perturb: perturbations.Perturbation, lines: Lines, strength: float, seed: int
) -> Lines:
    return [
        _replace_image(line, perturb(line.load_image(), strength, create_rng(seed, index)))
        for index, line in enumerate(lines)
    ]


def _replace_fraction(
    get_replacement: Callable[[Lines, int, int], SampleInfo], lines: Lines, strength: float, _: int
) -> Lines:
    """Replace the last `strength` of each writer's lines."""
    per_writer = len(lines) // len({line.writer for line in lines})
    kept_count = per_writer - round(strength * per_writer)
    return [
        line if index % per_writer < kept_count else get_replacement(lines, index, per_writer)
        for index, line in enumerate(lines)
    ]


def _use_previous_writer(lines: Lines, index: int, per_writer: int) -> SampleInfo:
    return replace(lines[index - per_writer], writer=lines[index].writer)


def _use_wrong_text(lines: Lines, index: int, per_writer: int) -> SampleInfo:
    return replace(lines[index], text=lines[index - per_writer].text)


def _repeat_first_line(lines: Lines, index: int, per_writer: int) -> SampleInfo:
    return lines[index - index % per_writer]


def _pad_lines(lines: Lines, rng: np.random.Generator) -> Lines:
    """Add uneven margins on all sides, widest on the right as in generated images."""
    margins = rng.integers((32, 16, 512, 16), size=(len(lines), 4)).tolist()
    return [
        _replace_image(line, ImageOps.expand(line.load_image(), tuple(border), "white"))
        for line, border in zip(lines, margins, strict=True)
    ]


def _shuffle_lines(lines: Lines, rng: np.random.Generator) -> Lines:
    return [lines[index] for index in rng.permutation(len(lines))]


def _convert_formats(lines: Lines, rng: np.random.Generator) -> Lines:
    formats = (_FORMATS[index] for index in rng.integers(len(_FORMATS), size=len(lines)))
    return [
        replace(_replace_image(line, line.load_image().convert(mode)), path=Path(f"line{suffix}"))
        for line, (suffix, mode) in zip(lines, formats, strict=True)
    ]


def _replace_backgrounds(change: BackgroundChange, lines: Lines, rng: np.random.Generator) -> Lines:
    return [_replace_image(line, change(line.load_image(), rng)) for line in lines]


DEFECTS: dict[str, Callable[[Lines, float, int], Lines]] = {
    "blur": partial(_perturb_images, perturbations.blur_line),
    "another writer": partial(_replace_fraction, _use_previous_writer),
    "words shifted": partial(_perturb_images, perturbations.shift_words),
    "equal gaps": partial(_perturb_images, perturbations.equalize_gaps),
    "last third": partial(_perturb_images, perturbations.flip_last_third),
    "wrong text": partial(_replace_fraction, _use_wrong_text),
    "mode collapse": partial(_replace_fraction, _repeat_first_line),
    "dirty background": partial(_perturb_images, stain_background),
}
"""Perturbations that some metric should detect."""
HARMLESS_PERTURBATIONS: dict[str, Callable[[Lines, np.random.Generator], Lines]] = {
    "white padding": _pad_lines,
    "file order": _shuffle_lines,
    "lossless formats": _convert_formats,
    **{name: partial(_replace_backgrounds, change) for name, change in BACKGROUND_CHANGES.items()},
}
"""Perturbations that should change no score."""
