"""An evaluation model is trained once, cached by content, and then used for prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL.Image import Image
from safetensors.torch import save

from bench.data.samples import ImageSet, SampleInfo
from bench.data.text_order import order_texts
from bench.evaluation.backbones import BackboneWeights
from bench.evaluation.config import ClassifierConfig, RecogniserConfig, WordRecogniserConfig
from bench.evaluation.models.line_recogniser import LineRecogniser
from bench.evaluation.models.word_recogniser import WordRecogniser
from bench.evaluation.models.writer_classifier import WriterClassifier
from bench.evaluation.row_store import RowRequest, RowStore
from bench.methods.base import Trainable
from bench.support.cache import get_cache_directory, lock_cache_path
from bench.support.device import DeviceContext
from bench.support.distributed import DistributedContext
from bench.support.errors import InputError
from bench.support.files import write_atomically
from bench.support.hashing import compute_digest
from bench.support.logging import logger
from bench.support.weights import compute_weights_digest, read_weights
from bench.support.worker_pool import map_in_workers
from bench.training.config import TrainingConfig
from bench.training.preprocessing import ImageLoader, load_ink_crop
from bench.training.sampler import (
    BatchSampler,
    TrainingSample,
    compute_aspect_limit,
    summarize_train_set,
)
from bench.training.trainer import Trainer, apply_training_precision, fork_rng, load_training_state
from diffbrush.core.config import to_stored_dict
from metrics.features import Array
from metrics.preprocessing.line_normalization import normalize_line
from metrics.preprocessing.straightening import straighten_line

MODEL_VERSION = 2
"""Increment it with any change to a model or its training that affects the scores."""

_CPU_BATCH_SIZE, _ACCELERATOR_BATCH_SIZE = 16, 64
_CACHE_BATCH_SIZE = 512
_CHECKPOINT_INTERVAL = 1000


class EvaluationNetwork(Trainable, Protocol):
    height: int
    """The height, in pixels, of the ink crops that it takes."""

    def predict(self, images: Sequence[Image]) -> list[str]: ...


@dataclass
class EvaluationModel:
    """A network that is built and trained, or loaded, when it is first needed."""

    title: str
    config_hash: str
    """The hash of everything that determines training, except `train_set`."""
    train_set: ImageSet
    build_network: Callable[[], EvaluationNetwork]
    device_context: DeviceContext
    seed: int
    model_directory: Path | None = None
    """Stores the final weights, and takes precedence over the cache, which is per machine."""
    load_image: ImageLoader = load_ink_crop

    @cached_property
    def weights_hash(self) -> str:
        """`config_hash` does not determine the weights: rounding differs between processors."""
        return compute_weights_digest(self._network.state_dict())

    def predict(self, image_set: ImageSet, row_store: RowStore) -> list[str]:
        """Return each sample's predicted text or writer. Predictions are cached."""
        height = self._network.height
        request = RowRequest(
            ("verdicts", self._key, self.weights_hash, self.device_context.precision),
            {sample.ink_digest: sample for sample in image_set},
            lambda sample: self.load_image(sample, height),
            self._run_network,
            batch_size=_CACHE_BATCH_SIZE,
            description=f"Running the {self.title}",
            distributed=self.device_context.distributed,
        )
        predictions = row_store.get_rows(request)
        return [str(predictions[sample.ink_digest]) for sample in image_set]

    @property
    def _key(self) -> str:
        return compute_digest(self.config_hash, self.train_set.digest)[:32]

    @cached_property
    def _network(self) -> EvaluationNetwork:
        distributed = self.device_context.distributed
        # `bench.evaluate` may be called from a validation loop, in inference mode.
        with torch.inference_mode(False), self.device_context.disable_autocast_and_tf32():
            with fork_rng(self.seed):
                network = self.build_network()
            # Nodes may have separate caches, and two trainings can give different weights.
            distributed.run_on_rank_zero(lambda: self._load_or_train(network))
            distributed.broadcast_from_rank_zero(network.state_dict().values())
        return network

    def _load_or_train(self, network: EvaluationNetwork) -> None:
        if self.model_directory is None:
            self._train_network(network)
            return
        weights_path = self.model_directory / f"{self._key}.safetensors"
        with lock_cache_path(weights_path):
            if weights_path.exists():
                network.load_state_dict(read_weights(weights_path))
                return
            self._train_network(network)
            # Copies, because safetensors rejects the shared storage of cuDNN's LSTM weights.
            state_dict = {
                name: tensor.to("cpu", copy=True).contiguous()
                for name, tensor in network.state_dict().items()
            }
            with write_atomically(weights_path) as temporary_path:
                temporary_path.write_bytes(save(state_dict))

    def _train_network(self, network: EvaluationNetwork) -> None:
        """Resume from the cached training state. A complete state only has to be loaded."""
        state_path = get_cache_directory("judges") / f"{self._key}.pt"
        with lock_cache_path(state_path):
            if state_path.exists() and not _is_valid_state(state_path):
                logger.info(f"{state_path} is corrupt, so the {self.title} is trained again.")
                state_path.unlink()
            trainer = Trainer(network, state_path)
            trainer.run(
                self._create_sampler(network.height, trainer),
                create_training_context(self.device_context),
                self.seed,
                create_training_config(self.device_context),
                label=f"Training the {self.title}",
            )

    def _create_sampler(self, height: int, trainer: Trainer) -> BatchSampler:
        """Load all images in parallel if `trainer` needs them all, and otherwise on first use."""
        (phase,), train_set = trainer.phases, self.train_set
        if (phase.step_count - trainer.history.total_steps) * phase.batch_size < len(train_set):
            return BatchSampler.from_image_set(train_set, height, self.load_image)
        images = list(map_in_workers(lambda s: self.load_image(s, height), train_set.samples))
        return BatchSampler(train_set, lambda i: TrainingSample(images[i]), images.__getitem__)

    def _run_network(self, images: list[Image]) -> Array:
        network, context, predictions = self._network, self.device_context, []
        batch_size = _CPU_BATCH_SIZE if context.device.type == "cpu" else _ACCELERATOR_BATCH_SIZE
        with torch.no_grad(), context.disable_autocast_and_tf32(), context.autocast():
            for start in range(0, len(images), batch_size):
                predictions += network.predict(images[start : start + batch_size])
        return np.array(predictions)


def create_line_recogniser(
    title: str,
    config: RecogniserConfig,
    train_set: ImageSet,
    real: ImageSet,
    device_context: DeviceContext,
    seed: int,
) -> EvaluationModel:
    """Return a recogniser for `train_set`, whose input width suits the lines of `real`."""
    train_set = order_texts(train_set)
    aspect = measure_aspect_limit(real)
    data_summary = replace(summarize_train_set(train_set), aspect=aspect)
    uses_aspect = config.fit_width or config.step_scale or config.normalize_lines
    settings = to_stored_dict(config), aspect if uses_aspect else None, seed
    config_hash = _hash_config("recogniser", settings, device_context)

    def build_network() -> LineRecogniser:
        return LineRecogniser(config, data_summary).to(device_context.device)

    def load_normalized_line(sample: SampleInfo, height: int) -> Image:
        # At twice the height, the shear blurs the strokes less.
        crop = load_ink_crop(sample, 2 * height)
        if config.straighten_lines:
            crop = straighten_line(crop, 2 * height)
        return normalize_line(crop, height, config.get_width_scale(aspect))

    model = EvaluationModel(title, config_hash, train_set, build_network, device_context, seed)
    return replace(model, load_image=load_normalized_line) if config.normalize_lines else model


def measure_aspect_limit(real: ImageSet) -> float:
    """Return the aspect ratio that sets a line recogniser's input width and step count."""
    return compute_aspect_limit([sample.ink_aspect for sample in real])


def create_word_recogniser(
    title: str,
    config: WordRecogniserConfig,
    train_set: ImageSet,
    device_context: DeviceContext,
    seed: int,
) -> EvaluationModel:
    train_set = order_texts(train_set)
    config_hash = _hash_config("word reader", (config, seed), device_context)

    def build_network() -> WordRecogniser:
        return WordRecogniser(config, summarize_train_set(train_set)).to(device_context.device)

    return EvaluationModel(title, config_hash, train_set, build_network, device_context, seed)


def create_writer_classifier(
    config: ClassifierConfig,
    train_set: ImageSet,
    imagenet: BackboneWeights,
    device_context: DeviceContext,
    seed: int,
) -> EvaluationModel:
    """Return a classifier of the writers in `train_set`, initialized with `imagenet`."""
    title = "writer classifier"
    config_hash = _hash_config("writer classifier", (config, imagenet.label, seed), device_context)

    def build_network() -> WriterClassifier:
        with imagenet.open_state_dict() as state_dict:
            network = WriterClassifier(config, list(train_set.by_writer), state_dict)
            return network.to(device_context.device)

    return EvaluationModel(title, config_hash, train_set, build_network, device_context, seed)


def create_training_context(device_context: DeviceContext) -> DeviceContext:
    """Train on one rank, with TF32 on CUDA: like another processor, it changes only rounding."""
    return replace(device_context, precision="tf32", distributed=DistributedContext())


def create_training_config(device_context: DeviceContext) -> TrainingConfig:
    """Train in fp32 unless `--precision` is bf16, so that the device cannot alter a signature."""
    return TrainingConfig(_CHECKPOINT_INTERVAL, mixed_precision=device_context.precision == "bf16")


def _hash_config(model_id: str, settings: Sequence[object], device_context: DeviceContext) -> str:
    """Return `EvaluationModel.config_hash`. It is in signatures, so a `model_id` never changes."""
    training = apply_training_precision(device_context, create_training_config(device_context))
    return compute_digest(model_id, MODEL_VERSION, *settings, training.precision)


def _is_valid_state(state_path: Path) -> bool:
    try:
        return "history" in load_training_state(state_path)
    except InputError:
        return False
