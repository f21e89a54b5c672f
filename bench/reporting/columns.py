"""The column definitions of all tables, and the formatting of an estimate as a cell."""

from dataclasses import replace

from bench.evaluation.registry import RECORDED_METRICS
from bench.reporting.estimate import Estimate
from bench.reporting.table import Cell, Column, Table

METRIC_COLUMNS = {
    name: Column(
        name,
        spec.title,
        spec.format_spec,
        direction=1 if spec.higher_is_better else -1,
        group=(spec.scenario or "").upper(),
        description=spec.description,
    )
    for name, spec in RECORDED_METRICS.items()
}
PUBLISHED_ONLY_COLUMNS = (
    Column("unique_words", "Unique words", ",.0f"),
    Column("language", "Language"),
    Column("styles", "Style", group="Complexity"),
    Column("backgrounds", "Background", group="Complexity"),
    Column("origin", "Source"),
)
_DESCRIPTIONS = {
    "shot": "Whether the method takes one style reference or several.",
    "wer_fraction": "Word error rate, as a fraction, of a recogniser that is trained on generated "
    "words and tested on real ones.",
    "word_accuracy": "The percentage of real test words that the recogniser gets right.",
    "improvement": "The relative CER reduction, in percent, from training on real lines alone.",
    "share": "The percentage of responses that preferred the method.",
    "called_real": "The percentage of all responses that classified such an image as real.",
    "called_fake": "The percentage of all responses that classified such an image as generated.",
    "guessed_right": "The percentage of correct responses. At 50, participants only guess.",
    "picked_right": "The percentage of selected images that are real. At 50, participants guess.",
    "parameters": "The model's parameter count, in millions.",
    "training_memory": "Peak memory during training, in gigabytes.",
    "writing_time": "The time to generate one image, in seconds.",
    "writing_memory": "Peak memory during generation, in gigabytes.",
}
_OTHER_COLUMNS = (
    Column("shot", "Shot"),
    Column("wer_fraction", "WER", ".2f", -1),
    Column("word_accuracy", "Accuracy", ".2f", 1),
    Column("improvement", "Improvement rate (%)", ".2f", 1),
    Column("share", "Preferred (%)", ".1f", 1),
    Column("called_real", "Real", ".2f", group="Predicted"),
    Column("called_fake", "Fake", ".2f", group="Predicted"),
    Column("guessed_right", "Accuracy", ".2f"),
    Column("picked_right", "Accuracy", ".1f"),
    Column("writers", "Writers", ",.0f"),
    Column("words", "Words", ",.0f"),
    Column("parameters", "Parameters (M)", ".0f", -1),
    Column("training_memory", "Training (GB)", ".2f", -1),
    Column("writing_time", "Generation (s)", ".2f", -1),
    Column("writing_memory", "Generation (GB)", ".1f", -1),
)
COLUMNS = METRIC_COLUMNS | {
    column.key: replace(column, description=_DESCRIPTIONS.get(column.key, ""))
    for column in (*PUBLISHED_ONLY_COLUMNS, *_OTHER_COLUMNS)
}
"""By key, which is also the `column` field of tables.csv."""


def create_number_cell(estimate: Estimate, column: Column) -> Cell:
    """Return the value, with its standard deviation or interval and real-data baseline below."""
    spec = column.format_spec.replace(".2e", ".1e")  # Scientific notation is already wide.
    details = []
    if estimate.std is not None:
        details.append(f"± {estimate.std:{spec}}")
    elif estimate.interval:
        details.append(f"[{estimate.low:{spec}}, {estimate.high:{spec}}]")
    if column.shows_baseline and estimate.real_baseline:
        details.append(" / ".join(f"{value:{spec}}" for value in estimate.real_baseline))
    return Cell(f"{estimate.value:{column.format_spec}}", tuple(details), estimate=estimate)


def remove_intervals(table: Table) -> Table:
    """Return `table` without the standard deviations and intervals of `create_number_cell`."""

    def convert_cell(cell: Cell) -> Cell:
        if cell.estimate and (cell.estimate.std is not None or cell.estimate.interval):
            estimate = replace(cell.estimate, low=None, high=None, by_seed={})
            return replace(cell, details=cell.details[1:], estimate=estimate)
        return cell

    blocks = [
        replace(b, rows=[replace(row, cells=[*map(convert_cell, row.cells)]) for row in b.rows])
        for b in table.blocks
    ]
    return replace(table, blocks=blocks)


def format_shots(shot_count: int | None) -> str:
    """Return "one" or "few" as the papers do, or "" if no style reference is known to be used."""
    return {None: "", 0: "", 1: "one"}.get(shot_count, "few")
