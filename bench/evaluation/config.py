"""The evaluation settings and their presets. Reading them imports no torch.

Field names are `--set` keys, and those of the model configs are hashed into signatures.
"""

import math
from dataclasses import dataclass, field, replace

from bench.support.overrides import require_positive
from diffbrush.core.config import added_field
from metrics.networks.htrnet_config import HTRNetConfig


@dataclass(frozen=True)
class RecogniserConfig:
    """The line recogniser and its training. Sizes are in pixels."""

    network: HTRNetConfig = field(default_factory=HTRNetConfig)
    line_height: int = 64
    """Real and generated ink is resized to this height, then padded to `height` x `width`."""
    height: int = 128
    width: int = 1024
    fit_width: bool = False
    """Whether to reduce `width` to what the real lines need."""
    distortion: float = 1.0
    """The augmentation strength."""
    steps: int | None = None
    """If None, `step_scale` or `epochs` determines it."""
    epochs: int = 800
    batch_size: int = 16
    learning_rate: float = 1e-3
    rate_drops: tuple[float, ...] = (0.5, 0.75)
    """Learning rate milestones: the fractions of training at which the rate is divided by 10."""
    muon: bool = False
    muon_weight_decay: float = added_field(0.0)
    decay_rate: bool = added_field(False)
    """Use learning-rate warm-up and linear decay."""
    step_scale: float | None = added_field(None)
    """In place of `epochs`, train for this many steps times sqrt(line count * aspect ratio)."""
    normalize_lines: bool = added_field(False)
    """Normalise each line's slant, letter size and ink intensity."""
    straighten_lines: bool = added_field(False)
    """With `normalize_lines`, first remove each line's slope and curvature."""

    def __post_init__(self) -> None:
        require_positive(self, "line_height", "steps", "epochs", "batch_size", "step_scale")
        if (self.steps or self.step_scale) and self.epochs != type(self).epochs:
            raise ValueError(f"epochs={self.epochs} applies only with steps=none, step_scale=none")
        if self.height < (min_height := self.network.min_height):
            raise ValueError(f"height={self.height} must be at least {min_height} for this network")
        if not self.line_height <= self.height <= self.width:
            raise ValueError(
                "line_height <= height <= width must hold, but they are "
                f"{self.line_height}, {self.height} and {self.width}"
            )

    def get_width_scale(self, aspect_ratio: float) -> float:
        """Return the horizontal stretch of normalised lines, which is greater for short ones.

        With too few frames per letter, the LSTM guesses a word from the training vocabulary.
        """
        return min(max(self.width / (aspect_ratio * self.line_height), 0.8), 1.4)

    def get_step_count(self, sample_count: int, aspect_ratio: float) -> int:
        if self.step_scale and not self.steps:
            return math.ceil(self.step_scale * math.sqrt(sample_count * aspect_ratio))
        return self.steps or math.ceil(self.epochs * sample_count / self.batch_size)


@dataclass(frozen=True)
class WordRecogniserConfig:
    """AttentionHTR, trained as in CONSTANT."""

    channels: int = 512
    blocks: tuple[int, ...] = (1, 2, 5, 3)
    hidden: int = 256
    """The hidden size of the LSTMs."""
    steps: int = 200_000
    batch_size: int = 128
    muon: bool = False
    """Whether to use Muon in place of Adadelta, which needs far more steps."""

    def __post_init__(self) -> None:
        require_positive(self, "hidden", "steps", "batch_size")
        if self.channels < 16:
            raise ValueError(f"channels={self.channels} must be at least 16")
        if len(self.blocks) != 4 or 0 in self.blocks:
            raise ValueError(f"blocks={self.blocks} must be four positive block counts")


@dataclass(frozen=True)
class ClassifierConfig:
    """The writer classifier's input height, in pixels, and its training."""

    height: int = 64
    steps: int = 3000
    batch_size: int = 128
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        require_positive(self, "height", "steps", "batch_size")


@dataclass(frozen=True)
class EvaluationConfig:
    """The sample counts and evaluation models. The defaults are the papers'; None is no limit."""

    scored_lines: int | None = None
    """The number of test lines that are regenerated and scored."""
    rewritten_lines: int | None = None
    """The number of training lines that `cer` regenerates, and that `read_cer` trains on."""
    corpus_lines: int = 25_000
    """The number of WikiText lines that are generated."""
    scenario_words: int | None = None
    """The number of words per writer in a scenario. None is GANwriting's 114 known or 80 new."""
    scenario_writers: int | None = None
    trocr_lines: int | None = None
    """The number of generated lines that TrOCR recognises."""
    gs_points: int = 5000
    """The maximum number of tiles in each set for GS."""
    gs_draws: int = 1000
    """The number of landmark samples for GS."""
    recogniser: RecogniserConfig = field(default_factory=RecogniserConfig)
    word_reader: WordRecogniserConfig = field(default_factory=WordRecogniserConfig)
    """The word recogniser."""
    classifier: ClassifierConfig = field(default_factory=ClassifierConfig)

    def __post_init__(self) -> None:
        require_positive(self, "scored_lines", "rewritten_lines", "corpus_lines", "trocr_lines")
        require_positive(self, "scenario_words", "scenario_writers", "gs_points", "gs_draws")


_SMALL = EvaluationConfig(
    scored_lines=644,
    rewritten_lines=4800,
    corpus_lines=644,
    scenario_words=12,
    scenario_writers=24,
    gs_points=2000,
    gs_draws=200,
    recogniser=RecogniserConfig(
        network=HTRNetConfig(
            stem_channels=16,
            stem_row_stride=2,
            blocks=(2, 1, 1),
            channels=(48, 64, 128),
            row_strides=(2, 2, 4),
            lstm_layers=1,
            lstm_channels=96,
            head_dropout=0.0,
        ),
        line_height=28,
        height=32,
        width=512,
        fit_width=True,
        normalize_lines=True,
        distortion=0.3,
        step_scale=21.0,
        batch_size=8,
        learning_rate=1e-2,
        rate_drops=(),
        decay_rate=True,
        muon=True,
        muon_weight_decay=0.1,
    ),
    word_reader=WordRecogniserConfig(
        channels=64, blocks=(1, 1, 1, 1), hidden=64, steps=1000, batch_size=16, muon=True
    ),
    classifier=ClassifierConfig(height=32, steps=250, batch_size=32),
)
_SMOKE = EvaluationConfig(
    scored_lines=54,
    rewritten_lines=32,
    corpus_lines=54,
    scenario_words=3,
    scenario_writers=4,
    trocr_lines=16,
    gs_points=200,
    gs_draws=10,
    recogniser=replace(_SMALL.recogniser, steps=10, step_scale=None),
    word_reader=replace(_SMALL.word_reader, steps=10),
    classifier=replace(_SMALL.classifier, steps=5, batch_size=8),
)
EVALUATION_PRESETS = {"smoke": _SMOKE, "small": _SMALL, "paper": EvaluationConfig()}
"""In order of increasing cost."""
EVALUATION_BY_PRESET = {"smoke": "smoke", "small": "small", "medium": "small", "paper": "paper"}
"""The evaluation config of each `--preset`. Scores of `small` and `medium` share a column."""
