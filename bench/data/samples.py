"""Labeled images (`SampleInfo`, `Sample`) and sets of them (`ImageSet`)."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from itertools import chain, zip_longest
from pathlib import Path

from PIL import Image

from bench.data.image_io import open_image
from bench.data.measurements import (
    PREPROCESSORS,
    Measurements,
    compute_image_digest,
    measure_image,
    measure_images,
)
from bench.support.cache import get_cache_root
from bench.support.errors import CorruptFileError, InputError, format_truncated_list
from bench.support.hashing import compute_digest, create_rng
from metrics.preprocessing import pipeline
from metrics.preprocessing.pipeline import PreprocessedImage, preprocess_image

MAX_TEXT_LENGTH = 1000
# The reference programs' transforms pad an image to a square, or scale it up to a fixed height.
MAX_IMAGE_HEIGHT = 9000
MAX_ASPECT_RATIO = 2000

_MAX_WORD_LENGTH = 40
_MAX_WIDE_CHARACTERS_PER_WORD = 4
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


def clean_text(text: str) -> str:
    """Normalize `text` to NFC, drop invisible characters and collapse whitespace."""
    text = text.encode(errors="backslashreplace").decode()  # A directory name may not be Unicode.
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE_CHARACTERS)).split())


def format_skipped(reason: str, names: Sequence[str]) -> str:
    return f"Skipped {len(names):,} ({reason}): {format_truncated_list(names, 3)}."


def _is_word(text: str) -> bool:
    # A line of Chinese has no spaces either, so wide characters have a lower limit.
    wide_count = sum(unicodedata.east_asian_width(character) == "W" for character in text)
    is_short = len(text) <= _MAX_WORD_LENGTH and wide_count <= _MAX_WIDE_CHARACTERS_PER_WORD
    return is_short and " " not in text


@dataclass(frozen=True)
class SampleInfo:
    """The path and labels of an image that may not have been read. An unknown label is empty."""

    path: Path
    writer: str = ""
    text: str = ""
    split: str = ""
    reference: Path | None = None
    """The style reference of a generated image."""
    in_memory_image: Image.Image | None = field(default=None, compare=False, repr=False)
    """The image, if it has no file. `path` is then only a name."""
    is_known_line: bool = field(default=False, compare=False, repr=False)
    """True for a line cut from a page, in which parts of its neighbours do not indicate a page."""
    source_name: str = field(default="", compare=False, repr=False)
    """Where the user finds the line, if `path` is in the cache."""

    def load_image(self) -> Image.Image:
        return self.in_memory_image or open_image(self.path)

    def load_preprocessed(self) -> PreprocessedImage:
        """Load and preprocess the image."""
        return preprocess_image(self.load_image())


@dataclass(frozen=True, kw_only=True)
class Sample(Measurements, SampleInfo):
    """A `SampleInfo` with the measurements of its image. The pixels are not kept."""

    @classmethod
    def from_entry(
        cls, entry: SampleInfo, preprocessing_version: int = pipeline.VERSION
    ) -> "Sample":
        return cls.from_parts(entry, measure_image(_load_line_image(entry), preprocessing_version))

    @classmethod
    def from_parts(cls, entry: SampleInfo, measurements: Measurements) -> "Sample":
        labels = {label.name: getattr(entry, label.name) for label in fields(SampleInfo)}
        return cls(**labels, **vars(measurements))

    def load_image(self) -> Image.Image:
        """Load the image. Raise InputError if its pixels have changed since it was measured."""
        image = self.in_memory_image or open_image(self.path, verify=False)
        # Otherwise the new image's results would be cached under the old image's key.
        if compute_image_digest(image) != self.pixel_digest:
            raise InputError(
                f"{self.path} changed while in use. Wait until it is written, and try again."
            )
        return image

    def load_preprocessed(self) -> PreprocessedImage:
        cached = self.cached_image and self.cached_image.read_image()
        return cached or PREPROCESSORS[self.preprocessing_version](self.load_image())

    def load_ink(self) -> Image.Image:
        """Return `crop_to_ink` of the image, whichever preprocessing version measured it."""
        if self.preprocessing_version == pipeline.VERSION:
            return self.load_preprocessed().crop()
        return preprocess_image(self.load_image()).crop()

    @property
    def name(self) -> str:
        """`source_name` or the last two components of `path`, for messages."""
        return self.source_name or "/".join(self.path.parts[-2:])


def _load_line_image(entry: SampleInfo) -> Image.Image:
    try:
        image = entry.load_image()
    except CorruptFileError:
        if entry.path.exists() or get_cache_root().resolve() not in entry.path.resolve().parents:
            raise
        raise CorruptFileError(
            f"The image {entry.path} is no longer in the cache. To restore it, run `htgbench "
            "convert dataset` on the pages, Parquet files or dataset that it came from."
        ) from None
    if image.height > MAX_IMAGE_HEIGHT or image.width > MAX_ASPECT_RATIO * image.height:
        raise InputError(
            f"The image {entry.path} is {image.width:,}x{image.height:,}, and the limits are a "
            f"height of {MAX_IMAGE_HEIGHT:,} and an aspect ratio of {MAX_ASPECT_RATIO:,}. Crop it "
            "to one line."
        )
    return image


def _are_all_files(entries: Iterable[SampleInfo]) -> bool:
    return all(entry.in_memory_image is None for entry in entries)


def load_samples(
    entries: Sequence[SampleInfo], *, cache_images: bool = True
) -> tuple[list[Sample], dict[Path, InputError]]:
    """Read every image. Return the readable samples in order, and the other paths' errors.

    `cache_images` allows `measure_images` to write images to disk, unless any is in memory.
    """
    for entry in entries:
        if len(entry.text) > MAX_TEXT_LENGTH:
            raise InputError(
                f"The text of {entry.source_name or entry.path} has over {MAX_TEXT_LENGTH:,} "
                "characters; expected one line per image."
            )
    samples, errors = [], {}
    images = [(partial(_load_line_image, entry), None) for entry in entries]
    cache_images = cache_images and _are_all_files(entries)
    results = measure_images(images, pipeline.VERSION, cache_images=cache_images)
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, InputError):
            name = entry.source_name or str(entry.path)
            errors[entry.path] = type(result)(str(result).replace(str(entry.path), name))
        else:
            samples.append(Sample.from_parts(entry, result))
    return samples, dict(sorted(errors.items()))


class ImageSet:
    """Samples in an order that depends on their content, and not on their file names."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = sorted(
            samples, key=lambda sample: (sample.writer, sample.ink_digest, sample.text)
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @cached_property
    def digest(self) -> str:
        return compute_digest(
            [(sample.writer, sample.text, sample.pixel_digest) for sample in self]
        )

    def to_version_1(self) -> "ImageSet":
        """Return the set with the order and `digest` that preprocessing version 1 gives it."""
        return self._version_1

    def to_current_version(self) -> "ImageSet":
        """Undo `to_version_1`."""
        return self._remeasure(pipeline.VERSION)

    @cached_property
    def _version_1(self) -> "ImageSet":
        return self._remeasure(1)

    def _remeasure(self, preprocessing_version: int) -> "ImageSet":
        if all(sample.preprocessing_version == preprocessing_version for sample in self):
            return self
        images = [(sample.load_image, sample.pixel_digest) for sample in self]
        results = measure_images(images, preprocessing_version, cache_images=_are_all_files(self))
        samples = []
        for sample, result in zip(self, results, strict=True):
            if isinstance(result, InputError):
                raise result
            samples.append(Sample.from_parts(sample, result))
        return ImageSet(samples)

    @cached_property
    def by_writer(self) -> dict[str, list[Sample]]:
        groups = defaultdict(list)
        for sample in self:
            groups[sample.writer].append(sample)
        return dict(groups)

    @property
    def writers(self) -> list[str]:
        """The sorted writer IDs. The list is empty if the samples have none."""
        return [writer for writer in self.by_writer if writer]

    @property
    def texts(self) -> list[str]:
        return [sample.text for sample in self]

    @property
    def alphabet(self) -> str:
        """The sorted characters of the texts, always including the space."""
        return "".join(sorted(set(" ").union(*self.texts)))

    @property
    def is_word_level(self) -> bool:
        """Whether at least 90% of the texts are single words. A few IAM words contain a space."""
        return sum(map(_is_word, self.texts)) >= 0.9 * len(self)

    def count_shared_texts(self, other: "ImageSet") -> int:
        """Count the samples whose text also occurs in `other`."""
        other_texts = set(other.texts)
        return sum(text in other_texts for text in self.texts)

    def shuffle_across_writers(self, seed: int) -> list[Sample]:
        """Return the samples in random round-robin order: one per writer, then a second, etc."""
        rng = create_rng("shuffle", seed)
        groups = [
            [samples[index] for index in rng.permutation(len(samples))]
            for samples in self.by_writer.values()
        ]
        rounds = zip_longest(*(groups[index] for index in rng.permutation(len(groups))))
        return [sample for sample in chain.from_iterable(rounds) if sample]

    def select_subset(self, max_count: int | None, seed: int) -> "ImageSet":
        """Return up to `max_count` samples, spread evenly over the writers."""
        return ImageSet(self.shuffle_across_writers(seed)[:max_count])

    def resample_to_count(self, count: int, seed: int) -> "ImageSet":
        """Return exactly `count` samples: whole repetitions of the set, and a random remainder."""
        repeat_count, remainder = divmod(count, len(self))
        return ImageSet(self.samples * repeat_count + self.shuffle_across_writers(seed)[:remainder])
