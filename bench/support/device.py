"""The device and precision in which networks run. torch is imported only on first use."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from bench.support.distributed import DistributedContext
from bench.support.errors import InputError, make_unusable_device_error
from bench.support.logging import logger

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class DeviceContext:
    """A lazily initialized device, with the precision and process group to use on it."""

    device_name: str | None = None
    """None selects the accelerator if it supports the workload, and otherwise the CPU."""
    precision: str = "fp32"
    """fp32, tf32 or bf16. tf32 differs from fp32 only on CUDA."""
    distributed: DistributedContext = field(default_factory=DistributedContext)
    inference_only: bool = False
    """True if no network is trained, so the device needs no training kernels."""

    @classmethod
    def create(
        cls,
        device_name: str | None = None,
        precision: str = "fp32",
        distributed: DistributedContext | None = None,
        *,
        inference_only: bool = False,
    ) -> "DeviceContext":
        """Like the constructor, but raise InputError at once if `device_name` is unusable."""
        context = cls(device_name, precision, distributed or DistributedContext(), inference_only)
        if device_name not in (None, "cpu"):
            _ = context.device
        elif device_name is None and context.distributed.world_size > 1:
            # Pin the device, so that a copy with another `distributed` selects the same one.
            return replace(context, device_name=context.device.type)
        return context

    @cached_property
    def device(self) -> "torch.device":
        device = _select_device(self.device_name, self.distributed.world_size, self.inference_only)
        if self.precision == "bf16" and not supports_bf16(device):
            logger.warning(f"Device {device} has no bf16 units, so bf16 will be slower than fp32.")
        return device

    @property
    def is_initialized(self) -> bool:
        """Whether `device` has been accessed, and hence torch imported."""
        return "device" in vars(self)

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def hardware_name(self) -> str:
        import torch

        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        if self.device.type != "cpu":
            return str(self.device)
        processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"{processor}, {torch.get_num_threads()} threads"

    @property
    def memory_bytes(self) -> int:
        """The device's total memory, whether free or in use."""
        import psutil
        import torch

        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return psutil.virtual_memory().total

    def with_training_precision(self) -> "DeviceContext":
        """Return a copy that uses bf16 if the hardware supports it, and otherwise fp32."""
        return replace(self, precision="bf16" if supports_bf16(self.device) else "fp32")

    def disable_autocast_and_tf32(self) -> AbstractContextManager[None]:
        """Compute in each tensor's dtype, with float32 as the default, whatever the caller set."""
        return self._disable_autocast(tf32=False)

    def disable_autocast(self) -> AbstractContextManager[None]:
        """Like `disable_autocast_and_tf32`, but CUDA uses TF32 unless `precision` is fp32."""
        return self._disable_autocast(tf32=self.precision != "fp32")

    def allow_tf32(self) -> AbstractContextManager[None]:
        """Use TF32 for float32 tensors on CUDA if `precision` is not fp32, and otherwise not."""
        return _set_tf32(self.device.type, enabled=self.precision != "fp32")

    @contextmanager
    def _disable_autocast(self, *, tf32: bool) -> Iterator[None]:
        import torch

        with ExitStack() as stack:
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            stack.enter_context(_set_tf32(self.device.type, enabled=tf32))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            yield

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run networks that have fp32 weights in `precision`."""
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel

        with ExitStack() as stack:
            if self.precision != "bf16":
                stack.enter_context(self.disable_autocast())
            else:
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16))
                if self.device.type == "cpu" and torch.is_grad_enabled():
                    # In bf16, the CPU's fused attention has a three times slower backward pass.
                    stack.enter_context(sdpa_kernel(SDPBackend.MATH))
                elif self.device.type == "cuda":
                    # cuDNN's attention builds a plan per input shape, and shapes vary by batch.
                    fused = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
                    stack.enter_context(sdpa_kernel([*fused, SDPBackend.MATH]))
            yield


@contextmanager
def _set_tf32(device_type: str, *, enabled: bool) -> Iterator[None]:
    """Turn CUDA's TF32 on or off. oneDNN always computes float32 tensors exactly."""
    import torch

    backends: Any = torch.backends
    values = [(getattr(backends.mkldnn, name), "ieee") for name in ("matmul", "conv", "rnn")]
    if device_type == "cuda":
        operators = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
        values += [(operator, "tf32" if enabled else "ieee") for operator in operators]
    with ExitStack() as stack:
        for operator, _ in values:
            stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
        if device_type == "cuda":
            # Inductor reads this older setting, and reading it raises if the newer ones disagree.
            with suppress(RuntimeError):
                previous = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, previous)
                torch.set_float32_matmul_precision("high" if enabled else "highest")
        for operator, value in values:
            operator.fp32_precision = value
        yield


@cache
def _select_device(name: str | None, world_size: int, inference_only: bool) -> "torch.device":
    """Return the device `name` or, if it is None, the best one that can run the workload."""
    import torch

    from bench.support.accelerators import find_unsupported_operations

    device = _initialize_device(
        name or str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    )
    if device.type in ("cpu", "cuda"):
        return device
    if world_size > 1:
        limitation = f"cannot exchange tensors between {world_size} ranks"
    elif errors := find_unsupported_operations(device, inference_only=inference_only):
        limitation = "cannot run " + ", ".join(f"{op} ({error})" for op, error in errors.items())
    else:
        return device
    if name:
        raise InputError(f"Device {name!r} {limitation}. Use --device cpu.")
    logger.info(f"Using the CPU, because device {str(device)!r} {limitation}.")
    return torch.device("cpu")


def _initialize_device(name: str) -> "torch.device":
    """Run one kernel on the device `name`. Raise InputError with torch's cause if that fails."""
    import torch

    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(
            f"There is no device {name!r}. Give --device a name such as cpu, cuda:1 or mps."
        ) from None
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, torch.cuda.DeferredCudaCallError) as error:
        raise make_unusable_device_error(name, error, "use --device cpu") from None
    return device


def supports_bf16(device: "torch.device") -> bool:
    """Return whether `device` computes bf16 in hardware, without emulation."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))
