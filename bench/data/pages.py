"""Rejecting a page image where one text line is expected."""

from collections.abc import Iterable

from bench.data.samples import Sample
from bench.support.errors import InputError, format_truncated_list


def check_single_lines(samples: Iterable[Sample]) -> None:
    """Raise InputError for a page, which would be scaled down to the height of one line."""
    if pages := [
        sample for sample in samples if sample.line_count > 1 and not sample.is_known_line
    ]:
        first, *others = sorted(pages, key=lambda sample: sample.path)
        other_paths = format_truncated_list([sample.path for sample in others], 3)
        suffix = f" So are {len(others):,} more: {other_paths}." if others else ""
        raise InputError(
            f"{first.path} is a page of about {first.line_count} lines; expected one line or word "
            f"per image.{suffix} Cut each page into lines, or add its PAGE-XML or ALTO."
        )
