"""Running the sampler's networks, either eagerly or compiled for a few fixed shapes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from diffbrush.core.attention import AttentionContext
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.batching import repeat_last_sample
from diffbrush.core.compilation import RegionCompiler, round_up_to_bucket

_TOKEN_BUCKET = 64
_DECODE_CHUNK_COUNT = 4  # Per line, a VAE takes several times the memory of the U-Net.


@dataclass(frozen=True)
class SamplingRegions:
    compiler: RegionCompiler
    padded_batch_size: int
    """Smaller batches are padded to this size, so that they reuse the compiled graphs."""

    def pad_inputs(
        self, noise: Tensor, context: AttentionContext
    ) -> tuple[Tensor, AttentionContext]:
        if not self.compiler.enabled:
            return noise, context
        batch_size = self.padded_batch_size
        return repeat_last_sample(noise, batch_size), _pad_context(context, batch_size)

    def decode_latents(self, autoencoder: Autoencoder, latents: Tensor) -> Tensor:
        """Return pixels (N, 1, H, W). A CPU decodes one line at a time, which suits its cache."""
        batch_size = max(len(latents), self.padded_batch_size)
        chunk_size = 1 if latents.is_cpu else math.ceil(batch_size / _DECODE_CHUNK_COUNT)
        pixels = [
            self.run_region(autoencoder.decode, repeat_last_sample(chunk, chunk_size))
            for chunk in latents.split(chunk_size)
        ]
        return torch.cat(pixels)[: len(latents)]

    def run_region(
        self, function: Callable[..., Tensor], latents: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        if not self.compiler.enabled:
            return function(latents, *args, **kwargs)
        self.compiler.begin_step()
        # Other strides would recompile, and a CUDA graph overwrites its output in the next call.
        return self.compiler.compile(function)(latents.contiguous(), *args, **kwargs).clone()


def _pad_context(context: AttentionContext, batch_size: int) -> AttentionContext:
    """Pad to `batch_size`, and to a bucketed token count. The added tokens get no attention."""
    padded = context.pad_tokens(round_up_to_bucket(context.tokens.shape[1], _TOKEN_BUCKET))
    return replace(
        padded.map_conditions(lambda x: repeat_last_sample(x, batch_size).contiguous()),
        bias=repeat_last_sample(padded.bias, batch_size).contiguous(),
        preceding=context.preceding and _pad_context(context.preceding, batch_size),
    )
