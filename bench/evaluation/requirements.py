"""The conditions that a metric's image sets must meet.

Each check returns None, or the reason why the metric is skipped. `run` hashes the reasons for its
skipped metrics into the record directory's name, so rewording one can make it score existing
results again. `--help` imports this module, so numpy is imported only inside the checks.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from bench.support.errors import format_truncated_list

if TYPE_CHECKING:
    from bench.data.samples import ImageSet

Requirement = Callable[["ImageSet", "ImageSet"], str | None]
"""Takes the generated set and the real set."""


def check_two_images(generated: "ImageSet", real: "ImageSet") -> str | None:
    if min(len(generated), len(real)) < 2:
        return "it needs at least 2 images a side; add more"
    return None


def check_shared_writers(generated: "ImageSet", real: "ImageSet") -> str | None:
    if not (generated.writers and real.writers):
        return "it needs each image's writer; store both sets as <writer>/<image>"
    if set(generated.writers).isdisjoint(real.writers):
        return (
            "the sets have no writer in common "
            f"(generated: {format_truncated_list(generated.writers, 3)}; "
            f"real: {format_truncated_list(real.writers, 3)}); use the same writer IDs in both"
        )
    return None


def check_two_real_writers(_: "ImageSet", real: "ImageSet") -> str | None:
    return "it needs at least 2 real writers; add more" if len(real.writers) < 2 else None


def check_two_images_per_writer(generated: "ImageSet", real: "ImageSet") -> str | None:
    for writer in set(generated.writers) & set(real.writers):
        if min(len(generated.by_writer[writer]), len(real.by_writer[writer])) >= 2:
            return None
    return "it needs 2 images of a writer on each side; add more"


def check_multi_word_lines(generated: "ImageSet", real: "ImageSet") -> str | None:
    """Require several words in a third of 30 real images: segmentation can split a single word."""
    from bench.data.samples import ImageSet
    from metrics.preprocessing.word_segmentation import segment_words

    writers = set(generated.writers)
    shared = ImageSet(sample for sample in real if sample.writer in writers)
    samples = shared.shuffle_across_writers(0)[:30]
    line_count = sum(len(segment_words(sample.load_ink()).words) > 1 for sample in samples)
    if 3 * line_count < len(samples):
        return "it needs real lines of several words; score lines"
    return None


def check_generated_texts(generated: "ImageSet", _: "ImageSet") -> str | None:
    if not all(generated.texts):
        return "it needs each generated image's text; give a manifest with a text column"
    return None


def check_all_texts(generated: "ImageSet", real: "ImageSet") -> str | None:
    if not (all(generated.texts) and all(real.texts)):
        return "it needs every image's text; give both sets a manifest with a text column"
    return None


def check_inception_score_count(generated: "ImageSet", _: "ImageSet") -> str | None:
    from metrics.inception_score import MIN_IMAGE_COUNT

    if len(generated) < MIN_IMAGE_COUNT:
        return f"it needs at least {MIN_IMAGE_COUNT} generated images; add more"
    return None


def check_tile_count(generated: "ImageSet", real: "ImageSet") -> str | None:
    from metrics.geometry.score import LANDMARK_COUNT

    for image_set in (generated, real):
        if sum(math.ceil(sample.ink_aspect) for sample in image_set) < LANDMARK_COUNT:
            return (
                f"it needs {LANDMARK_COUNT} squares of writing a side, or about 10 lines; add more"
            )
    return None


def reject_without_scenario(_generated: "ImageSet", _real: "ImageSet") -> str:
    """Always fail. A protocol that has the scenario's plan checks the parent metric instead."""
    return "it needs images generated from its scenario's plan; use run --protocol constant"
