import sys

import numpy as np
import pytest

from bench.evaluation import row_store
from bench.evaluation.row_store import MemoryRowStore, RowRequest, RowStore
from bench.support import worker_pool
from bench.support.distributed import DistributedContext
from tests.helpers import get_score_values


def get_doubled_rows(store, numbers):
    """Return each number's row, and the sorted numbers that were loaded."""
    loaded = []

    def load_number(number):
        loaded.append(number)
        return 2 * number

    inputs = {str(number): number for number in numbers}
    request = RowRequest(("doubled",), inputs, load_number, np.array, 7, "", DistributedContext())
    rows = store.get_rows(request)
    return [rows[key] for key in inputs], sorted(loaded)


@pytest.mark.parametrize("store_class", [RowStore, MemoryRowStore])
def test_only_uncached_inputs_are_loaded(store_class, reset_cache):
    reset_cache()
    store = store_class()
    get_doubled_rows(store, range(0, 100, 2))
    assert get_doubled_rows(store, range(100)) == (list(range(0, 200, 2)), list(range(1, 100, 2)))
    assert get_doubled_rows(store, range(100)) == (list(range(0, 200, 2)), [])


def test_rows_match_their_keys_if_the_cache_changes_between_lookups(reset_cache, monkeypatch):
    reset_cache()
    get_doubled_rows(RowStore(), range(0, 100, 2))
    monkeypatch.setattr(row_store, "_list_uncached_keys", lambda _, keys: keys[::3])
    assert get_doubled_rows(RowStore(), range(100))[0] == list(range(0, 200, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")
def test_scores_are_equal_with_worker_processes(
    evaluate, image_directories, reset_cache, monkeypatch
):
    scores = []
    for process_count in (0, 2):
        reset_cache()
        monkeypatch.setattr(worker_pool, "choose_process_count", lambda *_, n=process_count: n)
        record = evaluate(*image_directories, metrics=["hwd", "gs", "spacing", "read_cer"])
        scores.append(get_score_values(record))
    assert scores[0] == scores[1]
