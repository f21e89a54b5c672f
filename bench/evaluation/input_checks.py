"""Warnings about properties of the image sets that can distort the scores."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np

from bench.data.padding import has_constant_border
from bench.data.samples import ImageSet, Sample, SampleInfo, load_samples
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.protocols import EvaluationProtocol
from bench.evaluation.stored_samples import StoredSample
from bench.support.errors import format_truncated_list
from metrics.features import Array
from metrics.near_duplicates.thumbnails import (
    compute_max_correlations,
    compute_paired_correlations,
    is_near_duplicate,
)

MAX_TEXT_OVERLAP = 0.1
"""The fraction of a recogniser's test texts that may be in its training set without a warning."""

_PADDING_SAMPLE_COUNT = 32
_SMALL_IMAGE_COUNT = 100
_SMALL_WRITER_COUNT = 10
_MAX_HEIGHT_RATIO = 1.25
_MAX_MARGIN_DIFFERENCE = 0.1
_MAX_BACKGROUND_DIFFERENCE = 24  # grey levels


def iter_input_warnings(
    metric_inputs: Mapping[str, MetricInputs], protocol: EvaluationProtocol
) -> Iterator[str]:
    """Check each distinct pair of a generated and a real set. A warning may repeat."""
    distinct_inputs = {
        (inputs.generated.digest, inputs.real.digest): inputs for inputs in metric_inputs.values()
    }
    if any(map(protocol.uses_raw_images, metric_inputs)):
        format_checks = _check_polarity, _check_heights, _check_padding
    else:
        format_checks = _check_pages, _check_heights, _check_backgrounds
    for check in (_check_blanks, _check_copies, *format_checks, _check_writers, _check_sample_size):
        warnings = chain.from_iterable(map(check, distinct_inputs.values()))
        # These describe the generator's output format, which all of its sets share.
        is_reported_once = check in (_check_heights, _check_padding, _check_backgrounds)
        yield from islice(warnings, 1 if is_reported_once else None)


def iter_border_warnings(generated: ImageSet) -> Iterator[str]:
    """Warn about possible padding: that of files, and borders that a generator could draw."""

    def has_border(sample: Sample) -> bool:
        if isinstance(sample, StoredSample):
            return sample.has_border
        return has_constant_border(sample.load_image())

    samples = generated.shuffle_across_writers(0)[:_PADDING_SAMPLE_COUNT]
    if names := [sample.name for sample in samples if has_border(sample)]:
        yield (
            f"{len(names)} of {len(samples)} sampled generated images have a constant black or "
            f"gray border, which changes the scores: {format_truncated_list(names, 3)}. If it is "
            "the padding of a batch, crop each image, or give `widths` and `heights`."
        )


def _find_exact_copies(image_set: ImageSet, others: ImageSet) -> list[str]:
    """Return the names of the samples whose ink is also in `others`, pixel for pixel."""
    ink_digests = {sample.ink_digest for sample in others if not sample.blank}
    return [sample.name for sample in image_set if sample.ink_digest in ink_digests]


def _get_named_sets(inputs: MetricInputs) -> list[tuple[str, ImageSet]]:
    return [("generated", inputs.generated), ("real", inputs.real)]


def _check_blanks(inputs: MetricInputs) -> Iterator[str]:
    for kind, image_set in _get_named_sets(inputs):
        if names := [sample.name for sample in image_set if sample.blank]:
            yield (
                f"{len(names):,} of {len(image_set):,} {kind} images are blank: "
                f"{format_truncated_list(names, 3)}."
            )


def _check_copies(inputs: MetricInputs) -> Iterator[str]:
    generated, real = inputs.generated.samples, inputs.real.samples
    correlations = compute_max_correlations(_get_thumbnails(generated), _get_thumbnails(real))
    exact_copies = _find_exact_copies(inputs.generated, inputs.real)
    if names := list(dict.fromkeys(exact_copies + _find_near_duplicates(generated, correlations))):
        yield (
            f"{len(names):,} generated images are copies of real ones: "
            f"{format_truncated_list(names, 3)}."
        )

    paths = dict.fromkeys(sample.reference for sample in generated if sample.reference)
    references, errors = load_samples([SampleInfo(path) for path in paths], cache_images=False)
    if errors:
        yield (
            f"{len(errors):,} style references cannot be read, so copies of them are not detected: "
            f"{format_truncated_list([path.name for path in errors], 3)}."
        )
    by_path = {reference.path: reference for reference in references}
    pairs = {
        sample: by_path[sample.reference] for sample in generated if sample.reference in by_path
    }
    correlations = compute_paired_correlations(
        _get_thumbnails(list(pairs)), _get_thumbnails(list(pairs.values()))
    )
    if names := _find_near_duplicates(list(pairs), correlations):
        yield (
            f"{len(names):,} generated images repeat their own reference: "
            f"{format_truncated_list(names, 3)}."
        )
    # With a plan, the protocol determines whether the references are in the real set.
    if inputs.plan_hash is None and (
        names := _find_exact_copies(inputs.real, ImageSet(references))
    ):
        yield f"{len(names):,} real images were also style references, which rewards copying."


def _find_near_duplicates(samples: Sequence[Sample], correlations: Array) -> list[str]:
    return [
        sample.name
        for sample, correlation in zip(samples, correlations, strict=True)
        if is_near_duplicate(correlation, sample.ink_aspect)
    ]


def _get_thumbnails(samples: Sequence[Sample]) -> list[bytes]:
    return [sample.thumbnail for sample in samples]


def _check_polarity(inputs: MetricInputs) -> Iterator[str]:
    for kind, image_set in _get_named_sets(inputs):
        if names := [sample.name for sample in image_set if sample.inverted]:
            yield (
                f"{len(names):,} of {len(image_set):,} {kind} images have the wrong polarity, "
                f"light on dark: {format_truncated_list(names, 3)}. This protocol scores them as "
                "stored; `lines` corrects it."
            )


def _check_pages(inputs: MetricInputs) -> Iterator[str]:
    if names := [sample.name for sample in inputs.generated if sample.line_count > 1]:
        yield (
            f"{len(names):,} of {len(inputs.generated):,} generated images have several rows of "
            f"writing, and each is scored as one line: {format_truncated_list(names, 3)}."
        )


def _check_backgrounds(inputs: MetricInputs) -> Iterator[str]:
    generated_level = np.median([sample.background_level for sample in inputs.generated])
    real_level = np.median([sample.background_level for sample in inputs.real])
    if generated_level < real_level - _MAX_BACKGROUND_DIFFERENCE:
        yield (
            f"Generated backgrounds are darker than real ones: level {generated_level:.0f} against "
            f"{real_level:.0f}. Preprocessing whitens both, so only their noise affects the scores."
        )


def _check_heights(inputs: MetricInputs) -> Iterator[str]:
    generated, real = (
        np.median([(sample.size[1], sample.ink_height) for sample in image_set], axis=0)
        for image_set in (inputs.generated, inputs.real)
    )
    # If the image heights differ but the ink heights do not, the difference is padding.
    if (np.maximum(generated, real) > _MAX_HEIGHT_RATIO * np.minimum(generated, real)).all():
        yield (
            f"The sets differ in height: the median is {generated[0]:.0f} pixels for generated "
            f"images and {real[0]:.0f} for real ones. Resized to one height, they differ in "
            "sharpness, which affects the scores."
        )


def _check_padding(inputs: MetricInputs) -> Iterator[str]:
    generated_margin = np.mean([sample.margin for sample in inputs.generated])
    real_margin = np.mean([sample.margin for sample in inputs.real])
    if abs(generated_margin - real_margin) > _MAX_MARGIN_DIFFERENCE:
        yield (
            f"The sets differ in padding: blank margins are {generated_margin:.0%} of a generated "
            f"image and {real_margin:.0%} of a real one. This protocol keeps them, so they affect "
            "the scores; `lines` crops them."
        )


def _check_writers(inputs: MetricInputs) -> Iterator[str]:
    generated, real = set(inputs.generated.writers), set(inputs.real.writers)
    if inputs.plan_hash is None and generated and real and generated != real:
        unmatched = [
            f"only {kind}: {format_truncated_list(sorted(writers))}"
            for kind, writers in (("generated", generated - real), ("real", real - generated))
            if writers
        ]
        yield (
            f"The writers do not match ({'; '.join(unmatched)}). Per-writer metrics leave those "
            "out, and the other metrics count the mismatch as a difference."
        )


def _check_sample_size(inputs: MetricInputs) -> Iterator[str]:
    image_count = min(len(inputs.generated), len(inputs.real))
    if image_count < _SMALL_IMAGE_COUNT:
        yield f"The sample is small: with {image_count} images in a set, every score is noisy."
    writer_count = min(len(inputs.generated.writers), len(inputs.real.writers))
    if 2 < writer_count < _SMALL_WRITER_COUNT:
        yield f"The sample is small: intervals are imprecise with {writer_count} writers in a set."
