"""Running a comparison: score the candidates, rank them, and save the result and plots."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.evaluation.record import save_record
from bench.experiments.comparison.candidate_warnings import merge_candidate_warnings
from bench.experiments.comparison.ranking import Ranker, get_exclusion_reason, get_image_key
from bench.experiments.comparison.scoring import score_candidates
from bench.experiments.comparison.spec import ComparisonSpec, select_pairs
from bench.reporting.plots.sample_grid import draw_comparison_grid
from bench.reporting.plots.scores import draw_comparison_scores
from bench.support.hashing import compute_digest
from bench.support.logging import logger
from bench.support.output_directory import check_no_other_files

ComparisonResult = dict[str, Any]
"""The content of comparison.json."""

_FORMAT_VERSION = 1
_FILENAMES = ("comparison.json", "scores.png", "scores.pdf", "samples.png")


def run_comparison(
    spec: ComparisonSpec, results_directory: Path, output_directory: Path | None, *, all_pairs: bool
) -> ComparisonResult:
    """Write the result to `output_directory`, or else to a new directory in `results_directory`."""
    names = _shorten_paths([candidate.path for candidate in spec.candidates])
    if spec.no_significance_warning:
        logger.warning(f"Warning: {spec.no_significance_warning}")
    outputs, scores = score_candidates(spec, names)
    exclusions = list(map(get_exclusion_reason, outputs))
    index_pairs = select_pairs(spec.candidates, all_pairs=all_pairs)
    image_keys = list(map(get_image_key, outputs))
    ranker = Ranker(spec.candidates, names, scores, index_pairs, exclusions, image_keys)
    warnings = [
        *filter(None, [spec.no_significance_warning]),
        *spec.warnings,
        *merge_candidate_warnings(spec, names, outputs, scores),
    ]
    entries = [
        {
            "name": name,
            "path": candidate.path,
            "hash": candidate.hash,
            "step": candidate.step,
            "scores": {metric: score.to_record() for metric, score in candidate_scores.items()},
        }
        for name, candidate, candidate_scores in zip(names, spec.candidates, scores, strict=True)
    ]
    key = compute_digest(
        [(entry["name"], entry["hash"], entry["scores"]) for entry in entries], all_pairs
    )
    directory = output_directory or results_directory / f"comparison-{key[:8]}"
    check_no_other_files(directory, _FILENAMES)
    result_path, png_path, pdf_path, grid_path = (directory / name for name in _FILENAMES)
    protocol = spec.evaluator.protocol
    result = {
        "format": "htgbench-comparison",
        "version": _FORMAT_VERSION,
        "judged_on": spec.writers_description,
        "protocol": {"name": protocol.name, "version": protocol.version},
        "contenders": entries,
        **ranker.to_record(),
        "skipped": dict(spec.skipped),
        "warnings": list(dict.fromkeys(warnings)),
        "plot": {"path": png_path},
        "sample_sheet": {"path": grid_path},
    }
    draw_comparison_scores(entries, [png_path, pdf_path])
    grid_sets = [(name, output.grid_images) for name, output in zip(names, outputs, strict=True)]
    draw_comparison_grid(grid_sets, spec.originals, spec.evaluator.seed, grid_path)
    save_record(result, result_path)
    return result | {"record": {"path": result_path}}


def _shorten_paths(paths: Sequence[Path]) -> list[str]:
    """Return display names: the paths without their common parent and the checkpoint suffix."""
    # Resolving a link such as `best.safetensors` would replace the name that the user knows.
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    parent = os.path.commonpath([path.parent for path in absolute])
    return [path.relative_to(parent).as_posix().removesuffix(".safetensors") for path in absolute]
