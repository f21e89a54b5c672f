"""The inputs of the patch discriminator: squares of one slot, at a stride of a quarter slot."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

_STRIDES_PER_SLOT = 4
_ROW_COUNT = _STRIDES_PER_SLOT + 1  # An image is two slots high.


def select_patches(
    slot_counts: Sequence[int], rngs: Sequence[Generator], max_count: int, subset_size: int | None
) -> Tensor:
    """Return `extract_patches`' indices of each image's unpadded patches.

    An image with over `max_count` contributes a random `subset_size`, by default `max_count`.
    """

    def count_patches(slot_count: int) -> int:
        return _ROW_COUNT * (_STRIDES_PER_SLOT * (slot_count - 1) + 1)

    indices, padded_count = [], count_patches(max(slot_counts))
    for index, (count, rng) in enumerate(zip(map(count_patches, slot_counts), rngs, strict=True)):
        size = count if count <= max_count else subset_size or max_count
        indices.append(index * padded_count + rng.permutation(count)[:size])
    return torch.from_numpy(np.concatenate(indices))


def extract_patches(pixels: Tensor, indices: Tensor) -> Tensor:
    """Return (len(indices), 1, H / 2, H / 2). Patches are numbered by image, column and row."""
    size = pixels.shape[2] // 2
    stride = size // _STRIDES_PER_SLOT
    patches = pixels[:, 0].unfold(1, size, stride).unfold(2, size, stride).transpose(1, 2)
    return patches.reshape(-1, 1, size, size).index_select(0, indices)
