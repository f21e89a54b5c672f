"""Every published and measured cell as one row of a CSV file."""

import csv
import io
from collections.abc import Iterable, Iterator

from bench.reporting.table import DASH, Block, Cell, Row, Table

_HEADER = (
    *("table", "source", "dataset", "row", "column", "value", "low", "high", "deviation", "seeds"),
    *("floor_real", "floor_generated", "best", "notes", "signature"),
)


def format_tables(tables: Iterable[Table]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_HEADER)
    for table in (table for table in tables if table.variant != "combined"):
        for block in table.blocks:
            writer.writerows(line for row in block.rows for line in _format_row(table, block, row))
    return buffer.getvalue()


def _format_row(table: Table, block: Block, row: Row) -> Iterator[list[str]]:
    name = table.name.removesuffix(f"-{table.variant}")
    for column, cell in zip(table.columns, row.cells, strict=True):
        if cell.text not in ("", DASH):
            dataset = _format_text(block.header) if table.block_heading else column.group
            notes = (*block.header.notes, *row.header.notes, *cell.notes)
            signatures = sorted(cell.estimate.signatures if cell.estimate else ())
            yield [
                *map(_escape_text, (name, table.variant, dataset, _format_text(row.header))),
                column.key,
                *_format_numbers(cell),
                "yes" if cell.is_best else "",
                _escape_text(" ".join(note.text for note in notes)),
                _escape_text(" ".join(signatures)),
            ]


def _format_numbers(cell: Cell) -> list[str]:
    """Return the fields from `value` to `floor_generated`."""
    if not (estimate := cell.estimate):
        return [_escape_text(_format_text(cell)), *[""] * 6]
    seed_count, baseline = len(estimate.by_seed) or None, estimate.real_baseline or (None, None)
    numbers = (estimate.value, estimate.low, estimate.high, estimate.std, seed_count, *baseline)
    return ["" if number is None else f"{number:.8g}" for number in numbers]


def _format_text(cell: Cell) -> str:
    return cell.text + "".join(f" [{detail}]" for detail in cell.details)


def _escape_text(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = " ".join(text.split())
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
