"""The base class of both HiGANs: preprocessing, the auxiliary losses and generation."""

from collections.abc import Iterable, Sequence

import torch
from PIL.Image import Image, Resampling
from torch import Tensor, nn
from torch.nn.utils import parametrize

from baselines.gan.model import GanModel
from baselines.higan.config import HiganBaseConfig
from baselines.higan.discriminator import Discriminator
from baselines.higan.generator import Generator
from baselines.higan.heads import Recogniser, WriterClassifier
from baselines.higan.slot_images import SlotBatch, SlotImage
from baselines.tokenizer import BLANK
from diffbrush.core.batching import map_distinct, map_in_groups
from diffbrush.core.compilation import mark_dynamic
from diffbrush.core.contracts import DataSummary, Request
from diffbrush.core.random import PerSampleGenerator
from diffbrush.latent.regions import CompileFunction, run_eagerly

_MAX_WIDTH_FACTOR = 4


class HiganBase(GanModel):
    config: HiganBaseConfig
    generator: Generator

    def __init__(
        self,
        config: HiganBaseConfig,
        data: DataSummary,
        generator: Generator,
        recogniser: Recogniser,
        classifier: WriterClassifier,
    ) -> None:
        """`classifier` takes the features of the generator's backbone."""
        super().__init__(config, data)
        self.generator, self.recogniser, self.classifier = generator, recogniser, classifier
        self.discriminator = Discriminator(config.critic, config.patch, config.slot_width)
        self.init_blank_bias(recogniser.classifier)

    def get_optimizable_modules(self) -> list[nn.Module]:
        return [self.generator.synthesis.decoder.blocks]

    def stack_slot_images(self, slot_images: Iterable[SlotImage], min_slots: int = 1) -> SlotBatch:
        """Resize the images, and pad them to one width of at least `min_slots`."""
        images, counts = zip(*slot_images, strict=True)
        widths = [self.config.slot_width * count for count in counts]
        padded_width = max(*widths, self.config.slot_width * min_slots)
        levels = self.stack_resized_images(images, widths, padded_width)
        return SlotBatch(levels, torch.tensor(counts))

    def extract_features(self, pixels: Tensor, compile_region: CompileFunction) -> list[Tensor]:
        return compile_region(self.generator.backbone)(mark_dynamic(pixels))

    def synthesize_pixels(
        self, labels: Tensor, codes: Tensor, noise: Tensor, compile_region: CompileFunction
    ) -> Tensor:
        """Generate pixels, with background in the slots of BLANK, and of any painted space."""
        pixels = self.generator.synthesis(labels, codes, noise, compile_region)
        is_blank = labels == BLANK
        if self.config.paint_spaces:
            is_blank |= labels == 1 + self.data.alphabet.find(" ")
        slots = pixels.unflatten(3, (-1, self.config.slot_width))
        return slots.masked_fill(is_blank[:, None, None, :, None], 1).flatten(3)

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Image]:
        """Nothing is padded: references are encoded singly, and texts in groups of one length."""
        self.eval()
        styles = map_distinct(self._encode_reference, [r.references[0] for r in requests])
        pairs = list(zip(requests, styles, strict=True))
        with parametrize.cached():
            return map_in_groups(self._generate_group, pairs, lambda pair: len(pair[0].text))

    def _encode_reference(self, reference: Image) -> tuple[Tensor, Tensor]:
        """Return the style code and the pooled features, each with one row."""
        batch = self.stack_slot_images([SlotImage.from_reference(reference, self.config)])
        levels, slot_counts = (tensor.to(self.device) for tensor in batch)
        encoder, features = self.generator.encoder, self.generator.backbone(self.to_pixels(levels))
        pooled_features = encoder.pooling(features[-1], slot_counts)
        return encoder(pooled_features)[0], pooled_features

    def _generate_group(
        self, pairs: Sequence[tuple[Request, tuple[Tensor, Tensor]]]
    ) -> list[Image]:
        requests, styles = zip(*pairs, strict=True)
        codes, pooled_features = map(torch.cat, zip(*styles, strict=True))
        labels = self.tokenize_texts([request.text for request in requests], self.device).labels
        rng = PerSampleGenerator([request.seed for request in requests], self.device)
        noise = rng.sample_normal(self.generator.synthesis.noise_size)
        images = self.to_images(self.synthesize_pixels(labels, codes, noise, run_eagerly), requests)
        if not self.config.predict_width:
            return images
        factors = self.generator.predict_log_widths(labels, pooled_features).exp()
        factors = factors.clamp(1 / _MAX_WIDTH_FACTOR, _MAX_WIDTH_FACTOR)
        return list(map(_scale_width, images, factors.tolist()))


def _scale_width(image: Image, factor: float) -> Image:
    resampling = Resampling.BOX if factor < 1 else Resampling.BILINEAR
    return image.resize((round(factor * image.width), image.height), resampling)
