"""FID under each preprocessing that papers use, to explain why their numbers differ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL.Image import Image

from bench.data.samples import ImageSet
from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.features import SeededSample, seed_samples
from bench.evaluation.inputs import MetricInputs, get_skip_reason
from bench.evaluation.protocols import PROTOCOLS, EvaluationProtocol
from bench.support.parallel import map_in_threads
from metrics.preprocessing import reference_transforms, transforms
from metrics.preprocessing.transforms import Transform


@dataclass(frozen=True)
class FidVariant:
    protocol: EvaluationProtocol
    description: str
    """What Inception receives of an image."""
    compute_ink_fraction: Callable[[Image, np.random.Generator], float] | None = None
    """Returns the fraction of its input's ink that the transform keeps. None keeps all of it."""

    def compute_mean_ink_fraction(self, image_set: ImageSet, seed: int) -> float:
        if (compute_fraction := self.compute_ink_fraction) is None:
            return 1.0

        def measure_sample(seeded: SeededSample) -> float:
            image = seeded.load_input(self.protocol.inception_transform)
            return compute_fraction(image, seeded.create_rng())

        return float(np.mean(list(map_in_threads(measure_sample, seed_samples(image_set, seed)))))


def score_fid_variants(evaluator: MetricEvaluator, inputs: MetricInputs) -> dict[str, Any]:
    """Return a record's `fid_variants`: pooled FID and, where the sets allow it, writer FID."""
    generated, real = inputs.generated, inputs.real
    metric_inputs = {
        name: inputs for name in ("fid", "writer_fid") if not get_skip_reason(name, generated, real)
    }
    results = {}
    for variant in _list_variants(inputs):
        scores = replace(evaluator, protocol=variant.protocol).compute_scores(metric_inputs)
        results[variant.protocol.name] = {
            "sees": variant.description,
            "ink_seen": {
                "generated": variant.compute_mean_ink_fraction(generated, evaluator.seed),
                "real": variant.compute_mean_ink_fraction(real, evaluator.seed),
            },
            **{name: score.to_record() for name, score in scores.items()},
        }
    return results


def _list_variants(inputs: MetricInputs) -> list[FidVariant]:
    def make_protocol(name: str, transform: Transform) -> EvaluationProtocol:
        return replace(PROTOCOLS["lines"], name=name, inception_transform=transform)

    # CONSTANT pads to the widest image of a batch. One batch of all images is deterministic.
    max_width = max(sample.size[0] for sample in (*inputs.generated, *inputs.real))
    return [
        FidVariant(PROTOCOLS["lines"], "the line, folded into a square"),
        FidVariant(
            PROTOCOLS["diffbrush"],
            "a random 64x64 crop",
            transforms.compute_random_crop_ink_fraction,
        ),
        FidVariant(
            PROTOCOLS["hwd-package"],
            "the left square, at 32x32",
            reference_transforms.compute_left_square_ink_fraction,
        ),
        FidVariant(
            PROTOCOLS["ganwriting"],
            "the left 64 columns",
            reference_transforms.compute_left_columns_ink_fraction,
        ),
        FidVariant(PROTOCOLS["ts-gan"], "the full width, at height 299"),
        FidVariant(
            make_protocol("pytorch-fid", reference_transforms.resize_to_square),
            "the image, squeezed into a square",
        ),
        FidVariant(
            make_protocol("black-padded", reference_transforms.make_black_padded_resize(max_width)),
            "the same, after padding with black",
        ),
    ]
