"""A convolution layer that selects its algorithm for training on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core.winograd import WinogradConvolution

IS_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
_MIN_WINOGRAD_PIXEL_COUNT = 512
_MAX_WINOGRAD_PIXEL_COUNT = 2**16  # A cached tiling takes over 800 bytes per pixel.
_MIN_WINOGRAD_CHANNEL_COUNT = 32
_MAX_WINOGRAD_CHANNEL_COUNT = 128  # Its tiles are 2.25 times the input, too much for wide models.


class AutoConv2d(nn.Conv2d):
    """A convolution with same padding, which trains faster in float32 on an AVX2 CPU.

    There, a 1x1 kernel runs as a matrix product and a 3x3 kernel by Winograd's algorithm. Other
    devices, other precisions, compiled regions and inference use torch's convolution.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        *,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        padding = dilation * (kernel_size // 2)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, bias=bias
        )

    def forward(self, features: Tensor) -> Tensor:
        if self.kernel_size == (1, 1) and _is_training_on_avx2(features):
            pixels = features[:, :, :: self.stride[0], :: self.stride[1]].permute(0, 2, 3, 1)
            return F.linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
        if is_winograd_faster(self, features):
            return WinogradConvolution.apply(features, self.weight, self.bias)
        return super().forward(features)


def fuse_average_pooling(kernel: Tensor) -> Tensor:
    """Return the 4x4 kernel that equals the 3x3 `kernel` followed by a 2x2 mean."""
    # On CUDA, torch 2.11's gradient is wrong for a channels-last input with `padding`.
    return F.avg_pool2d(F.pad(kernel, (1, 1, 1, 1)), 2, stride=1)


def is_winograd_faster(conv: nn.Conv2d, features: Tensor) -> bool:
    """Return whether `WinogradConvolution` computes `conv`, and trains faster on `features`."""
    if not _is_training_on_avx2(features):
        return False
    pixel_count = features.numel() // conv.in_channels
    return (
        conv.kernel_size == (3, 3)
        and conv.stride == conv.dilation == conv.padding == (1, 1)
        and conv.padding_mode == "zeros"
        and min(conv.in_channels, conv.out_channels) >= _MIN_WINOGRAD_CHANNEL_COUNT
        and max(conv.in_channels, conv.out_channels) <= _MAX_WINOGRAD_CHANNEL_COUNT
        and _MIN_WINOGRAD_PIXEL_COUNT <= pixel_count <= _MAX_WINOGRAD_PIXEL_COUNT
    )


def _is_training_on_avx2(features: Tensor) -> bool:
    return (
        IS_AVX2
        and not torch.compiler.is_compiling()
        and torch.is_grad_enabled()
        and features.is_cpu
        and features.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and features.stride(1) == 1  # Both algorithms return channels-last features.
    )
