"""The lines and words of the IAM Handwriting Database (Marti and Bunke, 2002), or of a subset."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

from bench.data.dataset import DatasetIndex, index_by_stem
from bench.data.image_io import is_image, open_raw_image
from bench.data.samples import SampleInfo, clean_text
from bench.support.assets import Assets
from bench.support.errors import CorruptFileError, InputError
from bench.support.files import list_files, read_text

_FORM_ID = r"[a-z]\d\d-\d{3}[a-z]?"
_LINE_ID = rf"{_FORM_ID}-\d\d"
_WORD_ID = rf"{_LINE_ID}-\d\d"
_WORD = re.compile("[A-Za-z]{2,7}")
_DOWNLOAD_HINT = (
    "Register at https://fki.tic.heia-fr.ch/databases/iam-handwriting-database, unpack ascii.tgz "
    "and lines.tgz or words.tgz into one directory, and give that as --data-root."
)

Labels = dict[str, tuple[str, str]]
"""The writer ID and the text, by line or word ID."""


def _read_writer_ids(filename: str) -> set[str]:
    return set((files("bench.data.datasets") / filename).read_text().split())


def build_line_index(root: Path | None, _: Assets) -> DatasetIndex:
    return _build_index(root, "line", _LINE_ID, "a01-000u-00.png")


def build_word_index(root: Path | None, _: Assets) -> DatasetIndex:
    """Index GANwriting's words (Kang et al., 2020): 2 to 7 letters, by 339 and 161 writers."""
    index = _build_index(root, "word", _WORD_ID, "a01-000u-00-00.png")
    train_writers = _read_writer_ids("iam_word_writers.txt")
    index.skip_entries(
        "writer outside the word split",
        lambda entry: entry.split == "train" and entry.writer not in train_writers,
    )
    return index.skip_entries("not 2 to 7 letters", lambda entry: not _WORD.fullmatch(entry.text))


def _build_index(root: Path | None, unit: str, id_pattern: str, example: str) -> DatasetIndex:
    if root is None:
        raise InputError(
            f"IAM requires registration, so htgbench cannot download it. {_DOWNLOAD_HINT}"
        )
    paths, table_name = list_files(root), f"{unit}s.txt"
    image_paths = index_by_stem(
        path for path in paths if is_image(path) and re.fullmatch(id_pattern, path.stem)
    )
    if not image_paths:
        raise InputError(
            f"There is no IAM {unit}, such as {example}, under {root}. {_DOWNLOAD_HINT}"
        )
    tables = index_by_stem(path for path in paths if path.name in ("forms.txt", table_name))
    if len(tables) == 2:
        index = DatasetIndex(table_name)
        labels = _read_table_labels(tables["forms"], tables[f"{unit}s"])
    else:
        index = DatasetIndex("xml")
        labels = _read_xml_labels(paths, image_paths, unit)
    if not labels:
        raise InputError(f"IAM's forms.txt and {table_name} are not under {root}. {_DOWNLOAD_HINT}")

    # Papers test on these 161 writers. The other 496 form the line training split.
    test_writers = _read_writer_ids("iam_test_writers.txt")
    for image_id, path in image_paths.items():
        if image_id in labels:
            writer, text = labels[image_id]
            split = "test" if writer in test_writers else "train"
            index.entries.append(SampleInfo(path, writer, clean_text(text), split))
        else:
            index.skipped["image without a label"].append(image_id)
    index.skipped["label without an image"] = sorted(labels.keys() - image_paths.keys())
    return index


def _read_rows(path: Path, field_count: int) -> Iterator[list[str]]:
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip() and not line.startswith("#"):
            row = line.split(maxsplit=field_count - 1)
            if len(row) < field_count:
                raise CorruptFileError(
                    f"{path}, line {number}: {len(row)} fields; expected {field_count}. Unpack "
                    "ascii.tgz again."
                )
            yield row


def _read_table_labels(forms_path: Path, table_path: Path) -> Labels:
    writers = {form_id: writer for form_id, writer, _ in _read_rows(forms_path, 3)}
    # Rows marked `err` are kept: the mark concerns only the word segmentation.
    return {
        image_id: (writers[form_id], text.replace("|", " "))
        for image_id, *_, text in _read_rows(table_path, 9)
        if (form_id := "-".join(image_id.split("-")[:2])) in writers
    }


def _read_xml_labels(paths: Iterable[Path], image_paths: Mapping[str, Path], unit: str) -> Labels:
    """Read the forms' XML files, or else the copy that each original PNG embeds."""
    labels: Labels = {}
    for path in paths:
        if path.suffix.lower() == ".xml" and re.fullmatch(_FORM_ID, path.stem):
            labels |= _parse_form(path.read_bytes(), path, unit)
    for image_id, path in image_paths.items():
        if image_id not in labels:
            xml = None
            # An image that cannot be opened is reported as having no label.
            with suppress(InputError), open_raw_image(path) as image:
                xml = getattr(image, "text", {}).get("xml")
            labels |= _parse_form(xml, path, unit) if xml else {}
    return labels


def _parse_form(xml: str | bytes, source: Path, unit: str) -> Labels:
    try:
        form = ElementTree.fromstring(xml)
        # The text is escaped twice.
        return {
            element.attrib["id"]: (form.attrib["writer-id"], html.unescape(element.attrib["text"]))
            for element in form.iterfind(f"handwritten-part//{unit}")
        }
    except (ElementTree.ParseError, KeyError):
        raise CorruptFileError(f"The XML in {source} is corrupt. Unpack it again.") from None
