"""The default precision and batch size of generation on each device."""

from dataclasses import replace

from bench.support.device import DeviceContext

GENERATION_PRECISIONS = ("fp32", "tf32", "bf16")
DEFAULT_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 128
_BYTES_PER_LINE = 256 * 2**20
"""An upper estimate for a `paper` diffusion model in float32, with guidance."""


def apply_generation_precision(context: DeviceContext, precision: str | None) -> DeviceContext:
    """Return `context` in `precision`, by default tf32. Without CUDA, tf32 is named fp32."""
    if precision in (None, "tf32"):
        # A copy, because a record names the device only if `context` has accessed it.
        is_cuda = replace(context, precision="fp32").device.type == "cuda"
        precision = "tf32" if is_cuda else "fp32"
    assert precision
    return context if precision == context.precision else replace(context, precision=precision)


def choose_batch_size(context: DeviceContext) -> int:
    """On CUDA, return a power of 2 from the total memory, which is the same in every run."""
    if context.device.type != "cuda":
        return DEFAULT_BATCH_SIZE
    line_count = max(1, min(_MAX_BATCH_SIZE, context.memory_bytes // _BYTES_PER_LINE))
    return 1 << line_count.bit_length() - 1
