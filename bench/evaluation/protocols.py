"""Evaluation protocols: each metric's plan, real set and image transform."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from bench.data.samples import ImageSet
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.registry import METRICS, SCENARIOS, get_metric
from bench.support.errors import InputError
from metrics.preprocessing import reference_transforms, transforms
from metrics.preprocessing.transforms import Transform

PlanName = str
"""scoring-half, training-set, test-set, wikitext, or a key of `SCENARIOS`."""


class MetricSource(NamedTuple):
    """The plan that a metric's images are generated from, and the real set that it scores with."""

    plan: PlanName
    real_set: Literal["scoring-half", "test-set", "training-set", "training-crops"]


_SCORING_HALF = MetricSource("scoring-half", "scoring-half")
_TEST_SET = MetricSource("test-set", "test-set")
_RECOGNITION_SOURCES = {
    name: MetricSource("training-set", "test-set")
    for name, metric in METRICS.items()
    if metric.trains_on_generated
}


@dataclass(frozen=True)
class EvaluationProtocol:
    name: str
    version: int
    """Increment it with any change that affects the scores."""
    style_transform: Transform
    inception_transform: Transform
    binary_transform: Transform
    tile_transform: Transform
    trocr_transform: Transform = transforms.resize_ink_for_trocr
    repeat_for_tiles: bool = False
    """Whether images repeat until GS has its points, because `tile_transform` gives one tile."""
    preferred_reference_aspect: float = 0
    """Plans prefer style references whose aspect ratio exceeds this."""
    sources: Mapping[str, MetricSource] = field(default_factory=_RECOGNITION_SOURCES.copy)
    default_source: MetricSource = _SCORING_HALF
    """The source of the metrics that are not in `sources`, and of the sample grid."""
    is_word_level: bool = False
    """Whether it scores single words. Its recogniser is then AttentionHTR."""

    @property
    def default_metrics(self) -> list[str]:
        return [
            name
            for name, metric in METRICS.items()
            if not metric.is_opt_in or (metric.scenario and name in self.sources)
        ]

    def get_source(self, metric_name: str) -> MetricSource:
        return self.sources.get(metric_name, self.default_source)

    def get_transform(self, metric_name: str) -> Transform | None:
        """Return the transform that the metric's spec selects, if it selects one."""
        return {
            "style": self.style_transform,
            "inception": self.inception_transform,
            "binary": self.binary_transform,
            "tiles": self.tile_transform,
            "trocr": self.trocr_transform,
            None: None,
        }[get_metric(metric_name).transform]

    def get_transform_id(self, transform: Transform) -> str:
        """Return the `view` part of a signature.

        A transform of `lines` has that protocol's version, which is added where it differs.
        """
        if transform.is_reference or self.version == _LINES.version:
            return transform.id
        return f"{transform.id}.v{_LINES.version}"

    def uses_raw_images(self, metric_name: str) -> bool:
        """Return whether the metric skips preprocessing, to match a reference program."""
        transform = self.get_transform(metric_name)
        return transform is not None and not transform.uses_preprocessing

    def reorder_inputs(self, metric_name: str, inputs: MetricInputs) -> MetricInputs:
        """Return `inputs` in the sample order that seeded subsets and the `real` hash follow.

        The order depends on the preprocessing version. Scores of raw images must not, so they
        always use that of version 1.
        """
        if not self.uses_raw_images(metric_name):
            return inputs
        generated, real = inputs.generated.to_version_1(), inputs.real.to_version_1()
        return replace(inputs, generated=generated, real=real)

    def check_word_level(self, real: ImageSet) -> None:
        if self.is_word_level and not real.is_word_level:
            raise InputError(
                f"--protocol {self.name} is for single words, but the real set has lines. "
                "Give a set of words, or another --protocol."
            )

    def with_train_set_recognition(self) -> "EvaluationProtocol":
        """Return a copy whose recogniser is never trained on the texts that it is tested on."""
        return replace(self, sources={**self.sources, **_RECOGNITION_SOURCES})


_LINES = EvaluationProtocol(
    "lines",
    version=2,
    style_transform=transforms.resize_whole_line,
    inception_transform=transforms.fold_line,
    binary_transform=transforms.fold_binarized_line,
    tile_transform=transforms.split_into_tiles,
)
_ALL_PROTOCOLS = (
    _LINES,
    EvaluationProtocol(
        "diffbrush",
        version=2,
        style_transform=reference_transforms.resize_cropped_line,
        inception_transform=transforms.crop_random_square,
        binary_transform=transforms.crop_random_binarized_square,
        tile_transform=transforms.crop_random_tile,
        repeat_for_tiles=True,
        preferred_reference_aspect=8,
        sources={
            **_RECOGNITION_SOURCES,
            **dict.fromkeys(("hwd", "gs"), MetricSource("wikitext", "test-set")),
            **dict.fromkeys(
                ("fid", "kid", "bfid", "bkid"), MetricSource("wikitext", "training-crops")
            ),
            "is": _TEST_SET,
        },
    ),
    EvaluationProtocol(
        "constant",
        version=2,
        style_transform=reference_transforms.resize_cropped_line,
        inception_transform=reference_transforms.resize_ink_to_square,
        binary_transform=reference_transforms.resize_binarized_ink_to_square,
        tile_transform=transforms.split_into_tiles,
        sources={
            name: MetricSource(
                metric.scenario,
                "training-set" if SCENARIOS[metric.scenario].has_seen_writers else "test-set",
            )
            for name, metric in METRICS.items()
            if metric.scenario
        },
        default_source=_TEST_SET,
        is_word_level=True,
    ),
    EvaluationProtocol(
        "hwd-package",
        version=1,
        style_transform=reference_transforms.resize_stored_line,
        inception_transform=reference_transforms.crop_left_square,
        binary_transform=reference_transforms.crop_binarized_left_square,
        tile_transform=reference_transforms.split_into_whole_squares,
        trocr_transform=reference_transforms.resize_stored_line_for_trocr,
    ),
    # These two programs compute only FID, so they define only the Inception transforms.
    replace(
        _LINES,
        name="ganwriting",
        version=1,
        inception_transform=reference_transforms.crop_left_columns,
        binary_transform=reference_transforms.crop_binarized_left_columns,
    ),
    replace(
        _LINES,
        name="ts-gan",
        version=1,
        inception_transform=reference_transforms.pad_full_width,
        binary_transform=reference_transforms.pad_binarized_full_width,
    ),
)
PROTOCOLS = {protocol.name: protocol for protocol in _ALL_PROTOCOLS}
