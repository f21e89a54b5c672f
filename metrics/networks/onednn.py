"""Linear layers and attention for inference. The only module that calls private torch operators.

On x86, torch multiplies matrices with MKL. oneDNN is faster for few rows, and on CPUs whose AVX-512
units MKL does not use. Everything else, and any build without the operators, falls back to
`torch.nn.functional`. `htgbench speed` times the two against each other.
"""

import platform

import torch
from torch import Tensor
from torch.nn import functional as F

_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
_MAX_ROW_COUNT_WITHOUT_AVX512 = 64


def is_supported(tensor: Tensor) -> bool:
    """Return whether the operators can run on the device and dtype of `tensor`."""
    return (
        tensor.is_cpu
        # Arm builds have oneDNN too, but these operators and their packed layouts target x86.
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)  # The operators ignore this switch.
        and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)
        and (tensor.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def pack_weight(weight: Tensor, row_count: int) -> Tensor:
    """Return a copy of `weight` in oneDNN's layout for inputs of about `row_count` rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), row_count)


def apply_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False
) -> Tensor:
    activation = "gelu" if gelu else "none"
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], "none")


class FrozenLinear:
    """A linear layer that computes in the dtype of `weight`, with an optional exact GELU.

    It copies `weight` and `bias`. `row_count` is the expected number of input rows per call.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, row_count: int, gelu: bool = False
    ) -> None:
        use_onednn = is_supported(weight) and (
            has_avx512() or row_count <= _MAX_ROW_COUNT_WITHOUT_AVX512
        )
        self.weight = pack_weight(weight, row_count) if use_onednn else weight.clone()
        self.bias = None if bias is None else bias.to(weight, copy=True)
        self.gelu = gelu

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        if self.weight.is_mkldnn:
            if is_supported(inputs):
                return apply_linear(inputs, self.weight, self.bias, self.gelu)
            self.weight = self.weight.to_dense()  # oneDNN was disabled after construction.
        outputs = F.linear(inputs, self.weight, self.bias)
        return F.gelu(outputs) if self.gelu else outputs


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return unscaled dot-product attention. All shapes are (N, length, heads, width)."""
    if is_supported(queries) and has_avx512():
        return compute_attention_by_head(queries, keys, values)
    queries, keys, values = (tensor.transpose(1, 2) for tensor in (queries, keys, values))
    return F.scaled_dot_product_attention(queries, keys, values, scale=1).transpose(1, 2)


def compute_attention_by_head(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Compute attention with oneDNN, head by head so that the logits stay in the CPU cache."""
    outputs = queries.new_empty(queries.shape)
    for index in range(len(queries)):
        for head in range(queries.shape[2]):
            query, key, value = (t[index, :, head].contiguous() for t in (queries, keys, values))
            outputs[index, :, head] = apply_linear(apply_linear(query, key).softmax(-1), value.T)
    return outputs
