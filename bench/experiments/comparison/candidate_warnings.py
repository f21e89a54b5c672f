"""Merging the candidates' warnings, so that each appears once and names the user's files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bench.evaluation.score import Score
from bench.experiments.comparison.spec import CandidateOutput, ComparisonSpec
from bench.support.errors import format_truncated_list

# Matches the end of "3 of 54 generated images are blank: a/1.png, a/2.png and 1 more."
_IMAGE_LIST = re.compile(r"(generated images [^:]+): .+?\.(?= [A-Z]|$)")
_NUMBER = re.compile(r"\d[\d,]*")


def merge_candidate_warnings(
    spec: ComparisonSpec,
    names: Sequence[str],
    outputs: Sequence[CandidateOutput],
    scores: Sequence[Mapping[str, Score]],
) -> Iterator[str]:
    """Yield one warning for all that differ only in their numbers and their listed images."""
    groups: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for candidate, name, output, candidate_scores in zip(
        spec.candidates, names, outputs, scores, strict=True
    ):
        scoring_warnings = spec.evaluator.collect_warnings(output.metric_inputs, candidate_scores)
        keys: list[str] = []
        for warning in (*output.warnings, *scoring_warnings):
            without_images = _IMAGE_LIST.sub(r"\1.", warning)
            keys.append(_NUMBER.sub("#", without_images))
            # A checkpoint's images are in a cache, under names that the user has never seen.
            text = without_images if candidate.is_checkpoint else warning
            # A candidate with several plans can have a warning of one kind for each.
            groups[keys[-1], keys.count(keys[-1])][name] = text
    for text_by_name in groups.values():
        yield _format_warning(text_by_name, len(set(names)))


def _format_warning(text_by_name: Mapping[str, str], candidate_count: int) -> str:
    text = next(iter(text_by_name.values()))
    equal = [name for name, other in text_by_name.items() if other == text]
    if len(equal) == candidate_count and not re.search(r"\d generated images", text):
        return text
    similar = [name for name in text_by_name if name not in equal]
    suffix = f" Likewise for {format_truncated_list(similar)}." if similar else ""
    return f"{format_truncated_list(equal)}: {text}{suffix}"
