"""torch's transformer layers, whose attention stays batch-first in training.

`nn.MultiheadAttention` transposes and copies its inputs, and selects the queries, keys and values
by indexing, whose backward pass fills a tensor with zeros for each of them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class _SelfAttentionMixin(nn.Module):
    self_attn: nn.MultiheadAttention
    dropout1: nn.Dropout

    def _sa_block(
        self, tokens: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        if not self.training or mask is not None:
            return super()._sa_block(tokens, mask, padding, is_causal)  # type: ignore[misc]
        layer = self.self_attn
        projected = F.linear(tokens, layer.in_proj_weight, layer.in_proj_bias)
        return self.dropout1(_attend(layer, *projected.chunk(3, dim=2), padding=padding))


class EncoderLayer(_SelfAttentionMixin, nn.TransformerEncoderLayer):
    """Requires `batch_first=True`."""


class DecoderLayer(_SelfAttentionMixin, nn.TransformerDecoderLayer):
    """Requires `batch_first=True`."""

    def _mha_block(
        self,
        tokens: Tensor,
        memory: Tensor,
        mask: Tensor | None,
        padding: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        if not self.training or mask is not None:
            return super()._mha_block(tokens, memory, mask, padding, is_causal)
        layer = self.multihead_attn
        sizes = [layer.embed_dim, 2 * layer.embed_dim]
        weights, biases = layer.in_proj_weight.split(sizes), layer.in_proj_bias.split(sizes)
        queries, projected = map(F.linear, (tokens, memory), weights, biases)
        return self.dropout2(_attend(layer, queries, *projected.chunk(2, dim=2), padding=padding))


def _attend(layer: nn.MultiheadAttention, *projections: Tensor, padding: Tensor | None) -> Tensor:
    """`projections` are the queries, keys and values (N, L, C). `padding` is true or -inf."""
    queries, keys, values = (
        projected.unflatten(2, (layer.num_heads, -1)).transpose(1, 2) for projected in projections
    )
    mask = None if padding is None else padding[:, None, None]
    if mask is not None and mask.dtype == torch.bool:
        mask = ~mask
    attended = F.scaled_dot_product_attention(queries, keys, values, mask, layer.dropout)
    return layer.out_proj(attended.transpose(1, 2).flatten(2))
