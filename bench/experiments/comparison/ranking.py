"""The decisions of a comparison: the paired tests, each metric's best, and the one to keep."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from bench.evaluation.registry import get_metric
from bench.evaluation.score import Score
from bench.evaluation.significance import SIGNIFICANCE_LEVEL, ScoreDifference, compare_scores
from bench.experiments.comparison.spec import Candidate, CandidateOutput
from bench.support.logging import show_progress
from metrics.statistics.paired_tests import adjust_holm

IndexPair = tuple[int, int]
"""Two candidate indices, in increasing order."""


@dataclass(frozen=True)
class _AdjustedTest:
    result: ScoreDifference
    p_adjusted: float

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted < SIGNIFICANCE_LEVEL


def get_exclusion_reason(output: CandidateOutput) -> str | None:
    """Return "blank" or "control" if most images are blank or are copies of real ones.

    Either can have the best score, and neither is a generator worth keeping.
    """
    real_digests = {
        sample.ink_digest
        for inputs in output.metric_inputs.values()
        for sample in (*inputs.real, *inputs.train_set)
    }
    images = output.grid_images
    if fmean(sample.blank for sample in images) > 0.5:
        return "blank"
    if fmean(sample.ink_digest in real_digests for sample in images) > 0.5:
        return "control"
    return None


def get_image_key(output: CandidateOutput) -> Hashable:
    """Return a key that is equal for candidates whose scored images are identical."""
    return tuple(inputs.generated.digest for inputs in output.metric_inputs.values())


@dataclass
class Ranker:
    """Builds the decision fields of comparison.json. Sequences have one element per candidate."""

    candidates: Sequence[Candidate]
    names: Sequence[str]
    scores: Sequence[Mapping[str, Score]]
    index_pairs: Sequence[IndexPair]
    """The pairs to test on every metric. Each metric's best and runner-up are tested as well."""
    exclusions: Sequence[str | None]
    """The results of `get_exclusion_reason`."""
    image_keys: Sequence[Hashable]
    """The results of `get_image_key`. Duplicates count once in the tests and the mean ranks."""

    def to_record(self) -> dict[str, Any]:
        return {
            "pairs": self._list_pairs(),
            "best": self._find_best(),
            "ranking": self._rank_candidates(),
            "keep": self._select_candidate(),
        }

    def _list_pairs(self) -> list[dict[str, Any]]:
        """Return `pairs`: the test of each of `index_pairs` on each metric."""
        pairs = []
        for a, b in self.index_pairs:
            for metric, tests in self._tests.items():
                test, better = tests[a, b], self._sort_by_score(metric, (a, b))[0]
                pairs.append(
                    {
                        "a": self._get_path(a),
                        "b": self._get_path(b),
                        "metric": metric,
                        **asdict(test.result),
                        "p_interval": test.result.p,
                        "p_adjusted": test.p_adjusted,
                        "better": self._get_path(better) if test.is_significant else None,
                    }
                )
        return pairs

    def _find_best(self) -> dict[str, dict[str, Any]]:
        """Return `best`: by metric, the best eligible candidate, tested against the runner-up."""
        entries = {}
        for metric in self._tests:
            best, *others = self._sort_by_score(metric, self._distinct)
            test = self._get_test(metric, best, others[0]) if others else None
            entries[metric] = {
                **self._get_identity(best),
                "significant": bool(test and test.is_significant),
                "runner_up": self._get_identity(others[0]) if others else None,
                "p_adjusted": test.p_adjusted if test else None,
            }
        return entries

    def _rank_candidates(self) -> list[dict[str, Any]]:
        """Return `ranking`: the eligible candidates, best first, and then the excluded ones."""
        excluded = [index for index in range(len(self.candidates)) if index not in self._eligible]
        return [
            {
                **self._get_identity(index),
                "index": index,
                "excluded": self.exclusions[index],
                "duplicate_of": (
                    None if (other := self._representatives[index]) == index else self.names[other]
                ),
                "losses": None if index in excluded else self._list_losses(index),
                "mean_rank": None if index in excluded else self._get_mean_rank(index),
            }
            for index in (*self._ranked, *excluded)
        ]

    def _select_candidate(self) -> dict[str, Any]:
        """Return `keep`: the first of the ranking, with its standing among the eligible."""
        kept, standings = self._ranked[0], {}
        for metric in self._tests if len(self._distinct) > 1 else ():
            best, runner_up, *_ = self._sort_by_score(metric, self._distinct)
            if self._get_cost(metric, kept) == self._get_cost(metric, best):
                is_significant = self._get_test(metric, best, runner_up).is_significant
                standings[metric] = "significantly_best" if is_significant else "best"
            else:
                standings[metric] = "loss" if metric in self._list_losses(kept) else "behind"
        return {**self._get_identity(kept), "standings": standings}

    @cached_property
    def _eligible(self) -> list[int]:
        """The indices without an exclusion reason, or all if each has one."""
        indices = range(len(self.candidates))
        return [index for index in indices if not self.exclusions[index]] or list(indices)

    @cached_property
    def _representatives(self) -> list[int]:
        """For each candidate, the index of the latest step, or first path, with the same images."""
        indices = sorted(range(len(self.candidates)), key=lambda i: -(self.candidates[i].step or 0))
        index_by_key = {self.image_keys[index]: index for index in reversed(indices)}
        return [index_by_key[key] for key in self.image_keys]

    @cached_property
    def _distinct(self) -> list[int]:
        """The eligible indices without duplicates."""
        return [index for index in self._eligible if self._representatives[index] == index]

    @cached_property
    def _ranked(self) -> list[int]:
        """The eligible indices by loss count, then mean rank, then the first metric's score."""
        return sorted(
            self._sort_by_score(next(iter(self._tests)), self._eligible),
            key=lambda index: (len(self._list_losses(index)), self._get_mean_rank(index)),
        )

    @cached_property
    def _tests(self) -> dict[str, dict[IndexPair, _AdjustedTest]]:
        """By metric, which is the family of Holm's adjustment."""
        metrics = show_progress(self.scores[0], "Running paired tests", unit="metric")
        return {metric: self._run_tests(metric) for metric in metrics}

    def _run_tests(self, metric: str) -> dict[IndexPair, _AdjustedTest]:
        """Test `index_pairs` and the best two. The family has each pair of distinct images once."""

        @cache
        def compare_pair(a: int, b: int) -> ScoreDifference:
            return compare_scores(self.scores[a][metric], self.scores[b][metric])

        pairs = set(self.index_pairs)
        if len(top := self._sort_by_score(metric, self._distinct)[:2]) == 2:
            pairs.add((min(top), max(top)))
        representative_pairs = {
            (a, b): (self._representatives[a], self._representatives[b]) for a, b in sorted(pairs)
        }
        family = {
            frozenset((a, b)): compare_pair(a, b).p
            for a, b in representative_pairs.values()
            if a != b
        }
        adjusted = dict(zip(family, adjust_holm(list(family.values())), strict=True))
        return {
            pair: _AdjustedTest(compare_pair(a, b), 1.0 if a == b else adjusted[frozenset((a, b))])
            for pair, (a, b) in representative_pairs.items()
        }

    def _list_losses(self, index: int) -> list[str]:
        """Return the metrics on which it scores no better than the loser of a significant test.

        Counting only its own tests would favor the candidates that are in few pairs.
        """
        return [
            metric
            for metric, tests in self._tests.items()
            if any(
                self._get_cost(metric, index) >= max(self._get_cost(metric, i) for i in pair)
                for pair, test in tests.items()
                if test.is_significant and set(pair) <= set(self._eligible)
            )
        ]

    def _get_mean_rank(self, index: int) -> float:
        """Return the mean rank over the metrics. Equal scores share the better rank."""
        return 1 + fmean(
            sum(self._get_cost(metric, i) < self._get_cost(metric, index) for i in self._distinct)
            for metric in self._tests
        )

    def _sort_by_score(self, metric: str, indices: Iterable[int]) -> list[int]:
        """Sort best first. Of two checkpoints with equal scores, the later step comes first."""
        return sorted(
            indices, key=lambda i: (self._get_cost(metric, i), -(self.candidates[i].step or 0))
        )

    def _get_cost(self, metric: str, index: int) -> float:
        """Return the score, with the sign that makes lower better. Duplicates tie exactly."""
        value = self.scores[self._representatives[index]][metric].value
        return -value if get_metric(metric).higher_is_better else value

    def _get_test(self, metric: str, first: int, second: int) -> _AdjustedTest:
        return self._tests[metric][min(first, second), max(first, second)]

    def _get_path(self, index: int) -> str:
        return str(self.candidates[index].path)

    def _get_identity(self, index: int) -> dict[str, str]:
        return {"name": self.names[index], "path": self._get_path(index)}
