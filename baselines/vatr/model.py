"""The VATr model and its recogniser."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

import torch
from PIL.Image import Image
from torch import Tensor, nn

from baselines.gan.layers import build_crnn_backbone, to_ink_patches
from baselines.gan.slot_gan import SlotGan
from baselines.gan.training import build_gan_phases
from baselines.tokenizer import TokenBatch
from baselines.vatr.config import VatrConfig
from baselines.vatr.generator import Generator, GlyphQueries
from diffbrush.core.compilation import mark_dynamic, round_up_to_bucket
from diffbrush.core.contracts import DataSummary, Phase
from diffbrush.core.image_ops import crop_to_width
from diffbrush.core.tokens import GlyphBatch
from diffbrush.latent.regions import CompileFunction


class ConvRecogniser(nn.Module):
    """A CTC recogniser without recurrence, so it cannot guess an illegible letter from context."""

    def __init__(self, config: VatrConfig, alphabet_size: int) -> None:
        super().__init__()
        self.patch, channels = config.patch, config.reader_channels
        self.cnn = build_crnn_backbone(channels, config.height, config.patch, unpadded=False)
        self.classifier = nn.Linear(8 * channels, 1 + alphabet_size)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Tensor:
        """Return logits (N, frames, classes)."""
        return self.classifier(self.cnn(to_ink_patches(pixels, self.patch))[:, :, 0].mT)

    def compute_loss(
        self, pixels: Tensor, text: TokenBatch, compile_region: CompileFunction
    ) -> Tensor:
        return text.compute_ctc_loss(compile_region(self)(pixels))


class Content(Protocol):
    """A batch of texts, as the input of `Generator.queries`."""

    @property
    def valid_mask(self) -> Tensor: ...


class VatrInputs(NamedTuple):
    content: Content
    max_text_length: int
    """`content` may be padded beyond it."""
    references: Tensor
    """Grey levels (N * shots, 1, H, reference_width)."""


class Vatr(SlotGan):
    config: VatrConfig
    generator: Generator

    def __init__(
        self,
        config: VatrConfig,
        data: DataSummary,
        build_queries: Callable[[int], nn.Module] = GlyphQueries,
    ) -> None:
        generator = Generator(config, build_queries)
        super().__init__(config, data, generator, ConvRecogniser(config, len(data.alphabet)))
        self.init_blank_bias(self.reader.classifier)

    def build_phases(self) -> list[Phase]:
        return build_gan_phases(self)

    def prepare_content(self, texts: Sequence[str], device: torch.device, length: int) -> Content:
        """Pad `texts` to `length` characters."""
        return GlyphBatch.from_texts(texts, device, length=length)

    def prepare_inputs(
        self,
        texts: Sequence[str],
        references: Sequence[Sequence[Image]],
        device: torch.device,
        use_buckets: bool = False,
    ) -> VatrInputs:
        width, length = self.config.reference_width, max(map(len, texts))
        cropped = [crop_to_width(image, self.height, width) for image in chain(*references)]
        padded_length = round_up_to_bucket(length, self.data.characters) if use_buckets else length
        content = self.prepare_content(texts, device, padded_length)
        return VatrInputs(content, length, self.stack_images(cropped, width).to(device))

    def forward(self, inputs: VatrInputs, compile_region: CompileFunction) -> Tensor:
        generator, valid_mask = self.generator, inputs.content.valid_mask
        references = self.to_pixels(inputs.references)[:, 0].unflatten(0, (len(valid_mask), -1))
        memory = compile_region(generator.encode_style)(references)
        queries = generator.queries(inputs.content)
        tokens = compile_region(generator.decode_queries)(queries, valid_mask, memory)
        length = inputs.max_text_length
        features = generator.expand_to_slots(tokens[:, :length], valid_mask[:, :length])
        return compile_region(generator.decoder)(mark_dynamic(features))
