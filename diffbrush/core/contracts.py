"""The interfaces between a model and the training and generation code.

Images are greyscale (mode "L") PIL images of dark ink on a light background. A network receives
texts in visual order (see `text_order`); a plug-in generator class receives them in logical order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor, device
    from torch.optim import Optimizer

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Request:
    """One image to generate. All of its randomness must derive from `seed`."""

    text: str
    references: Sequence[Image]
    seed: int


@dataclass(frozen=True)
class DataSummary:
    """The training set statistics that determine a model's size. Checkpoints store them."""

    alphabet: str
    writers: int
    """The writer count."""
    lines: int
    """The sample count."""
    aspect: float
    """The 95th percentile of width / height."""
    characters: int
    """The maximum text length."""


@dataclass(frozen=True)
class Batch:
    """Training samples: one rank's micro-batch, which may be only a part of the global batch."""

    images: Sequence[Image]
    texts: Sequence[str]
    writers: Sequence[int]
    references: Sequence[Sequence[Image]]
    """For each sample, other images by its writer, if the writer has any."""
    seeds: Sequence[int]
    """One per sample, so that its random numbers do not depend on how the batch is split."""
    encoded: Mapping[str, Tensor]
    """The cached result of the model's `encode` for these samples."""
    use_buckets: bool = False
    """True if regions may be compiled, so their inputs should be padded to a few shapes."""
    step_seed: int = 0
    """The seed of torch's global generators during this micro-batch's `train_step`."""


class StepContext(Protocol):
    """What the trainer provides to a phase during one step."""

    @property
    def step(self) -> int:
        """The number of steps that this phase has completed."""

    @property
    def device(self) -> device: ...

    @property
    def memory_bytes(self) -> int:
        """The device's total memory."""

    @property
    def planned_micro_batch_size(self) -> int:
        """The micro-batch size of training, of which `--dry-run` passes a part; 0 if unknown."""

    def compile(self, function: F) -> F:
        """Return a module, bound method or function, compiled if the trainer compiles this phase.

        It must have no graph break. Each new input shape or Python argument compiles it again.
        """

    def autocast(self) -> AbstractContextManager[Any]:
        """Return a context manager that runs forward passes in the training precision."""

    def all_reduce_sum(self, value: Tensor) -> Tensor:
        """Sum `value` over all ranks, differentiably, for a loss that couples samples."""

    def update_parameters(
        self, loss: Tensor, optimizers: Iterable[Optimizer], max_grad_norm: float | None
    ) -> None:
        """Backpropagate `loss`, a mean over samples, to the parameters of `optimizers` only.

        The optimizers step after the last micro-batch, so pass each at most once per step.
        """


class Phase(Protocol):
    """A stage of training with one objective."""

    name: str
    """Seeds the data order and keys the saved state, so changing it changes the results."""
    step_count: int
    batch_size: int
    optimizers: Sequence[Optimizer]
    shots: int = 1
    """The number of style references per sample."""
    max_text_length: int | None = None
    """Restricts the batches to short texts, for curriculum learning."""
    cycle_length: int = 1
    """The period in steps, for a phase that updates different networks on different steps."""
    allows_cuda_graphs: bool = False
    """True if no compiled region's output is backpropagated twice, or outlives its step."""

    def prepare_batch(self, batch: Batch) -> Any:
        """Return the inputs of `train_step`. The trainer copies all their tensors to the device.

        This runs in a background thread, steps ahead, so it must use neither the weights nor a
        global random generator. The tensors of a `Batch` stay on the CPU.
        """
        return batch

    def train_step(self, inputs: Any, context: StepContext, /) -> Mapping[str, Tensor]:
        """Train on the result of `prepare_batch`, and return the scalar losses to log."""


def drop_empty_phases(phases: Iterable[Phase]) -> list[Phase]:
    return [phase for phase in phases if phase.step_count]
