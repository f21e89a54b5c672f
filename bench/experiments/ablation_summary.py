"""Summary of an ablation's records: means over seeds, and differences paired by seed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bench.evaluation.record import Record
from bench.evaluation.registry import MetricSpec, get_metric
from bench.evaluation.significance import PairedDifference, compute_paired_difference
from bench.methods.base import AblationStudy
from bench.reporting.formats.markdown import format_markdown_table

AblationSummary = dict[str, Any]
"""What `ablate --json` prints."""


def compare_variants(study: AblationStudy, records: Sequence[Record]) -> AblationSummary:
    """Summarise `records`, which must hold one record for each variant of `study` and each seed."""
    by_variant: dict[str, list[Record]] = {variant.name: [] for variant in study.variants}
    for record in sorted(records, key=lambda record: record["seed"]):
        assert record["ablation"]
        by_variant[record["ablation"]["variant"]].append(record)

    def get_values(variant_name: str, metric: str) -> list[float]:
        return [record["scores"][metric]["value"] for record in by_variant[variant_name]]

    first = records[0]
    assert first["ablation"] and first["dataset"]
    variants = []
    for variant in study.variants:
        scores, differences = {}, {}
        for metric in first["scores"]:
            values = get_values(variant.name, metric)
            std = float(np.std(values, ddof=1)) if len(values) > 1 else None
            scores[metric] = {"mean": float(np.mean(values)), "deviation": std, "values": values}
            if variant.baseline:
                baseline_values = get_values(variant.baseline, metric)
                differences[metric] = asdict(compute_paired_difference(values, baseline_values))
        variants.append(
            {
                "name": variant.name,
                "against": variant.baseline,
                "records": [record["record"] for record in by_variant[variant.name]],
                "scores": scores,
                "differences": differences,
            }
        )
    return {
        "study": first["ablation"]["study"],
        "method": first["method"],
        "preset": first["preset"],
        "backbones": first["backbones"],
        "skipped": first["skipped"],
        "dataset": first["dataset"]["title"],
        "seeds": sorted({record["seed"] for record in records}),
        "variants": variants,
        "warnings": list(dict.fromkeys(text for record in records for text in record["warnings"])),
    }


def format_ablation_summary(summary: AblationSummary) -> str:
    """Return Markdown tables of the means and of each variant's difference from its baseline."""
    variants, seeds = summary["variants"], summary["seeds"]
    names = list(variants[0]["scores"])
    metrics = [get_metric(name) for name in names]
    mean_rows, difference_rows = [["Variant", *names]], [["Variant", "Against", *names]]
    for variant in variants:
        mean_rows.append([variant["name"], *(_format_mean(variant, metric) for metric in metrics)])
        if variant["against"]:
            cells = (_format_difference(variant, metric) for metric in metrics)
            difference_rows.append([variant["name"], variant["against"], *cells])
    title = "{study}: {method} ({preset}) on {dataset}, {backbones} backbones".format_map(summary)
    paragraphs = [
        f"{title}, training seeds {', '.join(map(str, seeds))}.",
        format_markdown_table(mean_rows),
        format_markdown_table(difference_rows),
        "Values are mean ± standard deviation over seeds. Differences are paired by seed. Their "
        "95% intervals hold for these test writers, and are not adjusted for multiple comparisons."
        if len(seeds) > 1
        else "One seed cannot separate a difference from seed variance. Pass several to --seeds.",
        *(f"Skipped {name}: {reason}." for name, reason in summary["skipped"].items()),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
    ]
    return "\n\n".join(paragraphs)


def _format_mean(variant: Mapping[str, Any], metric: MetricSpec) -> str:
    score = variant["scores"][metric.name]
    values = (value for value in (score["mean"], score["deviation"]) if value is not None)
    return " ± ".join(format(value, metric.format_spec) for value in values)


def _format_difference(variant: Mapping[str, Any], metric: MetricSpec) -> str:
    paired = PairedDifference(**variant["differences"][metric.name])
    format_spec = f"+{metric.format_spec}"
    text = format(paired.difference, format_spec)
    if paired.low is not None:
        text += f" ({paired.low:{format_spec}} to {paired.high:{format_spec}})"
    if paired.is_significant:
        is_better = (paired.difference > 0) == metric.higher_is_better
        text += ", **better**" if is_better else ", **worse**"
    return text
