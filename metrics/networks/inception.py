"""The Inception-v3 of FID. FID, KID and IS all use its pooled features.

It differs from torchvision's in its pooling: averages exclude the padding, and the last block
takes the maximum. Layer names are those of the published weights.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from metrics.features import Array
from metrics.networks.batching import run_in_batches, to_rgb_batch
from metrics.networks.convolution import FrozenConv2d

Layer = Callable[[Tensor], Tensor]

_HEIGHT = 299
_NORM_EPSILON = 1e-3
_downsample = partial(F.max_pool2d, kernel_size=3, stride=2)


class InceptionV3:
    def __init__(
        self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._device, self._dtype = device, dtype
        self._trunk = _build_trunk(partial(_LayerFactory, weights, device, dtype))
        self.classifier_weight = weights["fc.weight"].float().numpy().copy()
        """(classes, 2048). The original Inception Score computes logits without the bias."""

    @torch.inference_mode()
    def __call__(self, images: Sequence[Array]) -> Array:
        """Return (N, 2048) pooled features. Images are resized to height 299 as in pytorch-fid."""
        max_square_count = 8 if self._device.type == "cpu" else 64
        return run_in_batches(
            self._compute_features, images, lambda image: image.shape[:2], max_square_count
        )

    def _compute_features(self, images: list[Array]) -> Tensor:
        height, width = images[0].shape[:2]
        size = _HEIGHT, round(width * _HEIGHT / height)
        batch = F.interpolate(2 * to_rgb_batch(images, self._device) - 1, size, mode="bilinear")
        return self._trunk(batch.to(self._dtype)).float().mean(dim=(2, 3))


@dataclass(frozen=True)
class _LayerFactory:
    """Builds layers from the weights whose names start with `prefix`."""

    weights: Mapping[str, Tensor]
    device: torch.device
    dtype: torch.dtype
    prefix: str

    def build_conv(
        self, name: str, *, stride: int = 1, padded: bool = True, relu: bool = True
    ) -> Layer:
        """Return a convolution with its batch norm folded in. A strided one has no padding."""
        kernel, mean, variance, scale, shift = (
            self.weights[f"{self.prefix}{name}.{key}"].float().detach()
            for key in ("conv.weight", "bn.running_mean", "bn.running_var", "bn.weight", "bn.bias")
        )
        fused = fuse_conv_bn_weights(kernel, None, mean, variance, _NORM_EPSILON, scale, shift)
        padded = padded and stride == 1
        return FrozenConv2d(
            *fused, self.device, self.dtype, stride=stride, padded=padded, relu=relu
        )

    def build_branch(self, name: str, depth: int, *, stride: int = 1) -> Layer:
        layers = (self.build_conv(f"{name}_{number}") for number in range(1, depth))
        return _compose(*layers, self.build_conv(f"{name}_{depth}", stride=stride))

    def build_forked_branch(self, name: str, depth: int) -> Layer:
        ends = (self.build_conv(f"{name}_{depth + 1}{suffix}") for suffix in "ab")
        return _compose(self.build_branch(name, depth), _concat_branches(*ends))

    def build_avg_pool(self) -> Layer:
        # Averaging commutes with the 1x1 convolution, after which there are far fewer channels.
        pool = partial(F.avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False)
        return _compose(self.build_conv("_pool", relu=False), pool, torch.relu_)

    def build_max_pool(self) -> Layer:
        pool = partial(F.max_pool2d, kernel_size=3, stride=1, padding=1)
        return _compose(pool, self.build_conv("_pool"))


def _build_trunk(make_factory: Callable[[str], _LayerFactory]) -> Layer:
    conv = make_factory("Conv2d_").build_conv
    layers: list[Layer] = [conv("1a_3x3", stride=2), conv("2a_3x3", padded=False), conv("2b_3x3")]
    layers += [_downsample, conv("3b_1x1"), conv("4a_3x3", padded=False), _downsample]
    for name in ("5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e", "7a", "7b", "7c"):
        branches = _build_block_branches(name, make_factory(f"Mixed_{name}.branch"))
        layers.append(_concat_branches(*branches))
    return _compose(*layers)


def _build_block_branches(name: str, factory: _LayerFactory) -> list[Layer]:
    conv, branch, forked = factory.build_conv, factory.build_branch, factory.build_forked_branch
    match name:
        case "5b" | "5c" | "5d":
            return [conv("1x1"), branch("5x5", 2), branch("3x3dbl", 3), factory.build_avg_pool()]
        case "6a":
            return [conv("3x3", stride=2), branch("3x3dbl", 3, stride=2), _downsample]
        case "6b" | "6c" | "6d" | "6e":
            return [conv("1x1"), branch("7x7", 3), branch("7x7dbl", 5), factory.build_avg_pool()]
        case "7a":
            return [branch("3x3", 2, stride=2), branch("7x7x3", 4, stride=2), _downsample]
    pool = factory.build_max_pool() if name == "7c" else factory.build_avg_pool()
    return [conv("1x1"), forked("3x3", 1), forked("3x3dbl", 2), pool]


def _compose(*layers: Layer) -> Layer:
    return lambda images: reduce(lambda features, layer: layer(features), layers, images)


def _concat_branches(*branches: Layer) -> Layer:
    return lambda images: torch.cat([branch(images) for branch in branches], dim=1)
