"""Hugging Face's Parquet shards. Embedded images are extracted into the cache, once per shard."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypedDict

from bench.data.formats.hub_columns import LABEL_COLUMNS, WRITER_COLUMNS, parse_labels
from bench.data.formats.listing import (
    MISSING_IMAGE_REASON,
    ListedImage,
    Listing,
    find_file_split,
    get_relative_name,
)
from bench.data.image_io import open_raw_image
from bench.data.manifest import resolve_path
from bench.support.cache import get_cache_root, get_or_create_directory
from bench.support.errors import CorruptFileError, InputError, format_exception
from bench.support.hashing import compute_digest, compute_file_digest
from bench.support.logging import show_progress

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

SUFFIX = ".parquet"
VERSION = 1
"""Increment it after any change to what is extracted."""

_ROWS_NAME = "rows.json"
_BATCH_ROW_COUNT = 32
_READ_BUFFER_BYTES = 2**20
_IAM_WRITER = re.compile(r'<form\b[^>]*\swriter-id="(\w+)"')


class _ExtractedRow(TypedDict):
    file: str
    """The extracted image, or "" if the row embeds none."""
    name: str
    """The image's original path, or "" if the row has none."""
    iam_writer: str
    labels: dict[str, str]


def is_image_shard(path: Path) -> bool:
    if path.suffix.lower() != SUFFIX:
        return False
    with _open_shard(path) as shard:
        return _find_image_column(shard) is not None


def read_shards(root: Path, paths: Sequence[Path]) -> Listing:
    listing, iam_writers = Listing(format_name="Parquet"), []
    for path in paths:
        key = compute_digest(VERSION, compute_file_digest(path))[:16]
        directory = get_or_create_directory(
            get_cache_root() / "datasets" / "parquet" / key, partial(_extract_shard, path)
        )
        split = find_file_split(get_relative_name(path, root))
        rows: list[_ExtractedRow] = json.loads((directory / _ROWS_NAME).read_bytes())
        for index, row in enumerate(rows):
            name = row["name"] or f"{path.stem}-{index}"
            if not (row["file"] or row["name"]):
                listing.skipped[MISSING_IMAGE_REASON].append(name)
                continue
            image_path = directory / row["file"] if row["file"] else resolve_path(path.parent, name)
            entry = parse_labels(image_path, row["labels"], split)
            entry = replace(entry, source_name=f"{path.name} row {index}")
            posix_name = PurePosixPath(name.replace("\\", "/"))
            listing.images.append(ListedImage.from_name(entry, posix_name))
            iam_writers.append(row["iam_writer"])
    if 2 * sum(map(bool, iam_writers)) > len(iam_writers):  # Re-saved copies have none.
        listing = _apply_iam_writers(listing, iam_writers)
    return listing.skip_missing_images().drop_lone_train_split()


def _apply_iam_writers(listing: Listing, writers: Sequence[str]) -> Listing:
    pairs = list(zip(listing.images, writers, strict=True))
    anonymous = [str(image.name) for image, writer in pairs if not writer]
    listing.skipped["IAM image without a writer"] += anonymous
    images = [image.replace_entry(writer=writer) for image, writer in pairs if writer]
    return replace(listing, images=images)


@contextmanager
def _open_shard(path: Path) -> Iterator["ParquetFile"]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        # Without these options, a whole row group of images is read at once.
        with (
            path.open("rb") as file,
            ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as shard,
        ):
            yield shard
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # pyarrow's decoding errors have no errno.
            raise
        raise CorruptFileError(
            f"Cannot read the Parquet file {path}: {format_exception(error)}. Download it again; "
            "after git clone, run git lfs pull."
        ) from None


def _find_image_column(shard: "ParquetFile") -> str | None:
    """Return the column of {bytes, path} structs, of bytes or of paths, preferring "image"."""
    from pyarrow import types

    names = [
        column.name
        for column in shard.schema_arrow
        if (types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        or types.is_binary(column.type)
        or types.is_large_binary(column.type)
    ]
    names += [name for name in shard.schema_arrow.names if name == "file_name"]
    return "image" if "image" in names else next(iter(names), None)


def _read_class_names(shard: "ParquetFile") -> dict[str, list[str]]:
    """Return the names behind each ClassLabel column, whose cells are indices."""
    try:
        features = json.loads(shard.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return {name: feature["names"] for name, feature in features.items() if "names" in feature}
    except (KeyError, TypeError, ValueError):  # Another library wrote the file.
        return {}


def _select_label_columns(shard: "ParquetFile") -> dict[str, str]:
    """Map the shard's label columns to the names that `parse_labels` expects."""
    from pyarrow import types

    columns = {}
    for column in shard.schema_arrow:
        name = column.name.lower()
        if name == "label" and types.is_integer(column.type):
            # imagefolder stores each image's directory as a class named "label".
            if column.name in _read_class_names(shard):
                columns[column.name] = WRITER_COLUMNS[-1]
        elif name in LABEL_COLUMNS and not types.is_nested(column.type):
            columns[column.name] = name
    return columns


def _extract_shard(path: Path, directory: Path) -> None:
    directory.mkdir()
    rows: list[_ExtractedRow] = []
    with _open_shard(path) as shard:
        if not (image_column := _find_image_column(shard)):
            raise InputError(
                f"{path} has no column of images, only {', '.join(shard.schema_arrow.names)}; "
                "expected embedded image bytes or file_name."
            )
        columns, class_names = _select_label_columns(shard), _read_class_names(shard)
        has_writers = not set(WRITER_COLUMNS).isdisjoint(columns.values())
        name_columns = [name for name in shard.schema_arrow.names if name == "file_name"]
        batches = shard.iter_batches(
            _BATCH_ROW_COUNT,
            columns=list({image_column, *name_columns, *columns}),
            use_threads=False,
        )
        records = (record for batch in batches for record in batch.to_pylist())
        total = shard.metadata.num_rows
        for record in show_progress(records, f"Extracting {path.name}", total=total, unit="image"):
            data, name = _parse_image_cell(record[image_column])
            labels = {
                label: _format_cell(record[column], class_names.get(column))
                for column, label in columns.items()
            }
            image_path = directory / f"row-{len(rows)}"
            file, iam_writer = _save_image(data, image_path, has_writers) if data else ("", "")
            name = str(record.get("file_name") or name)
            rows.append({"file": file, "name": name, "iam_writer": iam_writer, "labels": labels})
    (directory / _ROWS_NAME).write_text(json.dumps(rows))


def _parse_image_cell(cell: Any) -> tuple[bytes | None, str]:
    if isinstance(cell, dict):
        return cell["bytes"], cell.get("path") or ""
    return (cell if isinstance(cell, bytes) else None), ""


def _format_cell(value: Any, class_names: Sequence[str] | None) -> str:
    if class_names and isinstance(value, int):
        return str(class_names[value]) if 0 <= value < len(class_names) else ""
    # pandas stores integers as floats if a cell is empty, and that cell as NaN.
    if isinstance(value, float):
        return f"{value:.15g}".replace("nan", "")
    return "" if value is None else str(value)


def _save_image(data: bytes, path: Path, has_writer: bool) -> tuple[str, str]:
    """Save `data` with its format's suffix. Return the file name, and any embedded IAM writer."""
    path.write_bytes(data)
    suffix, xml = ".png", ""
    # A corrupt image is reported when the set is loaded.
    with suppress(CorruptFileError), open_raw_image(path) as image:
        suffix = f".{image.format}".lower()
        if not has_writer:
            xml = getattr(image, "text", {}).get("xml", "")
    writer = _IAM_WRITER.search(xml)
    return path.rename(path.with_suffix(suffix)).name, writer[1] if writer else ""
