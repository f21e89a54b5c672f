"""The U-Net's attention layer, and the text and style tokens that it attends to.

Attribute names and `Sequential` indices match the released checkpoints.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class AttentionContext:
    """The input of the U-Net's cross-attention layers."""

    tokens: Tensor
    """(N, L, C)"""
    bias: Tensor
    """(N, heads or 1, columns or 1, L), added to the attention logits; -inf on padding."""
    preceding: "AttentionContext | None" = None
    """A second context, on which each transformer block is run first."""
    time_vector: Tensor | None = None
    """(N, 4 * U-Net channels): a style that is added to the U-Net's time embedding."""
    feature_map: Tensor | None = None
    """(N, U-Net channels, rows, columns): content that is added to the U-Net's first features."""
    _cache: dict["Attention", tuple[Tensor, Tensor, Tensor]] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def from_mask(cls, tokens: Tensor, valid_mask: Tensor) -> Self:
        return cls(tokens, torch.where(valid_mask, 0.0, -torch.inf)[:, None, None])

    def drop_samples(self, drop_mask: Tensor) -> Self:
        """Give the null condition, all zeros, to the samples where `drop_mask` (N,) is true."""
        return self.map_conditions(lambda x: x * ~drop_mask.view(-1, *[1] * (x.ndim - 1)))

    def map_conditions(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply `function` to each tensor that is all zeros in the null condition."""
        vector, features = self.time_vector, self.feature_map
        return replace(
            self,
            tokens=function(self.tokens),
            time_vector=None if vector is None else function(vector),
            feature_map=None if features is None else function(features),
        )

    def pad_tokens(self, multiple: int) -> Self:
        """Append masked tokens, up to a token count that is divisible by `multiple`."""
        count = -self.tokens.shape[1] % multiple
        tokens = F.pad(self.tokens, (0, 0, 0, count))
        return replace(self, tokens=tokens, bias=F.pad(self.bias, (0, count), value=-torch.inf))

    def append_null_condition(self) -> Self:
        """Return a batch of 2N whose second half is unconditional, for guidance."""
        doubled = self.map_conditions(lambda x: torch.cat([x, torch.zeros_like(x)]))
        preceding = self.preceding and self.preceding.append_null_condition()
        return replace(doubled, bias=self.bias.repeat(2, 1, 1, 1), preceding=preceding)

    def get_attention_inputs(
        self, attention: "Attention", rows: int, columns: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a layer's keys, values and bias, which sampling caches across its steps."""
        # A checkpointed pass must repeat the same operators, and a graph must not mutate the cache.
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return self._compute_attention_inputs(attention, rows, columns)
        if attention not in self._cache:
            self._cache[attention] = self._compute_attention_inputs(attention, rows, columns)
        return self._cache[attention]

    def _compute_attention_inputs(
        self, attention: "Attention", rows: int, columns: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        bias = self.bias
        if bias.shape[2] > 1:
            if bias.shape[2] != columns:
                bias = bias.unflatten(2, (columns, -1)).mean(dim=3)
            bias = bias.repeat(1, 1, rows, 1)
        return *attention.project_keys_and_values(self.tokens), bias


class ScaledDotProductAttention(nn.Module):
    """Attention on (N, heads, L, head width). A module, so that inference can replace it."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        return F.scaled_dot_product_attention(queries, keys, values, bias)


class Attention(nn.Module):
    def __init__(self, channels: int, source_channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.to_q = nn.Linear(channels, channels, bias=False)
        self.to_k = nn.Linear(source_channels, channels, bias=False)
        self.to_v = nn.Linear(source_channels, channels, bias=False)
        self.attend = ScaledDotProductAttention()
        self.to_out = nn.Sequential(nn.Linear(channels, channels), nn.Dropout(dropout))

    def project_keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        return self._split_heads(self.to_k(source)), self._split_heads(self.to_v(source))

    def forward(
        self, tokens: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        attended = self.attend(self._split_heads(self.to_q(tokens)), keys, values, bias)
        return self.to_out(attended.transpose(1, 2).flatten(2))

    def _split_heads(self, projected: Tensor) -> Tensor:
        return projected.unflatten(2, (self.heads, -1)).transpose(1, 2)
