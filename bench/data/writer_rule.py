"""The value of `--writer-from`, which applies to every set that a command reads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bench.support.errors import InputError

_writer_rule: ContextVar[str | None] = ContextVar("writer_rule", default=None)


@contextmanager
def use_writer_rule(rule: str | None) -> Iterator[None]:
    """Derive the writers of sets that list none by `rule`. None keeps the enclosing setting.

    `rule` is "page", "directory", "single" or a regular expression.
    """
    if rule is not None:
        _validate_rule(rule)
    token = _writer_rule.set(rule or _writer_rule.get())
    try:
        yield
    finally:
        _writer_rule.reset(token)


def get_writer_rule() -> str | None:
    return _writer_rule.get()


def _validate_rule(rule: str) -> None:
    try:
        if not isinstance(rule, str) or not re.compile(rule).pattern:
            raise re.error("expected a non-empty string")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"--writer-from {rule!r} is not page, directory, single or a regular expression "
            rf"({error}). For example, '^(\d+)_' takes the writer 12 from 12_003.png."
        ) from None
