"""Running a model on batches that fit the device's memory, compiled if the job is long."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from PIL.Image import Image

from bench.methods.base import Model
from bench.support.device import DeviceContext
from bench.support.errors import InputError, format_exception
from bench.support.logging import logger
from diffbrush.core.compilation import RegionCompiler, is_worth_compiling
from diffbrush.core.contracts import Request
from diffbrush.latent.model import LatentDiffusionModel


@dataclass
class BatchExecutor:
    model: Model
    device_context: DeviceContext
    _max_batch_size: int | None = field(default=None, init=False)
    """Set after a batch has run out of memory."""
    _compiler: RegionCompiler | None = field(default=None, init=False)
    _batch_count: int = field(default=0, init=False)

    def generate(self, requests: Sequence[Request], batch_size: int, remaining: int) -> list[Image]:
        """Return one image per request. The job has `remaining` more requests after these."""
        images: list[Image] = []
        while len(images) < len(requests):
            batch_size = min(batch_size, self._max_batch_size or batch_size)
            batch, start = requests[len(images) :][:batch_size], time.monotonic()
            try:
                images += self._generate_batch(batch)
            except torch.OutOfMemoryError:
                self._halve_batch_size(len(batch))
                continue
            self._batch_count += 1
            if self._batch_count > 1:  # The first batch's time includes loading the kernels.
                seconds_per_request = (time.monotonic() - start) / len(batch)
                request_count = remaining + len(requests) - len(images)
                self._compile_if_worthwhile(batch_size, seconds_per_request * request_count)
        return images

    def close(self) -> None:
        """Free the compiled graphs. Later batches run eagerly."""
        if self._compiler:
            assert isinstance(self.model, LatentDiffusionModel)
            self._compiler.close()
            self._compiler = None
            self.model.set_sampling_compiler(RegionCompiler(enabled=False), 0)

    def _generate_batch(self, requests: Sequence[Request]) -> list[Image]:
        context = self.device_context
        with torch.no_grad(), context.disable_autocast_and_tf32(), context.autocast():
            return self.model.generate(requests)

    def _halve_batch_size(self, failed_size: int) -> None:
        device = self.device_context.device
        if failed_size == 1 and not self._compiler:
            raise InputError(
                f"Device {device} has too little free memory to generate one image. Free some of "
                "its memory, or use --device cpu."
            ) from None
        self.close()
        self._max_batch_size = max(1, failed_size // 2)
        logger.warning(
            f"Device {device} ran out of memory at batch size {failed_size}. Retrying with "
            f"{self._max_batch_size}."
        )

    def _compile_if_worthwhile(self, batch_size: int, eager_seconds: float) -> None:
        model, device = self.model, self.device_context.device
        if self._compiler or not is_worth_compiling(device, eager_seconds):
            return
        if isinstance(model, LatentDiffusionModel) and model.has_fixed_width:
            logger.info("Compiling the sampler, which can take a few minutes.")
            self._compiler = RegionCompiler(cuda_graphs=True, on_failure=_log_compilation_failure)
            model.set_sampling_compiler(self._compiler, batch_size)


def _log_compilation_failure(error: Exception) -> None:
    logger.warning(f"Compilation failed, so sampling continues eagerly: {format_exception(error)}")
