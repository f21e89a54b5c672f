"""The metric registry. `--help` imports it, so it imports neither torch nor numpy.

To add a metric, write a scorer function in `scorers/` and add a `MetricSpec` to `_BASE_METRICS`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Literal

from bench.evaluation import requirements as checks
from bench.support.errors import InputError, make_unknown_name_error

PROTOCOL_NAMES = ("lines", "diffbrush", "constant", "hwd-package", "ganwriting", "ts-gan")
BACKBONE_SETS = ("reference", "imagenet")
PRECISIONS = ("fp32", "bf16")


@dataclass(frozen=True)
class MetricSpec:
    """Everything that the commands and the report know about one metric."""

    name: str
    """The key in `--metrics`, records and signatures."""
    title: str
    """The column heading in tables."""
    family: Literal["style", "content", "appearance"]
    scorer: str
    """`module:function`, imported on first use. It maps a `ScoringTask` to a `Score`."""
    requirements: tuple[checks.Requirement, ...] = (checks.check_two_images,)
    """Checked in order, before any long work."""
    description: str = ""
    """What it measures, for the report page, which adds the better direction."""
    measurer: str | None = None
    """`module:function`, which takes a `ScoringTask` and an `ImageSet`, and stores every row that
    the scorer reads for those generated images. Without it, `Evaluator` must keep the images."""
    version: int = 1
    """Increment it with any change that affects the scores."""
    format_spec: str = ".2f"
    higher_is_better: bool = False
    min_value: float | None = 0
    """With `max_value`, the range that confidence intervals are clipped to."""
    max_value: float | None = None
    is_unbiased: bool = False
    """Whether the expected value is 0 for two samples of one distribution."""
    backbone: Literal["style", "inception", "classifier", "trocr"] | None = None
    """The role of the pretrained network that it needs."""
    transform: Literal["style", "inception", "binary", "tiles", "trocr"] | None = None
    """Which of the protocol's transforms it applies. None is the same under every protocol."""
    model: Literal["recogniser", "classifier"] | None = None
    """The evaluation model that it trains."""
    trains_on_generated: bool = False
    """Whether `model` is trained on generated images and tested on real ones, or the reverse."""
    unit: Literal["characters", "words"] = "characters"
    """What an error rate counts."""
    is_opt_in: bool = False
    """Whether it is left out of the default metrics."""
    parent: str | None = None
    """For a variant on a scenario's plan or on unseen texts, the metric that it derives from."""
    scenario: str | None = None
    """A key of `SCENARIOS`."""
    on_unseen_texts: bool = False
    """Whether it is `parent` on the test passages that no training writer copied."""

    @property
    def trains_model(self) -> bool:
        return self.model is not None

    @property
    def trains_recogniser_on_real(self) -> bool:
        return self.model == "recogniser" and not self.trains_on_generated

    @property
    def depends_on_tile_count(self) -> bool:
        return self.transform == "tiles"

    @property
    def requested_as(self) -> str:
        """The name in `--metrics` that produces this score."""
        return self.parent if self.parent and self.on_unseen_texts else self.name

    def load_scorer(self) -> Any:
        return resolve_name(self.scorer)

    def load_measurer(self) -> Any:
        assert self.measurer, f"The MetricSpec of {self.name} has no measurer."
        return resolve_name(self.measurer)


@dataclass(frozen=True)
class Scenario:
    """One of GANwriting's four combinations of words and writers."""

    vocabulary: Literal["iv", "oov"]
    """Words in, or out of, the training vocabulary."""
    has_seen_writers: bool
    """Whether the writers are those of the training set."""

    @property
    def description(self) -> str:
        words = "in-vocabulary" if self.vocabulary == "iv" else "out-of-vocabulary"
        split = "training" if self.has_seen_writers else "test"
        return f"{words} words in the styles of {split} writers"


SCENARIOS = {
    "iv-s": Scenario("iv", has_seen_writers=True),
    "oov-s": Scenario("oov", has_seen_writers=True),
    "iv-u": Scenario("iv", has_seen_writers=False),
    "oov-u": Scenario("oov", has_seen_writers=False),
}

_EXTRACT_FEATURES = "bench.evaluation.evaluator:ScoringTask.extract_features"
_PREDICT_LABELS = "bench.evaluation.scorers.trained:predict_labels"

_HWD = MetricSpec(
    "hwd",
    "HWD",
    "style",
    "bench.evaluation.scorers.distribution:score_hwd",
    description="Handwriting Distance: the distance between a writer's mean real and "
    "generated VGG16 features, averaged over writers.",
    requirements=(checks.check_shared_writers,),
    measurer=_EXTRACT_FEATURES,
    backbone="style",
    transform="style",
)
_CER = MetricSpec(
    "cer",
    "CER",
    "content",
    "bench.evaluation.scorers.trained:score_error_rate",
    description="Character error rate, in percent, on real images of a recogniser that was "
    "trained on generated ones.",
    requirements=(checks.check_all_texts,),
    model="recogniser",
    trains_on_generated=True,
)
_WER = replace(
    _CER,
    name="wer",
    title="WER",
    unit="words",
    description="Word error rate, in percent, on real images of a recogniser that was trained "
    "on generated ones.",
)
_FID = MetricSpec(
    "fid",
    "FID",
    "appearance",
    "bench.evaluation.scorers.distribution:score_fid",
    description="Fréchet Inception Distance between the real and the generated set. It grows "
    "as the sets get smaller.",
    measurer=_EXTRACT_FEATURES,
    backbone="inception",
    transform="inception",
)
_KID = MetricSpec(
    "kid",
    "KID",
    "appearance",
    "bench.evaluation.scorers.distribution:score_kid",
    description="Kernel Inception Distance: like FID, but unbiased for small sets, so it can "
    "be negative.",
    format_spec=".4f",
    min_value=None,
    is_unbiased=True,
    measurer=_EXTRACT_FEATURES,
    backbone="inception",
    transform="inception",
)
_WRITER_FID = MetricSpec(
    "writer_fid",
    "Writer FID",
    "style",
    "bench.evaluation.scorers.distribution:score_writer_fid",
    description="FID between a writer's real and generated images, averaged over writers.",
    requirements=(checks.check_shared_writers, checks.check_two_images_per_writer),
    measurer=_EXTRACT_FEATURES,
    backbone="inception",
    transform="inception",
)
_ALIGNMENT = MetricSpec(
    "alignment",
    "Alignment",
    "style",
    "bench.evaluation.scorers.layout:score_layout",
    description="The distance between a writer's real and generated word baselines, averaged "
    "over writers.",
    requirements=(checks.check_shared_writers, checks.check_multi_word_lines),
    measurer="bench.evaluation.scorers.layout:measure_layouts",
    version=2,
    format_spec=".3f",
)
_TROCR_CER = MetricSpec(
    "trocr_cer",
    "TrOCR CER",
    "content",
    "bench.evaluation.scorers.recognition:score_trocr",
    description="Character error rate, in percent, of the pretrained TrOCR on the generated "
    "images.",
    requirements=(checks.check_generated_texts,),
    measurer=_EXTRACT_FEATURES,
    backbone="trocr",
    transform="trocr",
    is_opt_in=True,
)

# Scores are computed and printed in this order.
_BASE_METRICS = (
    _HWD,
    _CER,
    _WER,
    _FID,
    MetricSpec(
        "is",
        "IS",
        "appearance",
        "bench.evaluation.scorers.distribution:score_is",
        description="Inception Score: how confident and how varied an ImageNet classifier's "
        "predictions are on the generated images.",
        requirements=(checks.check_inception_score_count,),
        higher_is_better=True,
        min_value=1,
        measurer=_EXTRACT_FEATURES,
        backbone="inception",
        transform="inception",
    ),
    MetricSpec(
        "gs",
        "GS",
        "appearance",
        "bench.evaluation.scorers.geometry:score_gs",
        description="Geometry Score: the difference in topology between the sets of real and of "
        "generated image tiles.",
        requirements=(checks.check_tile_count,),
        format_spec=".2e",
        transform="tiles",
    ),
    MetricSpec(
        "writer_acc",
        "Writer acc.",
        "style",
        "bench.evaluation.scorers.trained:score_writer_accuracy",
        description="The percentage of generated images that a classifier trained on real ones "
        "assigns to the intended writer.",
        requirements=(checks.check_shared_writers, checks.check_two_real_writers),
        higher_is_better=True,
        max_value=100,
        measurer=_PREDICT_LABELS,
        backbone="classifier",
        model="classifier",
    ),
    _KID,
    _WRITER_FID,
    replace(
        _FID,
        name="bfid",
        title="bFID",
        transform="binary",
        description="FID after binarisation, which removes ink intensity and background.",
    ),
    replace(
        _KID,
        name="bkid",
        title="bKID",
        transform="binary",
        description="KID after binarisation, which removes ink intensity and background.",
    ),
    _ALIGNMENT,
    replace(
        _ALIGNMENT,
        name="spacing",
        title="Spacing",
        description="The distance between a writer's real and generated word gaps, averaged over "
        "writers.",
    ),
    replace(
        _CER,
        name="read_cer",
        title="Read CER",
        measurer=_PREDICT_LABELS,
        trains_on_generated=False,
        description="Character error rate, in percent, on generated images of a recogniser that "
        "was trained on real ones.",
    ),
    replace(
        _WER,
        name="read_wer",
        title="Read WER",
        measurer=_PREDICT_LABELS,
        trains_on_generated=False,
        description="Word error rate, in percent, on generated images of a recogniser that was "
        "trained on real ones.",
    ),
    _TROCR_CER,
    replace(
        _TROCR_CER,
        name="trocr_wer",
        title="TrOCR WER",
        unit="words",
        description="Word error rate, in percent, of the pretrained TrOCR on the generated images.",
    ),
)
_SCENARIO_METRICS = [
    replace(
        parent,
        name=f"{parent.name}_{scenario.replace('-', '_')}",
        title=title,
        description=f"{parent.title} on {SCENARIOS[scenario].description}.",
        requirements=(checks.reject_without_scenario,),
        is_opt_in=True,
        parent=parent.name,
        scenario=scenario,
    )
    for parent, title in ((_HWD, "HWD"), (_WRITER_FID, "FID"))
    for scenario in SCENARIOS
]

METRICS = {metric.name: metric for metric in (*_BASE_METRICS, *_SCENARIO_METRICS)}
"""The metrics that `--metrics` accepts."""
UNSEEN_TEXT_METRICS = {
    parent.name: replace(
        parent,
        name=f"{parent.name}_unseen",
        title=f"Unseen {parent.title}",
        description=f"{parent.title} on the test passages that no training writer copied.",
        parent=parent.name,
        on_unseen_texts=True,
    )
    for parent in (_CER, _WER)
}
"""By parent. Each is scored with its parent if the dataset has unseen passages."""
RECORDED_METRICS = METRICS | {metric.name: metric for metric in UNSEEN_TEXT_METRICS.values()}
"""Every metric that can be a key of a record's `scores`."""
DEFAULT_METRICS = [name for name, metric in METRICS.items() if not metric.is_opt_in]
DEFAULT_UNTRAINED_METRICS = [name for name in DEFAULT_METRICS if not METRICS[name].trains_model]


def get_metric(name: str) -> MetricSpec:
    return RECORDED_METRICS[name]


def parse_metrics(arguments: Iterable[str]) -> list[str]:
    """Split `arguments` at commas and spaces, and return the metric names in registry order."""
    names = " ".join(arguments).replace(",", " ").lower().split()
    if not names:
        raise InputError(f"--metrics is empty. Choose from {', '.join(METRICS)}.")
    for name in names:
        if name not in METRICS:
            raise make_unknown_name_error("metric", name, METRICS)
    return [name for name in METRICS if name in names]
