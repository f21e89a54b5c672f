"""Count a training phase's operators, host synchronisations and compilations, on a CPU."""

import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, cycle, islice
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from bench.support.device import DeviceContext
from bench.training.sampler import BatchSampler
from bench.training.step_context import TrainerStepContext
from diffbrush.core.compilation import RegionCompiler

_CPU = DeviceContext.create("cpu")
_ROOT = Path(__file__).parents[1]
_CTC_OPERATORS = ("_ctc_loss", "_ctc_loss_backward")
"""On CUDA, both make a blocking copy of the lengths, whether those are tensors or tuples."""
_SYNCHRONIZING_OPERATORS = {
    *("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive"),
    *_CTC_OPERATORS,
}
_HOST_READS = {"tolist", "numpy", "cpu", "__array__"}
_HOST_WRITES = {"tensor", "new_tensor"}
_FACTORIES = {"arange", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn"}
_FACTORIES |= {"randperm", "zeros"}


class OperatorCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


class PoolingPaddingRecorder(TorchDispatchMode):
    """Lists the `padding` of each average pooling that is differentiated."""

    def __init__(self):
        super().__init__()
        self.paddings = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket is torch.ops.aten.avg_pool2d_backward:
            self.paddings += args[4]
        return operator(*args, **(kwargs or {}))


class SynchronizationDetector(ExitStack):
    """Lists in `findings` each call that would block on a GPU, or create a tensor on the host."""

    def __enter__(self):
        self.findings = []
        self.enter_context(_OperatorDetector(self._record_finding))
        self.enter_context(_FunctionDetector(self._record_finding))
        return self

    def _record_finding(self, name):
        frames = [
            f"{Path(frame.filename).relative_to(_ROOT)}:{frame.lineno}"
            for frame in traceback.extract_stack()
            if Path(frame.filename).is_relative_to(_ROOT)
            and frame.filename != __file__
            and "site-packages" not in frame.filename
        ]
        self.findings.append(f"{name} at {frames[-1] if frames else 'an unknown line'}")


class _OperatorDetector(TorchDispatchMode):
    def __init__(self, record_finding):
        super().__init__()
        self.record_finding = record_finding

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if name in _SYNCHRONIZING_OPERATORS:
            self.record_finding(name)
        elif name == "lift_fresh" and args[0].ndim:
            self.record_finding("tensor from host data")
        elif name == "repeat_interleave" and kwargs.get("output_size") is None:
            self.record_finding("repeat_interleave without output_size")
        elif name in ("index", "index_put", "index_put_") and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        ):
            self.record_finding("boolean indexing")
        return operator(*args, **kwargs)


class _FunctionDetector(TorchFunctionMode):
    def __init__(self, record_finding):
        super().__init__()
        self.record_finding = record_finding

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in _HOST_READS | _HOST_WRITES:
            self.record_finding(name)
        elif name in _FACTORIES and kwargs.get("device") is None:
            self.record_finding(f"{name} without device")
        return function(*args, **kwargs)


class CountingCompiler(RegionCompiler):
    """Traces regions but runs their graphs eagerly. A graph break raises an exception."""

    def __init__(self):
        torch.compiler.reset()
        super().__init__(backend=self._count_graph, on_failure=self._raise_error)
        self.graph_count = 0

    def _count_graph(self, graph, example_inputs):
        self.graph_count += 1
        # In bf16, Inductor's gradient of these is NaN if it recomputes their input.
        assert not [
            node
            for node in graph.graph.nodes
            if getattr(node.target, "__name__", node.target) in ("amax", "amin")
            and node.meta["example_value"].requires_grad
        ]
        return graph.forward

    @staticmethod
    def _raise_error(error):
        raise error


def iterate_inputs(phase, sampler, *, use_buckets=True):
    """Yield prepared batches from a `BatchSampler`, or cyclically from an iterable of batches."""
    if isinstance(sampler, BatchSampler):
        options = {"shots": phase.shots, "max_text_length": phase.max_text_length}
        batches = (sampler.get_batch(step, phase.batch_size, 0, **options) for step in count())
    else:
        batches = cycle(sampler)
    return (phase.prepare_batch(replace(batch, use_buckets=use_buckets)) for batch in batches)


def _observe_cycle(phase, sampler, observer, use_buckets):
    """Run a cycle of steps to create the optimizer state, then another under `observer`."""
    inputs = iterate_inputs(phase, sampler, use_buckets=use_buckets)
    for step, prepared in enumerate(islice(inputs, phase.cycle_length)):
        phase.train_step(prepared, TrainerStepContext(step, _CPU))
    observed_inputs = list(islice(inputs, phase.cycle_length))
    with observer:
        for step, prepared in enumerate(observed_inputs):
            phase.train_step(prepared, TrainerStepContext(step, _CPU))
    return observer


def count_step_operators(phase, sampler):
    """Return the dispatch count of each operator over one cycle of steps."""
    return _observe_cycle(phase, sampler, OperatorCounter(), use_buckets=False).counts


def list_pooling_paddings(phase, sampler):
    return _observe_cycle(phase, sampler, PoolingPaddingRecorder(), use_buckets=False).paddings


def find_host_synchronizations(phase, sampler):
    findings = _observe_cycle(phase, sampler, SynchronizationDetector(), use_buckets=True).findings
    return list(dict.fromkeys(findings))


def split_ctc_findings(findings):
    """Return whether any of `findings` is in torch's CTC loss, and the other findings."""
    others = [finding for finding in findings if not finding.startswith(_CTC_OPERATORS)]
    return len(others) < len(findings), others


def count_compilations(phase, sampler, step_count):
    """Return the number of graphs that `step_count` steps compile."""
    compiler = CountingCompiler()
    for step, prepared in enumerate(islice(iterate_inputs(phase, sampler), step_count)):
        context = TrainerStepContext(step % phase.step_count, _CPU, compiler=compiler)
        phase.train_step(prepared, context)
    return compiler.graph_count
