"""A paper's table in three variants: published, measured, and both combined."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bench.data.datasets import DATASETS
from bench.reporting.columns import create_number_cell
from bench.reporting.comparability import NOT_COMPARABLE, list_reasons
from bench.reporting.estimate import Estimate
from bench.reporting.paper_blocks import DatasetBlock, create_measured_blocks
from bench.reporting.paper_specs import PaperRow, PaperTableSpec
from bench.reporting.ranking import rank_block
from bench.reporting.results import Results
from bench.reporting.table import Block, Cell, Note, Row, Table, Variant


def create_paper_tables(spec: PaperTableSpec, results: Results) -> list[Table]:
    """Return the combined and the measured variant, and the published one if there are values."""
    dataset_blocks = create_measured_blocks(spec, results)
    measured_blocks = [
        rank_block(block, spec.measured_columns, is_exact=spec.is_exact)
        for _, block in dataset_blocks
    ]
    tables = [
        _create_table(spec, "combined", _combine_blocks(spec, dataset_blocks)),
        _create_table(spec, "measured", measured_blocks),
    ]
    if spec.source:
        tables.append(_create_table(spec, "published", _combine_blocks(spec, [])))
    return tables


def _create_table(spec: PaperTableSpec, variant: Variant, blocks: Sequence[Block]) -> Table:
    remarks = [spec.remark] if spec.remark else []
    if spec.source and variant != "measured":
        remarks.append(f"Published in: {spec.sources[spec.source]}.")
    columns = spec.measured_columns if variant == "measured" else spec.columns
    table = Table(
        spec.name, spec.caption, spec.row_heading, columns, blocks, variant, remarks=remarks
    )
    if variant == "combined":
        table = replace(table, block_heading=spec.dataset_heading)
    else:
        table = replace(
            table, name=f"{spec.name}-{variant}", caption=f"{spec.caption}, as {variant}"
        )
    if spec.datasets_as_columns and variant != "measured":
        return _convert_blocks_to_columns(table)
    return table


def _combine_blocks(spec: PaperTableSpec, dataset_blocks: Sequence[DatasetBlock]) -> list[Block]:
    """Return a block for each dataset with published rows, then the other measured blocks."""
    published_datasets = spec.datasets if spec.source else []
    rows_by_dataset = {
        dataset: [_create_published_row(spec, row) for row in spec.get_rows(dataset)]
        for dataset in published_datasets
    }
    other_blocks = []
    for dataset, block in dataset_blocks:
        rows = [_add_published_only_cells(spec, row) for row in block.rows if row.has_values]
        if dataset in rows_by_dataset:
            # The header's notes apply to one setup, and never to the published rows.
            rows_by_dataset[dataset] += [
                replace(row, header=row.header.with_notes(*block.header.notes)) for row in rows
            ]
        elif rows:
            other_blocks.append(
                rank_block(Block(block.header, rows), spec.columns, is_exact=spec.is_exact)
            )
    return [
        *(_rank_with_published(spec, dataset, rows) for dataset, rows in rows_by_dataset.items()),
        *other_blocks,
    ]


def _rank_with_published(spec: PaperTableSpec, dataset: str, rows: Sequence[Row]) -> Block:
    """Rank the comparable rows, and mark the others. Those and the controls come last."""
    comparable_rows, marked_rows = [], []
    for row in rows:
        if list_reasons([row.header, *row.cells]):
            header = replace(row.header, notes=(NOT_COMPARABLE, *row.header.notes))
            marked_rows.append(replace(row, header=header, is_ranked=False))
        else:
            comparable_rows.append(row)
    block = rank_block(Block(Cell(DATASETS[dataset].title), comparable_rows), spec.columns)
    ordered_rows = sorted([*block.rows, *marked_rows], key=lambda row: row.kind == "control")
    return replace(block, rows=ordered_rows)


def _create_published_row(spec: PaperTableSpec, row: PaperRow) -> Row:
    cells = [Cell()] * len(spec.columns)
    for index, (column, value) in enumerate(zip(spec.columns, row.values, strict=False)):
        if isinstance(value, str):
            cells[index] = Cell(value)
        else:
            cells[index] = create_number_cell(Estimate(value), column)
        if column.key in row.notes:
            cells[index] = cells[index].with_notes(Note(row.notes[column.key]))
    notes = (Note(f"Only in: {spec.sources[row.source]}."),) if row.source else ()
    return Row(Cell(row.name, notes=notes, has_subscripts=True), cells, "published")


def _add_published_only_cells(spec: PaperTableSpec, row: Row) -> Row:
    cells = dict(zip(spec.measured_columns, row.cells, strict=True))
    return replace(row, cells=[cells.get(column, Cell()) for column in spec.columns])


def _convert_blocks_to_columns(table: Table) -> Table:
    """Turn the blocks into groups of columns, and join the rows that have equal names.

    A note on a row or a block may apply to one dataset only, so it moves to that dataset's cells.
    """
    width, columns = len(table.columns), []
    rows: dict[object, Row] = {}
    for index, block in enumerate(table.blocks):
        group = ", ".join([block.header.text, *block.header.details])
        columns += [replace(column, group=group) for column in table.columns]
        occurrences = Counter[object]()
        for row in block.rows:
            header, notes = replace(row.header, notes=()), (*row.header.notes, *block.header.notes)
            name = row.kind, header.text, header.details
            occurrences[name] += 1
            empty_row = Row(header, [Cell()] * (width * len(table.blocks)), row.kind)
            cells = list(rows.get((name, occurrences[name]), empty_row).cells)
            cells[index * width : (index + 1) * width] = [
                replace(cell, is_ranked=cell.is_ranked and row.is_ranked).with_notes(*notes)
                for cell in row.cells
            ]
            rows[name, occurrences[name]] = replace(empty_row, cells=cells)
    ordered_rows = sorted(rows.values(), key=lambda r: (r.kind != "published", r.kind == "control"))
    return replace(table, columns=columns, blocks=[Block(Cell(), ordered_rows)], block_heading="")
