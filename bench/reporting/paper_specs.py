"""The papers' tables, loaded from papers/*.toml, whose keys are the fields of these classes."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from bench.reporting.columns import COLUMNS, PUBLISHED_ONLY_COLUMNS
from bench.reporting.table import Column

METHODS_BY_TITLE = {
    "TS-GAN": "ts-gan",
    "CSA-GAN": "csa-gan",
    "HWT": "hwt",
    "HiGAN": "higan",
    "HiGAN+": "higan-plus",
    "VATr": "vatr",
    "WordStylist": "wordstylist",
    "DiffusionPen": "diffusionpen",
    "One-DM": "one-dm",
    "CONSTANT": "constant",
    "DiffBrush": "diffbrush",
}
"""Maps the papers' name for each built-in method to its `--method` value."""


@dataclass(frozen=True)
class PaperRow:
    dataset: str
    name: str
    method_title: str
    """The method that generated the images, or the `--label` of a variant's imported images.

    Defaults to `name` or, in a study, to the paper.
    """
    values: Sequence[float | str] = ()
    """One per column. Trailing values may be omitted."""
    variant: str | None = None
    """The variant of the table's ablation study."""
    is_reconstruction: bool = False
    """Whether `variant` has parts that the authors' code lacks, which we had to define."""
    shots: int | None = None
    """The reference count, if the paper retrained the method with other than its default."""
    generated_count: int | None = None
    """Generated images added to the real training set. None means as many as it has."""
    source: str | None = None
    """Overrides the table's source."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """Footnotes by column key, where the versions of a paper disagree."""

    @property
    def method(self) -> str | None:
        return METHODS_BY_TITLE.get(self.method_title)


@dataclass(frozen=True)
class PaperTableSpec:
    paper: str
    protocol: str
    sources: Mapping[str, str]
    """Citations, by the keys that `source` uses."""
    name: str
    title: str
    subject: str
    columns: Sequence[Column]
    rows: Sequence[PaperRow]
    source: str | None = None
    """None if the paper gives no values."""
    kind: str = "scores"
    """The source of its measurements: "scores", "datasets", "costs", or a kind of user study."""
    study: str | None = None
    """The ablation study that fills it. Such a table omits methods that match no row."""
    extra_datasets: Literal["lines", "words", "any"] | None = None
    """The datasets that are appended to the paper's once they have records."""
    is_main: bool = False
    """Whether it is the paper's main table, for the unit that `extra_datasets` names."""
    dataset_heading: str = ""
    """The heading of the paper's column of dataset names, if it has that column."""
    row_heading: str = "Method"
    remark: str = ""
    datasets_as_columns: bool = False
    """Whether the paper prints its datasets side by side."""

    @property
    def caption(self) -> str:
        return f"{self.subject} ({self.paper}, {self.title})"

    @property
    def is_exact(self) -> bool:
        """Whether its measurements have no variance to test."""
        return self.kind == "costs"

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(row.dataset for row in self.rows))

    @property
    def measured_columns(self) -> list[Column]:
        return [column for column in self.columns if column not in PUBLISHED_ONLY_COLUMNS]

    @property
    def generated_counts(self) -> list[int]:
        """The explicit, non-zero amounts of generated data in an augmentation table."""
        return [row.generated_count for row in self.rows if row.generated_count]

    def get_rows(self, dataset: str) -> list[PaperRow]:
        return [row for row in self.rows if row.dataset == dataset]


@cache
def load_paper_specs() -> list[PaperTableSpec]:
    specs = []
    for stem in ("diffbrush", "constant"):
        path = files("bench.reporting") / "papers" / f"{stem}.toml"
        paper = tomllib.loads(path.read_text(encoding="utf-8"))
        specs += [_parse_table(stem, paper, table) for table in paper.pop("tables")]
    return specs


def get_main_spec(unit: str) -> PaperTableSpec:
    """Return the main table for datasets of "lines" or of "words"."""
    return next(s for s in load_paper_specs() if s.is_main and s.extra_datasets == unit)


def _parse_table(stem: str, paper: dict[str, Any], table: dict[str, Any]) -> PaperTableSpec:
    rows = [
        PaperRow(**{"method_title": paper["paper"] if "study" in table else row["name"], **row})
        for row in table["rows"]
    ]
    columns = [COLUMNS[key] for key in table["columns"]]
    parsed: dict[str, Any] = {"name": f"{stem}-{table['name']}", "columns": columns, "rows": rows}
    return PaperTableSpec(**paper | table | parsed)
