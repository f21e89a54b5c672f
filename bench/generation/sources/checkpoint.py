"""Sources that sample from a trained checkpoint."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

import torch
from PIL.Image import Image
from PIL.ImageOps import mirror

from baselines.controls import stitch_words
from bench.data.samples import Sample
from bench.data.transforms import stack_images
from bench.generation.batch_executor import BatchExecutor
from bench.generation.device_defaults import choose_batch_size
from bench.generation.inference_layers import optimize_for_inference
from bench.generation.plan import Plan, Task
from bench.generation.sources.base import ImageSource
from bench.generation.wrapping import split_clusters, wrap_text
from bench.methods import get_plugin_digest
from bench.methods.base import Model
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.hashing import derive_seed
from bench.training.checkpoint import Checkpoint
from bench.training.prefetch import prefetch
from bench.training.preprocessing import get_reference_loader
from diffbrush.core.contracts import Request
from diffbrush.core.text_order import is_right_to_left, order_text
from metrics.preprocessing.ink import crop_side_margins

_WORD_GAP = 0.5  # fraction of the image height, as in VATr's demo
_CACHED_REFERENCE_COUNT = 1024


def describe_method(method_name: str) -> dict[str, str | None]:
    """Return the record's `source` for a trainable method. It does not depend on the weights."""
    return {"identity": get_plugin_digest(method_name) or method_name, "checkpoint_name": None}


@dataclass
class CheckpointSource(ImageSource):
    checkpoint: Checkpoint = field()  # required: `field()` discards the inherited default
    assets: Assets
    device_context: DeviceContext
    wrap: bool = False
    """Wrap a text that is longer than any training text, and stack its lines in one image."""

    depends_only_on_ink = True
    cache_id = "Trained"
    """Part of the stored key of every generated set, so it must not change."""

    def __post_init__(self) -> None:
        self.method = method = self.checkpoint.method
        self.name = "stitched" if self.stitches_words else self.checkpoint.method_name
        self.title = method.title
        self.shots = method.get_shot_count(self.checkpoint.config)

    @property
    def cache_key(self) -> object:
        return self.cache_id, self.checkpoint.digest, self.precision, self.wrap

    @property
    def precision(self) -> str:
        return self.device_context.precision

    @property
    def glyph_alphabet(self) -> str | None:
        checkpoint = self.checkpoint
        return checkpoint.data_summary.alphabet if checkpoint.method.draws_glyphs else None

    @cached_property
    def model(self) -> Model:
        """The loaded model, with inference-only layers."""
        with self.device_context.disable_autocast_and_tf32():
            model = self.checkpoint.load_model(self.assets, self.device_context.device)
            for module in model.get_optimizable_modules():
                optimize_for_inference(module, self.device_context.dtype)
            with self.device_context.autocast():
                cache_key = self.checkpoint.weights_digest, self.precision
                self.checkpoint.method.prepare_generation(model, cache_key)
        return model

    @cached_property
    def _executor(self) -> BatchExecutor:
        return BatchExecutor(self.model, self.device_context)

    def describe(self) -> dict[str, str | None]:
        return describe_method(self.checkpoint.method_name)

    def apply_config(self, model_config: Any) -> "CheckpointSource":
        return replace(self, checkpoint=self.checkpoint.override_sampling_config(model_config))

    def get_text_layouts(self, plan: Plan) -> list[list[str]]:
        return [
            self._split_text(text)
            for text in dict.fromkeys(plan.texts)
            if order_text(text, self.checkpoint.text_order) != text
            or (self.wrap and len(split_clusters(text)) < len(text))
        ]

    def get_warnings(self, texts: Sequence[str]) -> list[str]:
        warnings = list(self.checkpoint.get_warnings(texts))
        if any(map(self._should_wrap, texts)):  # The text-length warning is then the last one.
            warnings[-1] += " Each of them is wrapped into one image of several lines."
        return warnings

    def split_into_lines(self, text: str) -> list[str]:
        max_length = self.checkpoint.data_summary.characters
        return wrap_text(text, max_length) if self._should_wrap(text) else [text]

    def find_unseen_characters(self, text: str) -> set[str]:
        characters = set(order_text(text, self.checkpoint.text_order))
        return characters.difference(self.checkpoint.data_summary.alphabet)

    def load(self) -> None:
        _ = self.model

    def unload(self) -> None:
        if executor := vars(self).pop("_executor", None):
            executor.close()
        vars(self).pop("model", None)

    def generate_images(self, plan: Plan, tasks: Sequence[Task], seed: int) -> list[Image]:
        return list(self.iterate_images(plan, tasks, seed, len(tasks)))

    def iterate_images(
        self, plan: Plan, tasks: Sequence[Task], seed: int, batch_size: int | None
    ) -> Generator[Image, None, None]:
        """A background thread loads the references of the next batches."""
        if not tasks:
            return
        batch_size = batch_size or choose_batch_size(self.device_context)
        if len(tasks) < batch_size:
            self._executor.close()  # An earlier job's graphs would pad these to a full batch.
        batches = [tasks[start : start + batch_size] for start in range(0, len(tasks), batch_size)]
        # The cache returns one object per reference, which the model then encodes only once.
        loader = get_reference_loader(self.checkpoint.config, self.checkpoint.data_summary)
        height = self.model.height
        load_reference = lru_cache(_CACHED_REFERENCE_COUNT)(lambda sample: loader(sample, height))

        def build_batch(batch: Sequence[Task]) -> list[list[Request]]:
            return [self._build_requests(task, seed, load_reference) for task in batch]

        remaining_count = len(tasks)
        with prefetch(build_batch, batches, torch.device("cpu")) as prepared_batches:
            for batch, requests_by_task in zip(batches, prepared_batches, strict=True):
                remaining_count -= len(batch)
                requests = list(chain.from_iterable(requests_by_task))
                images = iter(self._executor.generate(requests, len(batch), remaining_count))
                for task, task_requests in zip(batch, requests_by_task, strict=True):
                    yield self._join_images(list(islice(images, len(task_requests))), task.text)

    def _build_requests(
        self, task: Task, seed: int, load_reference: Callable[[Sample], Image]
    ) -> list[Request]:
        references = [load_reference(sample) for sample in task.references[: self.shots]]
        return [
            Request(text, references, derive_seed(seed, task.id, index))
            for index, text in enumerate(self._split_text(task.text))
        ]

    def _should_wrap(self, text: str) -> bool:
        max_length = self.checkpoint.data_summary.characters
        return self.wrap and len(order_text(text, self.checkpoint.text_order)) > max_length

    def _split_text(self, text: str) -> list[str]:
        """Return the texts to generate separately, each in the model's text order."""
        lines = self.split_into_lines(text)
        return [order_text(line, self.checkpoint.text_order, paragraph=text) for line in lines]

    def _join_images(self, images: Sequence[Image], text: str) -> Image:
        if self.checkpoint.text_order == "visual" and is_right_to_left(text):
            return mirror(stack_images([mirror(image) for image in images]))  # right-aligned
        return stack_images(images)


class StitchedWordsSource(CheckpointSource):
    """Generates each word separately and joins them with equal gaps (DiffBrush, Figure 1)."""

    stitches_words = True
    cache_id = "Stitched"

    def get_warnings(self, texts: Sequence[str]) -> list[str]:
        return super().get_warnings([word for text in texts for word in text.split()])

    def _split_text(self, text: str) -> list[str]:
        return order_text(text, self.checkpoint.text_order).split()

    def _join_images(self, images: Sequence[Image], text: str) -> Image:
        words = [crop_side_margins(image) for image in images]
        return stitch_words(words, round(_WORD_GAP * self.model.height))
