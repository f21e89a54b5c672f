"""Running the steps of one phase without waiting for the device."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bench.support.device import DeviceContext
from bench.support.errors import InputError, format_exception
from bench.support.hashing import derive_seed
from bench.support.logging import logger
from bench.training.config import TrainingConfig
from bench.training.prefetch import prefetch
from bench.training.sampler import BatchSampler
from bench.training.step_context import GradientReducers, TrainerStepContext, list_parameters
from diffbrush.core.compilation import RegionCompiler, is_worth_compiling
from diffbrush.core.contracts import Phase

_MAX_CUDA_GRAPH_PARAMETERS = 30_000_000
"""Graphs reserve memory of their own, and larger networks are not limited by kernel launches."""


@dataclass(frozen=True)
class StepLosses:
    """One step's losses on this rank, still on the device."""

    names: list[str]
    values: Tensor


class PhaseRunner:
    def __init__(
        self,
        phase: Phase,
        sampler: BatchSampler,
        device_context: DeviceContext,
        seed: int,
        config: TrainingConfig,
        micro_batch_size: int | None = None,
        planned_micro_batch_size: int | None = None,
    ) -> None:
        """`micro_batch_size` replaces the size that follows from the phase's batch size.

        `planned_micro_batch_size` is that of the training whose cost these steps estimate.
        """
        self.phase, self._sampler, self._device_context = phase, sampler, device_context
        self._seed, self._config = derive_seed(seed, phase.name), config
        self._micro_batch_size = micro_batch_size or config.compute_micro_batch_size(
            phase.batch_size, device_context.distributed.world_size
        )
        self._planned_micro_batch_size = planned_micro_batch_size or self._micro_batch_size
        is_cuda = device_context.device.type == "cuda"
        self._use_buckets = is_cuda if config.compile is None else config.compile
        parameter_count = sum(map(torch.numel, list_parameters(phase.optimizers)))
        self.compiler = RegionCompiler(
            enabled=bool(config.compile),
            # Opt-in, because a graph that fails to record in the backward pass has no fallback.
            cuda_graphs=is_cuda
            and bool(config.compile)
            and phase.allows_cuda_graphs
            and config.accumulation == 1  # A replay would overwrite the accumulated gradients.
            and parameter_count <= _MAX_CUDA_GRAPH_PARAMETERS,
            on_failure=self._warn_about_failure,
        )
        self._reducers: GradientReducers = {}

    def compile_if_worthwhile(self, eager_seconds: float) -> None:
        """Compile the later steps, if `compile` is unset and they would take long enough."""
        if self._config.compile is None:
            is_worthwhile = is_worth_compiling(self._device_context.device, eager_seconds)
            self.compiler.enabled = self._device_context.distributed.all_gather(is_worthwhile)[0]

    @contextmanager
    def start(self, steps: Iterable[int]) -> Iterator[Iterator[StepLosses]]:
        """Yield an iterator, each of whose items runs one of `steps`."""
        indices = range(self._config.accumulation)
        positions = ((step, index) for step in steps for index in indices)

        def iterate_steps() -> Iterator[StepLosses]:
            rows = []
            for step, index, inputs in prepared:
                names, row = self._run_micro_batch(step, index, inputs)
                rows.append(row)
                if index == indices[-1]:
                    yield StepLosses(names, torch.stack(rows).mean(dim=0))
                    rows.clear()

        with prefetch(self._prepare_inputs, positions, self._device_context.device) as prepared:
            yield iterate_steps()

    def _get_sample_offset(self, index: int) -> int:
        """Return where this rank's micro-batch number `index` starts in the global batch."""
        distributed = self._device_context.distributed
        return (index * distributed.world_size + distributed.rank) * self._micro_batch_size

    def _get_step_seed(self, step: int, index: int) -> int:
        """It depends only on the position in the run, so resuming needs no saved RNG state."""
        return derive_seed(self._seed, step) + self._get_sample_offset(index)

    def _prepare_inputs(self, position: tuple[int, int]) -> tuple[int, int, Any]:
        phase, (step, index) = self.phase, position
        start = self._get_sample_offset(index)
        batch = self._sampler.get_batch(
            step,
            phase.batch_size,
            self._seed,
            slice(start, start + self._micro_batch_size),
            shots=phase.shots,
            max_text_length=phase.max_text_length,
        )
        step_seed = self._get_step_seed(step, index)
        batch = replace(batch, use_buckets=self._use_buckets, step_seed=step_seed)
        return step, index, phase.prepare_batch(batch)

    def _run_micro_batch(self, step: int, index: int, inputs: Any) -> tuple[list[str], Tensor]:
        count = self._config.accumulation
        context = TrainerStepContext(
            step,
            self._device_context,
            micro_batch_count=count,
            is_last_micro_batch=index == count - 1,
            compiler=self.compiler,
            reducers=self._reducers,
            planned_micro_batch_size=self._planned_micro_batch_size,
        )
        torch.manual_seed(self._get_step_seed(step, index))
        self.compiler.begin_step()
        try:
            with self._device_context.allow_tf32(), self.compiler.configure_backward():
                losses = self.phase.train_step(inputs, context)
        except RuntimeError as error:
            if not self.compiler.enabled:
                raise
            # The step may have updated some weights, so it cannot be repeated eagerly.
            raise InputError(
                f"A compiled step of phase {self.phase.name!r} failed: {format_exception(error)}. "
                "To resume without torch.compile, set the environment variable "
                "TORCHDYNAMO_DISABLE=1 and run the same command."
            ) from error
        return list(losses), torch.stack([loss.detach().float() for loss in losses.values()])

    def _warn_about_failure(self, error: Exception) -> None:
        logger.warning(
            f"A region of phase {self.phase.name!r} runs eagerly, because torch.compile failed: "
            f"{format_exception(error)}"
        )
