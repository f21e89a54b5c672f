"""Generation from Python: `bench.load_generator`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image

from bench.data.in_memory import Images, list_in_memory_entries
from bench.data.writer_rule import use_writer_rule
from bench.generation.device_defaults import GENERATION_PRECISIONS, apply_generation_precision
from bench.generation.sources.base import ImageSource
from bench.generation.sources.resolution import resolve_text_source
from bench.generation.styles import StyleSource
from bench.generation.text_input import TextJob, validate_texts
from bench.support.assets import Assets
from bench.support.bundled_model import resolve_checkpoint_path
from bench.support.device import DeviceContext
from bench.support.encoding import use_encoding
from bench.support.errors import InputError
from bench.support.logging import logger, show_progress
from bench.support.overrides import flatten_mapping


class LineGenerator:
    """A loaded generator, as `load_generator` returns it."""

    def __init__(
        self, source: ImageSource, device_context: DeviceContext, batch_size: int | None
    ) -> None:
        self._source, self._device_context, self._batch_size = source, device_context, batch_size
        with self._preserve_rng():
            source.load()

    def generate(
        self,
        texts: str | Iterable[str],
        style: Any,
        *,
        seed: int = 0,
        count: int | None = None,
        all_pairs: bool = False,
        for_recogniser: bool = False,
        zero_shot: bool = False,
        writer_from: str | None = None,
        encoding: str | None = None,
    ) -> list[Image]:
        """Return the images of `htgbench generate`, in the order of its manifest.

        Each image has its label in `info["text"]`, and its style's name in `info["writer"]`.

        Args:
            texts: One text, or several.
            style: A path that `--style` accepts, a PIL image, an array or a tensor, or a list or a
                batch of those, with one style per item. The references of one style go in a
                nested list, or in a mapping by style name, or in `bench.Images`.
            seed: The seed of the noise, and of the pairing under `count`.
            count: The number of images, each with one style. By default, all texts are generated
                in the first style, then in the second, and so on.
            all_pairs: Allow that product above the size limit.
            for_recogniser: Select and split the texts as a recogniser's `--format` does.
            zero_shot: With `for_recogniser`, keep characters that the model was not trained on.
            writer_from: As `--writer-from`.
            encoding: As `--encoding`.
        """
        seed = _validate_integer(seed, "seed", 0)
        count = None if count is None else _validate_integer(count, "count", 1)
        texts = validate_texts(_list_texts(texts))
        with use_encoding(encoding), use_writer_rule(writer_from):
            style_sources = _list_style_sources(style)
        if for_recogniser:
            style_sources = [source.select_training_split() for source in style_sources]
        job = TextJob(
            texts, style_sources, seed, count, all_pairs, for_recogniser, zero_shot, "`texts`"
        )
        plan, warnings = job.build_plan(self._source)
        for warning in warnings:
            logger.warning(f"Warning: {warning}")
        results = self._source.iterate_images(plan, plan.tasks, seed, self._batch_size)
        images = []
        with self._preserve_rng(), closing(results):
            bar = show_progress(results, "Generating", total=len(plan.tasks))
            for task, image in zip(plan.tasks, bar, strict=True):
                image.info.update(text=task.text, writer=task.writer)
                images.append(image)
        return images

    @contextmanager
    def _preserve_rng(self) -> Iterator[None]:
        """Building a model initializes its weights from the global generators."""
        device = self._device_context.device
        with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
            yield


def load_generator(
    checkpoint: str | PathLike[str] | None = None,
    *,
    method: str | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    steps: int | None = None,
    solver: str | None = None,
    batch_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    local: Mapping[str, str | PathLike[str]] | None = None,
) -> LineGenerator:
    """Load a checkpoint file or a training directory, or by default the bundled model.

    The options are those of `python -m bench.generate`, with `settings` for `--set`. Released
    weights also require `method`. Invalid input raises InputError.
    """
    batch_size = None if batch_size is None else _validate_integer(batch_size, "batch_size", 1)
    if precision not in (None, *GENERATION_PRECISIONS):
        raise InputError(f"precision is {precision!r}; expected 'fp32', 'tf32' or 'bf16'.")
    device_name = None if device is None else str(device)
    device_context = apply_generation_precision(
        DeviceContext.create(device_name, inference_only=True), precision
    )
    source = resolve_text_source(
        method,
        None if checkpoint is None else resolve_checkpoint_path(Path(checkpoint).expanduser()),
        Assets({name: Path(path).expanduser() for name, path in (local or {}).items()}),
        device_context,
        overrides=dict(flatten_mapping(settings or {})),
        steps=None if steps is None else _validate_integer(steps, "steps", 1),
        solver=solver,
    )
    return LineGenerator(source, device_context, batch_size)


def _validate_integer(value: Any, name: str, minimum: int) -> int:
    if not isinstance(value, Integral) or not minimum <= int(value) < 2**32:
        raise InputError(f"{name} is {value!r}; expected an integer from {minimum} to {2**32 - 1}.")
    return int(value)


def _list_texts(texts: Any) -> list[str]:
    items = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    for index, text in enumerate(items):
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"texts[{index}] is {text!r}; expected a non-empty string.")
    return items


def _is_collection(style: Any) -> bool:
    if hasattr(style, "shape"):
        return len(style.shape) == 4
    return isinstance(style, Iterable) and not isinstance(style, str | bytes)


def _list_style_sources(style: Any) -> list[StyleSource]:
    if isinstance(style, Images | Mapping):
        entries = list_in_memory_entries(style, "style")
        if entries[0].writer:
            return [StyleSource(entries)]
        return [StyleSource([entry]) for entry in entries]
    items = list(style) if _is_collection(style) else [style]
    if not items:
        raise InputError("style is empty; expected at least one path or image.")
    return [_create_style_source(item, f"style-{index}") for index, item in enumerate(items)]


def _create_style_source(item: Any, name: str) -> StyleSource:
    if isinstance(item, str | PathLike):
        return StyleSource.from_path(Path(item).expanduser())
    entries = list_in_memory_entries(item if _is_collection(item) else [item], name)
    return StyleSource([replace(entry, writer=name) for entry in entries])
