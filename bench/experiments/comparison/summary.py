"""The terminal output of `compare`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from bench.evaluation.registry import get_metric
from bench.support.errors import format_truncated_list
from bench.support.logging import format_table

Result = Mapping[str, Any]
"""The content of comparison.json, or an element of it."""

_SCOPE_NOTE = (
    "These tests compare these weights or images, not the methods: another training seed would "
    "give different ones. Use `ablate` to compare over seeds."
)
_LOSS_NOTE = "A loss is a score no better than that of the loser of a significant test."
_STANDING_SENTENCES = {
    "significantly_best": "It is significantly better than the next best on {}.",
    "best": "It scores best on {}, but not significantly better than the next best.",
    "behind": "Another candidate scores better on {}, but no test finds it significantly better.",
    "loss": "The metrics disagree: it has a loss on {}. To decide on one metric, pass only that "
    "as --metrics.",
}
_EXCLUSION_CLAUSES = {
    "blank": "most images are blank",
    "control": "most images are copies of real ones, as in a control",
}


def format_comparison(result: Result, printed_warning: str | None = None) -> str:
    """Return the tests, the notes, the ranking and, last, the path to keep.

    `printed_warning` was printed before the work, and is not repeated.
    """
    notes = [
        *(f"Skipped {name}: {reason}." for name, reason in result["skipped"].items()),
        *(f"Warning: {text}" for text in result["warnings"] if text != printed_warning),
        f"The results and plots are in {result['record']['path'].parent}",
    ]
    sections = [
        _format_tests(result),
        notes,
        [f"Ranking on {result['judged_on']}:", "", *_format_ranking(result)],
        _format_best(result),
        [f"Keep {result['keep']['path']}", *(f"  {line}" for line in _iter_reasons(result))],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _format_tests(result: Result) -> list[str]:
    """Return one table, grouped by metric, or nothing if there were too few writers for a test."""
    name_by_path = {str(entry["path"]): entry["name"] for entry in result["contenders"]}
    rows = [
        [
            f"{metric}: {name_by_path[pair['a']]} minus {name_by_path[pair['b']]}",
            *_format_test(pair),
            name_by_path.get(pair["better"], "-"),
        ]
        for metric in result["best"]
        for pair in result["pairs"]
        if pair["metric"] == metric and pair["low"] is not None
    ]
    if not rows:
        return []
    return [
        *format_table([["", "difference", "95% interval", "p", "adjusted p", "better"], *rows]),
        "",
        "p is Holm-adjusted within each metric, and the intervals are not adjusted.",
        _SCOPE_NOTE,
    ]


def _format_test(pair: Result) -> list[str]:
    format_spec = f"+{get_metric(pair['metric']).format_spec}"
    return [
        f"{pair['difference']:{format_spec}}",
        f"{pair['low']:{format_spec}} to {pair['high']:{format_spec}}",
        f"{pair['p']:.2g}",
        f"{pair['p_adjusted']:.2g}",
    ]


def _format_ranking(result: Result) -> list[str]:
    metrics = list(map(get_metric, result["best"]))
    headings = [f"{metric.name} {'↑' if metric.higher_is_better else '↓'}" for metric in metrics]
    rows = [["", *headings, "losses", "mean rank"]]
    for rank, entry in enumerate(result["ranking"], start=1):
        scores = result["contenders"][entry["index"]]["scores"]
        cells = [format(scores[metric.name]["value"], metric.format_spec) for metric in metrics]
        name = _format_label(entry)
        if entry["mean_rank"] is None:
            rows.append([f"-  {name}", *cells, "", ""])
        else:
            losses = ", ".join(entry["losses"]) or "-"
            rows.append([f"{rank}. {name}", *cells, losses, f"{entry['mean_rank']:.2f}"])
    has_losses = any(entry["losses"] for entry in result["ranking"])
    return [*map(str.rstrip, format_table(rows)), *([_LOSS_NOTE] if has_losses else [])]


def _format_label(entry: Result) -> str:
    return f"{entry['name']} ({entry['excluded']})" if entry["excluded"] else str(entry["name"])


def _format_best(result: Result) -> list[str]:
    labels = {entry["name"]: _format_label(entry) for entry in result["ranking"]}
    lines = []
    for metric, best in result["best"].items():
        outcome = "with no other ranked images to test against"
        if best["runner_up"]:
            outcome = (
                f"{'' if best['significant'] else 'not '}significantly better than "
                f"{labels[best['runner_up']['name']]}; adjusted p {best['p_adjusted']:.2g}"
            )
        lines.append(f"Best {metric}: {labels[best['name']]}, {outcome}")
    return lines


def _iter_reasons(result: Result) -> Iterator[str]:
    """Yield the sentences that say how well the tests support `keep`."""
    metrics_by_standing = defaultdict(list)
    for metric, standing in result["keep"]["standings"].items():
        metrics_by_standing[standing].append(metric)
    for standing, sentence in _STANDING_SENTENCES.items():
        if standing in metrics_by_standing:
            yield sentence.format(", ".join(metrics_by_standing[standing]))
    eligible = [entry for entry in result["ranking"] if entry["mean_rank"] is not None]
    ranked = [entry for entry in eligible if not entry["duplicate_of"]]
    first, *others = ranked
    if duplicates := [e["name"] for e in eligible if e["duplicate_of"] == first["name"]]:
        yield f"Its images are identical to those of {format_truncated_list(duplicates)}."
    if close := [entry["name"] for entry in others if not entry["losses"]]:
        yield f"The tests do not separate it from {format_truncated_list(close)}."
    if len(ranked) > 2:
        yield f"It was selected from {len(ranked)} candidates, so its scores here are optimistic."
    for reason, clause in _EXCLUSION_CLAUSES.items():
        if names := [entry["name"] for entry in result["ranking"] if entry["excluded"] == reason]:
            effect = "ranked only because all are excluded" if first["excluded"] else "not ranked"
            yield f"{format_truncated_list(names)}: {effect}, as {clause}."
