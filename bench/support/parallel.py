"""A parallel `map` on threads. Pillow and NumPy release the GIL while they compute."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_MAX_THREADS = 8  # More threads only wait for the GIL.
_CHUNK_SIZE = 1024  # A pool keeps a future per submitted item, so chunks bound the memory.


def map_in_threads(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yield `function(item)` for each item, in order."""
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        iterator = iter(items)
        while chunk := list(islice(iterator, _CHUNK_SIZE)):
            yield from pool.map(function, chunk)
