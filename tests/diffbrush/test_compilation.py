from contextlib import closing

import pytest
import torch
from functorch.compile import make_boxed_func, nop
from torch._dynamo.backends.common import aot_autograd

from diffbrush.core import compilation
from diffbrush.core.compilation import (
    RegionCompiler,
    is_worth_compiling,
    mark_dynamic,
    round_up_to_bucket,
)
from tests.step_checks import CountingCompiler, SynchronizationDetector


def compute_output(inputs):
    return (2 * inputs).tanh().square().sum()


def test_buckets_are_the_least_sufficient_size():
    buckets = [8 * count for count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)]
    for size in range(257):
        assert round_up_to_bucket(size, 8) == min(bucket for bucket in buckets if bucket >= size)


def test_only_long_gpu_jobs_are_compiled():
    assert is_worth_compiling(torch.device("cuda"), 3600)
    assert not is_worth_compiling(torch.device("cuda"), 60)
    assert not is_worth_compiling(torch.device("cpu"), 3600)


def test_each_shape_is_compiled_once():
    compiler = CountingCompiler()
    for size in [*range(1, 11)] * 2:  # Ten shapes exceed torch's default limit.
        compiler.compile(compute_output)(torch.ones(size))
    assert compiler.graph_count == 10


def test_dynamic_dimension_is_compiled_once():
    compiler = CountingCompiler()
    for size in range(2, 11):
        inputs = torch.rand(3, size)
        assert compiler.compile(compute_output)(mark_dynamic(inputs)) == compute_output(inputs)
    assert compiler.graph_count == 1


def test_regions_run_eagerly_if_torch_lacks_a_backward_setting(monkeypatch):
    monkeypatch.setitem(compilation._BACKWARD_SETTINGS, "removed_setting", True)
    errors = []
    compiler = RegionCompiler(on_failure=errors.append)
    for _ in range(2):
        with compiler.configure_backward():
            assert compiler.compile(compute_output) is compute_output
    assert len(errors) == 1 and "removed_setting" in str(errors[0])


def test_region_with_graph_break_runs_exactly_once_per_call():
    errors, total = [], torch.zeros(())

    def add_and_branch():
        total.add_(1)
        return 1 if total > 1 else 0

    with closing(RegionCompiler(backend="eager", on_failure=errors.append)) as compiler:
        assert [compiler.compile(add_and_branch)() for _ in range(2)] == [0, 1]
    assert (total, len(errors)) == (2, 1)


def test_error_of_a_region_itself_propagates():
    with pytest.raises(RuntimeError, match="size"):
        RegionCompiler(backend="eager").compile(torch.dot)(torch.ones(2), torch.ones(3))


@pytest.mark.parametrize("has_backward_compiler", [True, False])
def test_region_can_be_backpropagated_twice_even_if_compilation_fails(has_backward_compiler):
    def compile_backward(graph, _):
        assert has_backward_compiler
        return make_boxed_func(graph)

    errors, inputs = [], torch.linspace(-1, 1, 5, requires_grad=True)
    backend = aot_autograd(fw_compiler=nop, bw_compiler=compile_backward)
    compiler = RegionCompiler(backend=backend, on_failure=errors.append)
    with closing(compiler), compiler.configure_backward():
        output = compiler.compile(compute_output)(inputs)
        output.backward(retain_graph=True)
        output.backward()
    (expected,) = torch.autograd.grad(2 * compute_output(inputs), inputs)
    torch.testing.assert_close(inputs.grad, expected)
    assert len(errors) == (not has_backward_compiler)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: bool(x[0]),
        lambda x: x[x > 0],
        lambda x: x[[0, 2]],
        lambda x: x.unique(),
        lambda x: x.repeat_interleave(x),
        lambda x: torch.tensor(1, device=x.device),
        lambda x: torch.arange(3),
        lambda x: torch.ctc_loss(x.float().expand(4, 1, 3), x[None, 1:], (4,), (2,)),
    ],
)
def test_detector_finds_host_synchronizations(function):
    inputs = torch.arange(3)
    with SynchronizationDetector() as detector:
        function(inputs)
    assert "test_compilation.py" in detector.findings[0]
