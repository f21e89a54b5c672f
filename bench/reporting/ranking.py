"""Marking the cells of a column as best, tied, not significantly worse, or not comparable."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

from bench.evaluation.record import parse_signature
from bench.evaluation.significance import is_significantly_different
from bench.reporting.estimate import Estimate
from bench.reporting.table import Block, Cell, Column, Note

TIED = Note("Tied for best at the displayed precision.", "=")
NOT_SIGNIFICANT = Note("Not significantly different from the best at the 5% level.", "≈")
OTHER_SEEDS = Note("Uses different or additional evaluation seeds than the rest of its column.")
OTHER_EVALUATOR = Note(
    "Not ranked: its evaluation models were trained separately from those of its column, and "
    "their weights differ."
)
OTHER_TILE_COUNT = Note(
    "Not ranked: scored on another number of tiles than the rest of its column."
)


def rank_block(block: Block, columns: Sequence[Column], *, is_exact: bool = False) -> Block:
    """Rank each column, keeping the row order.

    No significance test is run if `is_exact`, or on a published value, whose variance is unknown.
    """
    unranked_rows = {index for index, row in enumerate(block.rows) if not row.is_ranked}
    exact_rows = {i for i, row in enumerate(block.rows) if is_exact or row.kind == "published"}
    cells_by_column = [
        _rank_cells([row.cells[index] for row in block.rows], column, unranked_rows, exact_rows)
        for index, column in enumerate(columns)
    ]
    rows = zip(block.rows, *cells_by_column, strict=True)
    return Block(block.header, [replace(row, cells=cells) for row, *cells in rows])


def find_signature_mismatches(
    estimates: Mapping[int, Estimate], unranked_rows: Container[int]
) -> dict[int, Note]:
    """Return, by row index, a note for each estimate that lacks the most common signatures."""
    estimates = {row: estimate for row, estimate in estimates.items() if estimate.signatures}
    counts = Counter(estimate.signatures for estimate in estimates.values())
    ranked_counts = Counter(
        estimate.signatures for row, estimate in estimates.items() if row not in unranked_rows
    )
    expected = max(counts, key=lambda key: (ranked_counts[key], counts[key]), default=frozenset())
    return {
        row: _describe_mismatch(estimate.signatures, expected)
        for row, estimate in estimates.items()
        if estimate.signatures != expected
    }


def are_comparable(signatures: frozenset[str], other_signatures: frozenset[str]) -> bool:
    """Return whether two rows share an evaluation seed, and every shared seed's signatures."""
    if not signatures & other_signatures:
        return signatures == other_signatures
    seeds, other_seeds = (
        {parse_signature(signature).get("seed") for signature in difference}
        for difference in (signatures - other_signatures, other_signatures - signatures)
    )
    return seeds.isdisjoint(other_seeds)


def _rank_cells(
    cells: Sequence[Cell], column: Column, unranked_rows: Container[int], exact_rows: set[int]
) -> list[Cell]:
    estimates = {row: cell.estimate for row, cell in enumerate(cells) if cell.estimate}
    cells = list(cells)
    for row, note in find_signature_mismatches(estimates, unranked_rows).items():
        cells[row] = replace(cells[row], is_ranked=note == OTHER_SEEDS).with_notes(note)
    ranked_rows = [row for row in estimates if row not in unranked_rows and cells[row].is_ranked]
    if len(ranked_rows) < 2 or not column.direction:
        return cells
    best_row = max(ranked_rows, key=lambda row: column.direction * estimates[row].value)
    tied_rows = [row for row in ranked_rows if cells[row].text == cells[best_row].text]
    tie_notes = [TIED] if len(tied_rows) > 1 else []
    best = estimates[best_row]
    differs_from_best = partial(is_significantly_different, best, are_fractions=best.is_fraction)
    for row in ranked_rows:
        if row in tied_rows:
            cells[row] = replace(cells[row], is_best=True).with_notes(*tie_notes)
        elif exact_rows.isdisjoint((row, best_row)) and not differs_from_best(estimates[row]):
            cells[row] = cells[row].with_notes(NOT_SIGNIFICANT)
    return cells


def _describe_mismatch(signatures: frozenset[str], expected: frozenset[str]) -> Note:
    if are_comparable(signatures, expected):
        return OTHER_SEEDS
    parts, expected_parts = (
        {part for signature in group for part in parse_signature(signature).items()}
        for group in (signatures, expected)
    )
    names = ", ".join(sorted({name for name, _ in parts ^ expected_parts}))
    if names == "evaluator":
        return OTHER_EVALUATOR
    if names == "points":
        return OTHER_TILE_COUNT
    return Note(f"Not ranked: scored with other settings ({names}) than the rest of its column.")
