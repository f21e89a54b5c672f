"""Replace a network's layers with inference-only ones, whose weights are cast and packed once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core.attention import ScaledDotProductAttention
from diffbrush.core.convolution import fuse_average_pooling
from metrics.networks.convolution import FrozenConv2d
from metrics.networks.onednn import FrozenLinear, compute_attention
from metrics.networks.winograd import WinogradConv2d, is_winograd_faster

_EXPECTED_ROW_COUNT = 1024  # the input size for which oneDNN lays out the weights
_MIN_KEY_COUNT = 256
_MIN_WINOGRAD_CHANNEL_COUNT = 256
_STRIP_WIDTH = 126  # 32 Winograd tiles, with the overlap


class InferenceLayer(nn.Module):
    def __init__(self, layer: Callable[[Tensor], Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.layer, self.dtype = layer, dtype

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs.to(self.dtype))


class InferenceDotProduct(ScaledDotProductAttention):
    """With many keys, oneDNN's products can be faster than fused attention on AVX-512 CPUs."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None or keys.shape[2] < _MIN_KEY_COUNT:
            return super().forward(queries, keys, values, bias)
        inputs = queries * queries.shape[3] ** -0.5, keys, values
        return compute_attention(*(tensor.transpose(1, 2) for tensor in inputs)).transpose(1, 2)


class UpsamplingConv2d:
    """Nearest 2x upsampling and a 3x3 `layer`, as a transposed convolution: 4/9 of the products."""

    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype) -> None:
        assert layer.bias is not None
        # An input pixel becomes 2x2 pixels, so its kernel is the sum of four shifted ones.
        summed = fuse_average_pooling(layer.weight) * 4
        weight = summed.flip(2, 3).transpose(0, 1)
        self._weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        self._bias = layer.bias.to(dtype, copy=True)

    def __call__(self, images: Tensor) -> Tensor:
        return F.conv_transpose2d(images, self._weight, self._bias, stride=2, padding=1)


class StripedWinogradConv2d:
    """Convolves a wide image in overlapping strips of columns, which fit the CPU cache."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._convolve = WinogradConv2d(weight, bias, tile_height=4, relu=False)

    def __call__(self, images: Tensor) -> Tensor:
        if images.shape[3] <= _STRIP_WIDTH + 2:
            return self._convolve(images).contiguous(memory_format=torch.channels_last)
        strips = []
        for start in range(0, images.shape[3], _STRIP_WIDTH):
            overlap = min(start, 1)
            strip = self._convolve(images[..., start - overlap : start + _STRIP_WIDTH + 1])
            strips.append(strip[..., overlap : overlap + _STRIP_WIDTH].permute(0, 2, 3, 1))
        return torch.cat(strips, dim=2).permute(0, 3, 1, 2)


@torch.no_grad()
def optimize_for_inference(network: nn.Module, dtype: torch.dtype) -> None:
    """Replace the supported linear, convolution and attention layers of `network`, in place."""
    for name, layer in network.named_children():
        if isinstance(layer, nn.Linear):
            linear = FrozenLinear(layer.weight.to(dtype), layer.bias, _EXPECTED_ROW_COUNT)
            setattr(network, name, InferenceLayer(linear, dtype))
        elif isinstance(layer, nn.Conv2d) and layer.bias is not None and _is_supported(layer):
            setattr(network, name, InferenceLayer(_create_convolution(layer, dtype), dtype))
        elif type(layer).__name__ == "Upsample2D":  # Importing diffusers would take seconds.
            upsampler: Any = layer
            upsampler.conv = InferenceLayer(UpsamplingConv2d(upsampler.conv, dtype), dtype)
            upsampler.interpolate = False
        elif isinstance(layer, ScaledDotProductAttention):
            setattr(network, name, InferenceDotProduct())
        else:
            optimize_for_inference(layer, dtype)


def _create_convolution(layer: nn.Conv2d, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    weight, bias, stride = layer.weight, layer.bias, layer.stride[0]
    assert bias is not None
    if (
        (layer.kernel_size, stride) == ((3, 3), 1)
        and min(weight.shape[:2]) >= _MIN_WINOGRAD_CHANNEL_COUNT
        and is_winograd_faster(layer.in_channels, weight.device, dtype)
    ):
        return StripedWinogradConv2d(weight, bias)
    return FrozenConv2d(weight, bias, weight.device, dtype, stride=stride, relu=False)


def _is_supported(layer: nn.Conv2d) -> bool:
    return (
        layer.padding == tuple(size // 2 for size in layer.kernel_size)
        and (layer.padding_mode, layer.dilation, layer.groups) == ("zeros", (1, 1), 1)
        and layer.stride[0] == layer.stride[1]
    )
