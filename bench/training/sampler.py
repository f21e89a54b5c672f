"""Deterministic batch sampling, and statistics of a training set."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image

from bench.data.samples import ImageSet
from bench.data.writer_ids import select_held_out_writers
from bench.support.errors import InputError
from bench.support.hashing import create_rng
from bench.training.preprocessing import ImageLoader, load_ink_crop
from diffbrush.core.contracts import Batch, DataSummary


def exclude_held_out_writers(train_set: ImageSet, holdout_count: int) -> ImageSet:
    """Drop the `holdout_count` writers with the lowest ID hashes, whatever the seed or method."""
    if holdout_count >= len(train_set.writers):
        raise InputError(
            f"--hold-out={holdout_count} must be less than the number of training writers "
            f"({len(train_set.writers)})."
        )
    held_out = select_held_out_writers(train_set.writers, holdout_count)
    return ImageSet(sample for sample in train_set if sample.writer not in held_out)


def compute_aspect_limit(aspects: list[float]) -> float:
    """Return the 95th percentile. Squeezing the wider images costs less than padding all others."""
    return float(np.quantile(aspects, 0.95))


def summarize_train_set(train_set: ImageSet, *, trimmed: bool = False) -> DataSummary:
    """If `trimmed`, aspect ratios are measured on the ink's bounding boxes."""
    aspects = [sample.ink_aspect if trimmed else sample.aspect for sample in train_set]
    return DataSummary(
        alphabet=train_set.alphabet,
        writers=len(train_set.by_writer),
        lines=len(train_set),
        aspect=compute_aspect_limit(aspects),
        characters=max(map(len, train_set.texts)),
    )


@dataclass(frozen=True)
class TrainingSample:
    image: Image
    encoded: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """This sample's rows of the output of `Model.encode`."""


class BatchSampler:
    """Builds each batch as a pure function of the seed and the step.

    `load_sample` and `load_reference` map an index of `train_set` to that sample as a training
    target and as a style reference. `oversampling` is the threshold of `compute_repeat_factors`.
    """

    def __init__(
        self,
        train_set: ImageSet,
        load_sample: Callable[[int], TrainingSample],
        load_reference: Callable[[int], Image],
        oversampling: float = 0,
    ) -> None:
        self.load_sample, self._load_reference = load_sample, load_reference
        self.texts = train_set.texts
        self._text_lengths = np.array([len(text) for text in self.texts])
        # An `ImageSet` stores each writer's samples contiguously.
        self._writer_sizes = np.array([len(samples) for samples in train_set.by_writer.values()])
        self._writer_starts = self._writer_sizes.cumsum() - self._writer_sizes
        self._writers = np.repeat(np.arange(len(self._writer_sizes)), self._writer_sizes)
        repeat_factors = compute_repeat_factors(self.texts, oversampling)
        self._epoch_indices = np.repeat(np.arange(len(train_set)), repeat_factors)

    @classmethod
    def from_image_set(
        cls,
        train_set: ImageSet,
        height: int,
        image_loader: ImageLoader = load_ink_crop,
    ) -> "BatchSampler":
        """Return a sampler that loads each image on first use, and keeps it in memory."""
        load_image = cache(lambda index: image_loader(train_set.samples[index], height))
        return cls(train_set, lambda index: TrainingSample(load_image(index)), load_image)

    def get_batch(
        self,
        step: int,
        batch_size: int,
        seed: int,
        micro_batch: slice = slice(None),
        *,
        shots: int = 1,
        max_text_length: int | None = None,
    ) -> Batch:
        """Return the `micro_batch` slice of the global batch of `step`.

        Each sample gets `shots` references: other samples by its writer, if there are any.
        """
        candidates = self._filter_by_text_length(max_text_length)
        positions = range(step * batch_size, (step + 1) * batch_size)
        epoch_offsets = (divmod(position, len(candidates)) for position in positions)
        order = [_permute_epoch(len(candidates), seed, epoch)[i] for epoch, i in epoch_offsets]
        indices = candidates[order]
        writers = self._writers[indices]
        starts, sizes = self._writer_starts[writers], self._writer_sizes[writers]
        rng = create_rng("references", seed, step)

        def sample_references() -> NDArray[np.int64]:
            return starts + (indices - starts + rng.integers(1, np.maximum(sizes, 2))) % sizes

        # In this order of draws, `shots` affects neither the first reference nor the seeds.
        first_references, seeds = sample_references(), rng.integers(2**62, size=batch_size)
        other_references = [sample_references() for _ in range(shots - 1)]
        reference_rows = np.column_stack([first_references, *other_references])[micro_batch]
        samples = [self.load_sample(index) for index in indices[micro_batch].tolist()]
        return Batch(
            images=[sample.image for sample in samples],
            texts=[self.texts[index] for index in indices[micro_batch]],
            writers=writers[micro_batch].tolist(),
            references=[list(map(self._load_reference, row)) for row in reference_rows.tolist()],
            seeds=seeds[micro_batch].tolist(),
            encoded={
                name: torch.from_numpy(np.array([sample.encoded[name] for sample in samples]))
                for name in samples[0].encoded
            },
        )

    def _filter_by_text_length(self, max_length: int | None) -> NDArray[np.int64]:
        """Return an epoch's indices of texts up to `max_length`, or else of the shortest texts."""
        if max_length is None:
            return self._epoch_indices
        lengths = self._text_lengths[self._epoch_indices]
        return self._epoch_indices[lengths <= max(max_length, lengths.min())]


def compute_repeat_factors(texts: Sequence[str], threshold: float) -> list[int]:
    """Return how often each text occurs in an epoch (repeat factor sampling, Gupta et al., 2019).

    The factor is sqrt(threshold / f), rounded and at least 1, where f is the fraction of texts
    that contain the text's rarest character.
    """
    text_counts = Counter(character for text in texts for character in set(text))
    min_counts = (min(map(text_counts.__getitem__, text), default=len(texts)) for text in texts)
    return [max(1, round(math.sqrt(threshold * len(texts) / count))) for count in min_counts]


@lru_cache(maxsize=2)
def _permute_epoch(sample_count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return create_rng("order", seed, epoch).permutation(sample_count)
