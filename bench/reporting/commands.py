"""The shell commands that would measure a missing value. Uppercase words are placeholders."""

import json
import shlex
from collections.abc import Sequence

from bench.data.datasets import CUSTOM_DATASET_NAME, DATASETS
from bench.evaluation.config import EVALUATION_BY_PRESET
from bench.evaluation.registry import get_metric
from bench.reporting.paper_specs import METHODS_BY_TITLE, PaperRow, PaperTableSpec
from bench.reporting.run_groups import RunGroup
from bench.reporting.runs import AUGMENTATION, NEW_TEXTS_TAG, Run


def format_paper_row_commands(spec: PaperTableSpec, row: PaperRow) -> list[str]:
    """Return the commands that measure `row`, at the `paper` preset where one applies."""
    dataset_flags = _get_dataset_flags(row.dataset)
    if spec.kind == "scores":
        return _format_score_commands(spec, row, [*dataset_flags, "--preset", "paper"])
    if spec.kind == "datasets":  # Any record has its dataset's size, and this run is the cheapest.
        flags = [*dataset_flags, "--preset", "smoke", "--metrics", "gs"]
        return [_format_command("run", "--method", "copy", *flags)]
    if spec.kind == "costs":
        flags = ["--parts", "methods", "--out", "results/speed"]
        return [_format_command("speed", *_get_dataset_flags("iam"), *flags)]
    numbered_runs = [f"RUN_{index + 1}" for index in range(len(spec.rows))]
    runs = numbered_runs if spec.kind == "preference" else ["RUN"]
    directory = f"{spec.kind}_study".replace("-", "_").upper()
    return [
        _format_command("study", spec.kind, *runs, *dataset_flags, "--out", directory),
        _format_command("study", "analyse", directory, "ANSWERS"),
    ]


def format_run_group_commands(group: RunGroup, metrics: Sequence[str]) -> list[str]:
    """Return the commands that add `metrics` to `group`, with the group's settings."""
    run, setup = group.first_run, group.first_run.setup
    if not setup.has_current_protocol:  # The new record will form a separate row.
        metrics = [*group.scores, *metrics]
    is_one_preset = EVALUATION_BY_PRESET.get(run.preset) == run.evaluation_preset
    preset = run.preset if is_one_preset else run.evaluation_preset
    flags = ["--preset", preset, "--protocol", setup.protocol]
    flags += ["--backbones", setup.backbones, "--precision", run.precision]
    for key, value in run.changed_settings.items():
        flags += ["--set", f"{key}={'none' if value is None else json.dumps(value)}"]
    flags += ["--metrics", *dict.fromkeys(get_metric(name).requested_as for name in metrics)]
    seeds = [str(seed) for seed in group.seeds]
    if run.is_from_score:
        flags = ["--generated", "IMAGES", "--real", "REAL", *_get_row_flags(run), *flags]
        return [_format_command("score", *flags, "--seed", seed) for seed in seeds]
    flags = [*_get_source_flags(run), *_get_dataset_flags(setup.dataset), *flags]
    if run.generation_precision != run.precision:
        flags += ["--generation-precision", run.generation_precision]
    if run.augmentation and run.augmentation.generated:
        flags += ["--amounts", str(run.augmentation.generated)]
        flags += ["--text-file", "TEXTS"] if NEW_TEXTS_TAG in run.tag_suffix else []
    if run.study:
        seed_flags = ["--seed", str(run.evaluation_seed), "--seeds", *seeds]
        return [_format_command("ablate", "--study", run.study, *flags, *seed_flags)]
    return [_format_command("run", *flags, "--seed", seed) for seed in seeds]


def _format_score_commands(spec: PaperTableSpec, row: PaperRow, flags: list[str]) -> list[str]:
    if spec.study == AUGMENTATION:
        if spec.generated_counts:
            flags = [*flags, "--amounts", *map(str, spec.generated_counts)]
        return [
            _format_command("ablate", "--study", spec.study, "--method", str(row.method), *flags)
        ]
    if spec.study and row.variant:
        return [_format_command("ablate", "--study", spec.study, *flags)]
    if row.shots:
        flags = [*flags, "--set", f"shots={row.shots}"]
    return [_format_command("run", "--method", METHODS_BY_TITLE[row.method_title], *flags)]


def _get_row_flags(run: Run) -> list[str]:
    """Return the flags with which a new record of `score` joins the row of `run`."""
    if not run.stored_label:
        return ["--out", "results/NAME.json"]
    name = run.setup.dataset if run.setup.dataset != CUSTOM_DATASET_NAME else run.dataset_title
    return [f"--label={run.title}", *([f"--dataset={name}"] if name else [])]


def _get_source_flags(run: Run) -> list[str]:
    if run.method == "elsewhere":  # The stored `method` of a run with --generated.
        return ["--generated", "IMAGES", f"--label={run.title}"]
    if run.augmentation and not run.augmentation.generated:
        return []
    if run.study and run.initial_weights_hash and not run.augmentation:
        return ["--method", run.method, "--init-from", "CHECKPOINT"]
    has_loaded_weights = run.provenance.weights_hash and not run.log_path and not run.study
    needs_checkpoint = has_loaded_weights or run.provenance.checkpoint_name
    return ["--method", run.method, *(["--checkpoint", "CHECKPOINT"] if needs_checkpoint else [])]


def _get_dataset_flags(name: str) -> list[str]:
    if name == CUSTOM_DATASET_NAME:
        return ["--dataset", "DATA"]
    requires_root = name not in DATASETS or DATASETS[name].requires_root
    return ["--dataset", name, *(["--data-root", "DATA"] if requires_root else [])]


def _format_command(*arguments: str) -> str:
    return shlex.join(["htgbench", *arguments])
