"""HiGAN+'s writer pretraining and adversarial phase."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.higan.adversarial import (
    AdversarialInputs,
    AdversarialLosses,
    AdversarialPhase,
    GeneratedBatch,
    build_ctc_loss,
    compute_adversarial_losses,
)
from baselines.higan.auxiliary import LinearDecay, WriterTask, list_stretched_images
from baselines.higan.base import HiganBase
from baselines.higan.discriminator import Discriminator
from baselines.higan.losses import PIXEL_RANGE, ImageLoss
from baselines.higan_plus.config import HiganPlusConfig
from baselines.higan_plus.contextual import compute_contextual_loss
from baselines.higan_plus.patches import extract_patches, select_patches
from diffbrush.core.compilation import mark_dynamic
from diffbrush.core.contracts import Batch, StepContext

_IMAGE_KIND_COUNT = 3  # random styles, references' styles and reconstructions
_CONTEXTUAL_WEIGHT = 2
_MAX_CONTEXTUAL_SLOTS = 20  # Its memory is quadratic in the width, which a line would exhaust.


class TransferredWriterTask(WriterTask):
    """Starts the style backbone from the recogniser's, unless it already has trained weights."""

    def train_step(self, inputs: Any, context: StepContext, step_offset: int = 0) -> Tensor:
        if context.step == 0:
            state = self.model.generator.backbone.state_dict()
            batch_count = next(state[key] for key in state if key.endswith("num_batches_tracked"))
            is_untrained = batch_count == 0
            for key, tensor in self.model.recogniser.backbone.state_dict().items():
                state[key].copy_(torch.where(is_untrained, tensor, state[key]))
        return super().train_step(inputs, context, step_offset)


@dataclass(frozen=True)
class ReconstructionInputs(AdversarialInputs):
    """The generated batch ends with the reconstructions, and `real` starts with their targets."""

    real_patches: Tensor
    generated_patches: Tensor
    """Indices for `extract_patches`."""


class ReconstructionPhase(AdversarialPhase):
    decay = LinearDecay(epoch_count=69, start=25, length=47)
    adversarial_weight = 1.0

    def __init__(
        self,
        model: HiganBase,
        config: HiganPlusConfig,
        patch_discriminator: Discriminator,
        step_count: int,
    ) -> None:
        self.config, self.patch_discriminator = config, patch_discriminator
        super().__init__(model, step_count)

    def list_discriminators(self) -> list[nn.Module]:
        return [self.model.discriminator, self.patch_discriminator]

    def prepare_batch(self, batch: Batch) -> ReconstructionInputs:
        config, real = self.config, list_stretched_images(batch)
        rngs = [np.random.default_rng(seed) for seed in batch.seeds]
        if config.augment_real:
            real += [
                image.crop_randomly(rng).stretch_randomly(rng, config.stretch)
                for image, rng in zip(real, rngs, strict=True)
            ]
        count = self.count_random_styles(batch)
        styled_texts = [*enumerate(self.list_new_texts(batch)[:count]), *enumerate(batch.texts)]
        references = batch.images if config.self_reference else [r[0] for r in batch.references]
        inputs = self.build_inputs(batch, real, references, styled_texts)
        real_counts, real_rngs = (
            [image.slot_count for image in real],
            rngs * (len(real) // len(rngs)),
        )
        generated_rngs = 2 * rngs[:count] + rngs
        patch_limits = config.max_patches, config.patch_subset_size
        return ReconstructionInputs(
            **vars(inputs),
            real_patches=select_patches(real_counts, real_rngs, *patch_limits),
            generated_patches=select_patches(
                inputs.tokens.host_lengths, generated_rngs, *patch_limits
            ),
        )

    def run_discriminators(
        self, inputs: AdversarialInputs, real: Tensor, generated: Tensor, context: StepContext
    ) -> dict[str, AdversarialLosses]:
        assert isinstance(inputs, ReconstructionInputs)

        def score_patches(pixels: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
            arguments = extract_patches(pixels, indices), torch.ones_like(indices)
            return context.compile(self.patch_discriminator)(
                *(mark_dynamic(x, 0) for x in arguments)
            )

        on_real = score_patches(real, inputs.real_patches)
        on_generated = score_patches(generated, inputs.generated_patches)
        return super().run_discriminators(inputs, real, generated, context) | {
            "patch_adversarial": compute_adversarial_losses(on_real, on_generated)
        }

    def compute_recognition_loss(self, inputs: AdversarialInputs, logits: Tensor) -> ImageLoss:
        """Sum the means of the three kinds of image, and take the weight from the first kind."""
        loss = _IMAGE_KIND_COUNT * inputs.tokens.compute_ctc_loss(logits)
        return build_ctc_loss(loss, logits, inputs.random_count)

    def compute_extra_losses(
        self,
        inputs: AdversarialInputs,
        real: Tensor,
        generated: GeneratedBatch,
        styled_features: Sequence[Tensor],
        context: StepContext,
    ) -> dict[str, ImageLoss]:
        config, sample_count = self.config, len(inputs.writers)
        reconstructions = generated.detached[-sample_count:]
        width = reconstructions.shape[3]
        targets = real[:sample_count, ..., :width]
        # Both are background in the padding, so only the divisor has to exclude it.
        valid_area = inputs.tokens.lengths[-sample_count:].sum() * config.slot_width * config.height
        error_sum = PIXEL_RANGE * F.l1_loss(reconstructions, targets, reduction="sum")

        def compute_code_gradient(gradient: Tensor) -> Tensor:
            codes = generated.sampled_codes
            return torch.autograd.grad(generated.pixels, codes, gradient, retain_graph=True)[0]

        with torch.no_grad():
            real_features = self.model.extract_features(targets.contiguous(), context.compile)
        layers = slice(-1 - config.contextual_layers, -1)  # The last output is the head's.
        fraction = min(1, _MAX_CONTEXTUAL_SLOTS * config.slot_width / width)
        terms = []
        for features, target in zip(styled_features[layers], real_features[layers], strict=True):
            columns = math.ceil(fraction * features.shape[3])
            target = target[inputs.style_indices, ..., :columns]
            terms.append(compute_contextual_loss(features[..., :columns], target))
        contextual = (_IMAGE_KIND_COUNT - 1) * torch.stack(terms).sum()  # a sum over both kinds
        return {
            "reconstruction": ImageLoss(
                error_sum / valid_area, config.reconstruction_ratio, probe=compute_code_gradient
            ),
            "contextual": ImageLoss(contextual, config.contextual_ratio, _CONTEXTUAL_WEIGHT),
        }
