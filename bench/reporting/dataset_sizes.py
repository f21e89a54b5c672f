"""The full splits of the named datasets, against which a record's real sets are checked."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from bench.data.datasets import DATASETS
from bench.data.writer_ids import normalize_writer_id


class SetSize(NamedTuple):
    writers: int
    """0 if the writers are unknown."""
    items: int

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> "SetSize":
        return cls(summary["writers"], summary["items"])

    def describe(self, unit: str) -> str:
        writers = f" by {self.writers:,} {'writer' if self.writers == 1 else 'writers'}"
        return f"{self.items:,} {unit}{writers if self.writers else ''}"

    def is_close_to(self, expected: "SetSize") -> bool:
        has_all_writers = expected.writers in (0, self.writers)
        return has_all_writers and abs(self.items / expected.items - 1) <= _ITEM_COUNT_TOLERANCE


class SplitSizes(NamedTuple):
    train: SetSize
    test: SetSize


FULL_SIZES = {
    "iam": SplitSizes(SetSize(496, 10_428), SetSize(161, 2_925)),
    "cvl": SplitSizes(SetSize(283, 9_584), SetSize(27, 1_396)),
    "copiste": SplitSizes(SetSize(214, 4_751), SetSize(53, 1_099)),
    "dhsd": SplitSizes(SetSize(30, 4_818), SetSize(7, 1_120)),
    "demo": SplitSizes(SetSize(96, 2_304), SetSize(12, 384)),
    "iam-words": SplitSizes(SetSize(339, 44_421), SetSize(161, 18_436)),
    "imgur5k": SplitSizes(SetSize(0, 131_564), SetSize(0, 17_299)),
}
"""By `--dataset` value."""

_ITEM_COUNT_TOLERANCE = 0.01
"""Relative. Loaders skip a few blank or duplicate images of a full copy."""
_DATASETS_WITH_UNKNOWN_SPLITS = ("casia", "iiit", "vihtgen")
_CVL_TEST_WRITERS = (*range(1, 7), *range(12, 19), *range(20, 30), 41, 42, 47, 50)


def describe_split_mismatch(
    dataset: str, test_size: SetSize, train_size: SetSize | None, foreign_writer_count: int
) -> str | None:
    """Return a footnote with the counts, unless the sets are those of the full `dataset`.

    `train_size` is None for `score`, which has only a test set.
    """
    if dataset not in (*FULL_SIZES, *_DATASETS_WITH_UNKNOWN_SPLITS):
        return None
    title, unit = DATASETS[dataset].title, DATASETS[dataset].unit
    if dataset not in FULL_SIZES:
        return (
            f"The paper's split of {title} is not known. This test set has "
            f"{test_size.describe(unit)}."
        )
    full = FULL_SIZES[dataset]
    differences = [
        (split, size, expected)
        for split, size, expected in (
            ("test", test_size, full.test),
            ("training", train_size, full.train),
        )
        if size and not size.is_close_to(expected)
    ]
    clauses = [
        f"the {split} set has {size.describe(unit)}, and the full one {expected.describe(unit)}"
        for split, size, expected in differences
    ]
    if foreign_writer_count:
        clauses.append(f"{foreign_writer_count:,} of its writer IDs are not in the test split")
    is_subset = not foreign_writer_count and all(
        size.items <= expected.items and size.writers <= (expected.writers or size.writers)
        for _, size, expected in differences
    )
    prefix = f"Partial {title}" if is_subset else f"Not the split of {title}"
    return f"{prefix}: {'; '.join(clauses)}." if clauses else None


def count_foreign_writers(dataset: str, writer_ids: Iterable[str]) -> int:
    """Count the IDs that are not test writers of `dataset`. Return 0 if those are unknown."""
    corpus = DATASETS[dataset].corpus if dataset in DATASETS else None
    if corpus in ("iam", "copiste"):
        test_ids = (files("bench.data.datasets") / f"{corpus}_test_writers.txt").read_text().split()
    elif corpus == "cvl":
        test_ids = list(map(str, _CVL_TEST_WRITERS))
    else:
        return 0
    expected_ids = set(map(normalize_writer_id, test_ids))
    return sum(normalize_writer_id(writer_id) not in expected_ids for writer_id in writer_ids)
