"""Device selection. Other hardware is simulated on the CPU."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from bench.support import accelerators, device
from bench.support.device import DeviceContext
from bench.support.distributed import DistributedContext
from bench.support.errors import InputError

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def clear_device_cache():
    device._select_device.cache_clear()
    yield
    device._select_device.cache_clear()


def set_accelerator(monkeypatch, name):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(name))


@pytest.fixture
def simulated_mps(monkeypatch):
    """Report MPS as the accelerator, and allocate its tensors on the CPU."""
    set_accelerator(monkeypatch, "mps")
    ones = torch.ones
    monkeypatch.setattr(torch, "ones", lambda *size, device=None, **options: ones(*size, **options))


def remove_kernel(monkeypatch, name):
    def raise_not_implemented(*_, **__):
        raise NotImplementedError("not implemented for the MPS device.\nSee the issue tracker.")

    monkeypatch.setattr(F, name, raise_not_implemented)


def test_mps_with_all_kernels_is_the_default(simulated_mps):
    assert DeviceContext.create().device.type == DeviceContext.create("mps").device.type == "mps"


@pytest.mark.parametrize("kernel", ["ctc_loss", "conv3d", "grid_sample"])
def test_mps_without_a_training_kernel_is_used_only_for_inference(
    simulated_mps, monkeypatch, kernel
):
    remove_kernel(monkeypatch, kernel)
    assert (
        DeviceContext.create().device
        == DeviceContext.create().with_training_precision().device
        == CPU
    )
    assert DeviceContext.create(inference_only=True).device.type == "mps"
    assert DeviceContext.create("mps", inference_only=True).device.type == "mps"
    with pytest.raises(InputError, match=rf"'mps' cannot run {kernel} \(not implemented.*cpu"):
        DeviceContext.create("mps")


def test_train_rejects_explicit_mps_before_writing(
    simulated_mps, monkeypatch, run_cli, tiny_dataset, tmp_path
):
    remove_kernel(monkeypatch, "ctc_loss")
    flags = (
        "--dataset",
        tiny_dataset,
        "--preset=smoke",
        "--device=mps",
        "--out",
        tmp_path / "model",
    )
    assert "cannot run ctc_loss" in run_cli("train", *flags, expect_error=True)
    assert not list(tmp_path.iterdir())


def test_several_ranks_never_use_mps(simulated_mps):
    context = DeviceContext.create(distributed=DistributedContext(0, 2))
    assert context.device == replace(context, distributed=DistributedContext()).device == CPU
    with pytest.raises(InputError, match="between 2 ranks"):
        DeviceContext.create("mps", distributed=DistributedContext(0, 2))


def test_probes_pass_inside_inference_mode_and_preserve_rng_state():
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert accelerators.find_unsupported_operations(CPU, inference_only=False) == {}
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", [None, "cuda"])
def test_unusable_gpu_error_names_the_cause(monkeypatch, name):
    def raise_cuda_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with DSA.")

    set_accelerator(monkeypatch, "cuda")
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    with pytest.raises(InputError) as raised:
        _ = DeviceContext.create(name).device
    assert str(raised.value) == (
        "Device 'cuda' is not usable: CUDA error: no kernel image is available. "
        "Fix that, or use --device cpu."
    )
