"""Portability of the models to MPS and Arm, which are simulated on the CPU."""

import platform
import re
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch.nn import functional as F
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.support.device import DeviceContext
from bench.training.step_context import TrainerStepContext, run_train_step
from diffbrush.core.random import PerSampleGenerator
from diffbrush.latent.aligner import pool_to_two_rows
from metrics.networks.convolution import FrozenConv2d
from metrics.networks.onednn import FrozenLinear, compute_attention
from tests.baselines.helpers import BASELINES, build_smoke_model, make_smoke_batch

CPU = torch.device("cpu")


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.float64_devices = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.operators.add(operator.name())
        for tensor in tree_leaves(result):
            if getattr(tensor, "dtype", None) == torch.float64:
                self.float64_devices.add(tensor.device.type)
        return result


def test_random_integers_use_float64_only_on_the_cpu():
    with OperatorRecorder() as recorder:
        assert PerSampleGenerator([1, 2], torch.device("meta")).sample_integers(3, 1000).is_meta
    assert recorder.float64_devices == {"cpu"}
    expected = 3 + (PerSampleGenerator(range(99), CPU).sample_uniform().double() * 997).long()
    assert torch.equal(PerSampleGenerator(range(99), CPU).sample_integers(3, 1000), expected)


def test_gradient_clipping_needs_no_foreach_kernels(monkeypatch):
    def compute_update():
        weight = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
        optimizer = torch.optim.SGD([weight], lr=1)
        TrainerStepContext(0, DeviceContext("cpu")).update_parameters(
            weight.square().sum(), [optimizer], max_grad_norm=1
        )
        return weight.tolist()

    for module in (_foreach_utils, torch.nn.utils.clip_grad):
        monkeypatch.setattr(module, "_device_has_foreach_support", lambda _: False)
    assert compute_update() == pytest.approx([2.4, 3.2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("height", range(1, 8))
def test_row_pooling_uses_divisible_sizes_and_is_bitwise_unchanged(monkeypatch, height, dtype):
    pool = F.adaptive_avg_pool2d

    def pool_like_mps(features, size):
        assert features.shape[2] % size[0] == 0 or size[0] % features.shape[2] == 0
        return pool(features, size)

    features = torch.randn(2, 8, height, 5).to(dtype, memory_format=torch.channels_last)
    features.requires_grad_()
    monkeypatch.setattr(F, "adaptive_avg_pool2d", pool_like_mps)
    actual, expected = pool_to_two_rows(features), pool(features, (2, 5))
    assert torch.equal(actual, expected)
    gradient = torch.randn_like(expected)
    assert torch.equal(
        *(torch.autograd.grad(output, features, gradient)[0] for output in (actual, expected))
    )


@pytest.fixture(scope="module")
def has_mps_kernel():
    """Return a predicate on operator names, from the dispatch table that torch ships."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    table = {entry["func"].partition("(")[0]: entry for entry in entries}

    def check_operator(name):
        backends = " ".join(table[name].get("dispatch", ()))
        if re.search(r"\bMPS\b|Composite", backends):
            return True
        delegate = table[name].get("structured_delegate")
        return check_operator(delegate) if delegate else not backends

    assert not check_operator("mkldnn_rnn_layer")
    return check_operator


# torch selects the first three only on other devices. `accelerators` probes the last three.
EXEMPT_OPERATORS = re.compile(
    r".*_for_cpu|_transformer_encoder_layer_fwd|_native_multi_head_attention"
    r"|_ctc_loss|grid_sampler_2d|_fused_adamw"
)


@pytest.mark.parametrize("method", ["diffbrush", *BASELINES])
def test_training_uses_only_mps_operators_and_dtypes(has_mps_kernel, monkeypatch, method):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    # Its float64 arithmetic stays on the CPU, which another test checks.
    monkeypatch.setattr(
        PerSampleGenerator, "sample_integers", lambda _, low, high: torch.full((3,), high - 1)
    )
    model = build_smoke_model(method)
    with OperatorRecorder() as recorder:
        for phase in model.build_phases():
            for step in range(phase.cycle_length):
                run_train_step(
                    phase,
                    make_smoke_batch(model, phase.shots),
                    TrainerStepContext(step, DeviceContext("cpu")),
                )
    names = {name[6:] for name in recorder.operators if name.startswith("aten::")}
    assert "convolution_backward" in names
    names = {name for name in names if not EXEMPT_OPERATORS.match(name)}
    assert [name for name in names if not has_mps_kernel(name)] == []
    assert not recorder.float64_devices


@pytest.mark.parametrize("is_built_before", [False, True])
@pytest.mark.parametrize("condition", ["disabled", "arm64", "aarch64"])
def test_frozen_layers_avoid_onednn_when_disabled_or_on_arm(
    monkeypatch, condition, is_built_before
):
    weight, kernel, bias = torch.randn(40, 24), torch.randn(40, 3, 3, 3), torch.randn(40)
    rows, images, heads = torch.randn(5, 24), torch.randn(2, 3, 8, 8), torch.randn(1, 6, 2, 4)

    def build_layers():
        return FrozenLinear(weight, bias, 64), FrozenConv2d(kernel, bias, CPU, torch.float32)

    layers = build_layers() if is_built_before else None
    if condition == "disabled":
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    else:
        monkeypatch.setattr(platform, "machine", lambda: condition)
    with OperatorRecorder() as recorder:
        linear, convolution = layers or build_layers()
        outputs = linear(rows), convolution(images)
        compute_attention(heads, heads, heads)
    assert not [name for name in recorder.operators if name.startswith("mkldnn::")]
    expected = F.linear(rows, weight, bias), F.conv2d(images, kernel, bias, padding=1).relu()
    torch.testing.assert_close(outputs, expected)
