"""HWD's backbone: the convolutions of VGG16, which give one vector per 32 pixels of a line."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from metrics.allocator import raise_malloc_threshold
from metrics.features import Array
from metrics.networks.batching import copy_to_device, run_in_batches, to_rgb_batch
from metrics.networks.convolution import FrozenConv2d
from metrics.networks.winograd import WinogradConv2d, is_winograd_faster

_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""torchvision's indices of the convolutions between pooling layers."""
_CHANNEL_COUNTS = (64, 128, 256, 512, 512)
_STRIDE = 32
_WINOGRAD_CHUNK_SIZE = 2**20
"""Activations per pass through a stage: few lines in the early stages, to stay in the CPU cache,
and many in the late ones, to amortize reading the kernels."""


class VGG16Backbone:
    def __init__(
        self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        def build_conv(index: int) -> Callable[[Tensor], Tensor]:
            weight, bias = weights[f"features.{index}.weight"], weights[f"features.{index}.bias"]
            if is_winograd_faster(weight.shape[1], device, dtype):
                # A line is two rows high in the last stage.
                return WinogradConv2d(weight, bias, tile_height=2 if index in _STAGES[-1] else 4)
            return FrozenConv2d(weight, bias, device, dtype)

        raise_malloc_threshold()
        self._device, self._dtype = device, dtype
        self._stages = [list(map(build_conv, stage)) for stage in _STAGES]
        self._uses_winograd = isinstance(self._stages[-1][-1], WinogradConv2d)
        # cuDNN builds a plan for each input shape, which costs more than a little padding.
        self._width_multiple = _STRIDE if device.type == "cpu" else 4 * _STRIDE
        self._max_square_count = 64 if device.type == "cpu" else 1024
        if self._uses_winograd:
            self._max_square_count = 256

    def __call__(self, images: Sequence[Array]) -> Array:
        """Return (N, 513): each line's summed column features, then its column count."""
        return run_in_batches(
            self._sum_columns,
            images,
            self._get_padded_shape,
            self._max_square_count,
            use_threads=self._uses_winograd,
        )

    def _get_padded_shape(self, image: Array) -> tuple[int, int]:
        height, width = image.shape[:2]
        return height, self._width_multiple * math.ceil(width / self._width_multiple)

    @torch.inference_mode()
    def _sum_columns(self, images: list[Array]) -> Tensor:
        _, padded_width = self._get_padded_shape(images[0])
        features = to_rgb_batch(images, self._device, padded_width).to(self._dtype)
        host_widths = np.array([image.shape[1] for image in images])
        widths = copy_to_device(torch.from_numpy(host_widths), self._device)
        min_width = int(host_widths.min())
        for stage, channel_count in zip(self._stages, _CHANNEL_COUNTS, strict=True):
            if self._uses_winograd:
                size = max(1, _WINOGRAD_CHUNK_SIZE // (channel_count * features[0, 0].numel()))
                chunks = zip(features.split(size), widths.split(size), strict=True)
                features = torch.cat([_run_stage(stage, *chunk, min_width) for chunk in chunks])
            else:
                features = _run_stage(stage, features, widths, min_width)
            widths, min_width = widths // 2, min_width // 2
        return torch.column_stack([features.float().sum(dim=(2, 3)), widths])


def _run_stage(
    stage: Sequence[Callable[[Tensor], Tensor]], features: Tensor, widths: Tensor, min_width: int
) -> Tensor:
    for convolution in stage:
        features = _zero_padding(convolution(features), widths, min_width)
    return _zero_padding(F.max_pool2d(features, 2), widths // 2, min_width // 2)


def _zero_padding(features: Tensor, widths: Tensor, min_width: int) -> Tensor:
    """Zero the columns past each line's width, so that its features do not depend on its batch."""
    if min_width < features.shape[3]:
        columns = torch.arange(min_width, features.shape[3], device=features.device)
        features[..., min_width:].masked_fill_(columns >= widths.view(-1, 1, 1, 1), 0)
    return features
