"""ResNet and transformer building blocks for the conditioners.

Attribute names and `Sequential` indices match the released checkpoints.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from diffbrush.core.config import ValidatedConfig
from diffbrush.core.convolution import AutoConv2d
from diffbrush.core.transformer import DecoderLayer, EncoderLayer


@dataclass(frozen=True)
class ConditionerConfig(ValidatedConfig):
    channels: int = 512
    heads: int = 8
    feed_forward: int = 2048
    dropout: float = 0.1
    encoder_layers: int = 2
    decoder_layers: int = 3
    resnet_channels: int = 64
    """The first stage's width; 64 in ResNet-18."""
    resnet_blocks: int = 2
    """Blocks per stage; 2 in ResNet-18."""
    stem_pool: bool = True
    """Max pooling in the stem. Without it, an image of half the height also gives four rows."""

    def get_constraints(self) -> dict[str, bool]:
        sizes = ("channels", "heads", "feed_forward", "resnet_channels", "resnet_blocks")
        return self.require_at_least(1, *sizes, "encoder_layers", "decoder_layers") | {
            "{channels} must be a multiple of 4 and of {heads}": (
                self.channels % 4 == self.channels % max(1, self.heads) == 0
            ),
            "{dropout} must be below 1": self.dropout < 1,
        }

    @property
    def stage_widths(self) -> list[int]:
        """The widths of the first three ResNet stages. The fourth has `channels`."""
        return [self.resnet_channels * factor for factor in (1, 2, 4)]

    @property
    def is_resnet18(self) -> bool:
        return (self.resnet_channels, self.resnet_blocks, self.channels) == (64, 2, 512)


SMALL_CONDITIONER = ConditionerConfig(
    channels=64,
    heads=4,
    feed_forward=128,
    dropout=0.0,
    encoder_layers=1,
    decoder_layers=1,
    resnet_channels=16,
    resnet_blocks=1,
    stem_pool=False,
)


def build_resnet(config: ConditionerConfig, widths: list[int]) -> nn.Sequential:
    """Return a one-channel ResNet with one stage per width, under torchvision's layer names."""
    in_channels = widths[0]
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(1, in_channels, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(in_channels),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1) if config.stem_pool else nn.Identity(),
    )
    for stage, width in enumerate(widths, start=1):
        stride = 1 if stage == 1 else 2
        layers[f"layer{stage}"] = build_stage(in_channels, width, stride, config.resnet_blocks)
        in_channels = width
    return nn.Sequential(layers)


def build_stage(in_channels: int, width: int, stride: int, block_count: int) -> nn.Sequential:
    is_identity = (in_channels, stride) == (width, 1)
    shortcut = None if is_identity else _build_shortcut(in_channels, width, stride)
    later_blocks = (BasicBlock(width, width) for _ in range(block_count - 1))
    return nn.Sequential(BasicBlock(in_channels, width, stride, shortcut), *later_blocks)


def load_resnet_weights(resnet18: Mapping[str, Tensor], layers: Iterable[nn.Module]) -> None:
    """Load a torchvision state dict into `build_resnet`'s layers, except the one-channel conv1."""
    names = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")
    for name, layer in zip(names, layers, strict=False):
        if name != "conv1":
            layer.load_state_dict({key: resnet18[f"{name}.{key}"] for key in layer.state_dict()})


def _build_shortcut(in_channels: int, width: int, stride: int) -> nn.Sequential:
    conv = AutoConv2d(in_channels, width, 1, stride, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width))


class DilatedBlock(nn.Module):
    """A residual block that enlarges the receptive field without downsampling."""

    def __init__(self, in_channels: int, width: int, first_dilation: int) -> None:
        super().__init__()
        self.residual_function = nn.Sequential(
            AutoConv2d(in_channels, width, 3, dilation=first_dilation, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=2, dilation=2, bias=False),
            nn.BatchNorm2d(width),
        )
        is_identity = in_channels == width
        self.shortcut = nn.Identity() if is_identity else _build_shortcut(in_channels, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return (self.residual_function(features) + self.shortcut(features)).relu()


def build_dilated_stage(config: ConditionerConfig) -> nn.Sequential:
    """Return the style CNN's fourth stage, from `stage_widths[-1]` to `channels`."""
    width = config.channels
    later_blocks = (DilatedBlock(width, width, 2) for _ in range(config.resnet_blocks - 1))
    return nn.Sequential(DilatedBlock(config.stage_widths[-1], width, 1), *later_blocks)


def get_transformer_options(config: ConditionerConfig) -> dict[str, Any]:
    return {
        "d_model": config.channels,
        "nhead": config.heads,
        "dim_feedforward": config.feed_forward,
        "dropout": config.dropout,
        "batch_first": True,
        "norm_first": True,
    }


def init_xavier_weights(stack: nn.Module) -> nn.Module:
    # torch builds a stack by copying one layer, so all layers would otherwise start equal.
    for parameter in stack.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)
    return stack


def build_transformer_encoder(
    config: ConditionerConfig, layer_count: int | None = None, *, final_norm: bool = True
) -> nn.Module:
    layer = EncoderLayer(**get_transformer_options(config))
    norm = nn.LayerNorm(config.channels) if final_norm else None
    depth = layer_count or config.encoder_layers
    encoder = nn.TransformerEncoder(layer, depth, norm, enable_nested_tensor=False)
    return init_xavier_weights(encoder)


def build_transformer_decoder(config: ConditionerConfig) -> nn.Module:
    layer = DecoderLayer(**get_transformer_options(config))
    norm = nn.LayerNorm(config.channels)
    return init_xavier_weights(nn.TransformerDecoder(layer, config.decoder_layers, norm))
