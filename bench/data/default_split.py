"""Splitting a user's dataset that states no split. No split depends on a seed."""

import math
import operator
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from bench.data.dataset import TEST_FRACTION, select_test_writers
from bench.data.formats.listing import ListedImage
from bench.data.samples import SampleInfo
from bench.data.writer_assignment import get_page_name
from bench.support.hashing import compute_digest
from metrics.statistics.jackknife import MIN_WRITER_COUNT

_MIN_TEST_LINE_COUNT = 2  # One is the style reference, and the other is scored.
_MIN_GROUP_COUNT = 5  # With fewer pages or texts, one is more than the test fraction.
_MAX_TEST_FRACTION = 0.3


def split_images(
    images: Sequence[ListedImage], are_writers_pages: bool
) -> tuple[list[SampleInfo], str]:
    """Hold out writers or, if there is only one, pages or lines. Also return a description."""
    entries = [image.entry for image in images]
    writers = {entry.writer for entry in entries}
    if len(writers) == 1:
        return _split_single_writer(images)
    line_counts = Counter(entry.writer for entry in entries if entry.text)
    count = len(select_test_writers(writers))
    if are_writers_pages:
        pages = sorted(writers, key=_get_natural_key, reverse=True)
        count = max(map(pages.index, _extend_for_interval(pages, count, line_counts))) + 1
        test_writers = set(pages[: _find_name_boundary(pages, count)])
    else:
        test_writers = _extend_for_interval(sorted(writers, key=compute_digest), count, line_counts)
    unit = "pages" if are_writers_pages else "writers"
    return (
        _assign_splits(entries, [entry.writer in test_writers for entry in entries]),
        f"it is tested on {len(test_writers):,} of its {len(writers):,} {unit}",
    )


def _extend_for_interval(order: Sequence[str], count: int, line_counts: Counter[str]) -> set[str]:
    """Return the first `count` writers, and the next ones that an interval needs.

    None is added if that would not suffice, or would put most writers in the test split.
    """
    scorable = [writer for writer in order if line_counts[writer] >= _MIN_TEST_LINE_COUNT]
    extended = {*order[:count], *scorable[:MIN_WRITER_COUNT]}
    is_possible = len(scorable) >= MIN_WRITER_COUNT and 2 * len(extended) <= len(order)
    return extended if is_possible else set(order[:count])


def _find_name_boundary(pages: Sequence[str], min_count: int) -> int:
    """Return a count from `min_count` on at which neighbouring names differ most.

    A scribe's pages tend to be consecutive and to share a prefix, as anna_1 and anna_2 do.
    """
    max_count = min(min_count + max(min_count // 4, 2), (len(pages) + 1) // 2)
    counts = range(min_count, max(min_count, max_count) + 1)
    return min(counts, key=lambda count: _count_common_prefix(pages[count - 1], pages[count]))


def _count_common_prefix(first: str, second: str) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def _get_natural_key(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _split_single_writer(images: Sequence[ListedImage]) -> tuple[list[SampleInfo], str]:
    entries = [image.entry for image in images]
    groupings = {
        "page": list(map(get_page_name, images)),
        "line": [entry.text for entry in entries],  # A repeated text stays in one split.
    }
    for unit, keys in groupings.items():
        sizes = Counter(key for key, entry in zip(keys, entries, strict=True) if entry.text)
        test_keys = _select_test_groups(sizes)
        test_count = sum(sizes[key] for key in test_keys)
        # File names that give nearly every line a page of its own do not name pages.
        is_usable = unit == "line" or (
            test_count <= _MAX_TEST_FRACTION * sizes.total() and 2 * len(sizes) <= sizes.total()
        )
        if _MIN_GROUP_COUNT <= len(sizes) > len(test_keys) and is_usable:
            return (
                _assign_splits(entries, [key in test_keys for key in keys]),
                f"its one writer is split by {unit}, with {test_count:,} of {sizes.total():,} "
                "lines held out for testing",
            )
    description = (
        f"all of it is for training, since testing one writer needs {_MIN_GROUP_COUNT} texts"
    )
    return _assign_splits(entries, [False] * len(entries)), description


def _select_test_groups(sizes: Counter[str]) -> set[str]:
    """Take groups in the order of their hashes, until they have about a fifth of the lines."""
    target = max(math.floor(TEST_FRACTION * sizes.total()), _MIN_TEST_LINE_COUNT)
    selected, count = set(), 0
    for key in sorted(sizes, key=compute_digest):
        if count >= _MIN_TEST_LINE_COUNT and count + sizes[key] / 2 > target:
            break
        selected.add(key)
        count += sizes[key]
    return selected


def _assign_splits(entries: Sequence[SampleInfo], is_test: Sequence[bool]) -> list[SampleInfo]:
    pairs = zip(entries, is_test, strict=True)
    return [replace(entry, split="test" if flag else "train") for entry, flag in pairs]
