import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from bench.support import worker_pool
from bench.support.errors import InputError
from bench.support.worker_pool import choose_process_count, map_in_workers

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")

ORPHANING_SCRIPT = """
from bench.support import worker_pool
worker_pool.choose_process_count = lambda *_: 3
results = worker_pool.map_in_workers(abs, range(10_000))
print(next(results), flush=True)
input()
"""


@pytest.fixture(params=[0, pytest.param(2, marks=requires_linux)])
def process_count(request, monkeypatch):
    monkeypatch.setattr(worker_pool, "choose_process_count", lambda *_: request.param)
    return request.param


@pytest.mark.parametrize("item_count", [0, 1, 1000])
def test_results_keep_their_order_and_inputs_need_no_pickling(process_count, item_count):
    items = [lambda index=index: index for index in range(item_count)]
    results = list(map_in_workers(lambda item: (item(), os.getpid()), items))
    assert [index for index, _ in results] == list(range(item_count))
    assert all((pid != os.getpid()) == bool(process_count) for _, pid in results)


def test_exception_reaches_the_consumer_and_stops_the_workers(process_count):
    def reject_item(item):
        raise InputError(f"item {item} is invalid")

    thread_count, children = threading.active_count(), multiprocessing.active_children()
    with pytest.raises(InputError, match=r"^item 0 is invalid$"):
        list(map_in_workers(reject_item, range(100)))
    assert threading.active_count() <= thread_count
    assert multiprocessing.active_children() == children


def test_lookahead_is_bounded():
    computed = []
    with closing(map_in_workers(computed.append, range(100_000))) as results:
        next(results)
    assert len(computed) < 1000


@requires_linux
def test_processes_need_enough_cores_and_items_and_no_other_pool(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12))
    other_threads = set(threading.enumerate()) - {threading.main_thread()}
    list_threads = threading.enumerate
    monkeypatch.setattr(threading, "enumerate", lambda: set(list_threads()) - other_threads)
    assert [choose_process_count(count) for count in (100, 320, 25_000)] == [0, 5, 12]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(choose_process_count, 25_000).result() == 0
    for world_size, expected in (("2", 6), ("4", 0)):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", world_size)
        assert choose_process_count(25_000) == expected
    assert choose_process_count(25_000, memoizes=False) == 3


@requires_linux
def test_workers_exit_when_their_parent_is_killed():
    command, pipe = [sys.executable, "-c", ORPHANING_SCRIPT], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        parent.kill()
        try:
            parent.communicate(timeout=60)  # Each worker holds the pipe open until it exits.
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
    assert len(workers) == 3
