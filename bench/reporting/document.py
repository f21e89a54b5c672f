"""The report's data model: sections of tables and figures, then warnings and commands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bench.reporting.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "Handwriting generation: published and measured results"
COMMANDS_TITLE = "Commands for missing values"
COMMANDS_HELP = (
    "Tables without measurements are omitted above; htgbench report --table NAME prints their "
    "published rows. A command that several tables need is listed under the first. Replace the "
    "uppercase placeholders with paths. After --export, generate the tasks with the method's own "
    "code. Add --results if the records are not in the directory results."
)


@dataclass(frozen=True)
class ReportFigure:
    name: str
    """The stem of its file name."""
    title: str
    caption: str
    create: Callable[[], "Figure"]


@dataclass(frozen=True)
class ReportSection:
    name: str
    title: str
    tables: Sequence[Table] = ()
    figures: Sequence[ReportFigure] = ()


@dataclass(frozen=True)
class Report:
    summary: str
    sections: Sequence[ReportSection]
    warnings: Mapping[str, Sequence[str]]
    """Maps each warning to the rows or user studies that have it."""
    commands: Mapping[str, Sequence[str]]
    """The commands for missing values, each once, by a heading that names their tables."""
    commands_by_table: Mapping[str, Sequence[str]]
    """All the commands that each table needs, by its name."""
    tables: Sequence[Table]
    """The tables that get a file: those of `sections`, and every other that is not empty."""

    @property
    def figures(self) -> list[ReportFigure]:
        return [figure for section in self.sections for figure in section.figures]
