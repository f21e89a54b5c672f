"""`torch.compile` with an eager fallback, and the shape buckets that bound recompilation."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])

MIN_EAGER_SECONDS = 600
"""Compiling a U-Net takes minutes, which a shorter job would not recover."""
_MAX_GRAPHS_PER_REGION = 32
_BACKWARD_SETTINGS = {
    "backward_pass_autocast": "off",
    "donated_buffer": False,  # It would forbid `retain_graph`.
    "force_non_lazy_backward_lowering": True,  # Only the forward call can fall back.
}


def is_worth_compiling(device: torch.device, eager_seconds: float) -> bool:
    """Return whether to compile work that would take `eager_seconds` without compilation.

    A CPU stays eager, because its results are bitwise reproducible and a timing is not.
    """
    return device.type == "cuda" and eager_seconds >= MIN_EAGER_SECONDS


def round_up_to_bucket(size: int, multiple: int) -> int:
    """Return the least of `multiple` times 1, 2, 3, 4, 6, 8, 12, 16... that is at least `size`."""
    count = max(1, -(-size // multiple))
    spacing = 1 << max(0, count.bit_length() - 2)
    return multiple * spacing * -(-count // spacing)


def mark_dynamic(tensor: Tensor, dim: int = -1) -> Tensor:
    """Return `tensor`. A region that takes it compiles one graph for all sizes of `dim`.

    It is for networks that normalise along `dim`, whose statistics padding would change.
    """
    torch._dynamo.maybe_mark_dynamic(tensor, dim % tensor.ndim)
    return tensor


@dataclass
class RegionCompiler:
    """Compiles each region (a module, bound method or function) once per input shape."""

    enabled: bool = True
    cuda_graphs: bool = False
    backend: str | Callable[..., Any] = "inductor"
    on_failure: Callable[[Exception], None] = lambda error: None
    """Called when a region fails to compile. That region runs eagerly from then on."""
    _regions: dict[Any, Callable[..., Any]] = field(default_factory=dict, init=False, repr=False)

    def compile(self, function: F) -> F:
        if not self.enabled:
            return function
        if function not in self._regions:
            self._regions[function] = self._compile_with_fallback(function)
        return cast(F, self._regions[function])

    def begin_step(self) -> None:
        """Start an iteration. CUDA graphs may then overwrite the outputs of earlier ones."""
        if self.enabled and self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()

    def close(self) -> None:
        """Free the graphs, which hold device memory and count towards each region's limit."""
        if self._regions:
            self._regions.clear()
            torch.compiler.reset()

    @contextmanager
    def configure_backward(self) -> Iterator[None]:
        """Enclose the forward and backward passes of regions that are differentiated."""
        with ExitStack() as stack:
            if self.enabled:
                try:
                    stack.enter_context(_patch_backward_settings())
                except Exception as error:  # The settings are private, so torch may remove one.
                    self.enabled = False
                    self.on_failure(error)
                else:
                    # The settings are thread-local, so CUDA's backward pass must use this thread.
                    stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            yield

    def _compile_with_fallback(self, function: Callable[..., Any]) -> Callable[..., Any]:
        from torch._dynamo import config

        mode = "reduce-overhead" if self.cuda_graphs else None
        # With `fullgraph`, compilation fails before any part of the region has run.
        compiled = torch.compile(
            function, fullgraph=True, dynamic=False, backend=self.backend, mode=mode
        )
        has_failed = False

        def run_region(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_failed
            if not has_failed:
                try:
                    with config.patch(recompile_limit=_MAX_GRAPHS_PER_REGION):
                        return compiled(*args, **kwargs)
                except Exception as error:  # An error of the region itself recurs below.
                    has_failed = True
                    self.on_failure(getattr(error, "inner_exception", error))
            return function(*args, **kwargs)

        return run_region


def _patch_backward_settings() -> AbstractContextManager[Any]:
    from torch._functorch import config

    return config.patch(_BACKWARD_SETTINGS)
