"""The trainer's implementation of `StepContext`, for one micro-batch."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.support.device import DeviceContext
from bench.training.gradient_reducer import GradientReducer
from bench.training.prefetch import copy_to_device
from diffbrush.core.compilation import F, RegionCompiler
from diffbrush.core.contracts import Batch, Phase

GradientReducers = dict[tuple[Optimizer, ...], GradientReducer]


@dataclass(frozen=True)
class TrainerStepContext:
    step: int
    device_context: DeviceContext
    micro_batch_count: int = 1
    """The number of micro-batches over which gradients accumulate."""
    is_last_micro_batch: bool = True
    compiler: RegionCompiler = field(default_factory=lambda: RegionCompiler(enabled=False))
    reducers: GradientReducers = field(default_factory=dict)
    planned_micro_batch_size: int = 0

    @property
    def device(self) -> torch.device:
        return self.device_context.device

    @property
    def memory_bytes(self) -> int:
        return self.device_context.memory_bytes

    def compile(self, function: F) -> F:
        return self.compiler.compile(function)

    def autocast(self) -> AbstractContextManager[None]:
        return self.device_context.autocast()

    def all_reduce_sum(self, value: Tensor) -> Tensor:
        distributed, mean = self.device_context.distributed, value.detach().clone()
        distributed.all_reduce_mean([mean])
        # Gradients are averaged over the ranks later, so the local term is scaled by `world_size`.
        return distributed.world_size * (mean + (value - value.detach()))

    def update_parameters(
        self, loss: Tensor, optimizers: Iterable[Optimizer], max_grad_norm: float | None
    ) -> None:
        optimizers = list(optimizers)
        parameters = list_parameters(optimizers)

        def run_backward() -> None:
            with self.device_context.disable_autocast():
                (loss / self.micro_batch_count).backward(inputs=parameters)

        distributed = self.device_context.distributed
        if self.is_last_micro_batch and distributed.world_size > 1:
            if (key := tuple(optimizers)) not in self.reducers:
                self.reducers[key] = GradientReducer(parameters, distributed)
            self.reducers[key].run_backward(run_backward)
        else:
            run_backward()
        if self.is_last_micro_batch:
            if max_grad_norm:
                torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm)
            with self.autocast():  # Muon's matrix products can use the network's precision.
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
        # An enclosing autocast, even a disabled one, would keep its casts of the old weights.
        torch.clear_autocast_cache()


def list_parameters(optimizers: Iterable[Optimizer]) -> list[Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return [parameter for group in groups for parameter in group["params"]]


def run_train_step(phase: Phase, batch: Batch, context: TrainerStepContext) -> Mapping[str, Tensor]:
    """Prepare `batch` and train on it, without prefetching."""
    return phase.train_step(copy_to_device(phase.prepare_batch(batch), context.device), context)
