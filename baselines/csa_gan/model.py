"""The CSA-GAN model."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor

from baselines.csa_gan.config import CsaGanConfig
from baselines.csa_gan.generator import Generator
from baselines.csa_gan.recogniser import TransformerRecogniser
from baselines.gan.slot_gan import SlotGan
from baselines.gan.training import build_gan_phases
from diffbrush.core.contracts import DataSummary, Phase
from diffbrush.core.image_ops import tile_image
from diffbrush.latent.regions import CompileFunction

_CHARACTERS_PER_HEIGHT = 2


class CsaGanInputs(NamedTuple):
    labels: Tensor
    references: Tensor
    """Grey levels (N * shots, 1, H, W), as wide as the generated lines."""


class CsaGan(SlotGan):
    config: CsaGanConfig

    def __init__(self, config: CsaGanConfig, data: DataSummary) -> None:
        max_length = data.characters
        if span_width := config.get_span_width(data):
            # Training never fills the later positions of the input of `Generator.whole`.
            max_length = min(max_length, _CHARACTERS_PER_HEIGHT * span_width // config.height)
        generator = Generator(config, len(data.alphabet), max_length)
        super().__init__(config, data, generator, TransformerRecogniser(config, len(data.alphabet)))
        self.init_blank_bias(self.reader.frame_classifier)

    def build_phases(self) -> list[Phase]:
        curriculum = [length for length in self.config.curriculum if length < self.data.characters]
        return build_gan_phases(self, curriculum)

    def prepare_inputs(
        self,
        texts: Sequence[str],
        references: Sequence[Sequence[Image]],
        device: torch.device,
        use_buckets: bool = False,
    ) -> CsaGanInputs:
        width = self.slot_width * max(map(len, texts))
        # References are tiled, since padding would leave part of the feature map without style.
        tiled = [
            tile_image(image, width * image.height // self.height, image.width + image.height // 4)
            for image in chain.from_iterable(references)
        ]
        labels = self.tokenize_texts(texts, device).labels
        return CsaGanInputs(labels, self.stack_images(tiled, width).to(device))

    def forward(self, inputs: CsaGanInputs, compile_region: CompileFunction) -> Tensor:
        references = self.to_pixels(inputs.references)[:, 0].unflatten(0, (len(inputs.labels), -1))
        return self.generator(inputs.labels, references, compile_region)
