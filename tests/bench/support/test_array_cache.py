import os

import numpy as np
import pytest

from bench.support import array_cache
from bench.support.distributed import DistributedContext


@pytest.fixture
def get_squares(reset_cache):
    """Return a function that requests squares, and returns the numbers that were not cached."""

    def get_through_cache(numbers, namespace="squares", fail_at=None):
        computed = []

        def compute(batch):
            if fail_at in batch:
                raise KeyboardInterrupt
            computed.extend(batch)
            return np.square(batch)

        inputs = {str(number): number for number in numbers}
        rows = array_cache.ArrayCache(namespace).get_or_compute_many(
            inputs, compute, batch_size=2, description="", distributed=DistributedContext()
        )
        assert rows == {str(number): number**2 for number in numbers}
        return computed

    return get_through_cache


def test_rows_are_computed_once_per_namespace_even_after_an_interruption(get_squares):
    with pytest.raises(KeyboardInterrupt):
        get_squares([1, 2, 3, 4], fail_at=3)
    assert get_squares([4, 3, 2, 1]) == [4, 3]
    assert get_squares([1], namespace="other") == [1]


def test_corrupt_file_loses_only_its_rows(get_squares, reset_cache):
    cache = reset_cache()
    get_squares([1, 2])
    (path,) = cache.rglob("*.npz")
    get_squares([3])
    content = path.read_bytes()
    for position in range(0, len(content), 3):
        flipped = content[:position] + bytes([content[position] ^ 0x15]) + content[position + 1 :]
        for corrupt in (content[:position], flipped):
            path.write_bytes(corrupt)
            assert get_squares([1, 2, 3]) in ([], [1, 2])


def test_least_recently_used_files_are_evicted(get_squares, reset_cache, monkeypatch):
    cache = reset_cache()
    get_squares([1, 2, 3, 4])
    for path in cache.rglob("*.npz"):
        os.utime(path, (0, 0))
    monkeypatch.setattr(array_cache, "MAX_CACHE_BYTES", 2 * path.stat().st_size)
    assert get_squares([1, 5, 6]) == [5, 6]
    assert get_squares([1, 2, 3, 4, 5, 6]) == [3, 4]
