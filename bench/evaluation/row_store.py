"""Where the per-image results of the scorers (features, layouts, predictions) are stored."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, Generic, TypeVar

from bench.support.array_cache import ArrayCache
from bench.support.distributed import DistributedContext
from bench.support.worker_pool import map_in_workers
from metrics.features import Array

T = TypeVar("T")

Namespace = tuple[object, ...]
"""Every version and setting that affects a row."""


@dataclass(frozen=True)
class RowRequest(Generic[T]):
    """The arguments of `ArrayCache` and its `get_or_compute_many`."""

    namespace: Namespace
    inputs: Mapping[str, T]
    load: Callable[[T], Any]
    """Prepares one input, ahead of `compute` and under the restrictions of `map_in_workers`."""
    compute: Callable[[list[Any]], Array]
    """Maps the results of `load` to one row each."""
    batch_size: int
    description: str
    distributed: DistributedContext


class RowStore:
    """Reads the rows in memory, and reads or writes all others in the on-disk cache."""

    def __init__(self) -> None:
        self.rows: defaultdict[Namespace, dict[str, Array]] = defaultdict(dict)

    def get_rows(self, request: RowRequest[T]) -> dict[str, Array]:
        """Return the row for each key of `request.inputs`."""
        stored = self.rows[request.namespace]
        missing = {key: value for key, value in request.inputs.items() if key not in stored}
        rows = {key: stored[key] for key in request.inputs if key in stored}
        return rows | self._compute_rows(request, missing) if missing else rows

    def _compute_rows(self, request: RowRequest[T], inputs: Mapping[str, T]) -> dict[str, Array]:
        array_cache, stack = ArrayCache(*request.namespace), ExitStack()

        @cache
        def start_loading() -> tuple[set[str], Iterator[tuple[str, Any]]]:
            keys = _list_uncached_keys(array_cache, request.distributed.shard(list(inputs)))
            values = map_in_workers(request.load, [inputs[key] for key in keys])
            return set(keys), zip(keys, stack.enter_context(closing(values)), strict=True)

        def get_loaded_input(key: str) -> Any:
            # The keys differ if another process stores or evicts rows between the two lookups.
            loading_keys, loaded = start_loading()
            if key not in loading_keys:
                return request.load(inputs[key])
            return next(value for loaded_key, value in loaded if loaded_key == key)

        with stack:
            return array_cache.get_or_compute_many(
                {key: key for key in inputs},
                lambda keys: request.compute(list(map(get_loaded_input, keys))),
                batch_size=request.batch_size,
                description=request.description,
                distributed=request.distributed,
            )


def _list_uncached_keys(array_cache: ArrayCache, keys: Sequence[str]) -> list[str]:
    find_row = array_cache.create_lookup()
    return [key for key in keys if find_row(key) is None]


class MemoryRowStore(RowStore):
    """Keeps new rows in memory. A training loop's images never recur, so they are not cached."""

    def _compute_rows(self, request: RowRequest[T], inputs: Mapping[str, T]) -> dict[str, Array]:
        keys, rows = list(inputs), dict[str, Array]()
        with closing(map_in_workers(request.load, list(inputs.values()))) as loaded:
            for start in range(0, len(keys), request.batch_size):
                batch = keys[start : start + request.batch_size]
                new_rows = request.compute(list(islice(loaded, len(batch))))
                rows.update(zip(batch, new_rows, strict=True))
        self.rows[request.namespace] |= rows
        return rows
