"""The preprocessing and training settings that every method has."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, Self, TypeVar

from diffbrush.core.contracts import DataSummary

T = TypeVar("T")

_MIN_SPANS_PER_LINE = 1.25  # Words and short phrases are not cut.


def added_field(default: T) -> T:
    """Declare a field that was added to a released config. `default` is the earlier behaviour."""
    return field(default=default, metadata={"is_added": True})


def span_field(default: T) -> T:
    """Declare an `added_field` that applies only to a model that is trained on spans."""
    return field(default=default, metadata={"is_added": True, "is_for_spans": True})


def to_stored_dict(
    config: Any, kept_keys: Collection[str] = (), prefix: str = ""
) -> dict[str, Any]:
    """Like `asdict`, without any `added_field` at its default, so that stored keys stay valid.

    A field is kept if `prefix` and its dotted name are in `kept_keys`.
    """
    values = asdict(config)
    for declaration in fields(config):
        value, key = getattr(config, declaration.name), prefix + declaration.name
        if is_dataclass(value):
            values[declaration.name] = to_stored_dict(value, kept_keys, f"{key}.")
        elif (
            declaration.metadata.get("is_added")
            and value == declaration.default
            and key not in kept_keys
        ):
            del values[declaration.name]
    return values


def reset_added_fields(config: Any) -> Any:
    """Return `config` with every `added_field` at the default that `to_stored_dict` omits."""
    changes = {}
    for declaration in fields(config):
        value = getattr(config, declaration.name)
        if is_dataclass(value) and declaration.init:
            changes[declaration.name] = reset_added_fields(value)
        elif declaration.metadata.get("is_added"):
            changes[declaration.name] = declaration.default
    return replace(config, **changes)


class ValidatedConfig:
    """A base for dataclasses, which raises ValueError for the first violated constraint."""

    def __post_init__(self) -> None:
        for message, is_satisfied in self.get_constraints().items():
            if not is_satisfied:
                assignments = {name: f"{name}={value}" for name, value in vars(self).items()}
                raise ValueError(message.format_map(assignments))

    def get_constraints(self) -> dict[str, bool]:
        """Map each error message to its condition. `{field}` expands to `field=value`."""
        raise NotImplementedError

    def require_at_least(self, minimum: int, *names: str) -> dict[str, bool]:
        return {f"{{{n}}} must be at least {minimum}": getattr(self, n) >= minimum for n in names}


@dataclass(frozen=True)
class BaseModelConfig(ValidatedConfig):
    height: int = 64
    trim_lines: bool = False
    """Crop the top and bottom margins, so that the ink fills the height."""
    even_tone: float | None = None
    """Train at this ink intensity, in (0, 1]. A generated image gets its reference's intensity."""
    span_aspect: int | None = span_field(None)
    """Straighten long lines, and train on word-aligned spans of at most this width / height."""
    span_length: int | None = span_field(None)
    """The maximum number of characters in a span."""

    steps: int | None = None
    """The total over all phases. If None, `epochs` determines it."""
    epochs: int = 850
    batch_size: int = 32
    learning_rate: float = 1e-4
    reader_learning_rate: float = 1e-3
    """For the auxiliary networks that train on real images: recognisers, aligner, classifier."""
    decay_rate: bool = False
    """Use learning-rate warm-up and decay."""
    muon: bool = False
    """Optimize weight matrices with Muon instead of AdamW."""
    clip: float | None = None
    """The maximum gradient norm."""

    def get_constraints(self) -> dict[str, bool]:
        return self.require_at_least(1, "epochs", "batch_size") | {
            "{height} must be a positive multiple of 32": self.height > 0 and self.height % 32 == 0,
            "{even_tone} must be above 0": self.even_tone != 0,
            "{span_aspect} must be at least 2": self.span_aspect not in (0, 1),
            "{span_length} must be at least 1": self.span_length != 0,
            "{steps} must be at least 1": self.steps != 0,
            "{epochs} has no effect with {steps}; also set steps=none": (
                not self.steps or self.epochs == type(self).epochs
            ),
        }

    def get_span_width(self, data: DataSummary) -> int | None:
        """Return the maximum width of a span in pixels, or None if `data` is not cut into spans."""
        if self.span_aspect is None or data.aspect <= _MIN_SPANS_PER_LINE * self.span_aspect:
            return None
        return self.span_aspect * self.height

    def disable_spans(self) -> Self:
        """Return this config with every setting that only spans use at its default."""
        span_fields = (entry for entry in fields(self) if entry.metadata.get("is_for_spans"))
        defaults: dict[str, Any] = {entry.name: entry.default for entry in span_fields}
        return replace(self, **defaults)

    def resolve_spans(self, data: DataSummary) -> Self:
        """Return the config to store and compare: without span settings, if they have no effect."""
        return self if self.get_span_width(data) else self.disable_spans()

    def get_total_steps(self, data: DataSummary) -> int:
        return self.steps or math.ceil(self.epochs * data.lines / self.batch_size)


SMALL_TRAINING: dict[str, Any] = {
    "height": 32,
    "trim_lines": True,
    "even_tone": 0.7,
    "span_aspect": 12,
    "steps": 3200,
    "batch_size": 8,
    "reader_learning_rate": 6e-3,
    "decay_rate": True,
    "muon": True,
}
"""Shared by every method's `small` preset, so that their scores are comparable."""

MEDIUM_TRAINING: dict[str, Any] = {"steps": 5600, "batch_size": 16}
"""The budget of every method's `medium` preset."""

SMOKE_TRAINING: dict[str, Any] = {"steps": 30, "batch_size": 4}
