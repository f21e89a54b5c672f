"""Errors that commands report with exit code 2, and helpers for their messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """An error that the user can fix. The message states the cause and the fix."""


class CorruptFileError(InputError):
    """A file cannot be parsed, or does not match its schema."""


class DivergenceError(InputError):
    """A loss or a weight became NaN or infinite during training."""


class DownloadError(InputError):
    """A download failed, or its result has the wrong checksum."""


def make_unknown_name_error(kind: str, name: str, known_names: Collection[str]) -> InputError:
    """Return an error that suggests the closest of `known_names`, or lists them all."""
    closest = get_close_matches(name, known_names, n=1)
    hint = f"Did you mean {closest[0]!r}?" if closest else f"Choose from {', '.join(known_names)}."
    return InputError(f"There is no {kind} {name!r}. {hint}")


def make_unusable_device_error(device_name: str, cause: BaseException, hint: str) -> InputError:
    return InputError(
        f"Device {device_name!r} is not usable: {format_exception(cause)}. Fix that, or {hint}."
    )


def format_truncated_list(values: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` values and count the rest, as in "a, b and 7 more"."""
    texts = [str(value) for value in values]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_exception(error: BaseException) -> str:
    """Return the first line of a library's exception, to quote as the cause in an InputError."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__
