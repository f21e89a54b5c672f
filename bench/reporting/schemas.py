"""The fields that the report reads from stored JSON files, for `validate_schema`."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict


class _Object(TypedDict, total=False):
    """Any nested object of a record. A key has the same type wherever it occurs."""

    name: str
    title: str
    version: int
    path: Path | None
    hash: str
    writers: int
    items: int
    step: int | None
    training_key: str | None
    identity: str | None
    checkpoint_name: str | None
    changed: list[str]
    evaluation: dict[str, Any]
    test_style_seen: bool
    train: "_Object"
    test: "_Object"
    generated: "_Object"


class RecordObjects(TypedDict, total=False):
    """The objects whose content `Record` leaves untyped."""

    source: _Object | None
    dataset: _Object | None
    checkpoint: _Object | None
    protocol: _Object
    config: _Object
    real: _Object
    generated: _Object
    plans: dict[str, _Object]


class Interval(TypedDict):
    low: float | None
    high: float | None


class Rate(Interval):
    value: float
    with_questions: NotRequired[Interval | None]


class StudyRates(TypedDict, total=False):
    shares: dict[str, Rate]
    confusion: dict[str, dict[str, Rate]]
    accuracy: Rate


class _Cost(TypedDict, total=False):
    seconds: float
    gigabytes: float
    parameters: float


class Times(TypedDict):
    conditions: dict[str, Any]
    methods: dict[str, dict[str, _Cost]]
    """By method, then by "training" or a precision."""
