import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch.distributed import ReduceOp

from bench.support.distributed import DistributedContext
from bench.training import gradient_reducer
from bench.training.gradient_reducer import GradientReducer
from bench.training.trainer import load_training_state
from tests.bench.training.alternating_model import train_model
from tests.bench.training.jobs import CPU
from tests.helpers import run_torchrun


@pytest.fixture
def run_on_two_ranks(monkeypatch):
    """Return a function that runs `function(rank, events)` in two threads, and returns futures."""
    barrier, values, local = threading.Barrier(2, timeout=30), {}, threading.local()

    def all_gather(value):
        values[local.rank] = value
        barrier.wait()
        gathered = [values[0], values[1]]
        barrier.wait()
        return gathered

    def all_reduce(tensor, operation=ReduceOp.SUM, async_op=False):
        local.events += ["reduce"] * async_op
        combine = torch.maximum if operation == ReduceOp.MAX else torch.add
        tensor.copy_(combine(*all_gather(tensor.clone())))
        return Mock()

    def run_rank(function, rank):
        local.rank, local.events = rank, []
        return function(rank, local.events)

    def run_ranks(function):
        with ThreadPoolExecutor(2) as pool:
            return [pool.submit(run_rank, function, rank) for rank in range(2)]

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    monkeypatch.setattr(DistributedContext, "all_gather", lambda _, value: all_gather(value))
    monkeypatch.setattr(gradient_reducer, "BUCKET_BYTES", 8)  # two parameters
    return run_ranks


def reduce_steps(indices_by_rank, rank, events):
    """In each step, give gradients to the listed ones of 4 parameters, and return the means."""
    parameters = [torch.zeros((), requires_grad=True) for _ in range(4)]
    reducer, means = GradientReducer(parameters, DistributedContext(rank, 2)), []

    def run_backward(indices):
        for index in indices:
            events.append(index)
            parameters[index].backward(torch.tensor(10.0 * index + 2 * rank))

    for indices in indices_by_rank[rank]:
        events.clear()
        reducer.run_backward(partial(run_backward, indices))
        means.append([None if p.grad is None else p.grad.item() for p in parameters])
        for parameter in parameters:
            parameter.grad = None
    return means, events


def test_complete_bucket_is_reduced_before_the_backward_pass_ends(run_on_two_ranks):
    for future in run_on_two_ranks(partial(reduce_steps, [[[3, 2, 0]] * 2] * 2)):
        means, last_events = future.result()
        assert means == [[1, None, 21, 31]] * 2
        assert last_events == [3, 2, "reduce", 0, "reduce"]


def test_means_are_exact_for_any_subset_and_order_of_gradients(run_on_two_ranks):
    steps = [[0], [0, 1], [3], [], [3, 2, 1, 0], [1, 2], [0, 1, 2, 3]]
    indices_by_rank = steps, [indices[::-1] for indices in steps]
    expected = [[10 * i + 1 if i in indices else None for i in range(4)] for indices in steps]
    for future in run_on_two_ranks(partial(reduce_steps, indices_by_rank)):
        assert future.result()[0] == expected


@pytest.mark.parametrize("earlier_steps", [[], [[0, 2]]])
@pytest.mark.parametrize("other_indices", [[2], [0, 2], []])
def test_gradient_mismatch_is_raised_on_every_rank(run_on_two_ranks, earlier_steps, other_indices):
    indices_by_rank = [*earlier_steps, [0]], [*earlier_steps, other_indices]
    for future in run_on_two_ranks(partial(reduce_steps, indices_by_rank)):
        with pytest.raises(RuntimeError, match="gradients for different parameters"):
            future.result()


@pytest.mark.slow
def test_two_gloo_ranks_match_one_process_and_resume_bitwise(tiny_dataset, train_set, tmp_path):
    run_torchrun("tests.bench.training.distributed_overlap", tiny_dataset / "train", tmp_path)
    complete, resumed = (load_training_state(tmp_path / name) for name in ("complete", "resumed"))
    expected = train_model(train_set, tmp_path / "single", CPU, 7)
    torch.testing.assert_close(complete["model"], expected.model.state_dict())
    for row, expected_row in zip(complete["history"]["log"], expected.history.log, strict=True):
        assert row.pop("phase") == expected_row.pop("phase")
        assert row == pytest.approx(expected_row, rel=1e-5)
    torch.testing.assert_close(resumed["model"], complete["model"], rtol=0, atol=0)
