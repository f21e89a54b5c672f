"""Fewer footnotes for a table that is pasted into a paper."""

from dataclasses import replace

from bench.reporting.measured import CONTROL_NOTES, OTHER_WEIGHTS
from bench.reporting.paper_blocks import OTHER_DATASET
from bench.reporting.table import Block, Cell, Note, Row, Table

_CONTROL = Note("Control, not ranked.")


def condense_notes(table: Table) -> Table:
    """Merge related notes, and remove those that a block's header repeats."""
    return replace(table, blocks=list(map(_condense_block, table.blocks)))


def _condense_block(block: Block) -> Block:
    header, redundant_notes = block.header, set()
    if OTHER_DATASET in header.notes:
        merged = [OTHER_DATASET, *(note for note in header.notes if note.prevents_comparison)]
        others = [note for note in header.notes if note not in merged]
        header = replace(header, notes=(Note(" ".join(note.text for note in merged)), *others))
        if "imagenet" in header.details:
            redundant_notes.add(OTHER_WEIGHTS)

    def condense_cell(cell: Cell) -> Cell:
        notes = [note for note in cell.notes if note not in redundant_notes]
        return replace(
            cell, notes=tuple(_CONTROL if n in CONTROL_NOTES.values() else n for n in notes)
        )

    def condense_row(row: Row) -> Row:
        cells = list(map(condense_cell, row.cells))
        return replace(row, header=condense_cell(row.header), cells=cells)

    return Block(header, list(map(condense_row, block.rows)))
