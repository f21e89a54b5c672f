"""DiffusionPen's encoders: MobileNetV2 for the style and CANINE for the text.

timm and transformers take seconds to import, so they are imported only to build a network.
Attribute names match the released checkpoints.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from baselines.diffusionpen.config import (
    HASH_FUNCTION_COUNT,
    MOBILENET_STAGES,
    CanineConfig,
    DiffusionPenConfig,
    MobileNetConfig,
)
from baselines.word_diffusion.model import TextInputs, VectorConditioner
from diffbrush.core.tokens import pad_rows

_START, _END, _PADDING = 0xE000, 0xE001, 0


def tokenize_code_points(texts: Sequence[str], length: int) -> Tensor:
    """Return CANINE's input (N, `length`)."""
    return pad_rows([[_START, *map(ord, text), _END] for text in texts], _PADDING, length)


class StyleEncoder(nn.Module):
    def __init__(self, config: MobileNetConfig) -> None:
        from timm.models import EfficientNet
        from timm.models._efficientnet_builder import decode_arch_def

        super().__init__()
        stages = [[stage] for stage in MOBILENET_STAGES[: config.stages]]
        self.model = EfficientNet(
            decode_arch_def(stages, config.depth),
            num_classes=0,
            num_features=config.features,
            act_layer=nn.ReLU6,
        )
        norm = nn.BatchNorm1d(config.features, affine=False)
        self.norm = norm if config.output_norm else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        """Map pixels (N, 1, H, W) to features (N, F)."""
        rgb = (2 * pixels - 1).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        # Compiled in bf16, the gradient of `amax` is NaN: no recomputed input equals the maximum.
        return self.norm(self.model.forward_features(rgb).flatten(2).max(dim=2).values.float())


def _build_canine(config: CanineConfig) -> Any:
    import transformers

    library_config = transformers.CanineConfig(
        hidden_size=config.channels,
        num_attention_heads=config.heads,
        intermediate_size=config.feed_forward,
        num_hidden_layers=config.layers,
        num_hash_functions=HASH_FUNCTION_COUNT,
        num_hash_buckets=config.hash_buckets,
        max_position_embeddings=config.hash_buckets,
        hidden_dropout_prob=config.dropout,
        attention_probs_dropout_prob=config.dropout,
    )
    model = transformers.CanineModel(library_config, add_pooling_layer=False)
    for name, weight in model.char_embeddings.named_parameters():
        if name.startswith("HashBucket"):
            nn.init.normal_(weight, std=config.character_std)
    return model


class Conditioner(VectorConditioner):
    def __init__(self, config: DiffusionPenConfig) -> None:
        super().__init__(config)
        self.first_token = 1 if config.layout else 0  # A layout has no position for `_START`.
        self.text_encoder = _build_canine(config.canine)
        self.text_lin = nn.Linear(config.canine.channels, config.conditioner.channels)
        self.style_encoder = StyleEncoder(config.mobilenet)
        self.style_lin = nn.Linear(config.mobilenet.features, self.style_channels)

    def load_pretrained_backbone(self, mobilenet: Mapping[str, Tensor]) -> None:
        _load_used_weights(self.style_encoder.model, mobilenet)

    def load_pretrained_text_encoder(self, canine: Mapping[str, Tensor]) -> None:
        _load_used_weights(self.text_encoder, canine)

    def encode_text(self, text: TextInputs) -> Tensor:
        output = self.text_encoder(text.labels, attention_mask=(text.labels != _PADDING).long())
        tokens = output.last_hidden_state
        if self.has_residual:
            tokens = tokens + self.text_encoder.char_embeddings(text.labels)
        return self.text_lin(tokens[:, self.first_token :])


def _load_used_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    network.load_state_dict({key: weights[key] for key in network.state_dict()})
