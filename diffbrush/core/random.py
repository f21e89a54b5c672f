"""Per-sample random numbers, which do not depend on a sample's batch or device."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_BIT_COUNT = 24  # the precision of float32
_BIT_MASK = 2**_BIT_COUNT - 1
# SplitMix64's unsigned constants, as the int64 values with the same bits.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXING_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)


class PerSampleGenerator:
    """One CPU generator per seed. Each method returns (len(seeds), *shape) on `device`."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self._device = device

    def sample_uniform(self, *shape: int) -> Tensor:
        return self._sample_on_cpu(torch.rand, shape).to(self._device)

    def sample_normal(self, *shape: int) -> Tensor:
        return self._sample_on_cpu(torch.randn, shape).to(self._device)

    def sample_integers(self, low: int, high: int) -> Tensor:
        """Return one integer in [low, high) per sample."""
        fractions = self._sample_on_cpu(torch.rand, ()).double()  # MPS has no float64.
        return (low + (fractions * (high - low)).long()).to(self._device)

    def _sample_on_cpu(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        return torch.stack([sampler(shape, generator=generator) for generator in self._generators])


class CounterRng:
    """SplitMix64 (Steele et al., 2014) for each of the int64 `seeds` (N,), on their device.

    Each value is a hash of its seed and a counter, so one draw takes the same few kernels for any
    batch size. Draw number `k` starts at counter `k * 2**32`, whatever the size of earlier draws.
    Call it outside compiled regions: the draw number would recompile them.
    """

    def __init__(self, seeds: Tensor) -> None:
        self._seeds, self._draw_count = seeds, 0

    def sample_uniform(self, *shape: int) -> Tensor:
        """Return float32 values in [0, 1)."""
        return self._sample_bits(shape).bitwise_and_(_BIT_MASK).float().mul_(2.0**-_BIT_COUNT)

    def sample_normal(self, *shape: int) -> Tensor:
        # Interval midpoints are exact in float32, and lie strictly inside (-1, 1).
        midpoints = self._sample_bits(shape).float().add_(0.5).mul_(2.0 ** (1 - _BIT_COUNT))
        return midpoints.erfinv_().mul_(math.sqrt(2))

    def sample_integers(self, low: int, high: int) -> Tensor:
        """Return one integer in [low, high) per sample."""
        return low + ((self._sample_bits(()) & _BIT_MASK) * (high - low) >> _BIT_COUNT)

    def _sample_bits(self, shape: tuple[int, ...]) -> Tensor:
        """Return the top `_BIT_COUNT` bits of each output, as a signed integer."""
        start = (self._draw_count << 32) + 1
        self._draw_count += 1
        counters = torch.arange(start, start + math.prod(shape), device=self._seeds.device)
        state = self._seeds[:, None] + counters.mul_(_INCREMENT)
        for shift, multiplier in _MIXING_ROUNDS:
            # torch has no logical shift, so the mask clears the copies of the sign bit.
            state ^= (state >> shift).bitwise_and_((1 << 64 - shift) - 1)
            state *= multiplier
        # SplitMix64's last xorshift changes only the low 33 bits.
        return (state >> 64 - _BIT_COUNT).view(len(self._seeds), *shape)


SampleRng = PerSampleGenerator | CounterRng
