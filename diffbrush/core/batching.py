"""Helpers for batches of variable-length samples."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

T = TypeVar("T")
R = TypeVar("R")


def make_length_mask(lengths: Tensor, max_length: int) -> Tensor:
    """Return a mask (N, max_length) that is true at the indices below `lengths` (N,)."""
    return torch.arange(max_length, device=lengths.device) < lengths[:, None]


def concat_padded(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate N tensors (1, L, ...) into (N, max L, ...), padded with zeros."""
    return pad_sequence([tensor[0] for tensor in tensors], batch_first=True)


def repeat_last_sample(batch: Tensor, batch_size: int) -> Tensor:
    """Pad `batch` to at least `batch_size` samples, with copies of its last one."""
    if len(batch) >= batch_size:
        return batch
    return torch.cat([batch, batch[-1:].expand(batch_size - len(batch), *batch.shape[1:])])


def find_distinct(
    items: Sequence[T], key: Callable[[T], Hashable] = id
) -> tuple[list[T], list[int]]:
    """Return one item per distinct `key`, and the index of each of `items` in that list."""
    keys = [key(item) for item in items]
    item_by_key = dict(zip(keys, items, strict=True))
    index_by_key = {item_key: index for index, item_key in enumerate(item_by_key)}
    return list(item_by_key.values()), [index_by_key[item_key] for item_key in keys]


def map_distinct(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for each item, with one call per distinct object."""
    distinct, indices = find_distinct(items)
    results = [function(item) for item in distinct]
    return [results[index] for index in indices]


def map_in_groups(
    function: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T], key: Callable[[T], Hashable]
) -> list[R]:
    """Call `function` on each group of items with equal `key`. Results are in input order.

    Grouping by size avoids padding, through which a result would depend on its batch.
    """
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[key(item)].append(index)
    results: dict[int, R] = {}
    for indices in groups.values():
        results.update(zip(indices, function([items[index] for index in indices]), strict=True))
    return [results[index] for index in range(len(items))]
