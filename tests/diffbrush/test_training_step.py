"""The latent diffusion models' training steps: synchronisation, padding, compilation and memory."""

import weakref
from dataclasses import dataclass, field, replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.methods.base import IAM_LINES_SUMMARY
from bench.support.device import DeviceContext
from bench.training.prefetch import map_tensors
from bench.training.step_context import TrainerStepContext, list_parameters, run_train_step
from diffbrush.config import PAPER, SMOKE
from diffbrush.core import convolution, optimizers
from diffbrush.core.autoencoders import VaeAutoencoder
from diffbrush.core.compilation import RegionCompiler
from diffbrush.core.contracts import Batch
from diffbrush.core.diffusion import Diffusion
from diffbrush.model import DiffBrush
from tests.baselines.helpers import build_smoke_model, make_smoke_batch
from tests.helpers import render_line
from tests.step_checks import (
    count_compilations,
    count_step_operators,
    find_host_synchronizations,
    split_ctc_findings,
)

METHODS = ["diffbrush", "one-dm", "constant", "wordstylist"]
CPU = DeviceContext.create("cpu")


@dataclass(frozen=True)
class GradientRecorder(TrainerStepContext):
    """Records each update's gradients, and leaves the weights unchanged."""

    memory_bytes: int = 10**12
    gradients: list = field(default_factory=list)

    def update_parameters(self, loss, optimizers, max_grad_norm):
        gradients = torch.autograd.grad(loss, list_parameters(optimizers), materialize_grads=True)
        self.gradients.append(torch.cat([gradient.flatten() for gradient in gradients]))


def record_step(phase, batch, device_context=CPU, **options):
    torch.manual_seed(0)
    context = GradientRecorder(0, device_context, **options)
    with context.compiler.configure_backward():
        return run_train_step(phase, batch, context), context.gradients


def assert_steps_close(actual, expected):
    torch.testing.assert_close(actual[0], expected[0])
    for gradient, expected_gradient in zip(actual[1], expected[1], strict=True):
        assert (gradient - expected_gradient).norm() < 1e-4 * expected_gradient.norm()


@pytest.mark.parametrize("method", METHODS)
def test_only_the_ctc_loss_synchronizes(method):
    model = build_smoke_model(method)
    for phase in model.build_phases():
        batch = make_smoke_batch(model, phase.shots)
        uses_ctc = (method, phase.name) != ("diffbrush", "reader")
        findings = find_host_synchronizations(phase, [batch])
        assert split_ctc_findings(findings) == (uses_ctc, []), phase.name


def test_dispatch_counts_of_small_on_an_accelerator_are_bounded(monkeypatch):
    monkeypatch.setattr(convolution, "IS_AVX2", False)
    orthogonalize = optimizers.orthogonalize_batches
    monkeypatch.setattr(
        optimizers, "orthogonalize_batches", lambda batches, pad: orthogonalize(batches, pad=True)
    )
    model = build_smoke_model("diffbrush")  # `smoke` has the networks of `small`.
    limits = {"aligner": 350, "diffusion": 3600, "reader": 1500, "content": 5900}
    for phase in model.build_phases():
        count = count_step_operators(phase, [make_smoke_batch(model, 1)]).total()
        assert count <= limits[phase.name], phase.name


@pytest.mark.parametrize("method", METHODS)
def test_bucket_padding_changes_no_loss_or_gradient(method):
    model = build_smoke_model(method)
    for phase in model.build_phases():
        batch = make_smoke_batch(model, phase.shots)
        padded = replace(batch, use_buckets=True)
        assert model.prepare_lines(padded).padded_length > model.prepare_lines(batch).padded_length
        assert_steps_close(record_step(phase, padded), record_step(phase, batch))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_texts_of_one_bucket_compile_each_region_once(method):
    model = build_smoke_model(method)
    for phase in model.build_phases():
        batch = make_smoke_batch(model, phase.shots)
        batches = [replace(batch, texts=[text[:end] for text in batch.texts]) for end in (2, 6, 9)]
        # The generator has seven regions. The recogniser's decoder has up to three graphs.
        assert 1 <= count_compilations(phase, batches, 4) <= 10, phase.name


class CheckpointCompiler(RegionCompiler):
    """Compiles only the checkpointed U-Net, to keep the test short."""

    def compile(self, function):
        is_checkpointed = getattr(function, "__name__", "") == "_run_checkpointed"
        return super().compile(function) if is_checkpointed else function


@pytest.mark.parametrize("backend", [None, pytest.param("aot_eager", marks=pytest.mark.slow)])
def test_checkpointing_keeps_the_gradient_under_dropout(backend):
    model = build_smoke_model("diffbrush", unet=replace(SMOKE.unet, dropout=0.3))
    phase, batch = model.build_phases()[-1], make_smoke_batch(model, 1)
    expected, passes = record_step(phase, batch), []
    compiler = CheckpointCompiler(backend is not None, backend=backend, on_failure=pytest.fail)
    if backend is None:
        model.generator.register_forward_pre_hook(lambda *_: passes.append(None))
    assert_steps_close(record_step(phase, batch, memory_bytes=1, compiler=compiler), expected)
    assert backend or len(passes) == 2 * SMOKE.critics.unroll_steps - 1


@pytest.mark.parametrize(("planned_size", "pass_count"), [(0, 2), (3, 2), (512, 3)])
def test_checkpointing_depends_on_the_micro_batch_size(planned_size, pass_count):
    model, passes = build_smoke_model("diffbrush", batch_size=512), []
    model.generator.register_forward_pre_hook(lambda *_: passes.append(None))
    phase, batch = model.build_phases()[-1], make_smoke_batch(model, 1)
    record_step(phase, batch, memory_bytes=10**9, planned_micro_batch_size=planned_size)
    assert len(passes) == pass_count


def test_checkpointing_keeps_the_gradient_in_bf16():
    # `autocast` selects attention kernels that differ from the backward pass's defaults.
    model, bf16 = build_smoke_model("diffbrush"), replace(CPU, precision="bf16")
    phase, batch = model.build_phases()[-1], make_smoke_batch(model, 1)
    actual, expected = (record_step(phase, batch, bf16, memory_bytes=size) for size in (1, 10**12))
    assert_steps_close(actual, expected)


def replace_with_fake_tensors(model):
    """Replace the parameters and buffers of a model on the meta device, under `FakeTensorMode`."""
    for module in model.modules():
        for name, weight in [*module.named_parameters(recurse=False)]:
            fake = torch.empty_strided(weight.shape, weight.stride())
            setattr(module, name, torch.nn.Parameter(fake))
        for name, buffer in [*module.named_buffers(recurse=False)]:
            setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))


class PeakMemoryTracker(TorchDispatchMode):
    """Sums the sizes of the live storages that operators have returned."""

    def __init__(self):
        super().__init__()
        self.storages, self.live_bytes, self.peak_bytes = weakref.WeakSet(), 0, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if (storage := tensor.untyped_storage()) not in self.storages:
                self.storages.add(storage)
                self.add_bytes(storage.nbytes())
                weakref.finalize(storage, self.add_bytes, -storage.nbytes())
        return result

    def add_bytes(self, byte_count):
        self.live_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


class SmallCardContext(TrainerStepContext):
    memory_bytes = 24 * 10**9


def measure_content_step_gigabytes(context):
    """Return the peak tensor memory of `paper`'s `content` phase, traced without arithmetic."""
    count, shape = PAPER.batch_size, (PAPER.batch_size, 4, 8, 128)
    image, text = render_line(), ("a line " * 13).strip()
    encoded = {key: torch.zeros(shape).half() for key in ("mean", "spread", "guide")}
    encoded |= {key: torch.ones(count).long() for key in ("filled", "aspect", "copies")}
    batch = Batch([], [text] * count, [0] * count, [[image]] * count, [0] * count, encoded, True)
    with torch.device("meta"):
        model = DiffBrush(PAPER, IAM_LINES_SUMMARY, VaeAutoencoder)
    with FakeTensorMode() as mode:
        replace_with_fake_tensors(model)
        model.diffusion = Diffusion(PAPER.diffusion)
    phase = model.build_phases()[-1]
    inputs = map_tensors(mode.from_tensor, phase.prepare_batch(batch))
    tracker = PeakMemoryTracker()
    # The weights and AdamW's two moments.
    tracker.add_bytes(3 * sum(weight.nbytes for weight in model.parameters()))
    with context.autocast(), mode, tracker:  # The device is probed outside the fake mode.
        phase.train_step(inputs, context)
    return tracker.peak_bytes / 1e9


@pytest.mark.slow
def test_paper_content_phase_fits_in_24_gigabytes():
    context = SmallCardContext(0, replace(CPU, precision="bf16"))
    assert 5 < measure_content_step_gigabytes(context) < 20
