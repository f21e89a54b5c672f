"""Grouping runs into table rows: the runs of one model and setup that differ only in their seed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from bench.evaluation.record import parse_signature
from bench.methods import CONTROLS
from bench.reporting.estimate import Estimate
from bench.reporting.evaluators import add_evaluator, infer_evaluators
from bench.reporting.provenance import are_replicates
from bench.reporting.runs import Run

_SEED_INVARIANT_PARTS = ("version", "protocol", "weights", "precision", "view", "texts")
_QUALIFIER_FORMATTERS: Sequence[Callable[[Run], str]] = (
    lambda run: "" if run.step is None else f"step {run.step:,}",
    lambda run: run.provenance.checkpoint_name or "",
    lambda run: f"training set {run.train_set_hash[:6]}" if run.train_set_hash else "",
    lambda run: f"from {run.initial_weights_hash[:6]}" if run.initial_weights_hash else "",
    lambda run: " ".join(f"{k.split('.', 1)[-1]}={v}" for k, v in run.changed_settings.items()),
    lambda run: f"{run.evaluation_preset} evaluation",
    lambda run: run.precision,
    lambda run: f"generated in {run.generation_precision}",
    lambda run: run.relative_path,
)
"""Applied in order to the groups that still have equal names."""


@dataclass(eq=False)
class RunGroup:
    runs: list[Run]
    qualifiers: list[str] = field(default_factory=list)
    """Name suffixes, such as "step 1,000", that distinguish groups with equal names."""

    @property
    def first_run(self) -> Run:
        return self.runs[0]

    @property
    def seeds(self) -> list[int]:
        return sorted({run.seed for run in self.runs})

    @property
    def shots(self) -> int | None:
        """The latest known count, so that a rerun with `--shots` adds or corrects it."""
        runs = sorted(self.runs, key=lambda run: run.created, reverse=True)
        return next((run.shots for run in runs if run.shots is not None), None)

    @property
    def is_control(self) -> bool:
        return self.first_run.method in CONTROLS and not self.first_run.study

    @property
    def name(self) -> str:
        run = self.first_run
        if counts := run.augmentation:
            return f"{run.label}: real + {counts.generated:,}" if counts.generated else run.label
        return f"{run.label}: {run.variant}" if run.study else run.label

    @property
    def full_name(self) -> str:
        return ", ".join([self.name, *self.qualifiers])

    @cached_property
    def scores(self) -> dict[str, Estimate]:
        """By metric, the mean over seeds."""
        estimates: dict[str, dict[int, Estimate]] = defaultdict(dict)
        for run in self.runs:
            for name, estimate in run.scores.items():
                # Whether `cer` has a real-data baseline depends on the run's other metrics.
                if estimate.real_baseline or run.seed not in estimates[name]:
                    estimates[name][run.seed] = estimate
        return {
            name: Estimate.from_replicates([*by_seed.values()])
            for name, by_seed in estimates.items()
        }

    def can_include(self, run: Run) -> bool:
        """Return whether `run` adds metrics to one of the seeds, or is a replicate of them."""
        provenance_by_seed = {other.seed: other.provenance for other in self.runs}
        if run.seed in provenance_by_seed:
            is_same_model = run.provenance.has_same_output(provenance_by_seed[run.seed])
        else:
            is_same_model = are_replicates([*provenance_by_seed.values(), run.provenance])
        return is_same_model and all(_has_compatible_scores(run, other) for other in self.runs)


def group_runs(runs: Iterable[Run]) -> list[RunGroup]:
    """Return groups sorted by setup, study and name, whatever the order of `runs`.

    Updates each run's signatures and dataset title in place, where they are ambiguous.
    """
    groups_by_key: dict[object, list[RunGroup]] = defaultdict(list)
    # Runs that trained their model come first, so that a reloaded checkpoint cannot split them.
    ordered_runs = sorted(runs, key=lambda run: (not run.log_path, run.seed, run.relative_path))
    _add_inferred_evaluators(ordered_runs)
    _add_test_set_hashes(ordered_runs)
    for run in ordered_runs:
        candidates = groups_by_key[run.group_key]
        if group := next((group for group in candidates if group.can_include(run)), None):
            group.runs.append(run)
        else:
            candidates.append(RunGroup([run]))
    groups = sorted(chain.from_iterable(groups_by_key.values()), key=_get_sort_key)
    _add_qualifiers(groups)
    return groups


def _has_compatible_scores(run: Run, other: Run) -> bool:
    """Equal seeds must give equal values, and equal evaluation seeds one evaluation model."""
    part_names = list(_SEED_INVARIANT_PARTS)
    if run.evaluation_seed == other.evaluation_seed:
        part_names.append("evaluator")

    def get_invariants(source_run: Run, metric_name: str) -> object:
        estimate = source_run.scores[metric_name]
        if run.seed == other.seed:
            return estimate.value, estimate.signatures
        parts = parse_signature(*estimate.signatures)
        # Release 0.1.0 trained its evaluation models differently. The signature's `judge` part
        # cannot detect that here, because it also varies with the seed.
        has_legacy_model = "judge" in parts and source_run.is_legacy
        return has_legacy_model, [parts.get(name) for name in part_names]

    return all(
        get_invariants(run, name) == get_invariants(other, name)
        for name in run.scores.keys() & other.scores
    )


def _add_inferred_evaluators(runs: Sequence[Run]) -> None:
    """Give different signatures to scores whose evaluation models demonstrably differ."""
    inferred_ids = infer_evaluators([run.evaluator_evidence for run in runs])
    for run, evaluator_ids in zip(runs, inferred_ids, strict=True):
        for name, estimate in run.scores.items():
            signatures = (add_evaluator(text, evaluator_ids) for text in estimate.signatures)
            run.scores[name] = replace(estimate, signatures=frozenset(signatures))


def _add_test_set_hashes(runs: Sequence[Run]) -> None:
    """Append the test set's hash to the title of a dataset whose copies have different images."""
    hashes = defaultdict(set)
    for run in runs:
        hashes[run.setup.dataset, run.setup.title].add(run.setup.real)
    for run in runs:
        if len(hashes[run.setup.dataset, run.setup.title]) > 1:
            run.setup = replace(run.setup, title=f"{run.setup.title} {run.setup.real[:6]}")


def _add_qualifiers(groups: Sequence[RunGroup]) -> None:
    for format_qualifier in _QUALIFIER_FORMATTERS:
        groups_by_name = defaultdict(list)
        for group in groups:
            run = group.first_run
            groups_by_name[run.setup, run.study, group.full_name].append(group)
        for duplicates in groups_by_name.values():
            qualifiers = [format_qualifier(group.first_run) for group in duplicates]
            if len(set(qualifiers)) > 1:
                for group, qualifier in zip(duplicates, qualifiers, strict=True):
                    group.qualifiers += [qualifier] if qualifier else []


def _get_sort_key(group: RunGroup) -> tuple[Any, ...]:
    """Controls follow the generators. An augmentation study starts with its real-only row."""
    run = group.first_run
    is_later = run.augmentation.generated > 0 if run.augmentation else group.is_control
    name = run.label.casefold(), run.augmentation or (), run.variant
    return (run.setup, run.study, is_later, *name, run.step or 0, run.relative_path)
