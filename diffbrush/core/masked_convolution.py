"""Running a CNN on a right-padded batch, with the result that each image would give alone."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from torch import Tensor, nn


@contextmanager
def mask_padding(networks: Sequence[nn.Module], height: int, widths: Tensor) -> Iterator[None]:
    """Zero each convolution's and max pooling's input beyond the images' `widths` (N,).

    The layers then read the same zeros as at the edge of an unpadded image. They must use same
    padding, their strides must divide the images' `height`, and a pooling must follow a ReLU.
    """

    @cache
    def build_mask(rows: int, columns: int) -> Tensor:
        column_starts = torch.arange(columns, device=widths.device) * (height // rows)
        return column_starts < widths[:, None, None, None]

    def mask_input(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0] * build_mask(*inputs[0].shape[2:])

    with ExitStack() as stack:
        for network in networks:
            for layer in network.modules():
                if isinstance(layer, nn.Conv2d | nn.MaxPool2d):
                    stack.enter_context(layer.register_forward_pre_hook(mask_input))
        yield
