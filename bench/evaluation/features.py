"""Feature extraction, cached per image, transform, weights and precision."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from PIL.Image import Image

from bench.data.samples import ImageSet, Sample
from bench.evaluation.backbones import BACKBONES, BackboneWeights
from bench.evaluation.row_store import RowRequest, RowStore
from bench.support.array_cache import ArrayCache
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.support.hashing import compute_digest, create_rng
from bench.support.worker_pool import map_in_workers
from metrics.features import Array, Features
from metrics.preprocessing.transforms import Transform

FEATURE_VERSION = 2
"""Increment it with any change to a transform or a backbone that affects the features."""


@dataclass(frozen=True)
class SeededSample:
    """A sample with the seed of its random transforms."""

    sample: Sample
    seed: int
    copy_index: int
    """Counts from 1 among the samples with the same ink, so that each copy gets another crop."""

    def apply_transform(self, transform: Transform) -> Array:
        return transform.function(self.load_input(transform), self.create_rng())

    def load_input(self, transform: Transform) -> Image:
        """Return the first argument of `transform.function`."""
        return self.sample.load_ink() if transform.uses_preprocessing else self.sample.load_image()

    def create_rng(self) -> np.random.Generator:
        return create_rng(self.seed, self.sample.ink_digest, self.copy_index)

    def get_cache_key(self, transform: Transform) -> str:
        key = self.sample.ink_digest if transform.uses_preprocessing else self.sample.pixel_digest
        return compute_digest(key, self.seed, self.copy_index) if transform.is_seeded else key


def seed_samples(image_set: ImageSet, seed: int) -> list[SeededSample]:
    copy_counts: Counter[str] = Counter()
    samples = []
    for sample in image_set:
        copy_counts[sample.ink_digest] += 1
        samples.append(SeededSample(sample, seed, copy_counts[sample.ink_digest]))
    return samples


def transform_samples(samples: Sequence[SeededSample], transform: Transform) -> list[Array]:
    return list(map_in_workers(lambda sample: sample.apply_transform(transform), samples))


class FeatureExtractor:
    """Runs the backbones in `weights`. It builds a network only if a row is not in the cache."""

    def __init__(
        self,
        weights: Mapping[str, BackboneWeights],
        device_context: DeviceContext,
        seed: int,
        row_store: RowStore | None = None,
    ) -> None:
        self._weights, self.device_context, self.seed = weights, device_context, seed
        self._row_store = row_store or RowStore()
        self._get_network = cache(lambda role: weights[role].build_network(device_context))
        # Consecutive metrics share a generated and a real set. More would not fit in memory.
        self.extract = lru_cache(maxsize=2)(self._extract)

    def compute_logits(self, features: Features) -> Features:
        """Apply Inception's classifier to its pooled `features`."""
        weight = ArrayCache("classes", self._weights["inception"].label).get_or_compute(
            lambda: self._get_network("inception").classifier_weight
        )
        return Features(features.values @ weight.T, features.writers)

    def _extract(self, role: str, image_set: ImageSet, transform: Transform) -> Features:
        """Return the output of the backbone `role` for each sample. TrOCR's rows are texts."""
        weights, device_context = self._weights[role], self.device_context

        def run_backbone(images: list[Array]) -> Array:
            network = self._get_network(role)
            with device_context.disable_autocast_and_tf32():
                rows = np.asarray(network(images))
            if rows.dtype.kind == "f" and not np.isfinite(rows).all():
                raise InputError(
                    f"The weights {weights.path} give features that are not finite. Check the file."
                )
            return rows

        samples = seed_samples(image_set, self.seed)
        # Networks batch images of equal shape, so sorting by width fills the batches.
        sorted_samples = sorted(samples, key=lambda seeded: seeded.sample.ink_aspect)
        request = RowRequest(
            (FEATURE_VERSION, role, weights.label, transform.id, device_context.precision),
            {sample.get_cache_key(transform): sample for sample in sorted_samples},
            lambda sample: sample.apply_transform(transform),
            run_backbone,
            batch_size=BACKBONES[role].cache_batch_size,
            description=BACKBONES[role].description,
            distributed=device_context.distributed,
        )
        rows = self._row_store.get_rows(request)
        values = np.array([rows[sample.get_cache_key(transform)] for sample in samples])
        return attach_writers(values, image_set)


def attach_writers(values: Array, image_set: ImageSet) -> Features:
    """Label `values`, which has one row for each sample of `image_set`, with the writers."""
    return Features(values, np.array([sample.writer for sample in image_set]))


def to_sample_rows(image_set: ImageSet) -> Features:
    """Return the samples themselves as rows, so that they can be split before any network runs."""
    return attach_writers(np.fromiter(image_set, object), image_set)
