"""Whether a measured row can be compared with the published rows of a paper's table."""

from collections.abc import Iterable

from bench.evaluation.config import EVALUATION_PRESETS
from bench.evaluation.protocols import PROTOCOLS, MetricSource
from bench.reporting.dataset_sizes import FULL_SIZES, SetSize, SplitSizes
from bench.reporting.measured import get_metric_name
from bench.reporting.paper_specs import PaperTableSpec
from bench.reporting.run_groups import RunGroup
from bench.reporting.runs import EvaluationSetup
from bench.reporting.table import Cell, Note

NOT_COMPARABLE = Note(
    "Not comparable with the published rows, and not ranked. The row's other marks say why.", "§"
)


def list_reasons(cells: Iterable[Cell]) -> list[Note]:
    """Return the distinct notes of `cells` that rule out a comparison with published values."""
    return [*dict.fromkeys(n for cell in cells for n in cell.notes if n.prevents_comparison)]


def get_protocol_notes(setup: EvaluationSetup, spec: PaperTableSpec) -> list[Note]:
    text = f"Scored under the protocol {setup.protocol}; the paper's is {spec.protocol}."
    return [] if setup.protocol == spec.protocol else [Note(text, prevents_comparison=True)]


def get_scoring_notes(group: RunGroup, spec: PaperTableSpec) -> list[Note]:
    """Return notes on the row's precision and, for `score`, on the sets that the user supplied."""
    run, notes = group.first_run, []
    is_paper_dataset = run.setup.dataset in spec.datasets
    if is_paper_dataset and run.precision != "fp32":
        notes.append(Note(f"Computed in {run.precision}, not fp32.", prevents_comparison=True))
    if not run.generated_size:
        return notes
    text = (
        f"From {run.generated_size.describe('generated images')} and "
        f"{run.test_size.describe('real ones')}."
    )
    titles = []
    if is_paper_dataset and (sizes := FULL_SIZES.get(run.setup.dataset)):
        protocol = PROTOCOLS[spec.protocol]
        titles = [
            column.title
            for column in spec.columns
            if (name := get_metric_name(column)) in group.scores
            and not _is_planned_size(run.generated_size, protocol.get_source(name), sizes)
        ]
    if titles:
        text += f" The paper's protocol has other sets for {', '.join(titles)}."
    return [*notes, Note(text, prevents_comparison=bool(titles))]


def _is_planned_size(generated_size: SetSize, source: MetricSource, sizes: SplitSizes) -> bool:
    """Return whether a generated set of this size, and the test set, are the metric's inputs."""
    planned_size = {
        "test-set": sizes.test,
        "training-set": sizes.train,
        "wikitext": SetSize(sizes.test.writers, EVALUATION_PRESETS["paper"].corpus_lines),
    }[source.plan]
    return source.real_set == "test-set" and generated_size.is_close_to(planned_size)
