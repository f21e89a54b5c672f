"""Read the texts to generate from a plain text file, a table or a label file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

from bench.data import manifest
from bench.data.formats import label_tables, one_dm, pylaia
from bench.data.samples import clean_text
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import read_text
from bench.support.logging import logger
from diffbrush.core.glyphs import find_missing_glyphs

_MAX_IMAGE_DEPTH = 4
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
_SAMPLE_ID = r"(?!\d{4}-\d\d-\d\d\b)[a-z]*\d+[a-z]?(?:[-_]\d+[a-z]?){2,}(?:\.[a-z]{3,4})?"
"""Matches c04-110-00 or 0001-1-0.tif, but not a date."""
_LABEL_ROW = re.compile(
    rf"(?:[\w-]+[,;]|\d+ |\d+[,;] ){_SAMPLE_ID}(?:[ ,;] ?(?P<text>.*))?", re.IGNORECASE
)
_HEADER = re.compile(r"writer(?:_id)?[,;] ?(?:id|image)", re.IGNORECASE)
_POSSIBLE_LABEL_ROW = re.compile(
    rf"(?!\d+,\d{{3}}\b)[\w-]+[,;]\S*\d\S* |{_SAMPLE_ID} (?:ok|err) \d"
)
"""Matches `writer,id` with a digit in the ID (not 1,000), or a row of IAM's annotation files."""


def read_texts(path: Path) -> list[str]:
    """Return the file's non-empty lines, or only the texts of a table or a label file."""
    content = read_text(path)
    is_table_file = path.suffix.lower() in _TABLE_SUFFIXES
    if manifest.is_manifest(content) or (is_table_file and manifest.has_column(content, "text")):
        return _parse_text_column(content, path)
    lines = enumerate(one_dm.replace_writer_tabs(content.splitlines()), start=1)
    rows = {line_number: text for line_number, line in lines if (text := clean_text(line))}
    if rows and 2 * sum(bool(_LABEL_ROW.fullmatch(row)) for row in rows.values()) >= len(rows):
        return _parse_label_rows(rows, _LABEL_ROW, path)
    data_rows = [row for row in rows.values() if not row.startswith("#")]
    if not is_table_file and 2 * sum(map(one_dm.is_certain_row, data_rows)) > len(data_rows):
        # A header, such as `writer,id text`, has the form of a row too.
        labels = dict(dropwhile(lambda item: _HEADER.match(item[1]), rows.items()))
        return _parse_label_rows(labels, one_dm.ROW, path)
    label_count = sum(bool(_POSSIBLE_LABEL_ROW.match(row)) for row in data_rows)
    if 2 * label_count <= len(data_rows) and pylaia.is_table(data_rows):
        logger.info(f"{path} is a PyLaia table (id text), so only its texts are used.")
        return pylaia.parse_texts(rows, path)
    if is_table_file:
        return _parse_text_column(content, path)
    ambiguous_rows = [
        row
        for row in data_rows
        if _POSSIBLE_LABEL_ROW.match(row)
        or pylaia.has_possible_id(row)
        or (len(data_rows) > 1 and one_dm.is_possible_row(row))
    ]
    if 2 * len(ambiguous_rows) > len(data_rows):
        return _parse_ambiguous_table(path, ambiguous_rows[0])
    return list(filter(None, map(clean_text, content.splitlines())))


def check_characters(texts: Sequence[str], alphabet: str, source: Path | str) -> None:
    """Raise InputError for characters outside Unifont, `alphabet` and the private-use areas.

    `source` is the file or flag to name in the message.
    """
    missing = [
        f"{character} (U+{ord(character):04X})"
        for character in find_missing_glyphs("".join(texts))
        if character not in alphabet and unicodedata.category(character) != "Co"
    ]
    if missing:
        raise InputError(
            f"{source} has {format_truncated_list(missing)}, which Unifont lacks and the generator "
            "was not trained on. Remove it, or train on samples that have it."
        )


def _parse_ambiguous_table(path: Path, example_row: str) -> list[str]:
    """Return the texts if the rows' first words name images near `path`, else raise InputError."""
    # The depth is bounded, since the file may be in a home directory.
    paths = (
        match for depth in range(_MAX_IMAGE_DEPTH) for match in path.parent.glob("*/" * depth + "*")
    )
    index = label_tables.ImageIndex(path.parent, paths)
    if not label_tables.is_label_table(path, index):
        raise InputError(
            f"{path} looks like a label file, with rows such as {example_row[:40]!r}. Remove the "
            "labels or, if they are part of the text, save it as CSV with a column named text."
        )
    logger.info(f"{path} labels the images beside it, so only its texts are used.")
    return [row.text for row in label_tables.parse_label_table(path, index) if row.text]


def _parse_text_column(content: str, path: Path) -> list[str]:
    cells = [row.get("text", "") for _, row in manifest.parse_table(content, path, "text")]
    logger.info(f"{path} is a table, so only its column 'text' is used.")
    return [text for cell in cells if (text := clean_text(cell))]


def _parse_label_rows(rows: Mapping[int, str], pattern: re.Pattern[str], path: Path) -> list[str]:
    texts: list[str] = []
    for line_number, row in rows.items():
        label = pattern.fullmatch(row)
        if label and label["text"]:
            texts.append(label["text"])
        elif label or (texts and not row.startswith("#")):  # A title may come first.
            raise InputError(
                f"{path} is a label file, but line {line_number} is not of the form "
                "`writer,id text`. Fix that line, or pass a file that has only texts."
            )
    logger.info(f"{path} is a label file (writer,id text), so only its texts are used.")
    return texts
