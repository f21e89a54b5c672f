"""Checks that a checkpoint was trained on neither the test images nor their writers."""

from collections.abc import Sequence
from functools import lru_cache

from bench.data.dataset import Dataset
from bench.data.duplicates import find_copies
from bench.data.samples import ImageSet, Sample
from bench.data.writer_ids import find_colliding_ids, list_id_spellings
from bench.support.errors import InputError, format_truncated_list
from bench.support.logging import logger
from bench.training.checkpoint import Checkpoint
from bench.training.provenance import TrainingSetInfo, compute_fingerprint, compute_fingerprints

_HINT = "Test writers must be unseen, so score it on the split that it was trained with."


def check_test_leaks(
    checkpoint: Checkpoint, dataset: Dataset, *, different_writers: bool = False
) -> list[str]:
    """Raise InputError if `dataset.test` leaks into training. Return warnings for the record."""
    if trained_samples := find_trained_samples(checkpoint, dataset.test):
        if dataset.is_test_style_seen:
            names = format_truncated_list((sample.name for sample in trained_samples), 3)
            raise InputError(
                f"{checkpoint.path} was trained on {len(trained_samples):,} of the test lines: "
                f"{names}. Score it on other lines, or train it again on this dataset's split."
            )
        writers = format_truncated_list(sorted({sample.writer for sample in trained_samples}))
        raise InputError(
            f"{checkpoint.path} was trained on lines by these test writers: {writers}. {_HINT}"
        )
    for info in checkpoint.training_sets:
        if copies := _find_copies(info, dataset.test):
            names = format_truncated_list((sample.name for sample in copies), 3)
            raise InputError(
                f"{len(copies):,} test images are copies of images that {checkpoint.path} was "
                f"trained on: {names}. Remove them and their writers from the test set."
            )
    warnings = [
        warning
        for info in checkpoint.training_sets
        for warning in _check_writer_ids(checkpoint, info, dataset, different_writers)
    ]
    if checkpoint.legacy_fingerprints and (
        unknown := checkpoint.legacy_fingerprints
        - compute_fingerprints(dataset.train.to_version_1())
    ):
        warnings.append(
            f"The checkpoint stores no writer IDs for {len(unknown):,} training images that are "
            "not in this dataset, so the test set was checked only for exact copies of them. "
            "Repeating its `train` command adds the IDs without training again."
        )
    return warnings


def restore_checkpoint_split(dataset: Dataset, checkpoints: Sequence[Checkpoint]) -> Dataset:
    """Return `dataset` in release 0.1.0's default split, if only that suits `checkpoints`."""
    if not (index := dataset.index.previous_split):
        return dataset
    previous_writers = {entry.writer for entry in index.entries if entry.split == "test"}
    trained_writers = {
        sample.writer
        for checkpoint in checkpoints
        for sample in find_trained_samples(checkpoint, dataset.test)
    }
    if not (trained_writers and previous_writers and trained_writers.isdisjoint(previous_writers)):
        return dataset
    previous = Dataset.from_index(dataset.name, index, dataset.corpus)
    logger.warning(
        "The checkpoint was trained on lines that are now held out by default, so its own split "
        f"is kept. {previous.describe()}"
    )
    return previous


def find_trained_samples(checkpoint: Checkpoint, image_set: ImageSet) -> list[Sample]:
    """Return the samples whose writer and exact ink are in the checkpoint's `trained_on`."""
    matched_paths = {
        sample.path
        for sample in image_set
        if compute_fingerprint(sample.writer, sample) in checkpoint.trained_on
    }
    if checkpoint.legacy_fingerprints:
        matched_paths |= {
            sample.path
            for writer_id, samples in image_set.to_version_1().by_writer.items()
            for id_variant in list_id_spellings(writer_id)
            for sample in samples
            if compute_fingerprint(id_variant, sample) in checkpoint.legacy_fingerprints
        }
    return [sample for sample in image_set if sample.path in matched_paths]


def select_unseen_samples(checkpoints: Sequence[Checkpoint], dataset: Dataset) -> ImageSet:
    """Return the part of `dataset.train` on which every checkpoint can be tested."""
    train_set = dataset.train
    seen_writers = {
        sample.writer
        for checkpoint in checkpoints
        for sample in find_trained_samples(checkpoint, train_set)
    }
    training_sets = {info for checkpoint in checkpoints for info in checkpoint.training_sets}
    for info in training_sets:
        seen_writers |= {test_id for _, test_id in _find_collisions(info, dataset, train_set)}
    unseen = ImageSet(sample for sample in train_set if sample.writer not in seen_writers)
    copies = {sample for info in training_sets for sample in _find_copies(info, unseen)}
    return ImageSet(sample for sample in unseen if sample not in copies)


def _check_writer_ids(
    checkpoint: Checkpoint, info: TrainingSetInfo, dataset: Dataset, different_writers: bool
) -> list[str]:
    collisions = _find_collisions(info, dataset, dataset.test)
    if not collisions or dataset.is_test_style_seen:  # The record then states the overlap.
        return []
    writers = format_truncated_list(
        test_id if test_id == train_id else f"{test_id} (as {train_id})"
        for train_id, test_id in collisions
    )
    # An unnamed dataset is identified by the training images that it contains.
    is_same_dataset = bool(info.dataset and dataset.corpus) or not set(info.writers).isdisjoint(
        sample.writer for sample in find_trained_samples(checkpoint, dataset.train)
    )
    if is_same_dataset:
        raise InputError(
            f"{checkpoint.path} was trained on lines by these test writers of the same dataset: "
            f"{writers}. {_HINT}"
        )
    if not different_writers:
        raise InputError(
            f"{checkpoint.path} was trained on lines by these test writers, according to their "
            f"IDs: {writers}. {_HINT} If they are different people, add --different-writers."
        )
    return [
        "These test writers share an ID with a training writer, and --different-writers declares "
        f"them different people: {writers}."
    ]


def _find_collisions(
    info: TrainingSetInfo, dataset: Dataset, image_set: ImageSet
) -> list[tuple[str, str]]:
    if info.dataset and dataset.corpus and info.dataset != dataset.corpus:
        return []
    return find_colliding_ids(info.writers, image_set.writers)


# `compare` repeats this search for every checkpoint of a training directory.
@lru_cache(maxsize=4)
def _find_copies(info: TrainingSetInfo, image_set: ImageSet) -> list[Sample]:
    return find_copies(image_set, info.perceptual_hashes)
