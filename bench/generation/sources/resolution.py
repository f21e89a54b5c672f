"""Resolve `--method` and `--checkpoint` to an image source, or to a method to train."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines.controls import Copy, Font
from bench.generation.sources.base import ImageSource
from bench.generation.sources.checkpoint import (
    CheckpointSource,
    StitchedWordsSource,
    describe_method,
)
from bench.generation.sources.plugin import ControlSource, PluginSource
from bench.generation.sources.real import RealImageSource
from bench.methods import DEFAULT_METHOD, get_method, resolve_class
from bench.methods.base import Method
from bench.support.assets import Assets
from bench.support.bundled_model import BUNDLED_CHECKPOINT, BUNDLED_METHOD
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.support.overrides import apply_overrides
from bench.training.checkpoint import Checkpoint

_CONTROL_CLASSES = {"copy": Copy, "font": Font}


class UntrainedMethod(ImageSource):
    """A method without a checkpoint. Training it gives the checkpoint of a `CheckpointSource`."""

    requires_training = True
    method: Method

    def __init__(self, name: str, model_config: Any = None) -> None:
        self.name, self.method = name, get_method(name)
        self.title = self.method.title
        self.shots = None if model_config is None else self.method.get_shot_count(model_config)

    def describe(self) -> dict[str, str | None]:
        return describe_method(self.name)

    def apply_config(self, model_config: Any) -> "UntrainedMethod":
        return UntrainedMethod(self.name, model_config)


def resolve_source(
    method_name: str | None,
    checkpoint_path: Path | None,
    assets: Assets,
    device_context: DeviceContext,
) -> ImageSource:
    """Return what the two flags select. This reads the checkpoint, but builds no model.

    `method_name` is a method, a control, `stitched[:METHOD]`, an entry point or
    `package.module:Class`. None selects the checkpoint's method, or else the default one.
    """
    prefix, _, word_method_name = (method_name or "").partition(":")
    if prefix == "stitched":
        if checkpoint_path is None:
            raise InputError("--method stitched requires the --checkpoint of the word generator.")
        checkpoint = Checkpoint.open(checkpoint_path, word_method_name or None)
        return StitchedWordsSource(checkpoint, assets, device_context)
    if method_name == "real" or method_name in _CONTROL_CLASSES:
        if checkpoint_path:
            raise InputError(f"--method {method_name} has no weights. Omit --checkpoint.")
        if method_name == "real":
            return RealImageSource()
        return ControlSource(method_name, _CONTROL_CLASSES[method_name])
    if method_name and not issubclass(resolved_class := resolve_class(method_name), Method):
        return PluginSource(method_name, resolved_class, checkpoint_path)
    if checkpoint_path:
        checkpoint = Checkpoint.open(checkpoint_path, method_name)
        return CheckpointSource(checkpoint, assets, device_context)
    return UntrainedMethod(method_name or DEFAULT_METHOD)


def resolve_text_source(
    method_name: str | None,
    checkpoint_path: Path | None,
    assets: Assets,
    device_context: DeviceContext,
    *,
    overrides: Mapping[str, Any],
    steps: int | None,
    solver: str | None,
    wrap: bool = True,
) -> ImageSource:
    """Like `resolve_source`, for a source that generates any text, with its sampling settings.

    The default is the bundled model.
    """
    if checkpoint_path is None and method_name in (None, BUNDLED_METHOD):
        checkpoint_path = BUNDLED_CHECKPOINT
    flag_values = {"sampling_steps": steps, "solver": solver}
    overrides = {**overrides, **{key: value for key, value in flag_values.items() if value}}
    source = resolve_source(method_name, checkpoint_path, assets, device_context)
    if source.requires_training:
        raise InputError(f"--method {source.name} needs trained weights. Pass --checkpoint.")
    if source.is_real:
        raise InputError("--method real cannot generate new texts. Use it with `run`.")
    if isinstance(source, CheckpointSource):
        source.wrap = wrap and not source.stitches_words
        return source.apply_config(apply_overrides(source.checkpoint.config, overrides))
    if overrides:
        raise InputError(f"--method {source.name} has no settings. Omit {', '.join(overrides)}.")
    return source
