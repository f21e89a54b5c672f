"""One record as a LaTeX row of a paper's main table."""

from pathlib import Path

from bench.evaluation.record import Record
from bench.reporting import measured
from bench.reporting.comparability import get_protocol_notes, get_scoring_notes, list_reasons
from bench.reporting.formats.latex_text import escape_text, format_number
from bench.reporting.paper_specs import PaperTableSpec, get_main_spec
from bench.reporting.run_groups import RunGroup
from bench.reporting.runs import EvaluationSetup, Run
from bench.reporting.table import Cell

_DAGGER, _SECTION_SIGN = r"$^\dagger$", r"$^\S$"


def get_record_table(record: Record) -> PaperTableSpec:
    """Return DiffBrush's Table 1 for a record on lines, and CONSTANT's for one on words."""
    return get_main_spec(EvaluationSetup.from_record(record).unit)


def format_record_row(record: Record) -> str:
    """Return the row, under comments that give its columns, its settings and its marks."""
    run, spec = Run(record, Path("record")), get_record_table(record)
    setup, group = run.setup, RunGroup([run])
    row = measured.create_row(group, spec.columns, [group])
    notes = [*measured.get_setup_notes(setup), *get_protocol_notes(setup, spec)]
    header = row.header.with_notes(*notes, *get_scoring_notes(group, spec))

    names = [spec.row_heading, *(column.title for column in spec.columns)]
    label = record["label"] or (record["generated"]["path"] or Path("Generated")).resolve().name
    cells = [escape_text(label), *map(_format_cell, row.cells)]
    comments = [
        f"Measured under the protocol {setup.protocol} version {setup.protocol_version}, with "
        f"seed {run.seed}.",
        f"Evaluation preset: {run.evaluation_preset}.",
    ]
    if run.changed_settings:
        comments.append(f"Changed from the preset: {', '.join(run.changed_settings)}.")
    if any(_DAGGER in cell for cell in cells):
        comments.append("dagger: not from the published backbones, so not comparable with papers.")
    if setup.dataset in spec.datasets and (reasons := list_reasons([header, *row.cells])):
        cells[0] += _SECTION_SIGN
        comments.append(r"\S: not comparable with the published rows, for these reasons:")
        comments += [f"- {reason.text}" for reason in reasons]
    else:
        comments += [note.text for note in measured.get_split_notes(run)]
    if spec.dataset_heading:
        names, cells = [spec.dataset_heading, *names], [escape_text(setup.title), *cells]
    lines = [f"% {' '.join(comment.split())}" for comment in (" & ".join(names), *comments)]
    return "\n".join([*lines, " & ".join(cells) + r" \\", ""])


def _format_cell(cell: Cell) -> str:
    if not cell.estimate:
        return escape_text(cell.text) or "--"
    return format_number(cell.text) + (_DAGGER if measured.OTHER_WEIGHTS in cell.notes else "")
