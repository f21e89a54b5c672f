"""The table data model, from which every output format is written."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby, product
from string import ascii_lowercase
from typing import Literal

from bench.reporting.estimate import Estimate

Variant = Literal["published", "measured", "combined"]
RowKind = Literal["published", "measured", "control"]

DASH = "\N{EN DASH}"
SUBSCRIPT_PATTERN = re.compile(r"\b([DLξ])_([A-Za-z]+\d?)")
EMPTY_TABLE_TEXT = "No measurements."
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Note:
    """A footnote. Each table assigns a letter to a note that has no `symbol`."""

    text: str
    symbol: str = ""
    prevents_comparison: bool = False
    """Whether it is a reason why its row cannot be compared with published values."""


@dataclass(frozen=True)
class Cell:
    text: str = ""
    details: tuple[str, ...] = ()
    """Lines in small type under the text."""
    notes: tuple[Note, ...] = ()
    estimate: Estimate | None = None
    is_best: bool = False
    is_ranked: bool = True
    """False if its signature differs from that of its column."""
    has_subscripts: bool = False
    """Whether to typeset `SUBSCRIPT_PATTERN`, as in `D_line`. Never set for user input."""
    commands: Sequence[str] = ()
    """The shell commands that would measure a missing value."""

    def with_notes(self, *notes: Note) -> "Cell":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    format_spec: str = ""
    """Empty for a column of text."""
    direction: int = 0
    """1 if higher is better, -1 if lower is better, and 0 if the column is not ranked."""
    group: str = ""
    """A heading that spans adjacent columns."""
    shows_baseline: bool = False
    description: str = ""
    """One sentence that says what the column measures."""

    @property
    def heading(self) -> str:
        return self.title + {1: " ↑", -1: " ↓", 0: ""}[self.direction]

    @property
    def full_heading(self) -> str:
        return f"{self.group} {self.heading}".strip()


@dataclass(frozen=True)
class Row:
    header: Cell
    cells: Sequence[Cell]
    """One per column."""
    kind: RowKind = "measured"
    is_ranked: bool = True

    @property
    def has_values(self) -> bool:
        return any(cell.text not in ("", DASH) for cell in self.cells)


@dataclass(frozen=True)
class Block:
    """The rows of one dataset. Those that are ranked share an evaluation setup."""

    header: Cell
    rows: Sequence[Row]

    def iter_cells(self) -> Iterator[Cell]:
        yield self.header
        for row in self.rows:
            yield from (row.header, *row.cells)


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its file name, and its LaTeX label."""
    caption: str
    row_heading: str
    columns: Sequence[Column]
    blocks: Sequence[Block]
    variant: Variant = "measured"
    block_heading: str = "Dataset"
    """The heading of the column of block headers. If it is empty, each header spans a row."""
    remarks: Sequence[str] = ()

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for block in self.blocks for cell in block.iter_cells()]

    @property
    def has_values(self) -> bool:
        return any(row.has_values for block in self.blocks for row in block.rows)

    @property
    def has_measurements(self) -> bool:
        rows = (row for block in self.blocks for row in block.rows)
        return any(row.has_values and row.kind != "published" for row in rows)

    def iter_row_groups(self, block: Block) -> Iterator[tuple[Cell, Sequence[Row]]]:
        """Yield a header and its rows. A combined table labels published and measured rows."""
        if self.variant != "combined":
            yield block.header, block.rows
            return
        for is_published, rows in groupby(block.rows, lambda row: row.kind == "published"):
            source, title = "published" if is_published else "measured", block.header.text
            text = f"{title} ({source})" if title else source.capitalize()
            yield replace(block.header, text=text), list(rows)

    @cached_property
    def markers(self) -> Mapping[Note, str]:
        """Each note's marker: symbols first, then letters in reading order."""
        letters = ("".join(word) for n in count(1) for word in product(ascii_lowercase, repeat=n))
        notes = dict.fromkeys(note for cell in self.cells for note in cell.notes)
        ordered_notes = sorted(notes, key=lambda note: not note.symbol)
        return {note: note.symbol or next(letters) for note in ordered_notes}

    def format_markers(self, cell: Cell) -> str:
        letters = (self.markers[note] for note in cell.notes if not note.symbol)
        ordered_letters = sorted(letters, key=lambda letter: (len(letter), letter))
        return "".join(note.symbol for note in cell.notes) + ",".join(ordered_letters)

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """The (heading, column count) of each span, or nothing if no column has a group."""
        groups = [column.group for column in self.columns]
        return [(name, len([*span])) for name, span in groupby(groups)] if any(groups) else []

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(command for cell in self.cells for command in cell.commands))

    @property
    def legend(self) -> list[str]:
        """The remarks, then an explanation of each notation that the table uses."""
        estimates = [cell.estimate for cell in self.cells if cell.estimate and cell.details]
        is_used = {
            "Bold: best in its block and column.": any(cell.is_best for cell in self.cells),
            "Brackets: 95% confidence interval.": any(value.interval for value in estimates),
            "±: standard deviation over seeds.": any(value.std is not None for value in estimates),
            "Dash: not measured.": any(cell.text == DASH for cell in self.cells),
        }
        return [*self.remarks, *filter(is_used.get, is_used)]


def format_unicode_numbers(text: str) -> str:
    """Write the exponent of 2.87e-02 as a power of ten, and a hyphen as a minus sign."""

    def format_power(match: re.Match[str]) -> str:
        return "\N{MULTIPLICATION SIGN}10" + str(int(match[1])).translate(_SUPERSCRIPTS)

    return re.sub(r"e([-+]\d+)", format_power, text).replace("-", "\N{MINUS SIGN}")
