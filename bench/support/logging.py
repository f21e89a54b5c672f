"""The logger and progress bars, which write to stderr, and plain-text tables."""

import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("htgbench")


def show_progress(iterable: Iterable[Any] | None, description: str, **options: Any) -> "tqdm[Any]":
    """Return a tqdm bar that appears after 1 s, and updates rarely if stderr is not a terminal."""
    return tqdm(
        iterable,
        desc=description,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        dynamic_ncols=True,
        disable=not logger.isEnabledFor(logging.INFO),
        **options,
    )


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with the first column left-aligned and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
