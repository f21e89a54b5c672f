"""Preparing batches in a background thread, and copying their tensors to the device."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from diffbrush.core.contracts import Batch

T = TypeVar("T")
U = TypeVar("U")

PREFETCH_COUNT = 3


@contextmanager
def prefetch(
    function: Callable[[T], U], items: Iterable[T], device: torch.device
) -> Iterator[Iterator[U]]:
    """Yield an iterator of `function(item)`, which a thread computes `PREFETCH_COUNT` items ahead.

    The results' tensors arrive on `device`. An exception is raised at the item that caused it.
    """
    is_cuda, thread_count = device.type == "cuda", torch.get_num_threads()
    # A new thread's current GPU is 0, on which pinning would create a context in every rank.
    gpu_index = torch.empty(0, device=device).device.index

    def initialize_thread() -> None:
        torch.set_num_threads(1)  # A second pool of threads would compete with the trainer's.
        if is_cuda:
            torch.cuda.set_device(gpu_index)

    def compute_result(item: T) -> U:
        result = function(item)
        return map_tensors(_pin_tensor, result) if is_cuda else result

    def iterate_results() -> Iterator[U]:
        submitted = (pool.submit(compute_result, item) for item in items)
        futures = deque(islice(submitted, PREFETCH_COUNT))
        while futures:
            result = futures.popleft().result()
            futures.extend(islice(submitted, 1))
            yield copy_to_device(result, device)

    pool = ThreadPoolExecutor(1, "prefetch", initialize_thread)
    try:
        yield iterate_results()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # The worker changed the default for new threads.


def _pin_tensor(tensor: Tensor) -> Tensor:
    # `pin_memory` keeps strides, and fails for those of an expanded tensor.
    return tensor.contiguous().pin_memory()


def copy_to_device(inputs: T, device: torch.device) -> T:
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), inputs)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Apply `function` to the tensors in nested dataclasses, dicts, lists and tuples.

    A `Batch` is left as it is, because a phase without `prepare_batch` expects CPU tensors.
    """
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        elements = [map_tensors(function, element) for element in value]
        return getattr(value, "_make", type(value))(elements)  # Named tuples have `_make`.
    if is_dataclass(value) and not isinstance(value, Batch | type):
        result = copy.copy(value)
        for field in fields(value):
            object.__setattr__(
                result, field.name, map_tensors(function, getattr(value, field.name))
            )
        return result
    return value
