"""What a checkpoint stores about its training sets, so that leaks into a test set are detected."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bench.data.duplicates import concatenate_hashes
from bench.data.samples import ImageSet, Sample
from bench.support.hashing import compute_digest
from metrics.near_duplicates.perceptual_hash import HASH_DTYPE


@dataclass(frozen=True)
class TrainingSetInfo:
    dataset: str | None
    """The `Dataset.corpus` that the writer IDs belong to, or None for an unnamed dataset."""
    digest: str
    writers: tuple[str, ...]
    perceptual_hashes: bytes = field(repr=False)
    """The samples' concatenated hashes. The header stores them in Base64."""

    def __post_init__(self) -> None:
        if len(self.perceptual_hashes) % HASH_DTYPE.itemsize:
            raise ValueError("perceptual_hashes is truncated")

    @classmethod
    def from_image_set(cls, train_set: ImageSet, corpus: str | None) -> "TrainingSetInfo":
        hashes = concatenate_hashes(train_set)
        return cls(corpus, train_set.digest, tuple(train_set.writers), hashes)


def compute_fingerprint(writer_id: str, sample: Sample) -> str:
    """Return an entry of `trained_on`. It depends on the preprocessing version of `sample`."""
    return compute_digest(writer_id, sample.ink_digest)[:12]


def compute_fingerprints(samples: Iterable[Sample]) -> frozenset[str]:
    return frozenset(compute_fingerprint(sample.writer, sample) for sample in samples)
