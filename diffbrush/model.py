"""The DiffBrush model: its networks, training phases and style interpolation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F

from diffbrush.conditioner import Conditioner, Style, concat_styles
from diffbrush.config import DiffBrushConfig
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.batching import find_distinct, map_distinct
from diffbrush.core.contracts import DataSummary, Phase, Request, drop_empty_phases
from diffbrush.core.masked_convolution import mask_padding
from diffbrush.core.tokens import GlyphBatch
from diffbrush.discriminators import ContentDiscriminators, render_lines
from diffbrush.latent.denoiser import Condition, ConditionalUNet
from diffbrush.latent.model import LatentDiffusionModel, References
from diffbrush.latent.targets import repeat_texts
from diffbrush.latent.training import PhaseSteps, PretrainPhase, build_initial_phases
from diffbrush.training import ContentPhase, DiffBrushObjective


class DiffBrush(LatentDiffusionModel):
    config: DiffBrushConfig
    generator: ConditionalUNet[Conditioner]

    def __init__(
        self, config: DiffBrushConfig, data: DataSummary, autoencoder: Autoencoder
    ) -> None:
        super().__init__(config, data, autoencoder)
        conditioner = partial(Conditioner, config.conditioner, data.writers, config.style_heads)
        self.generator = self.build_generator(conditioner)
        self.critics = ContentDiscriminators(
            config.critics, autoencoder.channels, config.reader_channels, len(data.alphabet)
        )
        self.aligner = self.build_aligner()

    def build_phases(self) -> list[Phase]:
        """Train the generator alone, then the recognisers, then the generator adversarially."""
        config = self.config
        steps = PhaseSteps.from_model(self, config.reader_share, config.adversarial_share)
        objective = DiffBrushObjective(self, config, steps.generator)
        phases = build_initial_phases(objective, steps)
        if steps.content and config.critics.word:
            phases.append(PretrainPhase("reader", self.critics.reader, self, steps.recogniser))
        if steps.content and config.critics.ctc:
            phases.append(PretrainPhase("ctc_reader", self.critics.ctc, self, steps.recogniser))
        return drop_empty_phases([*phases, ContentPhase(objective, self.critics, steps.content)])

    def encode(self, images: Sequence[Image], texts: Sequence[str]) -> dict[str, Tensor]:
        """Also encode the rendered texts, under the stored key "guide"."""
        encoded = super().encode(images, texts)
        texts = repeat_texts(texts, encoded["copies"])
        rendered = render_lines(texts, encoded["filled"], self.height, self.width)
        return encoded | {"guide": self.autoencoder.encode(rendered.to(self.device))[0].half()}

    def encode_condition(self, texts: Sequence[str], references: Sequence[References]) -> Condition:
        # On a CPU, the padding of a batch would cost more than batching saves.
        style = self.encode_styles(references, batched=self.device.type != "cpu")
        return self.generator.mix_net(GlyphBatch.from_texts(texts, self.device), style)

    def encode_styles(self, references: Sequence[References], *, batched: bool) -> Style:
        """Encode each distinct reference once. `batched` changes only the float rounding."""
        conditioner = self.generator.mix_net
        if not batched:
            return concat_styles(map_distinct(lambda r: conditioner.encode_style(*r), references))
        distinct, indices = find_distinct(references)
        # One width for all batches, because cuDNN builds a plan for each input shape.
        padded = [F.pad(pixels, (0, self.width - pixels.shape[3])) for pixels, _ in distinct]
        widths = torch.cat([width for _, width in distinct])
        cnn = conditioner.Feat_Encoder, conditioner.style_dilation_layer
        with mask_padding(cnn, self.height, widths):
            style = conditioner.encode_style(torch.cat(padded), widths)
        return Style(*(grid[indices] for grid in style))

    @torch.inference_mode()
    def interpolate_styles(
        self, request: Request, other_reference: Image, weights: Sequence[float]
    ) -> list[Image]:
        """Generate one image per weight of `other_reference`, in [0, 1], from the same noise."""
        other_request = replace(request, references=[other_reference])
        endpoints, intensities = self.encode_requests([request, other_request])
        tokens, intensities = (
            torch.stack([start.lerp(end, weight) for weight in weights])
            for start, end in (endpoints.tokens, intensities)
        )
        condition = Condition(tokens, endpoints.valid_mask[[0] * len(weights)])
        return self.sample_images(condition, intensities, [request.seed] * len(weights))
