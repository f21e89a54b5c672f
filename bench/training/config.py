"""The training loop's config, which is the same for every method."""

from dataclasses import dataclass
from typing import Any

from bench.support.errors import InputError
from bench.support.overrides import require_positive


@dataclass(frozen=True)
class TrainingConfig:
    checkpoint_every: int
    """The number of steps between checkpoints."""
    accumulation: int = 1
    """Gradient accumulation: micro-batches per process and step. More of them need less memory."""
    mixed_precision: bool = True
    """Train in bf16 if the device supports it natively."""
    oversampling: float = 0.0
    """Repeat the samples with a character that occurs in less than this fraction of all samples."""
    tensorboard: bool = False
    compile: bool | None = None
    """Use torch.compile. None compiles a phase on a GPU if it is long enough to repay that.

    Only True also uses CUDA graphs.
    """

    def __post_init__(self) -> None:
        require_positive(self, "checkpoint_every", "accumulation")
        if self.oversampling > 1:
            raise ValueError(f"oversampling must be at most 1, got {self.oversampling}")

    @property
    def result_options(self) -> dict[str, Any]:
        """The fields that affect the trained weights. `accumulation` does, via batch statistics."""
        names = ("accumulation", "mixed_precision", "oversampling")
        return {name: getattr(self, name) for name in names}

    def compute_micro_batch_size(self, batch_size: int, world_size: int) -> int:
        """Return the sample count of one forward pass on one of `world_size` processes."""
        divisor = world_size * self.accumulation
        if batch_size % divisor:
            raise InputError(
                f"A batch of {batch_size} does not divide evenly among {world_size} process(es) "
                f"with accumulation={self.accumulation}. Set batch_size to a multiple of {divisor}."
            )
        return batch_size // divisor
