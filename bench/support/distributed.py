"""Collective operations between the processes that `torchrun` starts."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from bench.support.errors import InputError, make_unusable_device_error

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

_EXIT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class DistributedContext:
    """This process's position in its process group. The default is a single process."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_process_group(cls) -> DistributedContext:
        import torch.distributed as dist

        if not dist.is_initialized():
            raise InputError(
                "distributed=True requires a process group. Call "
                "torch.distributed.init_process_group first, or leave out distributed=True."
            )
        return cls(dist.get_rank(), dist.get_world_size())

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.world_size]

    def all_gather(self, value: T) -> list[T]:
        """Return the picklable `value` of every rank, in rank order."""
        if self.world_size == 1:
            return [value]
        import torch.distributed as dist

        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def barrier(self) -> None:
        self.all_gather(None)

    def run_on_rank_zero(self, function: Callable[[], object]) -> None:
        """Run `function` on rank 0 while the others wait. All raise its InputError or OSError."""
        rank_zero_error: Exception | None = None
        try:
            if self.rank == 0:
                function()
        except (InputError, OSError) as error:
            rank_zero_error = error
        if rank_zero_error := self.all_gather(rank_zero_error)[0]:
            raise rank_zero_error

    def all_reduce_mean(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor in place with its mean over the ranks."""
        import torch.distributed as dist

        self._run_coalesced(tensors, lambda buffer: dist.all_reduce(buffer.div_(self.world_size)))

    def broadcast_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor in place with that of rank 0."""
        import torch.distributed as dist

        self._run_coalesced(tensors, lambda buffer: dist.broadcast(buffer, 0))

    def _run_coalesced(
        self, tensors: Iterable[Tensor], collective: Callable[[Tensor], object]
    ) -> None:
        """Run `collective` on one flat buffer per dtype, which is far faster than per tensor."""
        if self.world_size == 1:
            return
        import torch

        tensors = list(tensors)
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            group = [tensor for tensor in tensors if tensor.dtype == dtype]
            buffer = torch.cat([tensor.flatten() for tensor in group])
            collective(buffer)
            chunks = buffer.split([tensor.numel() for tensor in group])
            for tensor, chunk in zip(group, chunks, strict=True):
                tensor.copy_(chunk.view(tensor.shape))


@contextmanager
def join_process_group() -> Iterator[DistributedContext]:
    """Initialize the process group under `torchrun`. Otherwise yield a single-process context."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield DistributedContext()
        return
    import torch

    backend = "gloo"
    if torch.cuda.is_available():
        gpu_count = torch.cuda.device_count()
        device_index = int(os.environ["LOCAL_RANK"]) % gpu_count
        try:
            torch.cuda.set_device(device_index)
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            hint = "exclude it with CUDA_VISIBLE_DEVICES"
            raise make_unusable_device_error(f"cuda:{device_index}", error, hint) from None
        if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpu_count:  # NCCL needs one GPU per rank.
            backend = "cpu:gloo,cuda:nccl"
    # A rank may wait for days while another trains an evaluation model.
    torch.distributed.init_process_group(backend, timeout=timedelta(days=30))
    try:
        yield DistributedContext.from_process_group()
    except BaseException:
        # destroy_process_group() can wait for ranks that are themselves waiting for this one.
        # Once this process exits, torchrun terminates the others.
        _schedule_forced_exit()
        raise
    torch.distributed.destroy_process_group()


def _schedule_forced_exit() -> None:
    """Exit with status 1 if a thread or an exit handler blocks the interpreter's shutdown."""
    timer = threading.Timer(_EXIT_TIMEOUT_SECONDS, os._exit, args=[1])
    timer.daemon = True
    timer.start()
