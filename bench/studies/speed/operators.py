"""The benchmark of the private oneDNN operator against `torch.nn.functional`."""

from collections.abc import Callable
from functools import partial
from timeit import timeit

import torch
from torch.nn import functional as F

from bench.studies.speed.context import BenchmarkContext
from bench.studies.speed.timer import Result
from bench.support.device import DeviceContext
from metrics.networks import onednn

# (rows, input features, output features, rows that the weight is packed for)
_LINEAR_SHAPES = {
    "TrOCR decoder, 8 rows": (8, 1024, 4096, 64),
    "TrOCR decoder, 64 rows": (64, 1024, 4096, 64),
    "TrOCR encoder": (1154, 768, 3072, 1154),
    "U-Net": (2048, 512, 512, 2048),
}
_ATTENTION_SHAPE = (2, 577, 12, 64)  # TrOCR's encoder: (batch, length, heads, head width)
_REPEAT_COUNT = 6  # The first also warms up.


def benchmark_operators(context: BenchmarkContext) -> None:
    for precision in context.precisions:
        device_context = DeviceContext(context.device_name, precision)
        context.measure_once(("operators", precision), _time_layers, device_context)


def _time_layers(device_context: DeviceContext) -> Result:
    """Return both implementations' milliseconds by layer, or {} if oneDNN is unsupported."""
    create_tensor = partial(torch.randn, device=device_context.device, dtype=device_context.dtype)
    if not onednn.is_supported(create_tensor(1)):
        return {}
    results = {}
    for name, (row_count, in_features, out_features, packed_rows) in _LINEAR_SHAPES.items():
        inputs, bias = create_tensor(row_count, in_features), create_tensor(out_features)
        weight = create_tensor(out_features, in_features)
        packed_weight = onednn.pack_weight(weight, packed_rows)
        results[f"Linear, {name}"] = _time_interleaved(
            torch=partial(F.linear, inputs, weight, bias),
            onednn=partial(onednn.apply_linear, inputs, packed_weight, bias),
        )
    queries, keys, values = create_tensor(3, *_ATTENTION_SHAPE)
    queries = queries * _ATTENTION_SHAPE[-1] ** -0.5
    heads_first = queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2)
    results["Attention, TrOCR encoder"] = _time_interleaved(
        torch=partial(F.scaled_dot_product_attention, *heads_first, scale=1),
        onednn=partial(onednn.compute_attention_by_head, queries, keys, values),
    )
    return results


def _time_interleaved(**functions: Callable[[], object]) -> dict[str, float]:
    """Return each function's best milliseconds. Interleaving spreads load changes over all."""
    rounds = [
        {name: timeit(function, number=1) for name, function in functions.items()}
        for _ in range(_REPEAT_COUNT)
    ]
    return {name: round(1000 * min(seconds[name] for seconds in rounds), 4) for name in functions}
