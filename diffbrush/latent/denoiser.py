"""A U-Net with its conditioner. Its state dict has the keys of the released checkpoints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from diffbrush.core.attention import AttentionContext
from diffbrush.core.unet import UNet
from diffbrush.latent.config import LatentConfig
from diffbrush.latent.layout import Layout, LayoutPredictor

ConditionerT = TypeVar("ConditionerT", bound=nn.Module)

# Released files contain layers that are never called, and position tables that we compute.
_UNUSED_LAYERS = (".attnc.", ".to_kv.", ".add_position1D.", ".add_position2D.")


@dataclass(frozen=True)
class Condition:
    """A conditioner's output."""

    tokens: Tensor
    """(N, L, C), one per character."""
    valid_mask: Tensor
    """(N, L), false on padding."""
    style: AttentionContext | None = None
    """Separate style tokens, for a method whose `tokens` encode only the text."""
    pooled_style: Tensor | None = None
    """(N, C), which the layout predictor of such a method needs to size the characters."""
    time_vector: Tensor | None = None
    """See `AttentionContext`."""

    def select_samples(self, indices: list[int]) -> "Condition":
        def select_rows(tensor: Tensor | None) -> Tensor | None:
            return None if tensor is None else tensor[indices]

        style = self.style
        if style is not None:
            style = AttentionContext(style.tokens[indices], style.bias[indices])
        vectors = select_rows(self.pooled_style), select_rows(self.time_vector)
        return Condition(self.tokens[indices], self.valid_mask[indices], style, *vectors)


class ConditionalUNet(UNet, Generic[ConditionerT]):
    def __init__(
        self,
        config: LatentConfig,
        latent_shape: tuple[int, int, int],
        build_conditioner: Callable[[], ConditionerT],
        has_templates: bool = False,
    ) -> None:
        channels, rows, columns = latent_shape
        super().__init__(config.unet, channels, config.conditioner.channels)
        self.mix_net = build_conditioner()
        layout_shape = config.conditioner.channels, config.unet.heads, rows, columns
        template_channels = config.unet.channels if has_templates else 0
        self.layout = LayoutPredictor(*layout_shape, template_channels) if config.layout else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def predict_layout(self, condition: Condition) -> Layout | None:
        if self.layout is None:
            return None
        style = 0 if condition.pooled_style is None else condition.pooled_style[:, None]
        return self.layout(condition.tokens + style, condition.valid_mask)

    def build_context(
        self, condition: Condition, layout: Layout | None = None, columns: int | None = None
    ) -> AttentionContext:
        """Return the cross-attention input, biased towards `layout` if the model predicts one."""
        if self.layout is None or layout is None:
            context = AttentionContext.from_mask(condition.tokens, condition.valid_mask)
        else:
            tokens, valid_mask = condition.tokens, condition.valid_mask
            context = self.layout.build_context(tokens, valid_mask, layout, columns)
        return replace(context, preceding=condition.style, time_vector=condition.time_vector)


def drop_unused_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the entries of a released state dict that `ConditionalUNet` has."""
    return {key: state[key] for key in state if not any(name in key for name in _UNUSED_LAYERS)}
