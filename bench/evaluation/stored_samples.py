"""The samples that `Evaluator` accumulates: labels and measurements, without decoded pixels."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from PIL import Image

from bench.data.padding import has_constant_border
from bench.data.samples import ImageSet, Sample, SampleInfo
from bench.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class StoredSample(Sample):
    has_file: bool
    """Whether `path` names a file, and not a position in a batch."""
    has_border: bool
    """Whether the image has a constant border that may be padding."""
    png: bytes | None = field(compare=False, repr=False)
    """The image, if a metric needs it after `Evaluator.update`."""
    version_1: "StoredSample | None" = field(compare=False, repr=False)
    """The sample as preprocessing version 1 measures it, if the protocol needs that."""

    def load_image(self) -> Image.Image:
        if self.png is None:
            raise InputError(
                f"The features of {self.path} do not match this evaluation's weights, and its "
                "image was not kept. Give every rank the same arguments and HTGBENCH_CACHE."
            )
        return Image.open(io.BytesIO(self.png)).copy()


class StoredImageSet(ImageSet):
    def to_version_1(self) -> ImageSet:
        samples = cast(list[StoredSample], self.samples)
        return ImageSet(sample.version_1 or sample for sample in samples)


def store_samples(
    entries: list[SampleInfo], batch: ImageSet, *, keeps_images: bool, needs_version_1: bool
) -> list[StoredSample]:
    """Return the samples of `batch` in the order of `entries`, from which it was loaded."""

    def store_sample(
        sample: Sample, has_border: bool, png: bytes | None, version_1: StoredSample | None
    ) -> StoredSample:
        has_file = sample.in_memory_image is None
        fields: dict[str, Any] = vars(sample) | {"in_memory_image": None}
        return StoredSample(
            **fields, has_file=has_file, has_border=has_border, png=png, version_1=version_1
        )

    def index_samples(image_set: ImageSet) -> dict[tuple[Path, str, str], Sample]:
        return {(sample.path, sample.writer, sample.text): sample for sample in image_set}

    current = index_samples(batch)
    previous = index_samples(batch.to_version_1()) if needs_version_1 else {}
    samples = []
    for entry in entries:
        key = entry.path, entry.writer, entry.text
        image = current[key].load_image()
        has_border, png = has_constant_border(image), _encode_png(image) if keeps_images else None
        version_1 = store_sample(previous[key], has_border, png, None) if previous else None
        samples.append(store_sample(current[key], has_border, png, version_1))
    return samples


def _encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
