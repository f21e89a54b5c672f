"""Recovering the writer and the text of each image in another program's output."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from bench.data.image_io import is_image
from bench.data.manifest import read_manifest
from bench.data.samples import SampleInfo, clean_text
from bench.support.archives import open_archive, read_array
from bench.support.documents import read_json_file
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import list_files, read_text

Label = tuple[str, str] | None
"""A writer ID and a text, or None if the image has no label."""
LabelParser = Callable[[Path], Label]

_HIGAN_PROGRAMS = ("higan", "higan+")
_HIGAN_ARRAYS = ("images", "widths", "writers", "texts")
_LABEL_FILE_DESCRIPTIONS = {
    "hwt": "a manifest with the columns image, writer and text",
    "wordstylist": "the GANwriting list that was sampled",
    "diffusionpen": "its writers_dict_train.json",
}
_GANWRITING_ROW = re.compile(r"\s*([^,\s]+),(\S+)\s+(.+)")


def list_program_output(program: str, source: Path, labels_path: Path | None) -> list[SampleInfo]:
    """Label the images that `program` wrote to `source`. An unlabeled image is an InputError."""
    if program in _LABEL_FILE_DESCRIPTIONS and labels_path is None:
        raise InputError(
            f"The names of {program}'s files lack the writer or the text. Give --labels: "
            f"{_LABEL_FILE_DESCRIPTIONS[program]}."
        )
    if program not in _LABEL_FILE_DESCRIPTIONS and labels_path:
        raise InputError(f"{program}'s output includes its labels. Leave out --labels.")
    if program in _HIGAN_PROGRAMS:
        return _read_higan_arrays(source)
    paths = [path for path in list_files(source) if is_image(path)]
    if not paths:
        raise InputError(
            f"There are no images in {source}. Give the directory that {program} wrote."
        )
    if program == "one-dm" and len({path.parent.parent for path in paths}) > 1:
        raise InputError(
            f"{source} has several scenarios. Give the directory of one, such as oov_u."
        )
    if labels_path:
        parse_label = _read_label_file(program, labels_path)
    else:
        parse_label = _parse_diffbrush_name if program == "diffbrush" else _parse_one_dm_name
    labels = {path: label for path in paths if (label := parse_label(path))}
    if unlabeled := [path.name for path in paths if path not in labels]:
        raise InputError(
            f"{len(unlabeled):,} images have no label, or a name that {program} does not write: "
            f"{format_truncated_list(unlabeled, 3)}. Check the directory and --labels."
        )
    return [SampleInfo(path, writer, clean_text(text)) for path, (writer, text) in labels.items()]


def _parse_diffbrush_name(path: Path) -> Label:
    """Parse `<writer>-<text>_<reference>.png`."""
    match = re.fullmatch(r"([^-]+)-(.+)_[^_]+", path.stem)
    return (match[1], match[2]) if match else None


def _parse_one_dm_name(path: Path) -> Label:
    """Parse `<writer>/<text>.png`."""
    return path.absolute().parent.name, path.stem


def _read_label_file(program: str, labels_path: Path) -> LabelParser:
    if program == "diffusionpen":
        return _read_diffusionpen_classes(labels_path)
    if program == "hwt":
        entries = read_manifest(labels_path)
        labels = {entry.path.stem: (entry.writer, entry.text) for entry in entries if entry.writer}
    else:
        rows = filter(None, map(_GANWRITING_ROW.fullmatch, read_text(labels_path).splitlines()))
        labels = {row[2]: (row[1], row[3]) for row in rows}
    return lambda path: labels.get(path.stem)


def _read_diffusionpen_classes(labels_path: Path) -> LabelParser:
    """Return a parser of `<text>_style_<class>.png`. The class index is not IAM's writer ID."""
    classes = read_json_file(labels_path)
    if not isinstance(classes, dict):
        raise InputError(
            f"{labels_path} does not map writers to classes. Give "
            f"{_LABEL_FILE_DESCRIPTIONS['diffusionpen']}."
        )
    writers = {str(index): writer for writer, index in classes.items()}

    def parse_label(path: Path) -> Label:
        text, _, index = path.stem.rpartition("_style_")
        return (writers[index], text) if text and index in writers else None

    return parse_label


def _read_higan_arrays(source: Path) -> list[SampleInfo]:
    """Invert HiGAN's images (ink 1, background -1), and crop the padding of their batch."""
    entries = []
    try:
        with open_archive(source) as archive:
            columns = [read_array(archive, name) for name in _HIGAN_ARRAYS]
        for index, (array, width, writer, text) in enumerate(zip(*columns, strict=True)):
            ink = array.reshape(array.shape[-2:])[:, : int(width)]
            if not ink.size or not np.abs(ink).max() <= 1.01:
                raise ValueError(f"image {index} is empty, or not within -1 to 1")
            image = Image.fromarray(((1 - ink.clip(-1, 1)) * 127.5).round().astype(np.uint8))
            labels = str(writer), clean_text(str(text))
            entries.append(SampleInfo(Path(f"{index}.png"), *labels, in_memory_image=image))
        if not entries:
            raise ValueError("it has no image")
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, MemoryError) as error:
        raise InputError(
            f"{source} is not an .npz of images, widths, writers and texts ({error}). Save it "
            "with numpy.savez, with one row per image in each array."
        ) from None
    return entries
