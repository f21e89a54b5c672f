"""A measured value with its uncertainty."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None
    by_seed: Mapping[int, float] = field(default_factory=dict)
    by_writer: Mapping[str, float] = field(default_factory=dict)
    real_baseline: tuple[float, float] | None = None
    """The scores of real and of generated images at equal sample counts (a record's `floor`)."""
    signatures: frozenset[str] = frozenset()
    is_fraction: bool = False
    """Whether it is one of several fractions of a total, with negatively correlated errors."""

    def __post_init__(self) -> None:
        if (self.low is None) != (self.high is None):
            raise ValueError(f"an interval has one bound (low={self.low}, high={self.high})")
        pairs = (*(self.interval or ()), *(self.real_baseline or ()))
        if not all(map(math.isfinite, (self.value, *pairs, *self.by_writer.values()))):
            raise ValueError("a score is not finite")

    @classmethod
    def from_replicates(cls, replicates: Sequence["Estimate"]) -> "Estimate":
        """Return the mean over seeds. It drops the intervals, which exclude training variance."""
        if len(replicates) == 1:
            return replicates[0]
        baselines = [run.real_baseline for run in replicates if run.real_baseline]
        mean_baseline = None
        if len(baselines) == len(replicates):
            real, generated = zip(*baselines, strict=True)
            mean_baseline = fmean(real), fmean(generated)
        writers = sorted(set.intersection(*(set(run.by_writer) for run in replicates)))
        return cls(
            fmean(run.value for run in replicates),
            by_seed={seed: value for run in replicates for seed, value in run.by_seed.items()},
            by_writer={name: fmean(run.by_writer[name] for run in replicates) for name in writers},
            real_baseline=mean_baseline,
            signatures=frozenset().union(*(run.signatures for run in replicates)),
        )

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    @property
    def std(self) -> float | None:
        """The sample standard deviation over seeds, or None without replicates."""
        return stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    def convert_unit(self, convert: Callable[[float], float]) -> "Estimate":
        """Apply the affine function `convert` to every value."""
        low, high = sorted(map(convert, self.interval)) if self.interval else (None, None)
        baseline = self.real_baseline
        return replace(
            self,
            value=convert(self.value),
            low=low,
            high=high,
            by_seed={seed: convert(value) for seed, value in self.by_seed.items()},
            by_writer={name: convert(value) for name, value in self.by_writer.items()},
            real_baseline=baseline and (convert(baseline[0]), convert(baseline[1])),
        )
