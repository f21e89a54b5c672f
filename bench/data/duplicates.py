"""Finding images that are copies of others, also after resizing, padding or JPEG compression."""

from bench.data.samples import ImageSet, Sample
from metrics.near_duplicates.perceptual_hash import find_near_duplicates


def concatenate_hashes(image_set: ImageSet) -> bytes:
    return b"".join(sample.perceptual_hash for sample in image_set)


def find_copies(image_set: ImageSet, reference_hashes: bytes) -> list[Sample]:
    """Return the samples of `image_set` that match one of the concatenated `reference_hashes`."""
    is_copy = find_near_duplicates(concatenate_hashes(image_set), reference_hashes)
    return [sample for sample, matches in zip(image_set, is_copy, strict=True) if matches]
