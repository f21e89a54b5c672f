"""Manifests: CSV, TSV or JSON Lines files that list images with their labels."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path

from bench.data import image_io
from bench.data.samples import SampleInfo, clean_text
from bench.support.errors import InputError
from bench.support.files import read_text, write_text

MANIFEST_NAME = "manifest.csv"
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")

_COLUMNS = ("image", "writer", "text", "split", "reference")
_SEPARATORS = ",\t;|"
_MAX_HEADER_SEARCH_ROWS = 50
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_EMBEDDED_ROW = re.compile(rf"\n.*(?:{'|'.join(map(re.escape, image_io.SUFFIXES))})\b", re.I)
"""Matches a cell that contains a later row, because of an unclosed quotation mark."""

Row = tuple[int, dict[str, str]]
"""A line number, and the cells by lower-case column name."""
Header = tuple[int, str, list[str]]
"""A line number, the separator, and the lower-case column names."""


def read_manifest(path: Path, columns: Mapping[str, str] | None = None) -> list[SampleInfo]:
    """List a manifest's entries. `columns` maps standard column names to the file's names."""
    names = {name: name for name in _COLUMNS} | dict(columns or {})
    rows = parse_table(read_text(path), path, names["image"])
    entries: dict[Path, SampleInfo] = {}
    for line, row in rows:
        cells = (row.get(names[name], "").strip() for name in _COLUMNS)
        image, writer, text, split, reference = cells
        if not image:
            raise InputError(f"{path}, line {line}: the row names no image. Fill in or remove it.")
        image_path = resolve_path(path.parent, image)
        if image_path in entries:
            raise InputError(f"{path}, line {line}: {image} is listed twice. Remove one row.")
        reference_path = resolve_path(path.parent, reference) if reference else None
        entries[image_path] = SampleInfo(
            image_path, clean_text(writer), clean_text(text), split.lower(), reference_path
        )
    if not entries:
        raise InputError(f"{path} lists no images. Add a row for each.")
    return list(entries.values())


def parse_table(text: str, path: Path, required_column: str) -> Iterator[Row]:
    """Parse JSON Lines, or a delimited table whose header has `required_column`."""
    is_json = path.suffix.lower() == ".jsonl" or text.lstrip().startswith("{")
    return (
        _parse_json_rows(text, path)
        if is_json
        else _parse_delimited_rows(text, path, required_column)
    )


def is_manifest(text: str) -> bool:
    """Return whether `text` starts with a JSON object or a header of several known columns."""
    headers = _iter_header_candidates(text[:10_000].splitlines(), "text")
    is_json = re.match(r'\s*\{\s*"\w+"\s*:', text)
    return bool(is_json) or any(_count_known_columns(header) > 1 for header in headers)


def has_column(text: str, name: str) -> bool:
    """Return whether `text` starts with a header or with JSON objects that have the key `name`."""
    prefix = text[:10_000]
    if prefix.lstrip().startswith("{"):
        return bool(re.search(rf'"\s*{name}\s*"\s*:', prefix, re.IGNORECASE))
    return any(_iter_header_candidates(prefix.splitlines(), name))


def resolve_path(directory: Path, name: str) -> Path:
    """Return `directory / name`, accepting backslashes and either of NFC and macOS's NFD."""
    name = name.replace("\\", "/")
    spellings = (directory / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next((path for path in spellings if path.exists()), directory / name)


def _parse_json_rows(text: str, path: Path) -> Iterator[Row]:
    for line, source in enumerate(io.StringIO(text, newline=None), start=1):
        if source.strip():
            try:
                # A data frame's empty cell may be written as NaN.
                cells = json.loads(source, parse_float=str, parse_constant=lambda _: None).items()
            except (ValueError, AttributeError, RecursionError):
                raise InputError(
                    f"{path}, line {line}: not a JSON object; expected one object per line."
                ) from None
            yield line, {key.strip().lower(): str(cell) for key, cell in cells if cell is not None}


def _parse_delimited_rows(text: str, path: Path, required_column: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    start, separator, header = _find_header(lines, path, required_column)
    parser = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    records = _TsvParser(lines[start:], lines[start - 1]) if separator == "\t" else parser
    try:
        for cells in records:
            line = start + records.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"the row has more cells than the header's {len(header)}")
            if any(map(_EMBEDDED_ROW.search, cells)):
                raise csv.Error("an earlier quotation mark is only closed here")
            if any(cell.strip() for cell in cells) and _parse_column_names(cells) != header:
                yield line, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start + records.line_num}: {error}. Put a text that has "
            f'{separator!r} or " inside double quotes, and double each " in it.'
        ) from None


class _TsvParser:
    """Like `csv.reader`. Spreadsheets quote cells, but in plain TSV quotation marks are text."""

    def __init__(self, lines: Sequence[str], header_line: str) -> None:
        self._lines, self._tab_count = lines, header_line.count("\t")
        self.line_num = 0

    def __iter__(self) -> Iterator[list[str]]:
        while self.line_num < len(self._lines):
            cells, line_count = self._parse_quoted_record() or (self._split_line(), 1)
            self.line_num += line_count
            yield cells

    def _split_line(self) -> list[str]:
        cells = self._lines[self.line_num].rstrip("\n").split("\t")
        return [_strip_quotes(cell.lstrip(" ")) for cell in cells]

    def _parse_quoted_record(self) -> tuple[list[str], int] | None:
        """Return the next record and its line count, if it quotes a line break or a tab."""
        remaining = (self._lines[index] for index in range(self.line_num, len(self._lines)))
        parser = csv.reader(remaining, delimiter="\t", skipinitialspace=True, strict=True)
        try:
            cells = next(parser)
        except csv.Error:
            return None
        lines = self._lines[self.line_num : self.line_num + parser.line_num]
        are_rows = all(line.count("\t") == self._tab_count for line in lines if line.strip())
        if are_rows or any(map(_EMBEDDED_ROW.search, cells)):
            return None
        return cells, len(lines)


def _strip_quotes(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _parse_column_names(cells: Iterable[str]) -> list[str]:
    names = [cell.strip().strip('"').lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _iter_header_candidates(lines: Sequence[str], required_column: str) -> Iterator[Header]:
    non_blank_lines = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    for (number, line), separator in product(
        islice(non_blank_lines, _MAX_HEADER_SEARCH_ROWS), _SEPARATORS
    ):
        if required_column in (names := _parse_column_names(line.split(separator))):
            yield number, separator, names


def _count_known_columns(header: Header) -> int:
    return len(set(_COLUMNS).intersection(header[2]))


def _find_header(lines: Sequence[str], path: Path, required_column: str) -> Header:
    """Return the line with the most known columns, since a title line may contain a column name."""
    candidates = _iter_header_candidates(lines, required_column)
    header = max(candidates, key=_count_known_columns, default=None)
    if header is None:
        raise InputError(
            f"{path} has no column named {required_column!r}. Begin it with a header such as: "
            "image,writer,text"
        )
    if duplicates := [name for name in _COLUMNS if header[2].count(name) > 1]:
        raise InputError(f"{path} has two {duplicates[0]!r} columns. Remove one.")
    return header


def write_manifest(
    path: Path, rows: Iterable[Sequence[str]], last_column: str = "reference"
) -> None:
    """Write a CSV file with the columns image, writer, text and `last_column`."""
    table = io.StringIO()
    header = ("image", "writer", "text", last_column)
    csv.writer(table, lineterminator="\n").writerows([header, *rows])
    write_text(path, table.getvalue())
