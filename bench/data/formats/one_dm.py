"""The label lists of One-DM, DiffBrush and GANwriting: `<writer>,<image id> <text>`."""

import re
from collections.abc import Sequence
from pathlib import Path

ROW = re.compile(r"(?P<writer>[^,;\s]+)[,;] ?(?P<id>[^,;\s]+)(?:[ ,;] ?(?P<text>.*))?")
"""Matches a single-spaced row with any IDs. Prose can match too."""

_TAB_SEPARATED_ROW = re.compile(r"\S+\t(?:\S+\t+|(?:[A-Za-z][\w.-]*\d|\w*_)[\w.-]* )\S")
"""Matches three cells, or two of which the second starts with an ID such as l1 or 2_1."""
_POSSIBLE_ROW = re.compile(r"(?!\d+,\d{3}\b)[\w-]+,[^,\s]+ .")
_CERTAIN_ROW = re.compile(
    r"""(?![1-9]\d*,\d{1,3}\b|0,)  # not an amount, as in 12,50 or 1,000
    [\w.-]+[,;](?:(?=\S*\d)|[ ]?(?=\S*(?:_|\.(?:png|jpe?g|tiff?)\b)))[\w./\\-]+[ ].""",
    re.VERBOSE,
)


def is_high_pass_copy(image_path: Path, root: Path) -> bool:
    """One-DM keeps a filtered copy of every image, under the same name, in `<set>_laplace/`."""
    return "_laplace/" in image_path.as_posix().removeprefix(f"{root.as_posix()}/")


def replace_writer_tabs(lines: Sequence[str]) -> Sequence[str]:
    """If most `lines` have a tab between the writer and the ID, replace it with a comma.

    Otherwise the ID would be read as the start of a PyLaia table's text.
    """
    match_count = sum(bool(_TAB_SEPARATED_ROW.match(line)) for line in lines)
    if 2 * match_count > sum(bool(line.strip()) for line in lines):
        return [line.strip().replace("\t", ",", 1) for line in lines]
    return lines


def is_possible_row(row: str) -> bool:
    """Return whether `row` starts with two words joined by a comma, as prose rarely does."""
    return bool(_POSSIBLE_ROW.match(row))


def is_certain_row(row: str) -> bool:
    """Return whether `row` starts with a writer and an ID that is neither a word nor an amount."""
    return bool(_CERTAIN_ROW.match(row))
