"""3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), as matrix products.

A tile of 4x4 outputs takes 36 multiplications per pair of channels, where the direct algorithm
takes 144. Both are exact up to float rounding.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_TILE_WIDTH = 4
_INTERPOLATION_POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
"""By tile size. Points near 1 in magnitude keep the rounding error low."""
_MIN_CHANNEL_COUNT = 64  # With fewer, the transforms cost as much as the products save.
_CHUNK_TILE_COUNT = 256  # The transformed tiles should stay in the CPU cache.


def is_winograd_faster(in_channels: int, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether `WinogradConv2d` was measured to be faster than `FrozenConv2d`.

    With AVX-512, oneDNN's convolutions can reach twice the rate of MKL's matrix products.
    """
    return (
        device.type == "cpu"
        and dtype == torch.float32
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
        and in_channels >= _MIN_CHANNEL_COUNT
    )


class WinogradConv2d:
    """A 3x3 convolution with same padding, in float32. `tile_height` is 2 or 4."""

    def __init__(
        self, weight: Tensor, bias: Tensor, tile_height: int, *, relu: bool = True
    ) -> None:
        if weight.shape[2:] != (3, 3):
            raise RuntimeError(f"weight has shape {tuple(weight.shape)}; expected 3x3 kernels")
        self._input_transforms, kernel_transforms, self._output_transforms = zip(
            _build_transforms(tile_height), _build_transforms(_TILE_WIDTH), strict=True
        )
        out_channels, in_channels, _, _ = weight.shape
        kernels = _transform_tiles(weight.float().permute(2, 3, 1, 0), *kernel_transforms)
        self._kernels = kernels.view(-1, in_channels, out_channels)
        self._bias, self._tile_height = bias.to(torch.float32, copy=True), tile_height
        self._relu = relu

    def __call__(self, images: Tensor) -> Tensor:
        """Map (N, in_channels, H, W) to channels-last (N, out_channels, H, W)."""
        _, _, height, width = images.shape
        tile_height, out_channels = self._tile_height, len(self._bias)
        row_count, column_count = math.ceil(height / tile_height), math.ceil(width / _TILE_WIDTH)
        padding = 0, 0, 1, 1 + -width % _TILE_WIDTH, 1, 1 + -height % tile_height
        padded = F.pad(images.permute(0, 2, 3, 1), padding)
        tiles = padded.unfold(1, tile_height + 2, tile_height)
        tiles = tiles.unfold(2, _TILE_WIDTH + 2, _TILE_WIDTH)
        outputs = images.new_empty(
            len(images), row_count, tile_height, column_count, _TILE_WIDTH, out_channels
        )
        chunks, targets = (_split_into_chunks(t, column_count) for t in (tiles, outputs))
        for chunk, target in zip(chunks, targets, strict=True):
            self._convolve_tiles(chunk.permute(4, 5, 0, 1, 2, 3), target.permute(2, 4, 0, 1, 3, 5))
        return outputs.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)

    def _convolve_tiles(self, tiles: Tensor, outputs: Tensor) -> None:
        """Fill `outputs`. The shapes are (tile height, tile width, N, rows, columns, channels)."""
        values = _transform_tiles(tiles, *self._input_transforms)
        products = values.view(len(self._kernels), -1, tiles.shape[-1]) @ self._kernels
        sums = _transform_tiles(products.view(*tiles.shape[:2], -1), *self._output_transforms)
        torch.add(sums.view(outputs.shape), self._bias, out=outputs)
        if self._relu:
            outputs.relu_()


def _split_into_chunks(tensor: Tensor, column_count: int) -> list[Tensor]:
    """Split (N, rows of tiles, ...) by image, and also by row if one image exceeds a chunk."""
    rows_per_chunk = max(1, _CHUNK_TILE_COUNT // column_count)
    batches = tensor.split(max(1, rows_per_chunk // tensor.shape[1]))
    return [rows for batch in batches for rows in batch.split(rows_per_chunk, dim=1)]


def _transform_tiles(tiles: Tensor, row_transform: Tensor, column_transform: Tensor) -> Tensor:
    """Multiply axes 0 and 1 of `tiles` by the two matrices, and flatten the other axes."""
    rows = (row_transform @ tiles.reshape(len(tiles), -1)).unflatten(1, (tiles.shape[1], -1))
    return torch.bmm(column_transform.expand(len(rows), -1, -1), rows)


def _build_transforms(tile_size: int) -> list[Tensor]:
    """Return the one-dimensional input, kernel and output transforms (Toom-Cook)."""
    points = torch.tensor(_INTERPOLATION_POINTS[tile_size], dtype=torch.float64)

    def build_evaluation_matrix(coefficient_count: int) -> Tensor:
        # The last point is infinity, at which a polynomial is its leading coefficient.
        matrix = F.pad(torch.linalg.vander(points, N=coefficient_count), (0, 0, 0, 1))
        matrix[-1, -1] = 1
        return matrix

    interpolation = build_evaluation_matrix(tile_size + 2).inverse()
    matrices = interpolation.T, build_evaluation_matrix(3), build_evaluation_matrix(tile_size).T
    return [matrix.float().contiguous() for matrix in matrices]
