"""Datasets: transcribed samples in two splits, and the helpers that loaders share."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from bench.data.duplicates import concatenate_hashes, find_copies
from bench.data.pages import check_single_lines
from bench.data.samples import ImageSet, Sample, SampleInfo, format_skipped, load_samples
from bench.data.writer_ids import find_colliding_ids, select_held_out_writers
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import list_files

TEST_FRACTION = 0.2

_SPLITS = ("train", "test")


@dataclass
class DatasetIndex:
    """The result of a loader: paths and labels, before any image is read."""

    transcriptions: str
    """The source of the texts. It affects CER and WER, so it is part of their signatures."""
    entries: list[SampleInfo] = field(default_factory=list)
    """Each has the split "train" or "test"."""
    title: str = ""
    """Replaced by `DatasetSpec.title`, unless that is empty."""
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The names of excluded samples, by reason. Records store the reasons as keys."""
    unseen_text_paths: set[Path] = field(default_factory=set)
    """If writers copied fixed passages: the test images of passages that training lacks."""
    is_test_style_seen: bool = False
    """True if both splits are by one writer. Otherwise they must share none."""
    are_writers_pages: bool = False
    """True if each page counts as a writer, so that one person may be in both splits."""
    previous_split: "DatasetIndex | None" = None
    """The same entries in the default split of release 0.1.0, if that differs from this one."""

    def add_entry(self, entry: SampleInfo) -> None:
        """Append `entry`, or count it as skipped if its image file does not exist."""
        if entry.path.is_file():
            self.entries.append(entry)
        else:
            self.skipped["label without an image"].append(entry.path.name)

    def skip_entries(self, reason: str, predicate: Callable[[SampleInfo], bool]) -> Self:
        """Move the entries that satisfy `predicate` to `skipped[reason]`."""
        matches = filter(predicate, self.entries)
        self.skipped[reason] += [entry.source_name or entry.path.name for entry in matches]
        self.entries = [entry for entry in self.entries if not predicate(entry)]
        return self

    def exclude_test_writers_from_training(self) -> Self:
        """Make a published split writer-disjoint, leaving its test split unchanged."""
        test_writers = {entry.writer for entry in self.entries if entry.split == "test"}
        return self.skip_entries(
            "training item by a test writer",
            lambda entry: entry.split == "train" and entry.writer in test_writers,
        )


@dataclass(frozen=True)
class Dataset:
    name: str
    index: DatasetIndex
    corpus: str | None
    """The published corpus whose writer IDs this dataset uses, or None if that is unknown."""
    train: ImageSet
    test: ImageSet
    blank_train_samples: tuple[Sample, ...] = ()
    """Skipped as blank. Preprocessing version 1 trained on those that are not white."""

    @classmethod
    def from_index(cls, name: str, index: DatasetIndex, corpus: str | None) -> "Dataset":
        """Read the images, and add unusable ones and test duplicates to `index.skipped`.

        Raise InputError if the splits share a writer, unless `index.is_test_style_seen`.
        """
        skipped = index.skipped
        if not index.is_test_style_seen:
            _check_writers_disjoint(index.entries)
        samples, errors = load_samples(index.entries)
        skipped["unreadable image"] += [
            entry.source_name or entry.path.name for entry in index.entries if entry.path in errors
        ]
        usable, blank_train_samples = [], []
        for sample in samples:
            if not sample.text:
                skipped["no transcription"].append(sample.source_name or sample.path.name)
            elif sample.blank:
                skipped["blank image"].append(sample.source_name or sample.path.name)
                if sample.split == "train":
                    blank_train_samples.append(sample)
            else:
                usable.append(sample)
        # A published corpus has no pages, and its users could not correct a misdetection.
        if corpus is None:
            check_single_lines(usable)
        train, test = (
            ImageSet(sample for sample in usable if sample.split == split) for split in _SPLITS
        )
        copies = _find_training_copies(test, train)
        skipped["test copy of a training image"] += sorted(sample.name for sample in copies)
        test = ImageSet(sample for sample in test if sample not in copies)
        return cls(name, index, corpus, train, test, tuple(blank_train_samples))

    def require_split(self, split: str) -> ImageSet:
        """Return the "train" or "test" split. Raise InputError if it is empty."""
        image_set = self.train if split == "train" else self.test
        if not image_set:
            raise InputError(
                f"{self.describe()} Add transcribed lines by at least one {split} writer."
            )
        return image_set

    @property
    def is_test_style_seen(self) -> bool:
        return self.index.is_test_style_seen

    @property
    def split_warnings(self) -> list[str]:
        """Why the test scores may not describe unseen writers."""
        if self.is_test_style_seen:
            return [
                "The test style was seen in training: all lines count as one writer's. If there "
                "are several writers, label them or give --writer-from."
            ]
        if self.index.are_writers_pages and self.train and self.test:
            return [
                "Each page counts as a writer, so the test style was seen in training if one "
                "person wrote pages of both splits. If so, give --writer-from with single (for "
                "one scribe) or a regular expression."
            ]
        return []

    @property
    def text_overlap(self) -> int:
        """The number of test samples whose text also occurs in training."""
        return self.test.count_shared_texts(self.train)

    @property
    def _skipped(self) -> dict[str, list[str]]:
        return {reason: names for reason, names in self.index.skipped.items() if names}

    def to_summary(self) -> dict[str, Any]:
        """Return the `dataset` field of a record."""
        splits = {"train": self.train, "test": self.test}
        return {
            "name": self.name,
            "title": self.index.title,
            **{
                split: {"writers": len(images.writers), "items": len(images), "hash": images.digest}
                for split, images in splits.items()
            },
            "alphabet": self.train.alphabet,
            "transcriptions": self.index.transcriptions,
            "text_overlap": self.text_overlap,
            "skipped": {reason: len(names) for reason, names in self._skipped.items()},
            # These keys are absent by default, since the summary is hashed into a run's name.
            **({"test_style_seen": True} if self.is_test_style_seen else {}),
            **({"writer_from": "page"} if self.index.are_writers_pages else {}),
        }

    def describe(self) -> str:
        unit = "words" if self.test and self.test.is_word_level else "lines"
        train, test = (
            f"{len(image_set.writers):,} writer{'s' * (len(image_set.writers) != 1)} with "
            f"{len(image_set):,} {unit}"
            for image_set in (self.train, self.test)
        )
        notes = [format_skipped(reason, names) for reason, names in self._skipped.items()]
        summary = f"{self.index.title}: {train} to train on, {test} to test on."
        return "\n  ".join([summary, *notes, *self.split_warnings])


def _check_writers_disjoint(entries: Sequence[SampleInfo]) -> None:
    train_ids, test_ids = (
        {entry.writer for entry in entries if entry.split == split} for split in _SPLITS
    )
    if shared_ids := sorted(train_ids & test_ids):
        raise InputError(
            "These writers are in both the training and the test split: "
            f"{format_truncated_list(shared_ids)}. Test writers must be unseen, so put each "
            "writer in one split, or give only the training split's directory or file, which is "
            "then divided by writer. If these are directories of one person's writing, add "
            "--writer-from single."
        )
    if collisions := find_colliding_ids(train_ids, test_ids):
        pairs = format_truncated_list(f"{train!r} and {test!r}" for train, test in collisions)
        raise InputError(
            f"These training and test writer IDs are ambiguous: {pairs}. Use one spelling and one "
            "split for one person, or clearly different IDs for different people."
        )


def build_version_1_train_set(samples: Iterable[Sample]) -> ImageSet:
    """Return what release 0.1.0 trained on. `samples` must include `blank_train_samples`."""
    return ImageSet(sample for sample in ImageSet(samples).to_version_1() if not sample.blank)


def _find_training_copies(test_set: ImageSet, train_set: ImageSet) -> set[Sample]:
    # Punctuation marks have no perceptual hash, so identical files are matched separately.
    pixel_digests = {sample.pixel_digest for sample in train_set}
    identical = (sample for sample in test_set if sample.pixel_digest in pixel_digests)
    return {*identical, *find_copies(test_set, concatenate_hashes(train_set))}


def select_test_writers(writers: Collection[str]) -> set[str]:
    """Return 20% of `writers`, and at least one if there are several."""
    test_count = max(round(TEST_FRACTION * len(writers)), len(writers) > 1)
    return select_held_out_writers(writers, test_count)


def split_by_writer(entries: Sequence[SampleInfo]) -> list[SampleInfo]:
    """Assign the writers of `select_test_writers` to the test split."""
    test_writers = select_test_writers({entry.writer for entry in entries})
    return [
        replace(entry, split="test" if entry.writer in test_writers else "train")
        for entry in entries
    ]


def find_file(root: Path | None, pattern: str, dataset_title: str, hint: str) -> Path:
    """Return the only file under `root` whose path ends in the glob `pattern`.

    Otherwise raise InputError. `hint` is a sentence that says how to obtain the dataset.
    """
    if root is None:
        raise InputError(f"{dataset_title} is not shipped with htgbench. {hint}")
    matches = [path for path in list_files(root) if path.absolute().match(pattern)]
    if not matches:
        raise InputError(f"{dataset_title}'s {pattern} was not found under {root}. {hint}")
    if len(matches) > 1:
        raise InputError(
            f"Several files match {pattern}: {format_truncated_list(matches, 2)}. Give the "
            "directory of one as --data-root."
        )
    return matches[0]


def index_by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Return `paths` by stem. Raise InputError if two have one stem but different contents."""
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        first = paths_by_stem.setdefault(path.stem, path)
        if first != path and not filecmp.cmp(first, path, shallow=False):
            raise InputError(
                f"{first} and {path} have the same name but differ. "
                "Give a directory that contains only one of them."
            )
    return paths_by_stem
