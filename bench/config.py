"""The presets, and the config tree that `--set` edits."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from bench.evaluation.config import EVALUATION_BY_PRESET, EVALUATION_PRESETS, EvaluationConfig
from bench.support.errors import InputError
from bench.training.config import TrainingConfig

if TYPE_CHECKING:
    from bench.methods.base import Method
    from bench.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class Preset:
    """The part of a preset that all methods share. `Method.presets` has the model configs."""

    evaluation: EvaluationConfig
    training: TrainingConfig
    caveat: str
    training_duration: str
    scoring_duration: str


_SMALL_SCORING_DURATION = (
    "5 to 10 minutes for the demo on two CPU cores, and 15 more for each recogniser that trains on "
    "thousands of long lines"
)
PRESETS = {
    "smoke": Preset(
        EVALUATION_PRESETS["smoke"],
        TrainingConfig(checkpoint_every=10),
        caveat="A smoke model only shows that every stage runs. Its scores mean nothing.",
        training_duration="about a minute for the demo, and longer if the dataset is large",
        scoring_duration="under a minute",
    ),
    "small": Preset(
        EVALUATION_PRESETS["small"],
        TrainingConfig(checkpoint_every=500),
        caveat="The small model is not the paper's model, and its scores are not the paper's.",
        training_duration="10 to 30 minutes for the demo, depending on the method, on one CPU core "
        "with bf16 units; it is slower without them, and on longer lines",
        scoring_duration=_SMALL_SCORING_DURATION,
    ),
    "medium": Preset(
        EVALUATION_PRESETS[EVALUATION_BY_PRESET["medium"]],
        TrainingConfig(checkpoint_every=500, oversampling=0.1),
        caveat="The medium model is not the paper's model, and its scores are not the paper's.",
        training_duration="under two hours on two CPU cores, for DiffBrush on long lines",
        scoring_duration=_SMALL_SCORING_DURATION,
    ),
    "paper": Preset(
        EVALUATION_PRESETS["paper"],
        TrainingConfig(checkpoint_every=10_000),
        caveat="This is the paper's model, at its full size.",
        training_duration="days on a GPU, and is infeasible on a CPU",
        scoring_duration="hours on a GPU and weeks on a CPU, mostly to train the evaluation "
        "models; --preset small takes minutes",
    ),
}


@dataclass(frozen=True)
class EmptyModelConfig:
    """The model config of a control or an external generator, which has no settings."""


@dataclass(frozen=True)
class RunConfig:
    """The root of the tree that `--set` and `--config` edit."""

    model: Any
    evaluation: EvaluationConfig
    training: TrainingConfig

    @classmethod
    def from_preset(
        cls, method: "Method | None", preset: str, model_preset: str | None = None
    ) -> "RunConfig":
        """`model_preset` is that of a checkpoint, which `preset` then only evaluates."""
        model_preset = model_preset or preset
        if method and model_preset not in method.presets:
            raise InputError(
                f"{method.title} has no preset {model_preset!r}. Its presets are "
                f"{', '.join(method.presets)}."
            )
        model = method.presets[model_preset] if method else EmptyModelConfig()
        training = PRESETS.get(model_preset, PRESETS["paper"]).training  # "released" is not a key.
        return cls(model, PRESETS[preset].evaluation, training)

    @classmethod
    def from_initial_checkpoint(cls, checkpoint: "Checkpoint", preset: str) -> "RunConfig":
        """Under the checkpoint's own preset, keep its model config but for the step count."""
        config = cls.from_preset(checkpoint.method, preset)
        if preset == get_inherited_preset(checkpoint):
            model = checkpoint.method.get_fine_tuning_config(checkpoint.config)
            model = replace(model, steps=config.model.steps, epochs=config.model.epochs)
            return replace(config, model=model)
        if checkpoint.config.span_aspect is None:
            return replace(config, model=config.model.disable_spans())
        return config


def get_inherited_preset(checkpoint: "Checkpoint") -> str:
    """Return the default preset for fine-tuning `checkpoint`."""
    return checkpoint.preset if checkpoint.preset in PRESETS else "paper"  # "released" is no key.
