"""Sets whose labels are in PyLaia tables or One-DM lists, which name each image by an ID."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from bench.data.absolute_names import get_absolute_name
from bench.data.formats import one_dm, pylaia
from bench.data.formats.listing import (
    MISSING_IMAGE_REASON,
    SHORT_SPLIT_ALIASES,
    ListedImage,
    Listing,
    find_directory_split,
    find_file_split,
    get_relative_name,
)
from bench.data.image_io import is_image
from bench.data.samples import SampleInfo, clean_text
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import read_text, read_text_prefix

SUFFIXES = (".txt", ".gt", ".lst", ".filter27")


class LabelRow(NamedTuple):
    line: int
    writer: str
    image_id: str
    text: str


class ImageIndex:
    """Finds the images below `root` by the end of their paths, with or without the suffix."""

    def __init__(self, root: Path, paths: Iterable[Path]) -> None:
        self.root = root
        self._paths: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        for path in filter(is_image, paths):
            if not one_dm.is_high_pass_copy(path, root):
                full_name = clean_text(get_absolute_name(path))
                for name in (full_name, full_name.removesuffix(path.suffix)):
                    for part_count in (1, 2):
                        self._paths[_get_tail(name, part_count)].append((name, path))

    def find_images(self, image_id: str, writer: str = "") -> list[Path]:
        """Return the images that `image_id` can mean: those in `writer`'s directory, if any."""
        image_id = image_id.replace("\\", "/").removeprefix("./").lstrip("/")
        if writer and (paths := self.find_images(f"{writer}/{image_id}")):
            return paths
        candidates = self._paths.get(_get_tail(image_id, 2), [])
        return [path for name, path in candidates if name.endswith(f"/{image_id}")]


def is_label_table(path: Path, index: ImageIndex) -> bool:
    """Return whether most of the file's first rows are a text after the ID of an indexed image."""
    if path.name.endswith("syms.txt"):  # PyLaia's alphabet, whose digits can match image IDs
        return False
    rows = _get_rows(read_text_prefix(path))
    return any(2 * count > len(rows) for count in _count_matches(rows.values(), index))


def read_label_tables(paths: Sequence[Path], index: ImageIndex) -> Listing:
    """List the images of every table. A line that is in several counts once."""
    names = format_truncated_list((get_relative_name(path, index.root) for path in paths), 3)
    listing = Listing(format_name=f"label tables ({names})")
    entries: dict[Path, tuple[SampleInfo, str]] = {}
    for path in paths:
        split = find_file_split(get_relative_name(path, index.root), SHORT_SPLIT_ALIASES)
        for row in parse_label_table(path, index):
            location = f"{path}, line {row.line}"
            if not (image_path := _select_image(row, split, index, location)):
                listing.skipped[MISSING_IMAGE_REASON].append(row.image_id)
                continue
            image_split = split or find_directory_split(get_relative_name(image_path, index.root))
            entry = SampleInfo(image_path, row.writer, row.text, image_split)
            if image_path in entries:
                entry = _merge_entries(*entries[image_path], entry, location)
            entries[image_path] = entry, location
    listing.images = [ListedImage.from_entry(entry, index.root) for entry, _ in entries.values()]
    return listing.drop_lone_train_split()


def parse_label_table(path: Path, index: ImageIndex) -> list[LabelRow]:
    """Parse `path` in the form whose IDs match more images. Raise InputError if none match."""
    rows = _get_rows(read_text(path))
    one_dm_count, pylaia_count = _count_matches(rows.values(), index)
    if not (one_dm_count or pylaia_count):
        raise InputError(
            f"{path} has no column named 'image', and no row of the form `id text` or `writer,id "
            f"text` names an image below {index.root}. Begin it with a header such as "
            "image,writer,text, or give a directory that contains both it and the images."
        )
    if one_dm_count > pylaia_count:
        return list(_parse_one_dm_rows(rows, path))
    return [LabelRow(line, "", *cells) for line, cells in pylaia.parse_rows(rows, path).items()]


def _get_tail(name: str, part_count: int) -> str:
    return "/".join(name.split("/")[-part_count:])


def _get_rows(content: str) -> dict[int, str]:
    """Return the single-spaced rows by line number, without comments and empty rows."""
    rows = enumerate(map(clean_text, one_dm.replace_writer_tabs(content.splitlines())), start=1)
    return {line: row for line, row in rows if row.strip(",; ") and not row.startswith("#")}


def _count_matches(rows: Iterable[str], index: ImageIndex) -> tuple[int, int]:
    """Count the rows that label an indexed image in One-DM's form, and in PyLaia's."""
    one_dm_count = pylaia_count = 0
    for row in rows:
        image_id, _, text = row.partition(" ")
        if text and index.find_images(image_id):
            pylaia_count += not pylaia.is_iam_annotation(row)
        elif (match := one_dm.ROW.fullmatch(row)) and match["text"]:
            one_dm_count += bool(index.find_images(match["id"], match["writer"]))
    return one_dm_count, pylaia_count


def _parse_one_dm_rows(rows: Mapping[int, str], path: Path) -> Iterator[LabelRow]:
    has_labels = False
    for line, row in rows.items():
        if match := one_dm.ROW.fullmatch(row):
            has_labels = True
            yield LabelRow(line, match["writer"], match["id"], match["text"] or "")
        elif has_labels:  # A title may come first.
            raise InputError(
                f"{path}, line {line}: expected `writer,id text`, got {row[:40]!r}. Correct or "
                "remove that line."
            )


def _select_image(row: LabelRow, split: str, index: ImageIndex, location: str) -> Path | None:
    paths = index.find_images(row.image_id, row.writer)
    if len(paths) > 1:
        names = {path: get_relative_name(path, index.root) for path in paths}
        exact = [path for path in paths if str(names[path].with_suffix("")) == row.image_id]
        in_split = [path for path in paths if split and find_directory_split(names[path]) == split]
        paths = exact or in_split or paths
    # Files that differ only in their suffix are renderings of one line.
    if len({path.with_suffix("") for path in paths}) > 1:
        raise InputError(
            f"{location}: the ID {row.image_id} fits both {paths[0]} and {paths[-1]}. Add the "
            "directory to the ID, or move one copy of the images away."
        )
    return next(iter(paths), None)


def _merge_entries(
    first: SampleInfo, first_location: str, second: SampleInfo, location: str
) -> SampleInfo:
    labels: dict[str, Any] = {}
    for label in ("writer", "text", "split"):
        values = {getattr(first, label), getattr(second, label)} - {""}
        if len(values) > 1:
            raise InputError(
                f"{first.path} has the {label} {getattr(first, label)!r} in {first_location}, but "
                f"{getattr(second, label)!r} in {location}. Correct one, or give only one table."
            )
        labels[label] = next(iter(values), "")
    return replace(first, **labels)
