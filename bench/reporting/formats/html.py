"""The report as one self-contained web page."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bench.reporting import document
from bench.reporting.columns import COLUMNS
from bench.reporting.measured import SYNTHETIC
from bench.reporting.table import SUBSCRIPT_PATTERN, Cell, Column, Row, format_unicode_numbers

_DIRECTION_TEXTS = {1: " Higher is better.", -1: " Lower is better.", 0: ""}


def format_report(report: document.Report, svg_by_name: Mapping[str, bytes]) -> str:
    """Return the page. `svg_by_name` has an image for each figure of `report`."""
    environment = Environment(
        loader=PackageLoader("bench.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        typeset=_format_text, describe=_describe_column, split_by_kind=_split_by_kind
    )
    blocks = (block for table in report.tables for block in table.blocks)
    return environment.get_template("report.html").render(
        report=report,
        images={name: b64encode(svg).decode() for name, svg in svg_by_name.items()},
        document=document,
        columns=COLUMNS,
        synthetic_note=SYNTHETIC,
        has_controls=any(row.kind == "control" for block in blocks for row in block.rows),
    )


def _describe_column(column: Column) -> str:
    return column.description + _DIRECTION_TEXTS[column.direction]


def _split_by_kind(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Return the runs of rows of one kind. The page sorts each of them separately."""
    return [(kind, list(run)) for kind, run in groupby(rows, lambda row: row.kind)]


def _format_text(text: str, cell: Cell) -> str:
    if cell.estimate:
        return format_unicode_numbers(text)
    if cell.has_subscripts:
        return Markup(SUBSCRIPT_PATTERN.sub(r"\1<sub>\2</sub>", str(escape(text))))
    return text
