import threading
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import pytest
import torch

from bench.training.prefetch import PREFETCH_COUNT, copy_to_device, prefetch
from diffbrush.core.contracts import Batch

CPU, META = torch.device("cpu"), torch.device("meta")


class Pair(NamedTuple):
    tensor: torch.Tensor
    lengths: tuple[int, ...]


@dataclass(frozen=True)
class Inputs:
    pairs: list[Pair]
    tensors: dict[str, torch.Tensor]


def list_prefetch_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("prefetch")]


def test_nested_tensors_are_copied_and_other_values_are_kept():
    inputs = Inputs([Pair(torch.ones(2), (3, 4))], {"seeds": torch.arange(2)})
    copied = copy_to_device(inputs, META)
    assert copied.pairs[0].tensor.is_meta and copied.tensors["seeds"].is_meta
    assert copied.pairs[0].lengths == (3, 4)
    assert not inputs.pairs[0].tensor.is_meta


def test_batch_stays_on_the_cpu():
    batch = Batch([], [], [], [], [], {"mean": torch.ones(1)})
    assert copy_to_device(batch, META).encoded["mean"].device == CPU


def test_worker_runs_a_bounded_number_of_items_ahead():
    computed, is_ahead = [], threading.Event()

    def record_item(item):
        computed.append(item)
        if item == PREFETCH_COUNT:
            is_ahead.set()
        return item, threading.get_ident()

    with prefetch(record_item, count(), CPU) as results:
        item, thread_id = next(results)
        assert is_ahead.wait(timeout=60)
    assert item == 0 and thread_id != threading.get_ident()
    assert computed == list(range(PREFETCH_COUNT + 1))


def test_worker_error_is_raised_after_the_earlier_results():
    received = []
    with pytest.raises(ZeroDivisionError), prefetch(lambda x: 6 // x, [3, 2, 0, 1], CPU) as results:
        for result in results:
            received.append(result)
    assert received == [2, 3]
    assert not list_prefetch_threads()


def test_interrupt_ends_the_worker():
    with pytest.raises(KeyboardInterrupt), prefetch(str, count(), CPU) as results:
        assert next(results) == "0" and list_prefetch_threads()
        raise KeyboardInterrupt
    assert not list_prefetch_threads()


def test_only_the_worker_is_limited_to_one_thread():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with prefetch(lambda _: torch.get_num_threads(), [0], CPU) as results:
            assert (next(results), torch.get_num_threads()) == (1, 2)
    finally:
        torch.set_num_threads(previous_count)
