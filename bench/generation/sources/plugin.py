"""Sources that call a class with `generate(requests)`: a user's plug-in, or a built-in control."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from PIL.Image import Image

from baselines.controls import Copy, Font
from bench.data.image_io import normalize_image
from bench.generation.plan import MAX_REFERENCES, Plan, Task
from bench.generation.sources.base import ImageSource
from bench.methods.source_digest import compute_source_digest
from bench.support.errors import InputError
from bench.support.files import list_files
from bench.support.hashing import compute_digest, compute_file_digest, derive_seed
from bench.training.preprocessing import load_ink_crop
from diffbrush.core.contracts import Request

_MAX_HEIGHT = 1024
_CONTROL_CACHE_IDS = {Copy: ("baselines.controls", "Copy"), Font: ("baselines.controls", "Font")}
"""Parts of the stored keys of generated sets, so they must not change."""


class PluginSource(ImageSource):
    """Validates and calls `generator_class`. docs/other-models.md lists its optional attributes."""

    def __init__(
        self, name: str, generator_class: type[Any], checkpoint_path: Path | None = None
    ) -> None:
        self.name = name
        self.title = str(getattr(generator_class, "title", generator_class.__name__))
        self.shots = getattr(generator_class, "shots", 1)
        self._height = getattr(generator_class, "height", None)
        self._class = generator_class
        self._arguments = [checkpoint_path] if checkpoint_path else []
        if checkpoint_path and not checkpoint_path.exists():
            raise InputError(f"--checkpoint {checkpoint_path} does not exist.")
        self._validate_class()

    def _validate_class(self) -> None:
        name = self._class.__name__
        if not callable(getattr(self._class, "generate", None)):
            raise InputError(f"{name} has no generate(requests) method. Define one.")
        if self.shots not in range(MAX_REFERENCES + 1):
            raise InputError(f"{name}.shots is {self.shots!r}; expected 0 to {MAX_REFERENCES}.")
        if self._height is not None and self._height not in range(1, _MAX_HEIGHT + 1):
            raise InputError(
                f"{name}.height is {self._height!r}; expected 1 to {_MAX_HEIGHT}, or None."
            )
        try:
            inspect.signature(self._class).bind(*self._arguments)
        except TypeError:
            raise InputError(
                f"{name}() does not accept a checkpoint path as its only argument. "
                "Omit --checkpoint."
                if self._arguments
                else f"{name}() requires an argument. Pass it as --checkpoint."
            ) from None

    @cached_property
    def cache_key(self) -> object:
        # The class may read files that no digest covers, so reuse requires an explicit `version`.
        if (version := getattr(self._class, "version", None)) is None:
            return None
        inputs = str(version), self.shots, self._height, self._checkpoint_digests
        if control_id := _CONTROL_CACHE_IDS.get(self._class):
            return compute_digest(control_id, *inputs)
        class_id = self._class.__module__, self._class.__qualname__
        return compute_digest(class_id, *inputs, compute_source_digest(self._class))

    @cached_property
    def _checkpoint_digests(self) -> list[str]:
        return [
            compute_file_digest(file_path)
            for path in self._arguments
            for file_path in (list_files(path) if path.is_dir() else [path])
        ]

    def describe(self) -> dict[str, str | None]:
        source_digest = compute_source_digest(self._class)
        return {
            "identity": compute_digest(source_digest, self._checkpoint_digests),
            "checkpoint_name": self._arguments[0].name if self._arguments else None,
        }

    @cached_property
    def _generator(self) -> Any:
        return self._class(*self._arguments)

    def load(self) -> None:
        _ = self._generator

    def unload(self) -> None:
        vars(self).pop("_generator", None)

    def generate_images(self, plan: Plan, tasks: Sequence[Task], seed: int) -> list[Image]:
        requests = [
            # NumPy's legacy `RandomState` accepts only 32-bit seeds.
            Request(task.text, self._load_references(task), derive_seed(seed, task.id) % 2**32)
            for task in tasks
        ]
        output = self._generator.generate(requests)
        images = list(output) if isinstance(output, Iterable) else []
        if len(images) != len(tasks) or not all(isinstance(image, Image) for image in images):
            raise InputError(
                f"{self._class.__name__}.generate did not return {len(tasks)} PIL images for "
                f"{len(tasks)} requests; expected one image per request."
            )
        return [
            normalize_image(image, Path(task.id)) for image, task in zip(images, tasks, strict=True)
        ]

    def _load_references(self, task: Task) -> list[Image]:
        samples = islice(cycle(task.references), self.shots)
        if self._height:
            return [load_ink_crop(sample, self._height) for sample in samples]
        return [sample.load_image() for sample in samples]


class ControlSource(PluginSource):
    """`copy` or `font`. Records identify a control by its name, not by its source code."""

    describe = ImageSource.describe

    @property
    def glyph_alphabet(self) -> str | None:
        return "" if self._class is Font else None
