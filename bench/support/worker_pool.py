"""A `map` that computes ahead of its consumer, in forked processes if there are enough cores.

Preprocessing an image takes hundreds of short NumPy calls, so threads mostly wait for the GIL.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_MAX_CHUNK_SIZE = 16
_PENDING_CHUNK_COUNT = 32
_MAX_THREAD_COUNT = 8
_MAX_PROCESS_COUNT = 16
_MIN_MEMOIZING_PROCESS_COUNT = 4  # Fewer gain less than the memoized results that they lose.
_MIN_ITEMS_PER_PROCESS = 64

_inherited_function: Callable[[int], list[Any]]
"""In a worker process, the function that computes one chunk."""


def map_in_workers(
    function: Callable[[T], U], items: Sequence[T], *, memoizes: bool = True
) -> Generator[U, None, None]:
    """Yield `function(item)` for each item, in order. Close the generator to stop the workers.

    `function` must not use torch, and its side effects may be lost. Only its results and exceptions
    are pickled. `memoizes` is whether it may fill the preprocessing's in-memory cache, which only
    threads share.
    """
    chunk_size = min(_MAX_CHUNK_SIZE, 1 + len(items) // _PENDING_CHUNK_COUNT)

    def compute_chunk(start: int) -> list[U]:
        return [function(item) for item in items[start : start + chunk_size]]

    pool: Executor
    task: Callable[[int], list[U]]
    if process_count := choose_process_count(len(items), memoizes):
        context, task = multiprocessing.get_context("fork"), _run_inherited_function
        pool = ProcessPoolExecutor(process_count, context, _initialize_worker, (compute_chunk,))
    else:
        pool, task = ThreadPoolExecutor(min(_MAX_THREAD_COUNT, os.cpu_count() or 1)), compute_chunk
    try:
        submitted = (pool.submit(task, start) for start in range(0, len(items), chunk_size))
        futures = deque(islice(submitted, _PENDING_CHUNK_COUNT))
        while futures:
            results = futures.popleft().result()
            futures.extend(islice(submitted, 1))
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def choose_process_count(item_count: int, memoizes: bool = True) -> int:
    """Return the number of processes to fork, or 0 to use threads.

    Other start methods would run a user's script again. Forking is safe only on Linux, and only
    while no other pool's thread can hold a lock that `function` needs.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        return 0
    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    count = min(_MAX_PROCESS_COUNT, core_count, item_count // _MIN_ITEMS_PER_PROCESS)
    return count if count >= (_MIN_MEMOIZING_PROCESS_COUNT if memoizes else 2) else 0


def _initialize_worker(function: Callable[[int], list[Any]]) -> None:
    global _inherited_function
    gc.freeze()  # Collecting one of the parent's CUDA tensors would abort this process.
    _inherited_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it, and stops the pool.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphaned worker would wait for tasks forever, and hold its parent's file locks."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run_inherited_function(start: int) -> list[Any]:
    return _inherited_function(start)
