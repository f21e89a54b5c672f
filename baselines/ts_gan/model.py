"""The TS-GAN model."""

import math
from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.gan.model import GanModel
from baselines.ts_gan.config import TsGanConfig
from baselines.ts_gan.discriminator import Discriminator
from baselines.ts_gan.generator import Generator
from baselines.ts_gan.perceptual import PerceptualAutoencoder
from baselines.ts_gan.recogniser import FRAME_WIDTH
from baselines.ts_gan.spacing import expand_to_frames
from baselines.ts_gan.training import MIN_WIDTH, AdversarialPhase, PretrainPhase
from diffbrush.core.contracts import DataSummary, Phase, Request, drop_empty_phases
from diffbrush.core.image_ops import get_scaled_width
from diffbrush.core.random import PerSampleGenerator


class TsGan(GanModel):
    config: TsGanConfig
    generator: Generator

    def __init__(self, config: TsGanConfig, data: DataSummary) -> None:
        super().__init__(config, data)
        class_count = 1 + len(data.alphabet)
        self.generator = Generator(config, class_count)
        self.discriminator = Discriminator(config)
        self.autoencoder = PerceptualAutoencoder(config, class_count)
        self.init_blank_bias(self.generator.recogniser.cnn1d[-1], self.autoencoder.speller[-1])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def build_phases(self) -> list[Phase]:
        """Train the recogniser, then the autoencoder, then the GAN."""
        config = self.config
        recogniser_steps, remaining = self.split_steps()
        autoencoder_steps = math.ceil((recogniser_steps + remaining) * config.autoencoder_share)
        autoencoder_steps = min(autoencoder_steps, remaining - 1)
        adversarial_steps = remaining - autoencoder_steps
        phases = [
            PretrainPhase(self, config, self.generator.recogniser, recogniser_steps),
            PretrainPhase(self, config, self.autoencoder, autoencoder_steps),
            AdversarialPhase(self, config, self.generator, self.autoencoder, adversarial_steps),
        ]
        return drop_empty_phases(phases)

    def get_optimizable_modules(self) -> list[nn.Module]:
        return [self.generator.recogniser.cnn]

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Image]:
        """Generate one line at a time, since the networks normalise over each line's width."""
        self.eval()
        return [self.to_images(self._generate_pixels(r), [r])[0] for r in requests]

    def _generate_pixels(self, request: Request) -> Tensor:
        generator, reference = self.generator, request.references[0]
        width = min(max(MIN_WIDTH, get_scaled_width(reference, self.height)), self.config.width)
        levels = self.stack_images([reference], width + -width % self.config.patch)
        pixels = self.to_pixels(levels.to(self.device))
        styles = generator.extractor(pixels, generator.recogniser(pixels))
        text = self.tokenize_texts([request.text], self.device)
        frames = expand_to_frames(text, generator.spacer(text.labels, styles))
        rng = PerSampleGenerator([request.seed], self.device)
        generated = generator.painter(
            F.pad(frames, (0, self.config.spare_frames)),
            styles,
            lambda like: rng.sample_normal(*like.shape[1:]).to(like),
        )
        return generated[..., : FRAME_WIDTH * frames.shape[1]]
