"""Log losses and generated samples to TensorBoard."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from bench.data.samples import ImageSet
from bench.data.transforms import stack_images
from bench.methods.base import Model
from bench.support.errors import InputError
from bench.training.preprocessing import ImageLoader
from diffbrush.core.contracts import Request

_SAMPLE_COUNT = 4


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("TensorBoard is not installed. Run: pip install 'htgbench[tensorboard]'")


class TensorBoardLogger:
    def __init__(
        self,
        directory: Path,
        model: Model,
        train_set: ImageSet,
        load_reference: ImageLoader,
        start_step: int,
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # An interrupted run may have logged steps that it did not save, and that now run again.
        self._writer: Any = SummaryWriter(str(directory), purge_step=start_step + 1)
        self._model = model
        samples = train_set.shuffle_across_writers(0)[:_SAMPLE_COUNT]
        # Each request takes another sample's text, so the model cannot copy its reference.
        self._requests = [
            Request(samples[index - 1].text, [load_reference(sample, model.height)], seed=index)
            for index, sample in enumerate(samples)
        ]

    def log_losses(self, losses: dict[str, float], step: int) -> None:
        for name, loss in losses.items():
            self._writer.add_scalar(f"losses/{name}", loss, step)

    def log_samples(self, step: int) -> None:
        """Log each style reference above the image generated from it."""
        rows: list[Image] = []
        images = self._model.generate(self._requests)
        for request, image in zip(self._requests, images, strict=True):
            rows += [request.references[0], image]
        self._writer.add_image("samples", np.array(stack_images(rows))[None], step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
