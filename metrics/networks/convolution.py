"""A convolution for inference."""

import torch
from torch import Tensor
from torch.nn import functional as F


class FrozenConv2d:
    """Holds channels-last copies of its parameters, cast once. `padded` selects same padding."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        device: torch.device,
        dtype: torch.dtype,
        *,
        stride: int = 1,
        padded: bool = True,
        relu: bool = True,
    ) -> None:
        self._weight = weight.to(device, dtype, copy=True, memory_format=torch.channels_last)
        self._bias = bias.to(device, dtype, copy=True)
        self._padding = [size // 2 if padded else 0 for size in weight.shape[2:]]
        self._stride, self._relu = stride, relu

    def __call__(self, images: Tensor) -> Tensor:
        features = F.conv2d(images, self._weight, self._bias, self._stride, self._padding)
        return features.relu_() if self._relu else features
