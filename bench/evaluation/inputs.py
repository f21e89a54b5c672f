"""The image sets of one metric, and the selection of the metrics that they support."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench.data.samples import ImageSet
from bench.evaluation.registry import get_metric
from bench.support.errors import InputError


@dataclass(frozen=True)
class MetricInputs:
    generated: ImageSet
    real: ImageSet
    train_set: ImageSet
    """Real samples that an evaluation model may be trained on."""
    validation_set: ImageSet | None = None
    """Real samples outside `train_set`, on which that model gives the real-data baseline."""
    plan_hash: str | None = None
    """The hash of the plan that `generated` follows, if any."""
    transcriptions: str = "own"
    """Which version of the dataset's texts is used. It is the `texts` part of a signature."""

    def select_shared_writers(self) -> tuple[ImageSet, ImageSet]:
        """Return the generated and the real samples of the writers who are in both sets."""
        writers = set(self.generated.writers) & set(self.real.writers)
        generated, real = (
            ImageSet(sample for sample in image_set if sample.writer in writers)
            for image_set in (self.generated, self.real)
        )
        return generated, real


def get_skip_reason(name: str, generated: ImageSet, real: ImageSet) -> str | None:
    """Return why the metric `name` cannot be scored on these sets, or None if it can."""
    reasons = (check(generated, real) for check in get_metric(name).requirements)
    return next(filter(None, reasons), None)


def select_metrics(
    requested: Sequence[str] | None,
    defaults: Sequence[str],
    get_reason: Callable[[str], str | None],
) -> tuple[list[str], dict[str, str]]:
    """Return the metrics to score, and the skipped `defaults` with the reason for each.

    Raises InputError if a `requested` metric cannot be scored, or if no default can.
    """
    candidates = requested or defaults
    skipped = {name: reason for name in candidates if (reason := get_reason(name))}
    names = [name for name in candidates if name not in skipped]
    if skipped and (requested or not names):
        name, reason = next(iter(skipped.items()))
        raise InputError(f"Cannot score {name}: {reason}.")
    return names, skipped
