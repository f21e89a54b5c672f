"""Averaging gradients over the ranks while the backward pass still runs.

DistributedDataParallel expects one backward pass through a whole module, so it does not support
networks that are updated alternately.
"""

import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from bench.support.distributed import DistributedContext

BUCKET_BYTES = 25 * 2**20  # the default of DistributedDataParallel


class GradientReducer:
    """Reduces the gradients of `parameters` in buckets, each as soon as it is complete.

    Earlier steps determine only when a bucket starts. Its layout is fixed, so the order of
    summation is the same after resuming.
    """

    def __init__(self, parameters: Sequence[Tensor], distributed: DistributedContext) -> None:
        self._parameters, self._distributed = parameters, distributed
        self._buckets = _split_into_buckets(parameters)
        self._expected: dict[int, set[int]] = {}
        """By bucket in launch order, the indices of the parameters that have had a gradient."""

    def run_backward(self, backward: Callable[[], object]) -> None:
        """Call `backward`, and replace each existing gradient with its mean over the ranks."""
        arrival_order: dict[int, int] = {}
        waiting, reductions = list(self._expected), {}

        def on_gradient(index: int, _: Tensor) -> None:
            arrival_order[index] = len(arrival_order)
            # Every rank must start its collectives in the same order.
            while waiting and arrival_order.keys() >= self._expected[waiting[0]]:
                bucket = waiting.pop(0)
                reductions[bucket] = self._start_reduction(bucket)

        with ExitStack() as stack:
            for index, parameter in enumerate(self._parameters):
                hook = partial(on_gradient, index)
                stack.enter_context(parameter.register_post_accumulate_grad_hook(hook))
            backward()
        reductions |= {bucket: self._start_reduction(bucket) for bucket in waiting}
        self._check_same_gradients()

        changed_buckets = self._update_expected(arrival_order)
        for bucket in changed_buckets:
            if bucket in reductions:  # It may have started without its new gradient.
                reductions[bucket][0].wait()
            reductions[bucket] = self._start_reduction(bucket)
        for bucket, (work, buffer) in reductions.items():
            work.wait()
            self._copy_to_gradients(bucket, buffer)

    def _start_reduction(self, bucket: int) -> tuple[Any, Tensor]:
        parameters = (self._parameters[index] for index in self._buckets[bucket])
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        buffer = torch.cat([gradient.flatten() for gradient in gradients])
        return dist.all_reduce(buffer.div_(self._distributed.world_size), async_op=True), buffer

    def _copy_to_gradients(self, bucket: int, buffer: Tensor) -> None:
        parameters = [self._parameters[index] for index in self._buckets[bucket]]
        chunks = buffer.split([parameter.numel() for parameter in parameters])
        for parameter, chunk in zip(parameters, chunks, strict=True):
            if parameter.grad is not None:
                parameter.grad.copy_(chunk.view(parameter.shape))

    def _check_same_gradients(self) -> None:
        # A CPU tensor goes through Gloo, so the check does not synchronize with the GPU.
        checksum = zlib.crc32(bytes(parameter.grad is None for parameter in self._parameters))
        bounds = torch.tensor([checksum, -checksum], device="cpu")
        dist.all_reduce(bounds, dist.ReduceOp.MAX)
        if bounds[0] != -bounds[1]:  # The maximum differs from the minimum.
            raise RuntimeError(
                "The ranks have gradients for different parameters. The set of parameters that a "
                "loss uses must not depend on a rank's samples."
            )

    def _update_expected(self, arrival_order: dict[int, int]) -> list[int]:
        """Add the parameters that have their first gradient, and return their buckets."""
        changed_buckets = []
        for bucket, indices in enumerate(self._buckets):
            used = {index for index in indices if self._parameters[index].grad is not None}
            if new_indices := used - self._expected.get(bucket, set()):
                self._expected.setdefault(bucket, set()).update(new_indices)
                changed_buckets.append(bucket)
        if changed_buckets:
            completion_order = {
                bucket: max(arrival_order.get(index, len(arrival_order)) for index in indices)
                for bucket, indices in self._expected.items()
            }
            order = sorted(completion_order, key=completion_order.__getitem__)
            order = self._distributed.all_gather(order)[0]
            self._expected = {bucket: self._expected[bucket] for bucket in order}
        return changed_buckets


def _split_into_buckets(parameters: Sequence[Tensor]) -> list[list[int]]:
    """Return runs of consecutive indices, each of one dtype and of about `BUCKET_BYTES`."""
    buckets: list[list[int]] = []
    byte_count = BUCKET_BYTES
    for index, parameter in enumerate(parameters):
        if byte_count >= BUCKET_BYTES or parameter.dtype != parameters[index - 1].dtype:
            buckets.append([])
            byte_count = 0
        buckets[-1].append(index)
        byte_count += parameter.nbytes
    return buckets
