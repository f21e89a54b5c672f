"""The CONSTANT model and its objective."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.constant.config import ConstantConfig
from baselines.constant.losses import (
    PatchContrastiveLoss,
    compute_cosine_loss,
    compute_patch_l2_loss,
    compute_style_contrastive_loss,
)
from baselines.constant.lpips import Lpips, compute_lpips_loss
from baselines.constant.style_encoder import LinearStyleEncoder, Style, StyleEncoder
from baselines.constant.text_encoder import TextEncoder
from baselines.gradient_balancing import (
    ScaledGradientInjection,
    compute_gradient,
    compute_loss_weight,
)
from baselines.tokenizer import BLANK, TokenBatch
from diffbrush.core.attention import AttentionContext
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.batching import concat_padded, map_distinct
from diffbrush.core.contracts import Batch, DataSummary, Phase, StepContext
from diffbrush.core.image_ops import to_padded_batch
from diffbrush.latent.denoiser import Condition, ConditionalUNet
from diffbrush.latent.model import CPU, LatentDiffusionModel, References
from diffbrush.latent.targets import EncodedLines, Targets
from diffbrush.latent.training import (
    GeneratorInputs,
    Losses,
    Objective,
    PhaseSteps,
    build_initial_phases,
)

_MIN_REFERENCE_WIDTH = 64


class Conditioner(nn.Module):
    def __init__(self, config: ConstantConfig, alphabet_size: int) -> None:
        super().__init__()
        self.style = StyleEncoder(config) if config.codebook else LinearStyleEncoder(config)
        self.text = TextEncoder(config.conditioner, alphabet_size)

    def load_pretrained_backbone(self, inception: Mapping[str, Tensor]) -> None:
        backbone = self.style.backbone
        backbone.load_state_dict({key: inception[key] for key in backbone.state_dict()})


class Constant(LatentDiffusionModel):
    config: ConstantConfig
    generator: ConditionalUNet[Conditioner]
    load_lpips: Callable[[], Lpips]
    """Set by the adapter. Only training calls it, so generation needs no LPIPS weights."""

    def __init__(self, config: ConstantConfig, data: DataSummary, autoencoder: Autoencoder) -> None:
        super().__init__(config, data, autoencoder)
        conditioner = partial(Conditioner, config, len(data.alphabet))
        self.generator = self.build_generator(conditioner)
        # Built for every auxiliary loss, so that all variants initialize the aligner equally.
        self.patch_contrast = PatchContrastiveLoss(
            autoencoder.channels, config.patch_channels, config.patches
        )
        self.aligner = self.build_aligner()

    def build_phases(self) -> list[Phase]:
        steps = PhaseSteps.from_model(self)
        return build_initial_phases(ConstantObjective(self, steps.generator), steps)

    def pad_references(self, images: Sequence[Image], width: int | None = None) -> References:
        width = min(self.width, self.config.reference_width, width or self.width)
        width = max(_MIN_REFERENCE_WIDTH, width)
        pixels, valid_widths = to_padded_batch(images, self.height, width)
        return pixels, valid_widths.clamp(min=_MIN_REFERENCE_WIDTH)

    def encode_condition(self, texts: Sequence[str], references: Sequence[References]) -> Condition:
        styles: list[Style] = map_distinct(lambda r: self.generator.mix_net.style(*r), references)
        tokens = concat_padded([style.tokens for style in styles])
        valid_mask = concat_padded([style.valid_mask for style in styles])
        pooled = torch.cat([style.pooled for style in styles])
        text = TokenBatch.from_texts(texts, self.data.alphabet, self.device)
        return self.build_condition(text, tokens, valid_mask, pooled)

    def build_condition(
        self, text: TokenBatch, style_tokens: Tensor, style_mask: Tensor, pooled_style: Tensor
    ) -> Condition:
        style = AttentionContext.from_mask(style_tokens, style_mask)
        return Condition(self.generator.mix_net.text(text), text.valid_mask, style, pooled_style)


class ConstantObjective(Objective):
    model: Constant

    def __init__(self, model: Constant, step_count: int) -> None:
        # L_SCE's gradient is injected in `compute_losses`, so its term is only logged.
        weights = {"quantisation": model.config.quantisation_weight, "style_contrast": 0.0}
        loss_name = model.config.auxiliary_loss
        projectors = model.patch_contrast if loss_name == "patch_contrast" else None
        super().__init__(model, step_count, weights, loss_network=projectors)
        if loss_name == "lpips":
            self.lpips = model.load_lpips().to(model.device)

    def select_style_images(self, batch: Batch) -> list[Image]:
        """Return the references, then the targets."""
        return [*super().select_style_images(batch), *batch.images]

    def tokenize_lines(self, lines: EncodedLines) -> TokenBatch:
        text = TokenBatch.from_texts(lines.texts, self.model.data.alphabet, CPU)
        padding = 0, lines.padded_length - text.labels.shape[1]
        return replace(text, labels=F.pad(text.labels, padding, value=BLANK))

    def compute_losses(
        self, inputs: GeneratorInputs, targets: Targets, context: StepContext, unroll_steps: int = 1
    ) -> tuple[Losses, Tensor]:
        model, config, writers = self.model, self.model.config, inputs.writers
        count, encoder = len(writers), model.generator.train().mix_net.style
        style: Style = context.compile(encoder)(*inputs.references)

        pooled = style.pooled.float()
        detached = pooled.detach().requires_grad_()
        style_loss = compute_style_contrastive_loss(detached[:count], detached[count:], writers)
        gradient, ratio = compute_gradient(style_loss, detached), config.style_contrast
        tokens = ScaledGradientInjection.apply(style.tokens[:count], pooled, gradient, ratio)

        valid_mask = style.valid_mask[:count]
        condition = context.compile(model.build_condition)(
            inputs.content, tokens, valid_mask, pooled[:count]
        )
        losses, latents, output = self.compute_denoising_losses(
            condition, targets, context, unroll_steps
        )
        auxiliary_loss = self._compute_auxiliary_loss(latents, targets)
        self.loss_weights[config.auxiliary_loss] = compute_loss_weight(
            compute_gradient(auxiliary_loss, latents),
            compute_gradient(losses["diffusion"], output),
            config.patch_contrast,
        )
        if style.quantization_loss is not None:
            losses["quantisation"] = style.quantization_loss
        losses["style_contrast"] = style_loss.detach()
        losses[config.auxiliary_loss] = auxiliary_loss
        return losses, latents

    def _compute_auxiliary_loss(self, latents: Tensor, targets: Targets) -> Tensor:
        model, real = self.model, targets.latents
        match model.config.auxiliary_loss:
            case "patch_contrast":
                return model.patch_contrast(latents, real, targets.rng)
            case "patch_l2":
                return compute_patch_l2_loss(latents, real, model.config.patches, targets.rng)
            case "cosine":
                return compute_cosine_loss(latents, real)
            case "lpips":
                return compute_lpips_loss(latents, real, model.autoencoder, self.lpips)
