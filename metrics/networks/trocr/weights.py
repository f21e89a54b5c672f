"""Loading TrOCR's state dict into frozen layers, with every name and shape checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from metrics.networks.onednn import FrozenLinear

HEAD_WIDTH = 64
# A power of two, so folding it into the query weights is exact.
QUERY_SCALE = HEAD_WIDTH**-0.5


@dataclass(frozen=True)
class WeightLoader:
    """Loads the tensors whose keys start with `prefix`, and records those keys in `used_keys`."""

    tensors: Mapping[str, Tensor]
    device: torch.device
    dtype: torch.dtype
    prefix: str = ""
    row_count: int = 1
    """The expected number of input rows per call of the linear layers."""
    used_keys: set[str] = field(default_factory=set)

    def with_prefix(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def list_layers(self, name: str) -> list[Self]:
        """Return a loader for each of `name`.0, `name`.1 and so on. The first is required."""
        start = f"{self.prefix}{name}."
        indices = {key[len(start) :].split(".")[0] for key in self.tensors if key.startswith(start)}
        return [self.with_prefix(f"{name}.{index}") for index in range(len(indices) or 1)]

    def load_tensor(self, name: str, *shape: int | None) -> Tensor:
        """Return a tensor in float32. None in `shape` matches any size.

        Clone it before storing it: one tensor of a memory-mapped file keeps the whole file mapped.
        """
        key = self.prefix + name
        tensor = self.tensors[key]
        if tensor.ndim != len(shape) or any(
            size not in (None, actual) for size, actual in zip(shape, tensor.shape, strict=True)
        ):
            raise RuntimeError(f"{key} has shape {tuple(tensor.shape)}; expected {shape}")
        self.used_keys.add(key)
        return tensor.detach().to(self.device, torch.float32)

    def load_affine(self, name: str, out_width: int | None, in_width: int) -> tuple[Tensor, Tensor]:
        weight = self.load_tensor(f"{name}.weight", out_width, in_width)
        return weight, self.load_tensor(f"{name}.bias", len(weight))

    def build_linear(
        self, weight: Tensor, bias: Tensor | None = None, gelu: bool = False
    ) -> FrozenLinear:
        return FrozenLinear(weight.to(self.dtype), bias, self.row_count, gelu)

    def load_mlp(self, first: str, second: str, width: int) -> Callable[[Tensor], Tensor]:
        weight, bias = self.load_affine(first, None, width)
        up = self.build_linear(weight, bias, gelu=True)
        down = self.build_linear(*self.load_affine(second, width, len(weight)))
        return lambda states: down(up(states))

    def load_norm(self, name: str, width: int, eps: float) -> Callable[[Tensor], Tensor]:
        weight, bias = (self.load_tensor(f"{name}.{p}", width).clone() for p in ("weight", "bias"))
        return partial(F.layer_norm, normalized_shape=(width,), weight=weight, bias=bias, eps=eps)


def count_heads(width: int) -> int:
    if width % HEAD_WIDTH:
        raise RuntimeError(f"width={width} must be a multiple of the head width, {HEAD_WIDTH}")
    return width // HEAD_WIDTH
