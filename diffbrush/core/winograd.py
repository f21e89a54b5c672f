"""Training 3x3 convolutions on a CPU by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of 4x4 outputs takes 36 products per pair of channels instead of 144, in the forward pass
and in both gradients. Padding, tiling and transforming an image are together one sparse matrix,
so they take one pass over memory.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

_TILE_SIZE = 4
_POINT_COUNT = 36
_POINTS = 0, 2 / 3, -2 / 3, 3 / 2, -3 / 2  # Magnitudes near 1 keep the rounding error low.


class WinogradConvolution(torch.autograd.Function):
    """`F.conv2d` with 3x3 kernels and `padding=1`, for float32 tensors on a CPU."""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        batch_size, _, height, width = features.shape
        context.tilings = input_tiling, output_tiling = _build_tilings((batch_size, height, width))
        transform = _build_kernel_transform(len(weight))
        kernels = transform.bmm(weight.flatten(2).mT).transpose(0, 1)
        tiles = input_tiling.split_images(features)
        context.save_for_backward(tiles, kernels, transform)
        outputs = output_tiling.merge_tiles(tiles.bmm(kernels.mT))
        return outputs if bias is None else outputs.add_(bias.view(-1, 1, 1))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        input_tiling, output_tiling = context.tilings
        tiles, kernels, transform = context.saved_tensors
        gradient_tiles = output_tiling.split_images(gradient)
        weight_gradient = None
        if context.needs_input_grad[1]:
            kernel_gradient = gradient_tiles.mT.bmm(tiles).transpose(0, 1)
            weight_gradient = transform.mT.bmm(kernel_gradient).mT.unflatten(2, (3, 3))
        return (
            input_tiling.merge_tiles(gradient_tiles.bmm(kernels)),
            weight_gradient,
            gradient.sum(dim=(0, 2, 3)) if context.needs_input_grad[2] else None,
        )


class _SparseMatrix(NamedTuple):
    """A matrix in CSR format. `embedding_bag` multiplies it over twice as fast as torch.sparse."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    @classmethod
    def from_entries(
        cls, rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], row_count: int
    ) -> "_SparseMatrix":
        order = rows.argsort(kind="stable")
        row_starts = rows[order].searchsorted(np.arange(row_count))
        return cls(
            torch.from_numpy(columns[order]).int(),
            torch.from_numpy(row_starts).int(),
            torch.from_numpy(values[order].astype(np.float32)),
        )

    def repeat_block(self, count: int, column_stride: int, row_count: int) -> "_SparseMatrix":
        """Stack `count` copies, each shifted by `column_stride`. Rows past those are zero."""
        indices, entry_count = torch.arange(count, dtype=torch.int32)[:, None], len(self.values)
        row_starts = (self.row_starts + entry_count * indices).flatten()
        return _SparseMatrix(
            (self.columns + column_stride * indices).flatten(),
            F.pad(row_starts, (0, row_count - len(row_starts)), value=count * entry_count),
            self.values.repeat(count),
        )

    def multiply(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=self.values
        )


class _Tiling:
    """A linear map from images of `shape` (N, H, W) to transformed tiles, and its transpose."""

    def __init__(self, transform: NDArray[Any], shape: tuple[int, int, int]) -> None:
        """`transform` is (6, window size). Windows larger than a tile overlap."""
        self._shape, window = shape, transform.shape[1]
        # Only one image's entries are sorted, since a GAN's batches have many widths.
        batch_size, pixels = shape[0], np.arange(shape[1] * shape[2]).reshape(1, *shape[1:])
        margin = (window - _TILE_SIZE) // 2
        padding = [(0, 0), *((margin, margin + -size % _TILE_SIZE) for size in shape[1:])]
        padded = np.pad(pixels, padding, constant_values=-1)
        windows = sliding_window_view(padded, (window, window), axis=(1, 2))
        windows = windows[:, ::_TILE_SIZE, ::_TILE_SIZE].reshape(-1, window**2)
        transform = np.kron(transform, transform)
        tile, point, offset = np.nonzero((windows[:, None] >= 0) & (abs(transform) > 1e-9))
        pixel, values = windows[tile, offset], transform[point, offset]
        # An odd count, because a stride of a power of two would map all points to one cache set.
        tile_count = batch_size * len(windows) | 1
        self._to_tiles = _SparseMatrix.from_entries(
            tile * _POINT_COUNT + point, pixel, values, len(windows) * _POINT_COUNT
        ).repeat_block(batch_size, pixels.size, tile_count * _POINT_COUNT)
        self._to_pixels = _SparseMatrix.from_entries(
            pixel, point * tile_count + tile, values, pixels.size
        ).repeat_block(batch_size, len(windows), batch_size * pixels.size)

    def split_images(self, images: Tensor) -> Tensor:
        """Map (N, C, H, W) to (36, tiles, C)."""
        pixels = images.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
        return self._to_tiles.multiply(pixels).unflatten(0, (-1, _POINT_COUNT)).transpose(0, 1)

    def merge_tiles(self, tiles: Tensor) -> Tensor:
        """Map (36, tiles, C) to channels-last (N, C, H, W)."""
        pixels = self._to_pixels.multiply(tiles.flatten(0, 1))
        return pixels.unflatten(0, self._shape).permute(0, 3, 1, 2)


@lru_cache(maxsize=32)  # A GAN uses up to nine shapes for each batch width.
def _build_tilings(shape: tuple[int, int, int]) -> tuple[_Tiling, _Tiling]:
    """Return the tilings of the input and of the output."""
    interpolation = np.linalg.inv(_build_evaluation_matrix(_TILE_SIZE + 2))
    return _Tiling(interpolation.T, shape), _Tiling(_build_evaluation_matrix(_TILE_SIZE), shape)


@lru_cache(maxsize=8)
def _build_kernel_transform(out_channels: int) -> Tensor:
    """Return (out_channels, 36, 9), to transform channels-last kernels without a copy."""
    transform = _build_evaluation_matrix(3)
    return torch.from_numpy(np.kron(transform, transform).astype(np.float32)).expand(
        out_channels, -1, -1
    )


def _build_evaluation_matrix(coefficient_count: int) -> NDArray[Any]:
    """Evaluate a polynomial at `_POINTS` and at infinity, where it is its leading coefficient."""
    finite_rows = np.vander(_POINTS, coefficient_count, increasing=True)
    return np.vstack([finite_rows, np.eye(coefficient_count)[-1]])
