"""PyLaia's text tables: `<image id> <text>`, where the text may be split into characters."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.data.image_io import SUFFIXES
from bench.data.samples import clean_text
from bench.support.errors import InputError

_SPACE = "<space>"
_SPACE_TOKENS = frozenset((_SPACE, "{space}", "[space]", "<sp>", "<spc>", "▁"))
_POSSIBLE_SPACE_CHARACTERS = "@|_"
_SPECIAL_TOKEN = re.compile(r"<\w+>|\{\w+\}|\[\w+\]")
_CERTAIN_ID = re.compile(
    rf"""(?=.*[^\W\d_])(?:
        (?!\d{{1,2}}/[^\W\d_]+/\d{{2,4}}$)  # not 12/Jan/2020
        (?=.*\d)[\w.-]*(?:[/\\_][\w.-]+)+  # hand2/l1, line_001
        | [^\W\d]*\d\w*(?:-\d\w*){{2,}}  # a01-000u-00
        | [\w./\\-]+(?:{"|".join(map(re.escape, SUFFIXES))})
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_IAM_ANNOTATION = re.compile(r"\S+ (?:\d+ )?(?:ok|err)(?: -?\d+){5}")
_POSSIBLE_ID = re.compile(r"[a-z]+-?\d[\w-]*|(?=.*[A-Za-z])(?=(?:.*\d){4})[\w-]+|\w+_\w+")


def has_possible_id(row: str) -> bool:
    """Return whether `row` is a text that follows something shaped like an image id."""
    image_id, _, text = row.partition(" ")
    return bool(text and (_CERTAIN_ID.fullmatch(image_id) or _POSSIBLE_ID.fullmatch(image_id)))


def is_table(rows: Sequence[str]) -> bool:
    """Return whether the single-spaced `rows` are unambiguously a PyLaia table."""
    ids = {row.partition(" ")[0] for row in rows if " " in row}
    if _is_tokenized(rows):
        # In a file of tokens without ids, each row starts with one character.
        has_ids = 2 * sum(len(image_id) > 1 for image_id in ids) > len(rows)
        if has_ids and (_has_space_token(rows) or 2 * sum(map(has_possible_id, rows)) > len(rows)):
            return True
    return 2 * sum(bool(_CERTAIN_ID.fullmatch(image_id)) for image_id in ids) > max(len(rows), 2)


def is_iam_annotation(row: str) -> bool:
    """Return whether `row` is from IAM's lines.txt or words.txt, where numbers follow the ID."""
    return bool(_IAM_ANNOTATION.match(row))


def parse_rows(rows: Mapping[int, str], path: Path) -> dict[int, tuple[str, str]]:
    """Return the ID and the text of `rows`, which are keyed by their line numbers in `path`."""
    is_tokenized = _is_tokenized(list(rows.values()))
    if is_tokenized:
        _check_space_symbol(list(rows.values()), path)
    cells = {}
    for number, row in rows.items():
        image_id, *tokens = row.split()
        if is_tokenized:
            tokens = [" " if token.lower() in _SPACE_TOKENS else token for token in tokens]
            if any(map(_SPECIAL_TOKEN.fullmatch, tokens)):
                raise _make_row_error(path, number, row)
        cells[number] = image_id, clean_text(("" if is_tokenized else " ").join(tokens))
    return cells


def parse_texts(rows: Mapping[int, str], path: Path) -> list[str]:
    """Like `parse_rows`, where no images confirm the IDs, so each row needs an ID and a text."""
    rows = {number: row for number, row in rows.items() if not row.startswith("#")}
    is_tokenized = _is_tokenized(list(rows.values()))
    texts = {number: text for number, (_, text) in parse_rows(rows, path).items()}
    for number, row in rows.items():
        if not texts[number] or not (is_tokenized or has_possible_id(row)):
            raise _make_row_error(path, number, row)
    return list(texts.values())


def _make_row_error(path: Path, number: int, row: str) -> InputError:
    return InputError(
        f"{path} is a PyLaia table, but line {number} is not an id followed by a text or by "
        f"characters and {_SPACE}: {row[:40]!r}. Correct or remove that line."
    )


def _check_space_symbol(rows: Sequence[str], path: Path) -> None:
    """Raise InputError if the tokenized `rows` may use an ordinary character as the space."""
    if _has_space_token(rows):
        return
    for character in _POSSIBLE_SPACE_CHARACTERS:
        if 2 * sum(character in row.split()[2:-1] for row in rows) > len(rows):
            raise InputError(
                f"{path} has no {_SPACE}, but most rows have the token {character!r}. If that is "
                f"the space symbol, replace it with {_SPACE}. Otherwise give untokenised texts."
            )


def _has_space_token(rows: Sequence[str]) -> bool:
    return any(_SPACE_TOKENS.intersection(row.lower().split()[1:]) for row in rows)


def _is_tokenized(rows: Sequence[str]) -> bool:
    tokens = [token for row in rows for token in row.split()[1:]]
    character_count = sum(len(token) == 1 or token.lower() in _SPACE_TOKENS for token in tokens)
    return character_count > 0.8 * len(tokens)
