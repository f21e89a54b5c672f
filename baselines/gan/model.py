"""The base class of the GANs: preprocessing, postprocessing and optimizers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor, nn

from baselines.gan.config import GanConfig
from baselines.tokenizer import BLANK, TokenBatch
from diffbrush.core import image_ops
from diffbrush.core.contracts import DataSummary, Request
from diffbrush.core.optimizers import ScheduledOptimizer

CPU = torch.device("cpu")


class GanModel(nn.Module):
    generator: nn.Module
    discriminator: nn.Module

    def __init__(self, config: GanConfig, data: DataSummary) -> None:
        super().__init__()
        self.config, self.data, self.height = config, data, config.height
        resolved_config = config.resolve_spans(data)
        self.blank_bias = resolved_config.span_blank_bias
        self.ctc_weight = resolved_config.span_ctc_weight

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def encode(self, images: Sequence[Image], texts: Sequence[str]) -> dict[str, Tensor]:
        return {}  # GANs train on pixels, so there is nothing to cache.

    def tokenize_texts(self, texts: Sequence[str], device: torch.device = CPU) -> TokenBatch:
        return TokenBatch.from_texts(texts, self.data.alphabet, device)

    @torch.no_grad()
    def init_blank_bias(self, *ctc_layers: Any) -> None:
        """Add `blank_bias` to each layer's CTC blank, a prior that is slow to learn."""
        for layer in ctc_layers:
            layer.bias[BLANK] += self.blank_bias

    def stack_images(self, images: Sequence[Image], width: int) -> Tensor:
        """Pad or shrink images to `width`. Return uint8 grey levels (N, 1, H, W) on the CPU."""
        widths = [min(width, image_ops.get_scaled_width(image, self.height)) for image in images]
        return self.stack_resized_images(images, widths, width)

    def stack_resized_images(
        self, images: Sequence[Image], widths: Sequence[int], padded_width: int
    ) -> Tensor:
        """Like `stack_images`, but resize each image to its entry in `widths`."""
        levels = np.full((len(images), 1, self.height, padded_width), 255, np.uint8)
        for index, (image, width) in enumerate(zip(images, widths, strict=True)):
            resized = image.resize((width, self.height), Resampling.BILINEAR)
            levels[index, 0, :, :width] = np.asarray(resized)
        return torch.from_numpy(levels)

    def to_pixels(self, levels: Tensor) -> Tensor:
        """Convert uint8 grey levels, and normalise their ink intensity if configured."""
        return image_ops.normalize_ink(levels / 255, self.config.even_tone)

    def to_images(self, pixels: Tensor, requests: Sequence[Request]) -> list[Image]:
        """Convert generated pixels, and restore each first reference's ink intensity."""
        if self.config.even_tone:
            references = (request.references[0] for request in requests)
            batches = (image_ops.to_padded_batch([r], self.height, r.width)[0] for r in references)
            intensities = torch.cat([image_ops.measure_ink_intensity(batch) for batch in batches])
            pixels = image_ops.scale_ink(pixels.float().cpu(), intensities / self.config.even_tone)
        return image_ops.to_images(pixels)

    def split_steps(self) -> tuple[int, int]:
        """Return the step counts of the recogniser's pretraining, and of all later phases."""
        total = self.config.get_total_steps(self.data)
        pretrain_steps = min(math.ceil(total * self.config.reader_share), total - 1)
        return pretrain_steps, total - pretrain_steps

    def create_optimizer(
        self, network: nn.Module, learning_rate: float, step_count: int, beta1: float = 0.9
    ) -> ScheduledOptimizer:
        return ScheduledOptimizer(
            network, self.config, learning_rate, step_count, weight_decay=0, momentum=beta1
        )

    def create_adversarial_optimizers(
        self, generator: nn.Module, step_count: int
    ) -> tuple[ScheduledOptimizer, ScheduledOptimizer]:
        """Return the optimizers of `generator` and of the discriminator."""
        config, beta1 = self.config, self.config.momentum
        return (
            self.create_optimizer(generator, config.learning_rate, step_count, beta1),
            self.create_optimizer(
                self.discriminator, config.critic_learning_rate, step_count, beta1
            ),
        )
